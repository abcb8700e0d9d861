"""The searches for equations: by evidence, in free run, within limits, and without the inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from msgspec import Struct, structs

from ctsid.data.holds import second_differences
from ctsid.data.records import Dataset
from ctsid.inference.dynamics import can_run_away
from ctsid.inference.objective import Fit, Objective
from ctsid.model.equations import Form, Polynomial, centres_of, equation_family, known_terms
from ctsid.model.family import PROCESS_NOISE, Kind
from ctsid.model.knowledge import Knowledge
from ctsid.model.noise import Observation
from ctsid.proposers.annealing import ANNEALING, drop_noise_model, observed, restricted
from ctsid.proposers.candidate import OdeCandidate
from ctsid.proposers.costs import STATE_COST
from ctsid.proposers.equations.beam import Ranking, Scored, reach, scored, search
from ctsid.proposers.equations.losses import Evidence, FreeRun, Loss, family_cost
from ctsid.proposers.equations.starts import Start, from_equations, stable_guess
from ctsid.proposers.equations.superset import Pools, pool, sample_superset
from ctsid.proposers.equations.tuning import TUNING
from ctsid.proposers.limits import rails
from ctsid.proposers.noise_models import has_noise_model
from ctsid.proposers.sensors import SensorModel, despite_misaligned_edges
from ctsid.proposers.study import Study
from ctsid.work import Work


class Search(Struct, frozen=True, eq=False):
    """What one search found."""

    name: str
    loss: Evidence | FreeRun
    rankings: tuple[Ranking, ...]
    """The families that are still within reach, best first."""
    simulations: int = 0
    pools: dict[str, Pools] = {}
    """By the family's label."""
    orders: tuple[tuple[int, ...], ...] = ()
    """All that it tried."""
    out_of_reach: tuple[Ranking, ...] = ()
    """The other families. One may still have the best equation for some output, or lack only a function."""
    screened: tuple[Form, ...] = ()
    """The orders and holds in which functions have been looked for."""


@dataclass(frozen=True, eq=False)
class EquationCandidate(OdeCandidate):
    search: Search
    ranking: Ranking
    """Of its family, with itself first."""

    @property
    def is_series(self) -> bool:
        return self.ranking.overgrown


def candidates_of(study: Study, found: Search, data: Dataset, horizon: int) -> list[OdeCandidate]:
    """Each family's best structure, the closest runners-up, and the best without process noise."""
    if not found.rankings:
        return []
    first, *_ = rankings = found.rankings
    others = sorted(((s, r) for r in rankings for s in r.structures[1:]), key=lambda pair: pair[0].score)
    near = [pair for pair in others[: TUNING.offered] if pair[0].score < first.best.score + 2 * TUNING.margin]
    leading = study.objective(first.family, data)
    calm = [(s, first) for s in first.structures if not leading.is_disturbed(s.fit)][:1]
    # Other forms pay no surcharge, so it only ranks the equations among themselves.
    common = float(np.nan_to_num(Evidence().surcharge(leading, first.best.fit), posinf=0.0))
    candidates: list[OdeCandidate] = []
    for structure, ranking in dict.fromkeys([*((each.best, each) for each in rankings), *near, *calm]):
        objective, fit = study.objective(ranking.family, data), structure.fit
        own = structs.replace(ranking, structures=tuple(dict.fromkeys((structure, *ranking.structures))))
        # A start from rest sharpens the choice of terms, but must not make a whole order look smaller.
        at_rest = np.sum(ranking.family.having("free") & ~ranking.best.fit.free)
        cost = _cost(objective, fit) - common + at_rest * float(np.log(objective.rows))
        candidates.append(
            EquationCandidate("equation", objective, fit, horizon, cost, study.settings.white, found, own)
        )
    return candidates


def _cost(objective: Objective, fit: Fit) -> float:
    """What the evidence charges beyond Schwarz's penalty, so that the criterion agrees with it."""
    charged = Evidence().score(objective, fit) - fit.deviance - np.log(objective.rows) * fit.free.sum()
    charged += STATE_COST * sum(order - 1 for order in objective.family.orders)
    # A library's size counts against its rivals of other orders, but not against other forms.
    return float(np.nan_to_num(charged) - min(family_cost(objective.family), TUNING.smallest_library))


def searched(
    study: Study,
    name: str,
    loss: Loss,
    starts: Sequence[Start],
    data: Dataset,
    work: Work,
    rounds: int = TUNING.rounds,
) -> Search:
    objectives = [study.objective(start.family, data) for start in starts]
    guesses = [[structs.replace(fit, simulations=0) for fit in start.fits] for start in starts]
    refining = data is not study.excerpts[0]
    rankings, spent = search(objectives, guesses, loss, f"{name}-{data.rows}", work, refining, rounds)
    orders = tuple(start.family.orders for start in starts)
    near = _within_reach(study, rankings, loss, data)
    others = tuple(
        structs.replace(r, structures=r.structures[:1], path=()) for r in rankings if r not in near
    )
    return Search(name, loss, near, spent, {}, orders, others)


def _within_reach(
    study: Study, rankings: Sequence[Ranking], loss: Loss, data: Dataset
) -> tuple[Ranking, ...]:
    ranked = sorted(rankings, key=lambda ranking: ranking.best.score)
    lead = reach(study.objective(ranked[0].family, data), loss) if ranked else 0.0
    return tuple(ranking for ranking in ranked if ranking.best.score < ranked[0].best.score + lead)


def by_evidence(
    study: Study, starts: Sequence[Start], pools: Sequence[Pools], name: str, work: Work
) -> Search:
    entered = [Start(s.family, (*s.fits, *own.guesses)) for s, own in zip(starts, pools, strict=True)]
    if study.settings.process_noise is False:
        entered = _in_free_run(study, entered, work, *PROCESS_NOISE)
    found = searched(
        study, name, Evidence(bool(study.settings.process_noise)), entered, study.excerpts[0], work
    )
    return structs.replace(found, pools={s.family.label: own for s, own in zip(starts, pools, strict=True)})


def of_forms(study: Study, forms: Sequence[Form], work: Work) -> Search:
    starts = [start for form in forms for start in from_equations(study, form, work) if start.fits]
    return of_starts(study, starts, "-".join(["orders", *map(str, forms[0].orders), *forms[0].holds]), work)


def of_starts(study: Study, starts: Sequence[Start], name: str, work: Work) -> Search:
    """Further families, through the stages that the first ones have been through."""
    pools = [pool(study, start, sample_superset(study, start, work)) for start in starts]
    return by_evidence(study, starts, pools, name, work)


def joined(study: Study, first: Search, second: Search | None) -> Search:
    if second is None:
        return first
    rankings = _within_reach(study, (*first.rankings, *second.rankings), first.loss, study.excerpts[0])
    spent = first.simulations + second.simulations
    every = (*first.rankings, *first.out_of_reach, *second.rankings, *second.out_of_reach)
    pools, others = first.pools | second.pools, tuple(each for each in every if each not in rankings)
    return Search(
        first.name, first.loss, rankings, spent, pools, first.orders + second.orders, others, first.screened
    )


def best_orders(study: Study, found: Search) -> tuple[int, ...]:
    """Each output's, where its own equation has the best evidence."""

    def by_output(ranking: Ranking) -> np.ndarray:
        objective, fit = study.objective(ranking.family, study.excerpts[0]), ranking.best.fit
        [likelihoods] = objective.log_likelihoods(fit.theta[None], objective.simulator(fit.free, fit.solver))
        prices = found.loss.prices(objective, fit) * fit.free
        terms = [sum(prices[index] for index, _ in side.terms) for side in ranking.family.sides]
        return -2 * likelihoods + terms + np.log(objective.rows) * np.array(ranking.family.orders)

    rankings = (*found.rankings, *found.out_of_reach)
    best = np.argmin(list(map(by_output, rankings)), axis=0)
    return tuple(rankings[number].family.orders[output] for output, number in enumerate(best))


def in_free_run(study: Study, found: Search, starts: Sequence[Start], work: Work) -> Search:
    """A noise model can whiten the errors of a wrong equation. Without one, the terms must do the work."""
    firsts, data = {start.family.label: start.fits[:1] for start in starts}, study.excerpts[0]
    entrants = {start.family.label: Start(start.family, start.fits[:1]) for start in starts}
    entrants |= {
        r.family.label: Start(r.family, (*firsts.get(r.family.label, ()), r.best.fit)) for r in found.rankings
    }
    plain = _in_free_run(study, list(entrants.values()), work, "colour", *PROCESS_NOISE)
    leader = next(each for each in plain if each.family.label == found.rankings[0].family.label)
    loss = FreeRun.suiting(study.objective(leader.family, data), leader.fits[-1])
    return structs.replace(searched(study, "free-run", loss, plain, data, work), pools=found.pools)


def among_the_bounded(study: Study, found: Search, work: Work) -> Search | None:
    """If the best approximation can run away, the search goes on among those that cannot."""
    leader, data = found.rankings[0], study.excerpts[0]
    free_to = leader.family.selects_terms and leader.family.holds and isinstance(found.loss, FreeRun)
    if not (free_to and can_run_away(study.objective(leader.family, data), leader.best.fit)):
        return None
    known = []
    for each in found.rankings[: TUNING.beam]:
        smallest = min(each.structures, key=lambda structure: structure.fit.free.sum())
        structures = dict.fromkeys((*each.structures[: TUNING.proposals], *each.path, smallest))
        known.append(Start(each.family, tuple(structure.fit for structure in structures)))
    loss = structs.replace(found.loss, bounded=True)
    return structs.replace(searched(study, "bounded", loss, known, data, work), pools=found.pools)


def within_limits(study: Study, starts: Sequence[Start], work: Work) -> Search | None:
    """Equations of first order, if an output dwells at an extreme."""
    forms = [form for form in study.forms if set(form.orders) == {1}][:1]
    if not (forms and starts[0].family.selects_terms and (found := rails(study.excerpts[0]))):
        return None
    starts = [start for start in from_equations(study, forms[0], work, found) if start.fits]
    return by_evidence(study, starts, [Pools()] * len(starts), "limits", work)


def with_straight_inputs(study: Study, found: Search, work: Work) -> Search | None:
    """With lines in place of splines between the inputs' samples, if the noise is small enough to tell."""
    leader, data = found.rankings[0], study.excerpts[0]
    if study.settings.hold or not leader.family.holds:
        return None
    noise = np.min(leader.best.fit.theta[leader.family.of_kind("noise")] / leader.family.spreads)
    # On average, a line sags from the curve by a twelfth of the second difference.
    sags = np.array(second_differences(data.records)) / 12
    differs = (sags > noise * np.nanstd(data.all_inputs, axis=0) / 2) & np.equal(leader.family.holds, "cubic")
    if not differs.any():
        return None
    # With several outputs a search is dear, and no hold mends a wrong equation.
    if len(data.output_names) > 1 and not candidates_of(study, found, data, 1)[0].explains:
        return None
    holds = tuple("linear" if own else hold for own, hold in zip(differs, leader.family.holds, strict=True))
    # A series is far from its plant, so a search is repeated only if the other hold helps as it stands.
    if leader.overgrown:
        straight = study.objective(structs.replace(leader.family, holds=holds), data)
        if scored(straight, found.loss, leader.best.fit).score > leader.best.score - reach(
            straight, found.loss
        ):
            return None
    lower = [
        Form(each.orders, holds) for each in study.forms if sum(each.orders) <= sum(leader.family.orders)
    ]
    forms = list(filter(study.allows, dict.fromkeys(lower)))
    return of_forms(study, forms, work) if forms else None


def without_inputs(study: Study, work: Work) -> Search:
    """The plant that ignores its inputs: each output is a lag that only noise drives."""
    data = study.excerpts[0]
    form = Form((1,) * len(data.output_names), study.holds[0])
    signals = study.signals(form, data, 1 / study.time_scale)
    signals = replace(signals, centres=centres_of(data), guesses=())
    observation = Observation(data, study.time_scale, study.logarithmic)
    family = equation_family(observation, signals, known_terms(data, Knowledge()), Polynomial(1), None)
    family = family.where(family.of_kind("delay") | family.input_terms, lambda _: {"status": "fixed"})
    family = family.without("colour") if study.settings.white else family
    guess = observed(study.objective(family, data), stable_guess(family), ANNEALING[0])
    still = restricted(family, guess, family.having("free"))
    return by_evidence(study, [Start(family, (guess, still))], [Pools()], "no-inputs", work)


def robustly(study: Study, found: Search, data: Dataset, work: Work) -> Search | None:
    """A model file under heavy tails, where its record has a few misaligned rows."""
    if not study.settings.model or study.settings.noise:
        return None
    family, best = found.rankings[0].family, found.rankings[0].best.fit
    plain = family.having("free")
    guesses = [restricted(family, best, plain), Fit(family.values(), plain, best.solver)]
    if (robust := despite_misaligned_edges(study.objective(family, data), guesses)) is None:
        return None
    family = robust[0].without("colour", *PROCESS_NOISE)
    return searched(study, "robust", Evidence(), [Start(family, robust[1:])], data, work)


def continued(
    study: Study, found: Search, data: Dataset, sensors: SensorModel, searching: bool, work: Work
) -> Search:
    """From its leaders, on other rows. Unless it is still `searching`, they are only refitted."""
    starts = []
    for ranking in found.rankings[: TUNING.beam]:
        objective = study.objective(ranking.family, data)
        calm = [s for s in ranking.structures if not has_noise_model(ranking.family, s.fit)][:1]
        fits = [structure.fit for structure in dict.fromkeys((*ranking.structures[:2], *calm))]
        # A model that escapes on the new rows can still be followed by a filter.
        if not np.isfinite(objective.values(fits[0].theta[None], fits[0])[0]):
            fits.append(observed(objective, fits[0], TUNING.first_bandwidths[0]))
        family, fits = sensors.applied(ranking.family, *fits)
        starts.append(Start(family, tuple(fits)))
    later = searched(study, found.name, found.loss, starts, data, work, TUNING.rounds if searching else 1)
    return structs.replace(later, pools=found.pools)


def refitted_to(study: Study, found: Search, data: Dataset, work: Work) -> Search:
    """Only each leading family's best structure, without a search."""
    leaders = found.rankings[: TUNING.beam]
    shared = tuple(study.objective(ranking.family, data) for ranking in leaders), found.loss
    fits = work.map(_refitted, shared, list(enumerate(ranking.best.fit for ranking in leaders)))
    rankings = [
        Ranking(r.family, (fit,), r.path) for r, fit in zip(leaders, fits, strict=True) if fit.score < np.inf
    ]
    return structs.replace(found, rankings=_within_reach(study, rankings, found.loss, data))


def _refitted(shared: tuple[tuple[Objective, ...], Loss], item: tuple[int, Fit]) -> Scored:
    return scored(shared[0][item[0]], shared[1], item[1])


def _in_free_run(study: Study, starts: Sequence[Start], work: Work, *kinds: Kind) -> list[Start]:
    """The families without these kinds of noise, and their fits annealed to a free run."""
    items = [(number, fit) for number, start in enumerate(starts) for fit in start.fits]
    objectives = tuple(study.objective(start.family, study.excerpts[0]) for start in starts)
    fits = work.map(_without_noise_model, objectives, items)
    return [
        Start(
            start.family.without(*kinds),
            tuple(f for (own, _), f in zip(items, fits, strict=True) if own == n),
        )
        for n, start in enumerate(starts)
    ]


def _without_noise_model(objectives: tuple[Objective, ...], item: tuple[int, Fit]) -> Fit:
    return drop_noise_model(objectives[item[0]], item[1])
