"""What the templates need to know of a differential equation: its expressions, its inputs and its solver."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import structs

from ctsid.engine.crossings import thresholds_in
from ctsid.engine.kernel import Keep
from ctsid.engine.pacing import INSTANT, ROUNDING, STEPS_PER_CYCLE
from ctsid.engine.samples import Samples
from ctsid.engine.simulator import Simulator, Solver
from ctsid.engine.solvers import GAMMA, RODAS
from ctsid.engine.stepping import SHORTEST_STEP
from ctsid.expr.expressions import Expr, Number, Role, Variable
from ctsid.model.timing import MOST_CYCLES, timed_functions
from ctsid.numerics.scales import logged
from ctsid.report.export.markers import STRIDE, even_step, markers
from ctsid.report.export.parameters import ExportedParameter, with_only
from ctsid.report.export.switches import as_read
from ctsid.report.formulas import data_of
from ctsid.results.ode import OdeResult
from ctsid.tracing.program import Kind

_TOLERANCE = 1e-6
"""The RK4 error allowed on the training inputs, as a share of each output's deviation."""
_STIFF_TOLERANCE = 1e-7
_MOST_STEPS = 64
"""For each sample, where a switch keeps the error from falling fast."""
_ROWS_TO_TUNE_ON = 20_000
_MOST_PARTS = round(MOST_CYCLES * STEPS_PER_CYCLE / STRIDE)
"""Into which functions of the time may cut the span between two samples."""


class ExportedPlant:
    """`adaptive` asks for the solver that chooses its own steps, wherever no switch would stall it."""

    def __init__(self, result: OdeResult, named: Sequence[ExportedParameter], adaptive: bool = False) -> None:
        self.model = model = result.model
        self._data, family = data_of(result), model.family
        self.space = family.space.noise_free.transformed(lambda e: with_only(e, named, model.fit.theta))
        self.holds = list(family.wiring.holds(family.holds))
        self.sources = family.wiring.sources(len(family.holds))
        """Each input's channel. None is the time."""
        self._adaptive = adaptive and not self.space.switches
        sensors = (
            structs.replace(each, value=self.read(each.value, self.space.drift))
            for each in self.space.sensors
        )
        self.space = structs.replace(self.space, sensors=tuple(sensors))
        self.derivatives = max((variable.shift for variable in self.space.used(Role.INPUT)), default=0)

    def read(self, output: Expr, drift: Sequence[Expr]) -> Expr:
        """Also while the plant sticks or slides. The state then strays from the switch by up to a step."""
        reach = float(f"{self.interval / _MOST_STEPS:.3g}")
        return as_read(output, drift, self.holds, self.clock, reach, self.model.family.text_of)

    @property
    def columns(self) -> list[int]:
        """Each input's column of the samples. The time follows the channels."""
        return [len(self.model.family.holds) if each is None else each for each in self.sources]

    @property
    def clock(self) -> int | None:
        """The input that is the time."""
        return self.model.family.wiring.clock(len(self.model.family.holds))

    @property
    def signals(self) -> list[str]:
        """The names of all that the rates find in u."""
        names = self.model.vocabulary.names(Role.INPUT)
        return [name + "'" * order for order in range(self.derivatives + 1) for name in names]

    @property
    def lows(self) -> list[Expr]:
        ends = {limit.state: limit.low for limit in self.space.limits}
        return [ends.get(state) or Number(-np.inf) for state in range(len(self.space.drift))]

    @property
    def highs(self) -> list[Expr]:
        ends = {limit.state: limit.high for limit in self.space.limits}
        return [ends.get(state) or Number(np.inf) for state in range(len(self.space.drift))]

    @property
    def origin(self) -> float | None:
        return self.model.family.wiring.start

    @property
    def scales(self) -> list[float]:
        return [float(f"{scale:.2g}") for scale in self.model.family.state_scales]

    @cached_property
    def samples(self) -> Samples:
        """The beginning of the training data."""
        head, family = self._data.records[0].rows(0, _ROWS_TO_TUNE_ON), self.model.family
        return Samples.of([head], family.holds, family.wiring)

    @property
    def interval(self) -> float:
        """Where time is uneven, the short intervals are those in which the most happens."""
        intervals = self.samples.intervals[self.samples.intervals > 0]
        return self._data.dt or float(
            np.quantile(intervals, 0.25) if len(intervals) else self.samples.interval
        )

    @property
    def stiff(self) -> dict[str, Any] | None:
        """The linearly implicit solver's settings, where there is no `step`."""
        shortest = 1 / _MOST_STEPS if self.space.switches else SHORTEST_STEP
        settings = {"stages": RODAS, "gamma": GAMMA, "tolerance": _STIFF_TOLERANCE, "shortest": shortest}
        return None if self.step else settings

    @cached_property
    def pace(self) -> dict[str, Any] | None:
        """What a solver needs to follow the functions of the time, if the rates have any."""
        if self.clock is None or not (functions := timed_functions(self.space, self.clock)):
            return None
        return {
            "markers": markers(functions, Variable(Role.INPUT, self.clock)),
            "instant": INSTANT,
            "rounding": ROUNDING[Kind.WIDE],
            "most_parts": _MOST_PARTS,
            "interval": float(f"{self.samples.interval:.10g}"),
        }

    @cached_property
    def even_steps(self) -> tuple[float, list[str]]:
        """For code that cannot cut its steps: the longest one, and the functions that no length suits."""
        step, unsuited = self.step or self.interval / 4, []
        for function in timed_functions(self.space, self.clock):
            longest = even_step(function, Variable(Role.INPUT, self.clock or 0), self.model.fit.theta)
            if longest * _MOST_PARTS < self.interval:
                unsuited.append(self.model.family.text_of(function))
            else:
                step = min(step, longest)
        return float(f"{step:.10g}"), unsuited

    @cached_property
    def step(self) -> float | None:
        """A Runge-Kutta step that halving no longer improves on the training inputs. None if it is stiff."""
        model = self.model
        if self._adaptive or "explicit" not in model.fit.solver.methods:
            return None
        # The exported code steps onto each delayed sample, so a dead time adds no error to it.
        space, spreads = structs.replace(model.state_space, delays=()), np.array(model.family.spreads)

        def outputs(steps: int) -> np.ndarray:
            unjudged = np.full(len(space.drift), np.inf)
            solver = Solver(_TOLERANCE, least_steps=steps, methods=("explicit",), exact=False)
            values = Simulator(space, self.samples, spreads, unjudged, solver).along(
                model.fit.theta, Keep.OUTPUTS
            )
            return logged(values, model.log_outputs) / spreads

        with np.errstate(all="ignore"):
            # The kernel locates sticking and every condition. Exported code locates only those on the time.
            compared = (v for each in thresholds_in(space.drift, self.holds) for v in each.signals)
            unfollowed = any((v.role, v.index) != (Role.INPUT, self.clock) for v in compared)
            steps = _MOST_STEPS if space.sticking or unfollowed else 1
            coarse = outputs(steps)
            while steps < _MOST_STEPS:
                if np.abs((fine := outputs(2 * steps)) - coarse).max() < _TOLERANCE:
                    break
                steps, coarse = 2 * steps, fine
        return float(f"{self.interval / steps:.10g}") if np.isfinite(coarse).all() else None
