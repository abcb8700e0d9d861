"""The structure search: a beam over all families at once.

Each round linearises the best few structures, lets the linear model propose adds, drops, swaps and chains
of them, and refits the most promising proposals in parallel.
"""

import math
import time
from collections.abc import Sequence
from functools import partial

import numpy as np
from msgspec import Struct

from ctsid.inference.fitting import fitted
from ctsid.inference.objective import Fit, Objective
from ctsid.model.family import STRUCTURE, Family
from ctsid.proposers.annealing import restricted, with_matched_noise
from ctsid.proposers.equations.dead_times import other_delays
from ctsid.proposers.equations.losses import Evidence, Loss, fitting_gain
from ctsid.proposers.equations.moves import Linearisation
from ctsid.proposers.equations.tuning import TUNING
from ctsid.proposers.noise_models import has_noise_model, other_noises
from ctsid.proposers.sketches import sketch_of_fit
from ctsid.work import Work

_WORTH_A_CHECKPOINT_SECONDS = 0.5
_LAST_DIGITS = 1e-11


class Scored(Struct, frozen=True, eq=False):
    fit: Fit
    score: float


class Ranking(Struct, frozen=True, eq=False):
    """What a search found in one family."""

    family: Family
    structures: tuple[Scored, ...]
    """Every one that was fitted, best first."""
    path: tuple[Scored, ...]
    """The best so far, each time that changed."""

    @property
    def best(self) -> Scored:
        return self.structures[0]

    @property
    def overgrown(self) -> bool:
        return is_overgrown(self.family, self.best.fit)


def is_overgrown(family: Family, fit: Fit) -> bool:
    first, further = TUNING.terms
    return _size(family, fit) > first + further * (len(family.sides) - 1)


def _size(family: Family, fit: Fit) -> int:
    return int(np.sum(fit.free & family.having("optional") & family.of_kind(*STRUCTURE)))


def reach(objective: Objective, loss: Loss) -> float:
    """A lead that a family is unlikely to make up."""
    return 3 * TUNING.margin + TUNING.reach * objective.rows / loss.inflation(objective)


class _Frontier:
    """One family's structures so far."""

    def __init__(self, objective: Objective, loss: Loss) -> None:
        self.objective, self.loss = objective, loss
        self.structures: dict[bytes, Scored] = {}
        self.path: list[Scored] = []
        self.tried: set[bytes] = set()
        self._expanded: set[bytes] = set()
        self._varied: set[bytes] = set()

    def ranked(self) -> list[Scored]:
        return sorted(self.structures.values(), key=lambda each: each.score)

    def record(self, batch: Sequence[Scored]) -> None:
        for each in batch:
            self.tried.add(each.fit.key)
            if each.score < self.structures.get(each.fit.key, Scored(each.fit, math.inf)).score:
                self.structures[each.fit.key] = each
        self.path += [best for best in self.ranked()[:1] if not self.path or best is not self.path[-1]]

    def parents(self, least: float, in_beam: float) -> list[Scored]:
        """Its best structure while that may yet take the lead, and its members of the beam."""
        if not self.path:
            return []
        family, best, before = self.objective.family, self.path[-1], self.path[-2:][0]
        growing = len(self.path) > 1 and _size(family, best.fit) >= _size(family, before.fit)
        pace = before.score - best.score if len(self.path) > 1 else math.inf
        if (growing and is_overgrown(family, best.fit)) or best.score - TUNING.beam * pace > self._bar(least):
            return []
        chosen = [each for each in self.ranked()[: TUNING.beam] if each is best or each.score <= in_beam]
        parents = [each for each in chosen if each.fit.key not in self._expanded]
        self._expanded.update(each.fit.key for each in parents)
        return parents

    def variants(self, leader: "_Frontier", refining: bool) -> list[Fit]:
        """Of its best structure, once moves have stopped improving that."""
        if not self.path or (best := self.path[-1]).fit.key in self._varied:
            return []
        self._varied.add(best.fit.key)
        guesses = []
        # However far behind: a higher order can mimic the kind of noise that this one lacks.
        if any(has_noise_model(each.objective.family, each.path[-1].fit) for each in (self, leader)):
            guesses += other_noises(self.objective, best.fit)
        if best.score < self._bar(leader.path[-1].score):
            guesses += _from_rest(self.objective.family, best.fit)
        guesses = [guess for guess in guesses if guess.key not in self.tried]
        return guesses if refining else guesses + other_delays(self.objective, best.fit)

    def bar_for(self, guess: Fit) -> float:
        """The deviance above which that structure is of no interest."""
        best, prices = self.path[-1].fit, self.loss.prices(self.objective, self.path[-1].fit)
        room = prices[best.free].sum() - prices[guess.free].sum() + 2 * TUNING.margin
        return float(best.deviance + room * self.loss.inflation(self.objective))

    def _bar(self, least: float) -> float:
        return least + reach(self.objective, self.loss)


def search(
    objectives: Sequence[Objective],
    starts: Sequence[Sequence[Fit]],
    loss: Loss,
    name: str,
    work: Work,
    refining: bool = False,
    rounds: int = TUNING.rounds,
) -> tuple[list[Ranking], int]:
    """The families in which a structure could be fitted, best first, and the simulations spent.

    `starts` holds each family's guesses, and `name` tells the searches of one stage apart. While
    `refining` what a shorter excerpt gave, a proposal is not fitted if it begins with far larger errors.
    """
    frontiers = [_Frontier(objective, loss) for objective in objectives]
    shared, simulations = (tuple(objectives), loss), 0
    guesses = [(number, fit, math.inf) for number, fits in enumerate(starts) for fit in fits]
    for round_ in range(rounds):
        batch = _fitted_round(shared, guesses, f"{name}-round-{round_}", work)
        simulations += sum(each.fit.simulations for each in batch)
        for number, frontier in enumerate(frontiers):
            frontier.record([each for (own, *_), each in zip(guesses, batch, strict=True) if own == number])
        scores = sorted(each.score for frontier in frontiers for each in frontier.structures.values())
        if not scores:
            break
        work.progress(round=round_, structures=len(scores), score=scores[0])
        in_beam = min(scores[: TUNING.beam][-1], scores[0] + TUNING.margin)
        leader = min((each for each in frontiers if each.path), key=lambda each: each.path[-1].score)
        work.best_so_far(partial(sketch_of_fit, leader.objective.family, leader.path[-1].fit))
        guesses = []
        for number, frontier in enumerate(frontiers if round_ + 1 < rounds else ()):
            own = [
                fit
                for parent in frontier.parents(scores[0], in_beam)
                for fit in _proposals(frontier, parent)
                if not refining or fit.deviance < parent.fit.deviance + frontier.objective.rows
            ]
            if not own and isinstance(loss, Evidence):
                own = frontier.variants(leader, refining)
            guesses += [(number, fit, frontier.bar_for(fit)) for fit in own]
        if not guesses:
            break
    rankings = [Ranking(f.objective.family, tuple(f.ranked()), tuple(f.path)) for f in frontiers if f.path]
    return sorted(rankings, key=lambda ranking: ranking.best.score), simulations


def _from_rest(family: Family, fit: Fit) -> list[Fit]:
    """Many experiments do start at rest, and a free initial state can mimic a weak term."""
    initial = family.of_kind("initial")
    unknown = np.all((fit.free & family.priors.broad)[initial])
    searched = unknown and family.orders and family.selects_terms
    return [restricted(family, fit, fit.free & ~initial)] if searched else []


def _proposals(frontier: _Frontier, parent: Scored) -> list[Fit]:
    linear = Linearisation.about(frontier.objective, frontier.loss, parent.fit)
    if linear is None:
        return []
    bar = frontier.path[-1].score + TUNING.margin - parent.score
    promising = [each for each in linear.explore() if each.change < bar and each.key not in frontier.tried]
    # Single moves are predicted best, and chains go furthest: take some of each.
    single = [each for each in promising if each.moves == 1][: TUNING.proposals // 2]
    keys = list(dict.fromkeys(each.key for each in single + promising))[: TUNING.proposals]
    frontier.tried.update(keys)
    return list(map(linear.guess, keys))


def _fitted_round(
    shared: tuple[tuple[Objective, ...], Loss],
    guesses: list[tuple[int, Fit, float]],
    name: str,
    work: Work,
) -> list[Scored]:
    if (stored := work.load(name, list[Scored])) is not None:
        return stored
    began = time.monotonic()
    batch = work.map(_scored, shared, guesses)
    # Redoing a quick round is cheaper than storing it, and gives the same fits.
    return (
        work.commit(name, list[Scored], batch)
        if time.monotonic() - began > _WORTH_A_CHECKPOINT_SECONDS
        else batch
    )


def _scored(shared: tuple[tuple[Objective, ...], Loss], item: tuple[int, Fit, float]) -> Scored:
    objective, loss = shared[0][item[0]], shared[1]
    return scored(objective, loss, *item[1:])


def scored(objective: Objective, loss: Loss, guess: Fit, bar: float = math.inf) -> Scored:
    fit = fitted(objective, with_matched_noise(objective, guess), fitting_gain(objective, loss), bar=bar)
    return Scored(fit, math.inf if _on_a_knife_edge(objective, fit) else loss.score(objective, fit))


def _on_a_knife_edge(objective: Objective, fit: Fit) -> bool:
    """An unstable free run can be tuned to follow a record, in digits that no penalty pays for."""
    if objective.is_disturbed(fit) or not math.isfinite(fit.deviance):
        return False
    nudges = 1 + _LAST_DIGITS * np.sin(np.arange(len(fit.theta)) + 1) * fit.free
    fitted_value, nudged = objective.values(np.array([fit.theta, fit.theta * nudges]), fit)
    return not nudged < fitted_value + objective.rows
