"""One structure's ABC posterior. By default, polishing and ABC-MCMC moves follow Algorithm 1."""

import math
from functools import partial

import numpy as np
from msgspec import structs

from ctsid.inference.objective import Fit
from ctsid.numerics.population import Generation, Sample
from ctsid.numerics.quadratics import covariance, covariance_root
from ctsid.papers.abc.mixing import mix
from ctsid.papers.abc.proposals import Box
from ctsid.papers.abc.sampler import abc_smc
from ctsid.papers.abc.schedules import LAST
from ctsid.papers.estimation import Estimation, Estimator
from ctsid.papers.modes import Mode, Polisher
from ctsid.papers.priors import piled_at_bounds
from ctsid.work import keyed_rng

_MARGIN = 4.0
"""A prior reaches at least this many of the ABC posterior's deviations beyond the mode."""
_GENERATIONS, _PASSING_GENERATIONS = 30, 8
"""The most generations of mixing."""
_WIDENINGS, _WIDER = 2, 3.0
"""How often, and by what factor, a range grows while the population presses against it."""


def sampled(
    estimator: Estimator,
    free: np.ndarray,
    name: str,
    earlier: Estimation | None = None,
    decisive: bool = True,
) -> Estimation:
    """`earlier` is an estimation of a like model, whose solver and parameters are worth starting from.

    A posterior that is not `decisive` only starts a search which can mend its errors, so it gets less time.
    """
    if estimator.study.settings.schedule == "paper":
        return estimator.by_abc(free, name, earlier.solver if earlier else None)
    return _Posterior(estimator, free, name, decisive).estimation(earlier)


class _Posterior:
    def __init__(self, estimator: Estimator, free: np.ndarray, name: str, decisive: bool) -> None:
        self.estimator, self.candidates, self.free, self.name = estimator, estimator.candidates, free, name
        self.polisher = Polisher(estimator.study, self.candidates.family, estimator.data)
        self.widenings = _WIDENINGS if decisive else 0
        self.most = min(
            _GENERATIONS if decisive else _PASSING_GENERATIONS, estimator.plan.schedule.generations
        )

    def estimation(self, earlier: Estimation | None) -> Estimation:
        estimator, free, polished = self.estimator, self.free, partial(self.polisher.polished, self.free)
        solver, guesses = (earlier or estimator.by_regression(free)).solver, self.candidates.guesses(free)
        mode = polished([earlier.theta, *guesses] if earlier else guesses, solver)
        prior = self._holding(mode) if earlier and mode.bic < math.inf else self.candidates.prior(free)

        distance = estimator.distance(free, solver)
        run = abc_smc(distance, prior, estimator.plan, estimator.key(self.name), estimator.work)
        found = [] if run.best is None else [distance.thetas(run.best[None])[0]]
        mode = polished([mode.fit.theta, *found], mode.fit.solver)
        if (solver := estimator.accurate(Fit(mode.fit.theta, free, mode.fit.solver))) != mode.fit.solver:
            mode = polished([mode.fit.theta], solver)

        # The polished mode has the least squares, which need not be the least of another distance.
        rivals = np.array([mode.fit.theta, *found])[:, free]
        distance = estimator.distance(free, mode.fit.solver)
        distances = distance(rivals, math.inf)[0]
        if math.inf in (mode.bic, least := float(distances.min())):
            return Estimation(free, guesses[0], math.inf, solver, run.sample, run.simulations, run.diverged)
        centre = rivals[np.argmin(distances)]
        prior, moves = self._mixed(mode, prior.joined(self._holding(mode)), centre, LAST * least)
        return Estimation(
            free,
            distance.thetas(centre[None])[0],
            mode.bic,
            distance.solver,
            structs.replace(moves, generations=run.sample.generations + moves.generations),
            run.simulations + self.polisher.simulations + moves.simulations,
            run.diverged + sum(each.diverged for each in moves.generations),
            prior=prior,
        )

    def _mixed(self, mode: Mode, prior: Box, centre: np.ndarray, threshold: float) -> tuple[Box, Sample]:
        """The prior, widened where the population pressed against it, and the sample."""
        estimator, free, generations = self.estimator, self.free, list[Generation]()
        distance = estimator.distance(free, mode.fit.solver)
        rng = keyed_rng(*estimator.key(self.name), "starts")
        # Algorithm 1's last population is too narrow in some directions for a walk to mend in good time.
        root = covariance_root(self._information(mode) + np.diag(12 / (prior.high - prior.low) ** 2))
        steps = rng.standard_normal((estimator.plan.particles, len(centre))) @ root.T
        particles = np.clip(centre + steps, prior.low, prior.high)
        for widening in range(1 + self.widenings):
            key = estimator.key(self.name + "-wider" * widening)
            sample = mix(
                distance, prior, particles, centre, threshold, most=self.most, key=key, work=estimator.work
            )
            generations += sample.generations
            piled = piled_at_bounds(self.candidates, free, prior, sample.population)
            if widening == self.widenings or not piled.any():
                break
            particles = sample.population.particles
            margins = _WIDER * (prior.high - prior.low) / 2 * piled[free]
            prior = prior.joined(self.candidates.prior_about(free, self.candidates.family.values(), margins))
        return prior, structs.replace(sample, generations=tuple(generations))

    def _information(self, mode: Mode) -> np.ndarray:
        """The inverse covariance of the ABC posterior, were the model linear in its parameters.

        The threshold then admits an ellipsoid whose χ² is `LAST - 1` times the rows. Its variances are the
        exact posterior's, times that χ² over the parameters plus two.
        """
        inflation = (LAST - 1) * self.estimator.objective.rows / (self.free.sum() + 2)
        return self.polisher.information(mode) / max(inflation, 1)

    def _holding(self, mode: Mode) -> Box:
        """Eq. 9 about the mode, with room for all that the threshold admits."""
        deviations = np.sqrt(np.abs(covariance(self._information(mode)).diagonal()))
        return self.candidates.prior_about(self.free, mode.fit.theta, _MARGIN * deviations)
