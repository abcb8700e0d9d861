"""Which batches go to a card, and how its answers are checked."""

import logging
import math
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Literal

import numpy as np
from msgspec import structs

from ctsid.data.records import Record
from ctsid.engine import card
from ctsid.engine.samples import Samples
from ctsid.engine.simulator import Simulator, Sums
from ctsid.errors import InputError
from ctsid.expr.expressions import ONE, Call, Role, Variable, multiply, negate
from ctsid.model.state_space import Sensor, StateSpace
from ctsid.work import Work

log = logging.getLogger("ctsid")

Device = Literal["cpu", "cuda"]

LEAST_PARTICLES = 2048
"""A thread takes far longer over a row than a core does, so a card needs many of them to draw level."""
_LEAST_PARTICLE_ROWS = 2**19
"""About a millisecond on a core. A launch with its copies is expected to take a good part of that."""
_MOST_PARTICLES = 2**16
_PROBES = 3
_AGREEMENT = {"float64": 1e-6, "float32": 1e-3}
_REHEARSED_PARTICLES, _REHEARSED_ROWS = 100, 128


@dataclass(frozen=True, eq=False)
class CardSimulator(Simulator):
    """The sums of large batches come from the card. Trajectories do not, since copying them would not pay."""

    def sums(self, thetas: np.ndarray, limit: float = np.inf) -> Sums:
        if card.is_simulated():
            self._rehearse(thetas)
        elif len(thetas) >= LEAST_PARTICLES and len(thetas) * len(self.samples) >= _LEAST_PARTICLE_ROWS:
            if reason := card.why_unavailable():
                _warn_once(f"This process simulates on the CPU, since {reason}.")
            elif sums := self.checked_sums(thetas, limit):
                return sums
        return super().sums(thetas, limit)

    def checked_sums(self, thetas: np.ndarray, limit: float = np.inf) -> Sums | None:
        """From the card, or None if the CPU does not confirm a few of the particles.

        Every batch is checked, so that an answer does not depend on which batches a worker had before.
        """
        outputs = len(self.space.sensors)
        ends = self._card.run(
            thetas, self._own_parameters(thetas.shape[1]), self.memory_rows, 2 * outputs + 1
        )
        sums, total = ends[:-1].T, self._total(ends[:outputs])
        lost = np.isnan(ends).any(axis=0)
        sums[~(total < np.inf)] = np.nan
        if not self._confirms(thetas, sums, lost):
            _warn_once("The card and the CPU disagree about a batch of simulations, so the CPU's are used.")
            return None
        sums[(total > limit) & (total < np.inf)] = np.inf
        if lost.any() and self.solver.methods[1:]:
            sums[lost] = np.hstack(self._later_methods.sums(thetas[lost], limit))
        return Sums(sums[:, :outputs], sums[:, outputs:])

    def _confirms(self, thetas: np.ndarray, sums: np.ndarray, lost: np.ndarray) -> bool:
        whole = np.flatnonzero(~lost)
        spread = np.linspace(0, len(whole) - 1, min(_PROBES, len(whole))).astype(int)
        probes = np.concatenate([whole[spread], np.flatnonzero(lost)[:1]])
        # A vector's lanes share their steps. Alone, a particle takes those that a thread does.
        expected = np.vstack([np.hstack(self._first_method.sums(thetas[[probe]])) for probe in probes])
        tolerance = _AGREEMENT[self.precision]
        return bool(np.allclose(sums[probes], expected, tolerance, tolerance, equal_nan=True))

    def _rehearse(self, thetas: np.ndarray) -> None:
        """No batch pays in the simulator. It gets the start of a few particles, to check the kernel."""
        if len(thetas) >= _REHEARSED_PARTICLES and not self._rehearsed:
            self._rehearsed.append(True)
            head = replace(self, samples=self.samples.head(min(_REHEARSED_ROWS, self.samples.edges[1])))
            head.checked_sums(thetas[:_PROBES, : self.space.shared + self._own_parameters(thetas.shape[1])])

    @cached_property
    def _rehearsed(self) -> list[bool]:
        return []

    @cached_property
    def _card(self) -> card.CardKernel:
        method = self.solver.methods[0]
        design = structs.replace(self._design(method), lanes=1)
        return card.CardKernel(design, self._arrays, self._control(method))

    @cached_property
    def _first_method(self) -> Simulator:
        solver = structs.replace(self.solver, methods=self.solver.methods[:1])
        return Simulator(self.space, self.samples, self.spreads, self.scales, solver, self.precision)

    @cached_property
    def _later_methods(self) -> "CardSimulator":
        return replace(self, solver=structs.replace(self.solver, methods=self.solver.methods[1:]))


SIMULATORS: dict[Device, type[Simulator]] = {"cpu": Simulator, "cuda": CardSimulator}


def card_batch(device: Device, particles: int) -> int | None:
    """How many of a population should go together to fill the card. None if they are not for a card."""
    if device == "cpu" or particles < LEAST_PARTICLES:
        return None
    return math.ceil(particles / math.ceil(particles / _MOST_PARTICLES))


def require_device(device: Device, particles: int | None, work: Work) -> None:
    """A worker is asked, since whoever drives a cluster need have no card."""
    if device == "cpu":
        return
    [(fault, simulated)] = work.map(_tried_card, None, [None])
    if fault:
        raise InputError(f"The device cuda cannot be used: {fault.rstrip('.')}.")
    if simulated:
        log.warning("CUDA is simulated, so its kernels are only checked, and the CPU does the work.")
    elif not card_batch(device, particles or 0):
        log.warning(f"The card gets only batches of {LEAST_PARTICLES:,} particles or more: set particles.")


def _tried_card(*_: None) -> tuple[str | None, bool]:
    return card.why_unavailable() or _trial_fault(), card.is_simulated()


def _trial_fault() -> str | None:
    """Runs a small kernel, so that a toolkit which does not suit the driver is found before a job starts."""
    state, rate, time = Variable(Role.STATE, 0), Variable(Role.PARAMETER, 0), np.linspace(0, 1, 8)
    drift = negate(multiply(rate, Call("tanh", (state,))))
    space = StateSpace(drift=(drift,), sensors=(Sensor(state, rate),), initial=(ONE,), shared=1)
    samples = Samples.of([Record(time, np.empty((len(time), 0)), time[:, None])], [])
    trial = CardSimulator(space, samples, np.ones(1), np.ones(1))
    try:
        return None if trial.checked_sums(np.array([[0.5], [2.0]])) else "it disagrees with the CPU"
    except InputError:
        raise
    except Exception as error:  # The compiler, the linker and the driver each have their own kinds.
        return f"a trial kernel failed ({type(error).__name__}: {' '.join(str(error).split())})"


@cache
def _warn_once(message: str) -> None:
    log.warning(message)
