"""The fourth stage: the search on ever longer excerpts, by evidence for as long as some candidate fits."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct, structs

from ctsid.data.records import Dataset
from ctsid.errors import CtsidError
from ctsid.inference.diagnosis import FEEDBACK_P_VALUE, lacks_a_term, patternless, residual_tests
from ctsid.inference.dynamics import is_unstable
from ctsid.inference.objective import Fit, Objective
from ctsid.inference.resampling import cross_validated
from ctsid.model.equations import Form
from ctsid.model.family import PROCESS_NOISE, Family
from ctsid.search.annealing import annealed, undisturbed
from ctsid.search.beam import Ranking, reach, scored, search
from ctsid.search.criteria import Criterion, Evidence, FreeRun
from ctsid.search.starts import Start, from_equations
from ctsid.search.study import Study
from ctsid.search.superset import Pools
from ctsid.search.tuning import TUNING
from ctsid.search.variants import has_noise_model
from ctsid.work import Work


class Selected(Struct, frozen=True, eq=False):
    rankings: tuple[Ranking, ...]
    """The families that stayed in the running on the whole data, best first."""
    approximate: bool
    """Whether no candidate fits, so that the free run chose."""
    simulations: int


def select_structures(study: Study, starts: Sequence[Start], pools: Sequence[Pools], work: Work) -> Selected:
    searcher = _Searcher(study, work)
    first = [
        Start(each.family, (*each.fits, *pool.guesses)) for each, pool in zip(starts, pools, strict=True)
    ]
    if study.settings.process_noise is False:
        first = searcher.freed(first, *PROCESS_NOISE)
    contenders = first
    for searcher.excerpt in study.excerpts:
        rankings = searcher.searched(contenders)
        if searcher.excerpt is study.excerpts[0] and (mixed := searcher.mixed_orders(rankings)):
            rankings = sorted([*rankings, *searcher.searched(mixed)], key=lambda each: each.best.score)
        if isinstance(searcher.criterion, Evidence):
            rankings = searcher.approximations(rankings, starts) or rankings
        bar = rankings[0].best.score + reach(searcher.objective(rankings[0].family), searcher.criterion)
        rankings = [ranking for ranking in rankings if ranking.best.score < bar]
        contenders = [
            Start(each.family, tuple(s.fit for s in each.structures[:2])) for each in rankings[: TUNING.beam]
        ]
    return Selected(tuple(rankings), isinstance(searcher.criterion, FreeRun), searcher.simulations)


class _Searcher:
    """The excerpt and the criterion in hand, and the count of what has been spent."""

    def __init__(self, study: Study, work: Work) -> None:
        self.study, self.work, self.simulations, self._searches = study, work, 0, 0
        self.excerpt: Dataset = study.excerpts[0]
        self.criterion: Criterion = Evidence(bool(study.settings.process_noise))

    def objective(self, family: Family) -> Objective:
        return self.study.objective(family, self.excerpt)

    def searched(self, starts: Sequence[Start]) -> list[Ranking]:
        rankings = self._attempt(starts, self.criterion)
        if not rankings:
            raise CtsidError("Every model that was tried diverges on the whole record.")
        return rankings

    def _attempt(self, starts: Sequence[Start], criterion: Criterion) -> list[Ranking]:
        self._searches += 1
        objectives = [self.objective(start.family) for start in starts]
        guesses = [[structs.replace(fit, simulations=0) for fit in start.fits] for start in starts]
        rankings, spent = search(objectives, guesses, criterion, f"search-{self._searches}", self.work)
        self.simulations += spent
        return rankings

    def freed(self, starts: Sequence[Start], *kinds: str) -> list[Start]:
        """The families without these kinds of noise, and their fits annealed to a free run."""
        items = [(number, fit) for number, start in enumerate(starts) for fit in start.fits]
        fits = self.work.map(_freed, tuple(self.objective(start.family) for start in starts), items)
        return [
            Start(
                start.family.without(*kinds),
                tuple(f for (own, _), f in zip(items, fits, strict=True) if own == number),
            )  # type: ignore[arg-type]
            for number, start in enumerate(starts)
        ]

    def approximations(self, rankings: list[Ranking], starts: Sequence[Start]) -> list[Ranking]:
        """By free run, if the evidence's premise fails that the truth is among the candidates."""
        leader, fit = rankings[0], rankings[0].best.fit
        objective, settings = self.objective(leader.family), self.study.settings
        simplest = {
            start.family.label: start.fits[:1] for start in starts if settings.process_noise is not False
        }
        tests, disturbed = (
            residual_tests(objective, fit),
            objective.simulator(fit.free, fit.solver).space.disturbed,
        )
        explained = (
            not leader.overgrown and patternless(tests) and not (disturbed and lacks_a_term(objective, fit))
        )
        # No free run can follow an unstable plant. A wrong model may be unstable too, but hardly the first one.
        suspects = [fit] if explained else [fit, *simplest.get(leader.family.label, ())]
        if disturbed and all(is_unstable(objective, each) for each in suspects):
            return []
        # Under feedback, a fit without a noise model learns the controller's inverse.
        plain = not settings.process_noise and tests.feedback_p_value >= FEEDBACK_P_VALUE
        if explained and not (plain and self._hides_misfit(leader)):
            return []
        entrants = [
            Start(each.family, (*simplest.get(each.family.label, ()), each.best.fit)) for each in rankings
        ]
        if plain:
            entrants += self.freed(entrants, "colour", *PROCESS_NOISE)
        found = self._attempt(entrants, FreeRun())
        # Chaos leaves any free run far off, and then the filter's model is the honest answer.
        if not found or cross_validated(self.objective(found[0].family), found[0].best.fit).mean() > 0.5:
            return []
        self.criterion = FreeRun()
        return found

    def _hides_misfit(self, leader: Ranking) -> bool:
        """Whether the noise model whitens what is really misfit: the structure runs much better without it."""
        family, fit = leader.family, leader.best.fit
        if not has_noise_model(family, fit):
            return False
        [plain] = self.freed([Start(family, (fit,))], "colour", *PROCESS_NOISE)
        objective = self.objective(plain.family)
        errors = cross_validated(objective, scored(objective, FreeRun(), plain.fits[0]).fit)
        return bool(np.any(TUNING.clearly_better * errors < cross_validated(self.objective(family), fit)))

    def mixed_orders(self, rankings: list[Ranking]) -> list[Start]:
        """The family in which each output has the order at which its own equation did best, if that is new."""
        if len(rankings[0].family.orders) < 2:
            return []
        best = np.argmin([self._by_output(ranking) for ranking in rankings], axis=0)
        donors = [rankings[number] for number in best]
        orders = tuple(donor.family.orders[output] for output, donor in enumerate(donors))
        form = Form(orders, rankings[0].family.holds)
        if len(set(orders)) == 1 or form in self.study.forms or not self.study.allows(form):
            return []
        starts = [start for start in from_equations(self.study, form, self.work) if start.fits]
        return self.freed(starts, *PROCESS_NOISE) if self.study.settings.process_noise is False else starts

    def _by_output(self, ranking: Ranking) -> np.ndarray:
        objective, fit = self.objective(ranking.family), ranking.best.fit
        [likelihoods] = objective.log_likelihoods(fit.theta[None], objective.simulator(fit.free, fit.solver))
        prices = self.criterion.prices(objective) * fit.free
        terms = [sum(prices[index] for index, _ in side.terms) for side in ranking.family.sides]
        return -2 * likelihoods + terms + np.log(objective.rows) * np.array(ranking.family.orders)


def _freed(objectives: tuple[Objective, ...], item: tuple[int, Fit]) -> Fit:
    objective = objectives[item[0]]
    return undisturbed(objective, annealed(objective, item[1], TUNING.annealing))
