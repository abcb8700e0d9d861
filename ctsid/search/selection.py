"""The fourth stage: the search on ever longer excerpts, by evidence for as long as some candidate fits."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
from msgspec import Struct, structs

from ctsid.data.records import Dataset
from ctsid.inference.diagnosis import FEEDBACK_P_VALUE, explains, residual_tests
from ctsid.inference.dynamics import is_unstable, never_forgets
from ctsid.inference.objective import Fit, Objective
from ctsid.inference.resampling import cross_validated
from ctsid.inference.safety import is_safe
from ctsid.model.equations import Form
from ctsid.model.family import PROCESS_NOISE, STRUCTURE, Family, Kind
from ctsid.search.annealing import annealed, observed, undisturbed
from ctsid.search.beam import Ranking, reach, scored, search
from ctsid.search.criteria import Criterion, Evidence, FreeRun
from ctsid.search.ladder import Ladder
from ctsid.search.starts import Start, from_equations
from ctsid.search.study import Study
from ctsid.search.superset import Pools, pool, sample_superset
from ctsid.search.tuning import TUNING
from ctsid.search.variants import has_noise_model
from ctsid.work import Work


class Dropped(Struct, frozen=True):
    """The best equations on an excerpt, where another form ran so much closer that they went no further."""

    terms: int
    error: float
    safe: bool


class Selected(Struct, frozen=True, eq=False):
    rankings: tuple[Ranking, ...]
    """The families that stayed in the running on the whole data, best first. None do if all diverge, or if
    they are `dropped`."""
    independent_rows: float | None
    """Set where no candidate fits, so that the free run chose."""
    simulations: int
    pools: dict[str, Pools]
    """By the family's label."""
    dropped: Dropped | None = None


def select_structures(
    study: Study,
    starts: Sequence[Start],
    pools: Sequence[Pools],
    ladder: Ladder,
    rival: Callable[[], float] | None,
    work: Work,
) -> Selected:
    """`rival` fits the other forms, if they compete, and gives the best one's relative error."""
    searcher = _Searcher(study, work)
    contenders = searcher.entered(starts, pools)
    for searcher.excerpt in study.excerpts:
        rankings = searcher.searched(contenders)
        if rankings and searcher.excerpt is study.excerpts[0]:
            rankings = searcher.with_further_orders(rankings, ladder)
        if rankings and isinstance(searcher.criterion, Evidence):
            rankings = searcher.approximations(rankings) or rankings
        if not rankings:
            return Selected((), None, searcher.simulations, {})
        longer = searcher.excerpt is not study.excerpts[-1]
        if longer and rival and (dropped := searcher.outclassed(rankings[0], rival)):
            return Selected((), None, searcher.simulations, {}, dropped)
        rankings = searcher.safe_approximations(rankings) or rankings
        bar = rankings[0].best.score + reach(searcher.objective(rankings[0].family), searcher.criterion)
        rankings = [ranking for ranking in rankings if ranking.best.score < bar]
        leaders = rankings[: TUNING.beam]
        contenders = [Start(each.family, tuple(s.fit for s in each.structures[:2])) for each in leaders]
    if isinstance(searcher.criterion, Evidence):
        return Selected(tuple(rankings), None, searcher.simulations, searcher.pools)
    rankings[0] = searcher.without_bias(rankings[0])
    return Selected(tuple(rankings), searcher.criterion.rows, searcher.simulations, searcher.pools)


class _Searcher:
    """The excerpt and the criterion in hand, and the count of what has been spent."""

    def __init__(self, study: Study, work: Work) -> None:
        self.study, self.work, self.simulations, self._searches = study, work, 0, 0
        self.excerpt: Dataset = study.excerpts[0]
        self.criterion: Criterion = Evidence(bool(study.settings.process_noise))
        self.starts: dict[str, Start] = {}
        self.pools: dict[str, Pools] = {}

    def entered(self, starts: Sequence[Start], pools: Sequence[Pools]) -> list[Start]:
        """Families that join the search, with all their guesses."""
        joined = []
        for start, own in zip(starts, pools, strict=True):
            self.starts[start.family.label], self.pools[start.family.label] = start, own
            joined.append(Start(start.family, (*start.fits, *own.guesses)))
        return self.freed(joined, *PROCESS_NOISE) if self.study.settings.process_noise is False else joined

    def objective(self, family: Family) -> Objective:
        return self.study.objective(family, self.excerpt)

    def searched(self, starts: Sequence[Start], criterion: Criterion | None = None) -> list[Ranking]:
        self._searches += 1
        objectives = [self.objective(start.family) for start in starts]
        guesses = [[structs.replace(fit, simulations=0) for fit in start.fits] for start in starts]
        name, refining = f"search-{self._searches}", self.excerpt is not self.study.excerpts[0]
        rankings, spent = search(objectives, guesses, criterion or self.criterion, name, self.work, refining)
        self.simulations += spent
        return rankings

    def freed(self, starts: Sequence[Start], *kinds: Kind) -> list[Start]:
        """The families without these kinds of noise, and their fits annealed to a free run."""
        items = [(number, fit) for number, start in enumerate(starts) for fit in start.fits]
        fits = self.work.map(_freed, tuple(self.objective(start.family) for start in starts), items)
        return [
            Start(
                start.family.without(*kinds),
                tuple(f for (own, _), f in zip(items, fits, strict=True) if own == number),
            )
            for number, start in enumerate(starts)
        ]

    def approximations(self, rankings: list[Ranking]) -> list[Ranking]:
        """By free run, if the evidence's premise fails that the truth is among the candidates."""
        leader, fit = rankings[0], rankings[0].best.fit
        objective = self.objective(leader.family)
        simplest = {label: start.fits[:1] for label, start in self.starts.items()}
        tests, disturbed = residual_tests(objective, fit), objective.is_disturbed(fit)
        explained = not leader.overgrown and explains(objective, fit, tests)
        # No free run can follow an unstable plant. A wrong model may be unstable, but hardly a linear one.
        fits = [fit, *simplest[leader.family.label]]
        unstable = disturbed and all(
            is_unstable(objective, each) for each in fits[: 1 if explained else None]
        )
        if self.study.settings.process_noise or unstable:
            return []
        # Under feedback, a fit without a noise model learns the controller's inverse. Feedback shows in the
        # innovations of every fit, unless misfit drowns it.
        every = chain([tests], (residual_tests(objective, each) for each in fits[1:]))
        signs = (each.feedback_p_value < FEEDBACK_P_VALUE for each in every)
        feedback = all(signs) if explained else any(signs)
        if explained and (feedback or not self._may_hide_misfit(leader)):
            return []
        # In an integrator disturbances add up for good, and such a fit bends the values to follow them.
        misleads = feedback or (disturbed and all(never_forgets(objective, each) for each in fits))
        entrants = [Start(r.family, (*simplest[r.family.label], r.best.fit)) for r in rankings]
        plain = self.freed(entrants, "colour", *PROCESS_NOISE)
        criterion = FreeRun.suiting(self.objective(plain[0].family), plain[0].fits[-1])
        found = self.searched(plain, criterion)
        errors, own = self._errors(found), self._errors(rankings)
        if misleads and leader.family.selects_terms and errors.max() < TUNING.close_run:
            filtered = self.searched(entrants, criterion)
            truer = self._errors(filtered)
            if truer.max() < TUNING.close_run and np.any(truer > TUNING.clearly_better * errors):
                found, errors = filtered, truer
        if errors.mean() > TUNING.lost_run or (explained and np.all(TUNING.clearly_better * errors > own)):
            return []
        if criterion.score(objective, fit) < found[0].best.score:
            return []
        self.criterion = criterion
        return found

    def safe_approximations(self, rankings: list[Ranking]) -> list[Ranking]:
        """If the best one can run away, the search goes on among those that cannot."""
        leader, criterion = rankings[0], self.criterion
        if isinstance(criterion, Evidence) or not (leader.family.selects_terms and leader.family.holds):
            return []
        if (
            criterion.safe
            or not leader.family.orders
            or is_safe(self.objective(leader.family), leader.best.fit)
        ):
            return []
        known = []
        for each in rankings[: TUNING.beam]:
            smallest = min(each.structures, key=lambda structure: structure.fit.free.sum())
            structures = dict.fromkeys((*each.structures[: TUNING.proposals], *each.path, smallest))
            known.append(Start(each.family, tuple(structure.fit for structure in structures)))
        found = self.searched(known, criterion := replace(criterion, safe=True))
        # With no other form to turn to, a far worse equation is no answer to what was asked.
        far_worse = np.any(self._errors(found) > TUNING.clearly_better**2 * self._errors(rankings))
        if not found or (far_worse and not self.study.settings.compares_forms):
            return []
        self.criterion = criterion
        return found

    def outclassed(self, leader: Ranking, rival: Callable[[], float]) -> Dropped | None:
        objective, fit = self.objective(leader.family), leader.best.fit
        approximate = isinstance(self.criterion, FreeRun) or leader.overgrown or not explains(objective, fit)
        error = float(np.sqrt(self._errors([leader])).mean())
        if approximate and TUNING.clearly_better * rival() ** 2 < min(error**2, TUNING.lost_run):
            return Dropped(
                int(np.sum(fit.free & leader.family.of_kind("term"))), error, is_safe(objective, fit)
            )
        return None

    def _errors(self, rankings: Sequence[Ranking]) -> np.ndarray:
        """The leader's, cross-validated."""
        best = rankings[:1]
        return (
            cross_validated(self.objective(best[0].family), best[0].best.fit) if best else np.array([np.inf])
        )

    def without_bias(self, ranking: Ranking) -> Ranking:
        """The user's own physics under a white disturbance, if the fit in free run has bent its values."""
        fit, start = ranking.best.fit, self.starts[ranking.family.label]
        offered = start.family
        if self.study.settings.process_noise is False or offered.selects_terms:
            return ranking
        family = offered.where(fit.free & offered.of_kind(*STRUCTURE), lambda _: {"status": "free"})
        family = family.without(*STRUCTURE, "colour", "load", "memory")
        guess = observed(self.objective(family), fit, TUNING.annealing[0])
        firsts = [first for first in start.fits if first.key == guess.key][:1]
        for filtered in self.searched([Start(family, (guess, *firsts))], Evidence()):
            errors = self._errors([filtered])
            if np.isfinite(errors).all() and np.any(errors > TUNING.clearly_better * self._errors([ranking])):
                best = structs.replace(ranking.best, fit=filtered.best.fit)
                return Ranking(offered, (best, *ranking.structures[1:]), ranking.path)
        return ranking

    def _may_hide_misfit(self, leader: Ranking) -> bool:
        """Whether the noise model may have whitened misfit: the same terms run much closer without it."""
        family, fit = leader.family, leader.best.fit
        if not (family.selects_terms and has_noise_model(family, fit)):
            return False
        [plain] = self.freed([Start(family, (fit,))], "colour", *PROCESS_NOISE)
        objective = self.objective(plain.family)
        closest = scored(objective, Evidence(), plain.fits[0]).fit
        errors = (closest.theta[family.of_kind("noise")] / family.spreads) ** 2
        return bool(np.any(TUNING.clearly_better * errors < cross_validated(self.objective(family), fit)))

    def with_further_orders(self, rankings: list[Ranking], ladder: Ladder) -> list[Ranking]:
        """The higher ones while they promise more; then each output at the order where it did best."""
        if len(rankings[0].family.orders) < 2:
            return rankings
        tried = self.study.rungs[0]
        for rung in self.study.rungs[1:]:
            leader, states = rankings[0], (sum(tried[-1].orders), sum(rung[-1].orders))
            topmost = np.any(np.equal(self._best_orders(rankings), tried[-1].orders))
            if not (topmost and ladder.climbs(self.objective(leader.family), leader, *states)):
                break
            rankings, tried = self._joined_by(rankings, rung), [*tried, *rung]
        mixed = Form(self._best_orders(rankings), rankings[0].family.holds)
        new = len(set(mixed.orders)) > 1 and mixed not in tried and self.study.allows(mixed)
        return self._joined_by(rankings, [mixed]) if new else rankings

    def _joined_by(self, rankings: list[Ranking], forms: Sequence[Form]) -> list[Ranking]:
        """With these forms, through the stages that the first ones have been through."""
        study, work = self.study, self.work
        starts = [start for form in forms for start in from_equations(study, form, work) if start.fits]
        pools = [pool(study, start, sample_superset(study, start, work)) for start in starts]
        found = self.searched(self.entered(starts, pools))
        return sorted([*rankings, *found], key=lambda each: each.best.score)

    def _best_orders(self, rankings: list[Ranking]) -> tuple[int, ...]:
        best = np.argmin([self._by_output(ranking) for ranking in rankings], axis=0)
        return tuple(rankings[number].family.orders[output] for output, number in enumerate(best))

    def _by_output(self, ranking: Ranking) -> np.ndarray:
        objective, fit = self.objective(ranking.family), ranking.best.fit
        [likelihoods] = objective.log_likelihoods(fit.theta[None], objective.simulator(fit.free, fit.solver))
        prices = self.criterion.prices(objective, fit) * fit.free
        terms = [sum(prices[index] for index, _ in side.terms) for side in ranking.family.sides]
        return -2 * likelihoods + terms + np.log(objective.rows) * np.array(ranking.family.orders)


def _freed(objectives: tuple[Objective, ...], item: tuple[int, Fit]) -> Fit:
    objective = objectives[item[0]]
    return undisturbed(objective, annealed(objective, item[1], TUNING.annealing))
