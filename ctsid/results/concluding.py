"""The default method's result: the winner's checks, its warnings, and how its terms were chosen."""

from collections.abc import Iterator

import numpy as np

from ctsid.inference.diagnosis import explains, residual_tests, size_varies
from ctsid.inference.dynamics import is_too_fast, is_unstable
from ctsid.inference.objective import Fit, Objective
from ctsid.inference.resampling import widened
from ctsid.model.family import STRUCTURE, order_label
from ctsid.numerics.population import Population, Sample
from ctsid.results.describing import Conclusion, described
from ctsid.results.doubts import disagreements, posterior_modes
from ctsid.results.ode import OdeResult
from ctsid.results.verdicts import Finding
from ctsid.search.findings import Rivals, Selection, Structure
from ctsid.search.orders import Contender, Decision
from ctsid.search.rivals import between_levels, rivals_of
from ctsid.search.study import Study
from ctsid.search.superset import Pools
from ctsid.work import keyed_rng

_RIVAL_ODDS = 10.0
_RUNNERS_UP = 5


def conclude(study: Study, decision: Decision, pools: Pools, simulations: int, diverged: int) -> OdeResult:
    """`simulations` and `diverged` count the earlier stages'."""
    winner, seed, approximate = decision.contenders[0], study.settings.seed, not decision.log_evidence
    assert winner.sample is not None
    fit, population = winner.estimate, winner.sample.population
    # The checks see the data without its spikes.
    objective = Objective(winner.shaped[0].posterior.objective.family, winner.objective.samples)
    tests, disturbed = (
        residual_tests(objective, fit),
        objective.is_disturbed(fit),
    )
    unstable = disturbed and is_unstable(objective, fit)
    rivals, (modes, doubts) = rivals_of(decision, seed), posterior_modes(objective.family, fit, population)
    warnings = [*_warnings(study, objective, fit, None if approximate else winner.sample, unstable), *doubts]
    warnings += () if unstable else disagreements(objective, fit, rivals)
    misfit = approximate or not explains(objective, fit, tests)
    if misfit or size_varies(tests):
        population, warning = widening(winner.objective, winner.fit, fit.free, population, misfit, seed)
        warnings.append(warning)
    marginals = (
        None
        if approximate
        else winner.alternatives.averaged(fit.free, population, keyed_rng(seed, "averaging"))
    )
    if bent := between_levels(study, objective, fit, population.particles):
        rivals.append(bent._replace(probability=bent.probability * (1 - sum(r.probability for r in rivals))))
    shape = "lognormal" if study.logarithmic else study.shape
    samples = [contender.sample for contender in decision.contenders if contender.sample]
    orders = (
        [*(order_label(f.orders) for f in study.forms), *decision.probabilities]
        if objective.family.orders
        else []
    )
    return described(
        Conclusion(objective, fit, population, tests, shape, warnings, marginals, misfit, unstable, rivals),
        study.settings.method,
        seed,
        posterior=winner.sample,
        modes=modes,
        order_probabilities={order: decision.probabilities.get(order, 0.0) for order in orders},
        log_evidence={order: decision.log_evidence.get(order) for order in orders},
        selection=_selection(winner, pools),
        simulations=simulations + sum(sample.simulations for sample in samples),
        diverged=diverged + sum(generation.diverged for s in samples for generation in s.generations),
    )


def widening(
    objective: Objective, fit: Fit, sampled: np.ndarray, population: Population, misfit: bool, seed: int
) -> tuple[Population, Finding]:
    """The population widened by the jackknife, with the warning that says so."""
    population, factor = widened(objective, fit, sampled, population, keyed_rng(seed, "widening"))
    reason = "no candidate model fits fully" if misfit else "the noise's size varies"
    text = f"The intervals were widened, by up to {factor:.1f} times, by the spread between parts"
    return population, Finding("widened", f"{text} of the record, because {reason}.")


def record_warnings(study: Study, sample: Sample | None) -> Iterator[Finding]:
    """Those that a model of any form may need."""
    if study.gaps:
        yield Finding(
            "gaps",
            f"The inputs are unknown across long gaps, so the data was cut into {len(study.data.records)} "
            "experiments, each with its own initial state.",
        )
    if sample and not sample.converged:
        yield Finding(
            "unconverged",
            f"The sampler {sample.stop_reason}, so the intervals are rough. Try more particles.",
        )


def _warnings(
    study: Study, objective: Objective, fit: Fit, sample: Sample | None, unstable: bool
) -> Iterator[Finding]:
    yield from record_warnings(study, sample)
    if objective.family.orders and is_too_fast(objective, fit):
        yield Finding(
            "too_fast",
            "The model has dynamics faster than the sampling can show. Trust only the ratios of its "
            "coefficients, and not its order: the output may follow the input with no lag at all.",
        )
    if study.spikes and study.shape == "student":
        yield Finding(
            "outliers",
            f"The noise is modelled with heavy tails because of outliers ({study.spikes:,} samples).",
        )
    if unstable:
        yield Finding(
            "unstable",
            "No free run follows the whole record, as with a chaotic or unstable system. The model was "
            "fitted to short-range predictions instead, and is good for those.",
        )


def _selection(winner: Contender, pools: Pools) -> Selection:
    family, alternatives = winner.ranking.family, winner.alternatives
    optional = family.having("optional") & family.of_kind(*STRUCTURE)
    chosen, probabilities = alternatives.masks[0], alternatives.probabilities
    others = list(zip(alternatives.masks, alternatives.scores.tolist(), probabilities.tolist(), strict=True))
    others = others[1 : 1 + _RUNNERS_UP]
    path = {winner.names(each.fit.free): each.score for each in winner.ranking.path}
    swaps = (
        (winner.names(chosen & ~mask), winner.names(mask & ~chosen), chance) for mask, _, chance in others
    )
    return Selection(
        superset=pools.tests,
        superset_draws=pools.draws,
        path=tuple(Structure(*step) for step in sorted(path.items(), key=lambda step: -step[1])),
        inclusion=dict(zip(family.names(optional), alternatives.inclusion[optional].tolist(), strict=True)),
        runners_up=tuple(Structure(winner.names(mask), *figures) for mask, *figures in others),
        rivals=tuple(
            Rivals(own, instead, float(probabilities[0] / chance))
            for own, instead, chance in swaps
            if own and instead and chance * _RIVAL_ODDS > probabilities[0]
        ),
    )
