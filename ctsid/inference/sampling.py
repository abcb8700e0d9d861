"""The whole posterior of one structure: from its modes where a check allows that, and else from the prior."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from ctsid.engine.devices import card_batch
from ctsid.errors import AllDiverged
from ctsid.inference.laplace import affordable_simulations, is_hemmed_in, laplace_sample, rough_sample
from ctsid.inference.objective import Fit, Objective
from ctsid.inference.posterior import Chart, Mode, Posterior
from ctsid.numerics import factorising
from ctsid.numerics.moves import CrankNicolson, Differences, Move, Student
from ctsid.numerics.population import Population, Sample, log_sum_exp
from ctsid.numerics.tempering import LARGEST_BLOCK, Budget, Scheme, block_size, sample_tempered
from ctsid.work import Key, Work, keyed_rng

_SWEEPS_EXPECTED = 100
_COMPILES_FOR_FLOAT32 = 1
_SWEEPS_FROM_A_MODE, _SWEEPS_FROM_THE_PRIOR = 3, 100
"""The fewest that are usual."""
_COMPILES_A_BLOCK = 0.01
"""A sweep of a block should simulate for this long, since proposing and weighing it costs a third as much."""
_PROBES = 32
_ROUNDING_ALLOWED = 0.5
"""What float32 may do to a posterior mean, in Monte Carlo standard errors."""

_SAME_MODE = 9.0
"""A squared distance, in a mode's own deviations."""
_QUICK_PARTICLES = 4000
"""A named parameter may span decades, where the ends of its interval need more draws."""
_QUICK_GENERATIONS = 6
_MOST_STRETCH = 2.0
"""Laplace's approximation holds if it needs no more generations, and no spread changes by more than this."""
_BENDS = (1.5, 3.0)
"""The `Mode.narrowing` of a gentle bend."""
_MOST_GLOBAL_PARAMETERS = 40
_GLOBAL = Budget(generations=150, sweeps=24, settling=2)
_ISLANDS = 2
_LEAST_ALLOWED_SWEEPS = 24
"""However dear a simulation is."""
_AGREEMENT = 0.25
"""The largest gap between two islands' distribution functions."""


class Asked(NamedTuple):
    """The user's own sizes, if any."""

    particles: int | None
    generations: int | None

    def within(self, budget: Budget) -> Budget:
        """Their generations are not cut short, and each of their particles gets a usual one's simulations."""
        particles = self.particles or budget.particles
        return budget._replace(
            particles=particles,
            generations=self.generations or budget.generations,
            simulations=math.inf if self.generations else budget.simulations * particles / budget.particles,
        )


def allowed_simulations(mode: Mode) -> float:
    """For the modes together, or for one island, with the usual number of particles."""
    return max(affordable_simulations(mode), _LEAST_ALLOWED_SWEEPS * Budget().particles)


def distinct_modes(
    objective: Objective, fits: Sequence[Fit], hopeless: float, led: bool = False
) -> list[Mode]:
    """Without those whose log evidence is `hopeless` behind. The heaviest leads, or the first if `led`."""
    modes: list[Mode] = []
    least = min(fit.deviance for fit in fits)
    for fit in fits:
        known = (
            mode.shape.whitened(mode.posterior.chart.points(fit.theta[fit.free])[None]) for mode in modes
        )
        if fit.deviance < least + 4 * hopeless and not any(np.sum(z**2) < _SAME_MODE for z in known):
            modes += filter(None, [Mode.at(objective, fit)])
    modes[led:] = sorted(modes[led:], key=lambda mode: -round(mode.log_evidence, 1))
    return [mode for mode in modes if mode.log_evidence > modes[0].log_evidence - hopeless]


def sample_posterior(
    modes: Sequence[Mode], budget: Budget, asked: Asked, thorough: bool, key: Key, work: Work
) -> Sample:
    """Populations hold the parameters' own values.

    Only named parameters make ridges and modes, so only those are ever sampled from the prior. Inside a
    function that the search chose, it has already tried their whole range.
    """
    fit, family = modes[0].posterior.fit, modes[0].posterior.objective.family
    local = asked.within(budget)
    unexplored = (family.of_kind("named") & ~family.inner)[fit.free].any()
    if not (thorough and unexplored and fit.free.sum() <= _MOST_GLOBAL_PARAMETERS):
        return _from_modes(modes, local, key, work)[0]
    if (narrowing := max(mode.narrowing() for mode in modes)) < _BENDS[1]:
        # A start that is wider takes in the ends of a gentle bend, at far less cost than the prior.
        width, patience = (1.0, 1) if narrowing < _BENDS[0] else (narrowing**2, 2)
        generations = min(local.generations, patience * _QUICK_GENERATIONS)
        quick = local._replace(particles=asked.particles or _QUICK_PARTICLES, generations=generations)
        sample, holds = _from_modes(modes, quick, (*key[:-1], f"{key[-1]}-quick"), work, width)
        if holds:
            return sample
    whole = asked.within(_GLOBAL._replace(simulations=budget.simulations))
    if whole.simulations < _SWEEPS_FROM_THE_PRIOR * whole.particles:
        failure = "found it too costly to start from the prior"
    elif found := _from_prior(modes[0], whole, key, work):
        return found
    else:
        failure = "could not reach the best fit from the prior"
    reason = f"{failure}, and may have missed part of the posterior"
    return structs.replace(_from_modes(modes, local, key, work)[0], converged=False, stop_reason=reason)


def along_a_bent_ridge(mode: Mode, sample: Sample, key: Key) -> tuple[Sample, Population]:
    """A sample from the mode, and each parameter's marginal.

    Where a ridge bends, only draws near the mode survive, and brief sampling does not spread them again.
    A parameter that has shrunk so takes its marginal from Laplace's approximation.
    """
    own = sample.population
    rough = laplace_sample(mode, len(own.particles), key).population.particles
    shrunk = _quartile_gaps(rough) > _MOST_STRETCH * _quartile_gaps(own.particles)
    if not shrunk.any() or mode.narrowing() < _BENDS[1]:
        return sample, own
    unfinished = structs.replace(
        sample, converged=False, stop_reason="covered only part of a ridge that bends"
    )
    return unfinished, Population(np.where(shrunk, rough, own.particles), own.log_weights)


@dataclass(frozen=True, eq=False)
class _Basin:
    """The posterior where one mode outweighs the others, so that no mass is counted twice."""

    posterior: Posterior
    modes: Sequence[Mode]
    own: int

    def __call__(self, points: np.ndarray) -> np.ndarray:
        if len(self.modes) == 1:
            return self.posterior(points)
        values = self.posterior.chart.values(points)
        nearest = np.argmax([mode.log_weights(values) for mode in self.modes], axis=0)
        return np.where(nearest == self.own, self.posterior(points), -np.inf)


def _from_modes(
    modes: Sequence[Mode], budget: Budget, key: Key, work: Work, width: float = 1.0
) -> tuple[Sample, bool]:
    """Each basin from its Laplace approximation, weighted by its evidence; and whether those all held."""
    samples, weights, holds, budget = [], [], True, budget.shared_by(len(modes))
    for own, mode in enumerate(modes):
        peak = mode.posterior.chart.values(mode.shape.centre[None])
        if np.argmax([other.log_weights(peak) for other in modes]) != own:
            continue
        if is_hemmed_in(mode, budget.particles, key):
            samples.append(rough_sample(mode, budget.particles, key, "many parameters lie at their bounds"))
            weights.append(mode.log_evidence)
            holds = False
            continue

        def sampled(posterior: Posterior, name: str, own: int = own) -> Sample:
            guess = modes[own].shape.stretched(width)
            scheme = Scheme.around(_Basin(posterior, modes, own), guess, _for_device(posterior, budget))
            return sample_tempered(scheme, (*key[:-1], f"{key[-1]}{f'-mode-{own}' * bool(own)}{name}"), work)

        exact = replace(mode.posterior, simulations=_SWEEPS_EXPECTED * budget.particles)
        sample = _in_quickest_precision(sampled, exact, mode, _SWEEPS_FROM_A_MODE, budget, key)
        # Only named parameters count: an initial state may be far from Gaussian, and hides no other mode.
        free_named = mode.posterior.objective.family.of_kind("named")[mode.posterior.fit.free]
        named = np.flatnonzero(free_named[: len(mode.shape.root)])
        root = np.linalg.qr(mode.shape.root[named].T).R.T
        stretch = factorising.solve(root, sample.population.particles[:, named].T).T
        spreads = (
            np.sqrt(np.abs(factorising.eigh(np.atleast_2d(np.cov(stretch.T)))[0])) if stretch.size else 1.0
        )
        holds &= sample.converged and bool(np.all(np.abs(np.log(spreads + 1e-300)) < math.log(_MOST_STRETCH)))
        samples.append(_in_values(sample, mode.posterior.chart))
        weights.append(mode.log_evidence if sample.log_evidence is None else sample.log_evidence)
    return _pooled(samples, np.array(weights), key), holds


def _from_prior(mode: Mode, budget: Budget, key: Key, work: Work) -> Sample | None:
    """Independent islands, which must reach the best fit and agree. None if none reaches it."""
    objective, fit = mode.posterior.objective, mode.posterior.fit
    logs, named = objective.coordinates.positive[fit.free], objective.family.of_kind("named")[fit.free]
    posterior = Posterior(objective, fit, Chart(1.0 * logs), _SWEEPS_EXPECTED * budget.particles)

    def moves(population: Population) -> list[Move]:
        anchors = population.particles[population.resampled_indices(keyed_rng(*key), budget.particles)]
        none = np.zeros(len(named), dtype=bool)
        others = [Differences(anchors, named & logs, none), Differences(anchors, none, named & ~logs)]
        return [CrankNicolson(Student.fitted_to(population)), Differences(anchors, none, none), *others]

    sized, islands = _for_device(posterior, _for_many_sweeps(objective, budget)), []
    peak = posterior(posterior.chart.points(fit.theta[fit.free])[None])[0]
    # Where a ridge bends, draws at the mode's full width would test float32 far from the posterior.
    summit = mode._replace(shape=mode.shape.stretched(1 / 30))
    for island in range(_ISLANDS):

        def sampled(target: Posterior, name: str, island: int = island) -> Sample:
            scheme = Scheme(target, posterior.prior, moves, sized)
            return sample_tempered(scheme, (*key[:-1], f"{key[-1]}-island-{island}{name}"), work)

        try:
            sample = _in_quickest_precision(sampled, posterior, summit, _SWEEPS_FROM_THE_PRIOR, budget, key)
        except AllDiverged:
            continue
        if sample.log_evidence is None:  # It has spent its budget, and so would the next.
            break
        if np.nanmax(posterior(sample.population.particles)) > peak - len(named) - 3:
            islands.append(_in_values(sample, posterior.chart))
    if not islands:
        return None
    agree = (
        len(islands) == _ISLANDS and _gap(*(s.population.particles[:, named] for s in islands)) < _AGREEMENT
    )
    outcome = f"islands that {'agree' if agree else 'disagree'}" if islands[1:] else "only one island of two"
    evidences = np.array([island.log_evidence for island in islands])
    return structs.replace(
        _pooled(islands, np.zeros(len(islands)), key),
        log_evidence=log_sum_exp(evidences) - math.log(len(islands)),
        converged=bool(agree),
        stop_reason=f"went from the prior to the noise level, on {outcome}",
    )


def _for_device(posterior: Posterior, budget: Budget) -> Budget:
    return budget._replace(block=card_batch(posterior.objective.device, budget.particles) or budget.block)


def _for_many_sweeps(objective: Objective, budget: Budget) -> Budget:
    """On a short record, the usual blocks would spend their time in Python."""
    usual = block_size(budget.particles)
    times = math.ceil(_COMPILES_A_BLOCK / objective.compiles_repaid(usual))
    return budget._replace(block=min(times * usual, LARGEST_BLOCK))


def _quartile_gaps(particles: np.ndarray) -> np.ndarray:
    return np.ptp(np.quantile(particles, [0.25, 0.75], axis=0), axis=0)


def _gap(first: np.ndarray, second: np.ndarray) -> float:
    """Kolmogorov's distance between equally large samples, in the column where it is greatest."""
    order = np.argsort(np.vstack([first, second]), axis=0)
    return float(np.abs(np.cumsum(np.where(order < len(first), 1, -1), axis=0)).max() / len(first))


def _in_values(sample: Sample, chart: Chart) -> Sample:
    generations = (
        structs.replace(each, population=Population.equal(chart.values(each.population.particles)))
        for each in sample.generations
    )
    return structs.replace(sample, generations=tuple(generations))


def _pooled(samples: Sequence[Sample], log_weights: np.ndarray, key: Key) -> Sample:
    """The first one's history, ending with a population drawn from all of them by their weights."""
    if len(samples) == 1:
        return samples[0]
    *earlier, last = samples[0].generations
    count = len(last.population.particles)
    together = Population(np.vstack([s.population.particles for s in samples]), np.repeat(log_weights, count))
    rng = keyed_rng(*key, "pooling")
    pooled = Population.equal(together.particles[rng.permutation(together.resampled_indices(rng, count))])
    simulations = last.simulations + sum(sample.simulations for sample in samples[1:])
    unfinished = next((sample for sample in samples if not sample.converged), samples[0])
    evidence = None if any(s.log_evidence is None for s in samples) else log_sum_exp(log_weights)
    generations = (*earlier, structs.replace(last, population=pooled, simulations=simulations))
    return Sample(generations, evidence, unfinished.converged, unfinished.stop_reason)


def _in_quickest_precision(
    sampled: Callable[[Posterior, str], Sample],
    exact: Posterior,
    mode: Mode,
    sweeps: int,
    budget: Budget,
    key: Key,
) -> Sample:
    """Long work is done in float32, which is twice as quick, if float64 confirms it before and after."""
    if exact.objective.compiles_repaid(sweeps * budget.particles) > _COMPILES_FOR_FLOAT32:
        quick, rng = replace(exact, precision="float32"), keyed_rng(*key, "probes")
        tolerance = _ROUNDING_ALLOWED / np.sqrt(budget.particles)
        probes = exact.chart.points(mode.posterior.chart.values(mode.shape.draw(rng, _PROBES)))
        if _rounding(quick, exact, probes)[1] < tolerance:
            sample = sampled(quick, "-float32")
            offset, scatter = _rounding(quick, exact, rng.choice(sample.population.particles, _PROBES))
            if scatter < tolerance:
                evidence = None if sample.log_evidence is None else sample.log_evidence - offset
                return structs.replace(sample, log_evidence=evidence)
    return sampled(exact, "")


def _rounding(quick: Posterior, exact: Posterior, particles: np.ndarray) -> tuple[float, float]:
    """The mean and deviation of the log density's error.

    The mean only shifts the evidence. The deviation bounds, to first order, how many of its own deviations
    any posterior mean can move.
    """
    expected = exact(particles)
    usable = np.isfinite(expected)
    if usable.sum() < len(particles) / 4:
        return 0.0, np.inf
    errors = quick(particles[usable]) - expected[usable]
    return (float(errors.mean()), float(errors.std())) if np.isfinite(errors).all() else (0.0, np.inf)
