"""Whether a fitted model stays bounded on inputs that its record did not hold."""

from dataclasses import replace

import numpy as np
from msgspec import structs

from ctsid.data.records import Record
from ctsid.engine.samples import Samples
from ctsid.engine.simulator import Solver
from ctsid.inference.dynamics import never_forgets
from ctsid.inference.objective import Fit, Objective
from ctsid.numerics.probes import blown_up, probes
from ctsid.work import keyed_rng

_MORE_STEADY_ROWS = 18_000


def is_safe(objective: Objective, fit: Fit) -> bool:
    """Whether it stays bounded under steady inputs, and under fresh and larger ones."""
    samples, holds = objective.samples, objective.family.holds

    def respond(inputs: np.ndarray) -> np.ndarray:
        unseen = np.full((len(inputs), samples.measured.shape[1]), np.nan)
        probe = Samples.of([Record(samples.interval * np.arange(len(inputs)), inputs, unseen)], holds)
        return replace(objective, samples=probe).free_run(in_use)

    in_use = structs.replace(fit, solver=structs.replace(fit.solver, methods=Solver().methods))
    with np.errstate(all="ignore"):
        for probe in probes(samples.by_record(samples.polynomials[:, :, 0]), keyed_rng("probes")):
            # A differential equation can hold a growth far slower than its record, so a steady run goes on.
            rows = len(probe.inputs)
            response = respond(np.pad(probe.inputs, ((0, _MORE_STEADY_ROWS * probe.steady), (0, 0)), "edge"))
            if not any(blown_up(probe, part, samples.measured) for part in (response[:rows], response)):
                continue
            # An integrator rightly wanders far on fresh inputs.
            if probe.steady or not (np.isfinite(response).all() and never_forgets(objective, fit)):
                return False
    return True
