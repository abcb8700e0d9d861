"""A family set against records: all that fitters, samplers and the search see of either."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from msgspec import Struct

from ctsid.engine.devices import SIMULATORS, Device
from ctsid.engine.kernel import Keep
from ctsid.engine.samples import Samples
from ctsid.engine.simulator import Simulator, Solver
from ctsid.expr.expressions import Number
from ctsid.inference.censoring import like_the_others
from ctsid.inference.coordinates import Coordinates
from ctsid.inference.densities import by_shape, log_likelihoods, misfits_of
from ctsid.inference.quadratic import Layout, Quadratic
from ctsid.model.family import Family, Kind
from ctsid.model.state_space import NoiseShape, StateSpace
from ctsid.model.timing import require_followable
from ctsid.tracing.calling import traced
from ctsid.tracing.loops import Loops, Table
from ctsid.tracing.program import Precision

_NODE_ROWS_PER_COMPILE = 3e9
"""Expression nodes times particles times rows that take about as long as compiling a kernel."""
_DRAFT = 0.15
"""The share of that time in which a draft of one structure's kernel is ready."""
_NOISE_GROUPS: tuple[Kind, ...] = ("disturbance", "load")


class Fit(Struct, frozen=True, eq=False):
    """One structure's parameters, and the solver that its deviance was computed with."""

    theta: np.ndarray
    free: np.ndarray
    solver: Solver
    deviance: float = math.inf
    """Minus twice the log likelihood. Infinite if it is unknown, or the model diverges."""
    simulations: int = 0

    @property
    def key(self) -> bytes:
        """Identifies the structure."""
        return self.free.tobytes()

    def extended(self, place: int, values: Sequence[float]) -> "Fit":
        """With further free parameters at that place, as `Family.extended` puts them."""
        theta, free = np.insert(self.theta, place, values), np.insert(self.free, place, [True] * len(values))
        return Fit(theta, free, self.solver)


@dataclass(frozen=True, eq=False)
class Objective:
    """`thetas` is always (particles, parameters), and `theta` one row of that."""

    family: Family
    samples: Samples
    device: Device = "cpu"
    is_probe: bool = False
    """Whether its times are invented, and so no reason to refuse a model that the record allowed."""
    _simulators: dict[tuple[object, ...], Simulator] = field(default_factory=dict, init=False, repr=False)
    _layouts: dict[bytes, Layout] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def coordinates(self) -> Coordinates:
        return Coordinates(self.family)

    @property
    def rows(self) -> int:
        """The number of observations, over all outputs. Censored ones say too little to count."""
        return int(self.samples.exact_counts.sum())

    @property
    def nudge(self) -> float:
        """For derivatives. A switch moves the trajectory in small jumps, which a tiny one would not see."""
        return 1e-4 if self.family.space.switches else 1e-7

    def hiding(self, rows: np.ndarray) -> "Objective":
        return replace(self, samples=self.samples.without(rows))

    def compiles_repaid(self, simulations: int) -> float:
        """About how long that many simulations take on the whole family's kernel, in compiles."""
        return simulations * len(self.samples) * self.family.space.size / _NODE_ROWS_PER_COMPILE

    def simulator(
        self, present: np.ndarray, solver: Solver, simulations: int = 256, precision: Precision = "float64"
    ) -> Simulator:
        """On the structure's own kernel if that many simulations repay compiling one; else the family's."""
        if (asked := (present.tobytes(), solver, precision, simulations)) in self._simulators:
            return self._simulators[asked]
        family, absent = self.family, self.family.absent(present)
        if self.compiles_repaid(simulations) < _DRAFT:
            groups = [family.of_kind(kind) for kind in _NOISE_GROUPS]
            whole = [group for group in groups if absent[group].all()]
            absent &= np.any([family.having("fixed"), *whole], axis=0)
        if (key := (absent.tobytes(), solver, precision)) not in self._simulators:
            self._simulators[key] = self.simulator_of(family.space_without(absent), solver, precision)
        return self._simulators.setdefault(asked, self._simulators[key])

    def is_disturbed(self, fit: Fit) -> bool:
        return self.simulator(fit.free, fit.solver).space.disturbed

    def simulator_of(self, space: StateSpace, solver: Solver, precision: Precision = "float64") -> Simulator:
        spreads, scales = np.array(self.family.spreads), np.array(self.family.state_scales)
        if not self.is_probe and (clock := self.samples.clock) is not None:
            require_followable(
                self.family, clock, self.samples.polynomials[:, clock, 0], self.samples.intervals
            )
        return SIMULATORS[self.device](space, self.samples, spreads, scales, solver, precision)

    def log_likelihoods(self, thetas: np.ndarray, simulator: Simulator) -> np.ndarray:
        """(particles, outputs), with NaN for a particle that diverges."""
        return self._of_sums(*simulator.sums(thetas), self.samples.exact_counts, thetas, simulator)

    def log_likelihoods_by_record(self, thetas: np.ndarray, simulator: Simulator) -> np.ndarray:
        """(records, particles), over all outputs."""
        counts = np.add.reduceat(~np.isnan(self.samples.exact), self.samples.edges[:-1], dtype=float)
        shared = np.tile(thetas[:, : self.family.space.shared], (len(counts), 1))
        sums, counts = simulator.sums_by_record(thetas), np.repeat(counts, len(thetas), axis=0)
        return self._of_sums(*sums, counts, shared, simulator).sum(axis=1).reshape(-1, len(thetas))

    def _of_sums(
        self,
        misfits: np.ndarray,
        log_weights: np.ndarray,
        counts: np.ndarray,
        thetas: np.ndarray,
        simulator: Simulator,
    ) -> np.ndarray:
        log_weights = log_weights - 2 * counts * np.log(simulator.spreads)
        freedom = self._freedom(thetas)[:, None]
        return by_shape(
            simulator.space.shapes,
            lambda shape: log_likelihoods(shape, misfits, log_weights, counts, freedom),
        )

    def values(self, thetas: np.ndarray, fit: Fit) -> np.ndarray:
        """Minus twice the log posterior of the fit's structure, up to a constant; infinite if diverged."""
        deviances = -2 * self.log_likelihoods(thetas, self.simulator(fit.free, fit.solver)).sum(axis=1)
        return np.where(np.isnan(deviances), np.inf, deviances + self.penalties(thetas, fit.free))

    def penalties(self, thetas: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Minus twice the log prior in the fitter's coordinates, without the noises' sizes."""
        return self.coordinates.axes.penalty(np, thetas, self.family.priors.penalties(thetas), mask).sum(
            axis=-1
        )

    def innovations(self, fit: Fit, drawn: bool = True, apart: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """(rows, outputs) each: the whitened prediction errors, NaN where unobserved, and their weights.

        `drawn` is about censored samples, as in `like_the_others`, and `apart` is as in `Simulator.along`.
        """
        kept = self.simulator(fit.free, fit.solver).along(fit.theta, Keep.INNOVATIONS, apart)
        both = np.where(self.samples.observed, kept[:, ::2], np.nan), kept[:, 1::2]
        return both if self.samples.beyond is None else like_the_others(self.samples, *both, drawn)

    def predictions(self, fit: Fit) -> np.ndarray:
        """(rows, outputs) from the filter, if there is process noise, and else in free run."""
        return self.simulator(fit.free, fit.solver).along(fit.theta, Keep.OUTPUTS)

    def free_runs(self, thetas: np.ndarray, fit: Fit) -> Iterator[tuple[slice, np.ndarray]]:
        """Stretches of rows, each with its (rows, outputs, particles). NaN from where a run diverges."""
        return self._free_running(fit).windows(thetas, Keep.OUTPUTS)

    def free_run(self, fit: Fit) -> np.ndarray:
        return self._free_running(fit).along(fit.theta, Keep.OUTPUTS)

    def _free_running(self, fit: Fit) -> Simulator:
        undisturbed = fit.free & ~self.family.of_kind(*_NOISE_GROUPS)
        space = self.simulator(undisturbed, fit.solver).space
        space = (
            space.noise_free
            if space.disturbed or any(space.log_outputs) or any(self.family.varying_noises)
            else space
        )
        return self.simulator_of(space, fit.solver)

    def errors_of(self, outputs: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        """The measurements less (..., rows, outputs), on the noise's scale. Zero beyond a censored one."""
        measured, logs = self.samples.measured[rows], self.family.space.log_outputs
        if self.samples.beyond is not None:
            measured = np.where((outputs - measured) * self.samples.sides[rows] > 0, outputs, measured)
        with np.errstate(all="ignore"):
            return (
                np.where(logs, np.log(measured / outputs), measured - outputs)
                if any(logs)
                else measured - outputs
            )

    def quadratic(self, fit: Fit, varied: np.ndarray, groups: np.ndarray | None = None) -> Quadratic | None:
        """By Fisher's scoring, in the `varied` parameters. None if the model diverges.

        The Jacobian comes from one batch of perturbed simulations. Each experiment's own parameters touch
        its rows only, so all experiments share the lanes for those. `groups` gives each row a number.
        """
        theta, samples, layout = fit.theta, self.samples, self.layout(varied)
        thetas, per_step = self._perturbed(theta, varied, layout.indices)
        simulator, cuts = self.simulator(fit.free | varied, fit.solver), samples.edges
        cuts = cuts if groups is None else np.union1d(cuts, np.flatnonzero(np.diff(groups)) + 1)
        grams, totals = (
            np.zeros((len(cuts) - 1, len(thetas), len(thetas))),
            np.zeros((2, len(samples.counts))),
        )
        records = samples.record_of[cuts[:-1]]
        with np.errstate(all="ignore"):
            for rows, kept in simulator.windows(thetas, Keep.INNOVATIONS):
                totals += self._totals(kept[:, :, 0], theta, rows)
                first, last = cuts.searchsorted(rows.start, "right"), cuts.searchsorted(rows.stop)
                edges = [row - rows.start for row in (rows.start, *cuts[first:last].tolist(), rows.stop)]
                for lanes, jacobian in self._scores(kept, thetas, rows):
                    parts = (jacobian[start:stop].reshape(-1, len(lanes)) for start, stop in pairwise(edges))
                    grams[first - 1 : last, lanes[:, None], lanes] += [part.T @ part for part in parts]
            grams *= per_step[records, None] * per_step[records, :, None]
        value = -2 * totals[0].sum() + self.penalties(theta, fit.free)
        if not np.isfinite(value):
            return None
        # A parameter whose perturbed run diverges is left to its prior.
        if (lost := ~np.isfinite(grams.diagonal(axis1=1, axis2=2))).any():
            lost[:, : layout.shared] = lost[:, : layout.shared].any(axis=0)
            grams[lost[:, None] | lost[:, :, None]] = 0.0
        slope, curvature = layout.summed(grams, records)
        pull, bend = self.coordinates.axes.in_a_fit(np, *self.coordinates.prior_terms(theta))
        curvature = curvature.plus(bend[varied])
        self.coordinates.add_prior_coupling(curvature.core, theta, varied)
        return Quadratic(
            float(value),
            slope + pull[varied],
            curvature,
            np.sqrt(totals[1] / np.maximum(samples.exact_counts, 1)) / self.family.spreads,
            layout,
            grams,
            records,
            0 * records if groups is None else groups[cuts[:-1]],
        )

    def _perturbed(
        self, theta: np.ndarray, varied: np.ndarray, indices: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """θ and its perturbations; then, by record and lane, the scale to δ."""
        (records, count), steps = indices.shape, self.coordinates.axes.nudge(np, theta, self.nudge) * varied
        thetas, factors = theta[None].repeat(1 + count, axis=0), np.ones((records, 1 + count))
        thetas[np.arange(1, 1 + count), indices] += steps[indices]
        factors[:, 1:] = (self.coordinates.units(theta) / np.where(steps != 0, steps, np.inf))[indices]
        return thetas, factors

    def layout(self, varied: np.ndarray) -> Layout:
        if (key := varied.tobytes()) not in self._layouts:
            self._layouts[key] = Layout.of(varied, self.family.space.shared, len(self.samples.edges) - 1)
        return self._layouts[key]

    def _scores(
        self, kept: np.ndarray, thetas: np.ndarray, rows: slice
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Arrays of (rows, outputs, some lanes) whose products sum to the slope and the information."""
        lanes = np.arange(kept.shape[2])
        tailed = np.array([shape in ("student", "laplace") for shape in self.family.space.shapes])
        if tailed.any():
            scores = self._row_likelihoods(kept, self._freedom(thetas), rows)
            scores -= scores[:, :, :1]
            scores[:, :, 0] = -1
            if tailed.all():
                return [(lanes, scores)]
        means, variances, moved = _gaussian_scores(kept)
        if tailed.any():
            means[:, tailed], variances[:, tailed] = scores[:, tailed], 0.0
        return [(lanes, means), (lanes[moved], variances if moved.all() else variances[:, :, moved])]

    def _totals(self, kept: np.ndarray, theta: np.ndarray, rows: slice) -> np.ndarray:
        """Each output's log likelihood, and its squared innovations."""
        likelihoods = self._row_likelihoods(kept[:, :, None], self._freedom(theta[None]), rows)[:, :, 0]
        squares = np.where(self.samples.censored[rows], 0.0, kept[:, ::2] ** 2)
        return np.array([likelihoods.sum(axis=0), np.sum(squares, axis=0)])

    def _row_likelihoods(self, kept: np.ndarray, freedom: np.ndarray, rows: slice) -> np.ndarray:
        likelihoods, censored = self._row_densities(kept, freedom, rows), self.samples.censored[rows]
        likelihoods[censored] = -(kept[:, ::2][censored] ** 2) / 2
        return likelihoods

    def _row_densities(self, kept: np.ndarray, freedom: np.ndarray, rows: slice) -> np.ndarray:
        weights, observed = kept[:, 1::2], self.samples.observed[rows, :, None]

        def of(shape: NoiseShape) -> np.ndarray:
            misfits = misfits_of(shape, kept[:, ::2] ** 2 * weights, freedom)
            return log_likelihoods(shape, misfits, np.log(weights), observed, freedom)

        return by_shape(self.family.space.shapes, of)

    def _freedom(self, thetas: np.ndarray) -> np.ndarray:
        if isinstance(stated := self.family.space.freedom, Number):
            return np.array([stated.value])
        return thetas[:, np.flatnonzero(self.family.of_kind("freedom"))].sum(axis=1)


def _gaussian_scores(kept: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What the innovations' means and variances each tell, and which lanes move a variance at all."""
    rows, outputs, lanes = kept.shape[0], kept.shape[1] // 2, kept.shape[2]
    means, variances = np.empty((rows, outputs, lanes)), np.empty((rows, outputs, lanes))
    moved = np.zeros(lanes)
    _fill_scores(kept, means, variances, moved)
    moved[0] = 1
    return means, variances, moved != 0


def fill_scores(loops: Loops, kept: Table, means: Table, variances: Table, moved: Table) -> None:
    for row in loops.range(kept.length):
        for o in loops.range(means.shape[1]):
            error, weight = kept[row, 2 * o, 0], kept[row, 2 * o + 1, 0]
            root, per_weight = loops.sqrt(weight), math.sqrt(0.5) / weight
            for lane in loops.range(moved.length):
                means[row, o, lane] = (kept[row, 2 * o, lane] - error) * root
                variances[row, o, lane] = change = (weight - kept[row, 2 * o + 1, lane]) * per_weight
                moved[lane] += abs(change)
            means[row, o, 0], variances[row, o, 0] = (
                error * root,
                (1 - error * error * weight) * math.sqrt(0.5),
            )


_fill_scores = traced(fill_scores)


def filled(theta: np.ndarray, free: np.ndarray, particles: np.ndarray) -> np.ndarray:
    """(particles, parameters): θ with each particle in place of its free entries."""
    thetas = np.empty((len(particles), len(theta)), order="F")
    thetas[:, ~free], thetas[:, free] = theta[~free], particles
    return thetas
