"""Improve a model's structure, one step ahead or in free run.

The model is linearised in the coefficients of all candidates. That makes the choice of terms a linear
subset problem, whose answer is then fitted in earnest and kept if it scores better.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ctsid.discrete.estimation import Limits, fit, free_terms
from ctsid.discrete.linearising import linearise
from ctsid.discrete.model import NarmaxModel, Term, is_noise
from ctsid.discrete.monomials import monomial_of
from ctsid.discrete.subsets.problem import SubsetProblem
from ctsid.discrete.subsets.stepwise import stepwise
from ctsid.discrete.subsets.tableau import Tableau
from ctsid.discrete.trial import Trial, attempt
from ctsid.expr.expressions import Role
from ctsid.numerics import factorising
from ctsid.proposers.narmax.library import Candidates
from ctsid.proposers.narmax.penalties import price, subset_problem
from ctsid.proposers.narmax.screening import shortlist
from ctsid.selection.criterion import independent_rows
from ctsid.work import keyed_rng

_MOST_ROWS_IF_APPROXIMATE = 1_000
"""An approximate model's error is mostly its own shortfall, which more rows do not average out. Priced as
if on this many rows, a term must lower the error by 1.5 to 2%."""
_LEAST_ROWS = 200
"""Even very slow errors let a term in if it removes a tenth of them. Model selection has the last word."""
_KICKS = 12
_SHORT_LAGS = (2, 3)


def _priced_rows(trial: Trial, approximate: bool) -> float:
    """The number of independent rows on which the search prices a term."""
    rows = trial.table.rows
    if not trial.table.free_run:
        return min(rows, _MOST_ROWS_IF_APPROXIMATE) if approximate else rows
    independent = float(independent_rows(trial.residuals / np.sqrt(trial.mse), rows).mean())
    if 1.5 * independent > rows:
        return independent
    return float(np.clip(independent, min(rows, _LEAST_ROWS), _MOST_ROWS_IF_APPROXIMATE))


class Reselection(NamedTuple):
    candidates: Candidates
    limits: Limits
    seed: int
    approximate: bool = False
    screened: bool = False
    """Consult only the exact derivatives, and only for a shortlist: far quicker on many rows."""

    def score(self, trial: Trial, rows: float) -> float:
        return trial.loss + sum(self.price(term, rows) for term in trial.model.terms)

    def improve(
        self, trial: Trial, rounds: int = 8, give_up: Callable[[NarmaxModel, int], bool] | None = None
    ) -> Trial:
        """Revise each equation in turn until none changes. `give_up` is asked after each round."""
        settled: set[int] = set()
        for done in range(1, rounds + 1 if np.isfinite(trial.loss) else 0):
            for output in range(trial.model.outputs):
                revised = None if output in settled else self._revise(trial, output, done)
                if revised is None:
                    settled.add(output)
                else:  # one step ahead, the equations do not affect each other
                    trial, settled = revised, set() if trial.table.free_run else settled
            if give_up and give_up(trial.model, done):
                break
        return trial

    def _revise(self, trial: Trial, output: int, step: int) -> Trial | None:
        rows = _priced_rows(trial, self.approximate)
        offered = self.candidates.for_output(trial.model, output)
        terms = free_terms(trial.model.with_terms(offered), self.limits)
        if self.screened:
            terms = shortlist(trial, terms, output)
        target = self.score(trial, rows) - 0.1 / rows
        for proposal in self._proposals(trial, output, terms, rows, step):
            if self.score(proposal, rows) < target:
                return proposal
        return None

    def _proposals(
        self, trial: Trial, output: int, terms: list[Term], rows: float, step: int
    ) -> Iterator[Trial]:
        """Bold moves first, then moves small enough for the linearisation to hold, then fresh starts.

        With noise terms, extended least squares sees further, and exact derivatives see more sharply.
        """
        noisy = any(map(is_noise, trial.model.terms)) and not self.screened
        tried, choices = {frozenset(trial.model.terms)}, []
        for filtered in (False, True) if noisy else (True,):
            choices.append(choice := _Choice.of(self, trial, output, terms, rows, filtered))
            best = choice.best(keyed_rng(self.seed, output, step))
            for chosen in (best, *(choice.short_moves(best) if filtered else ())):
                model = choice.model(chosen)
                if frozenset(model.terms) not in tried:
                    tried.add(frozenset(model.terms))
                    yield self._fitted(trial, model, output, rows)
        for chosen in choices[0].short_lags() if noisy else ():
            yield self._pruned(fit(choices[0].model(chosen), trial.table, self.limits), output, rows)

    def _fitted(self, trial: Trial, model: NarmaxModel, output: int, rows: float) -> Trial:
        """Fit from the linear estimate or, if that is far off, by way of a model with old and new terms."""
        if attempt(model, trial.table).loss < trial.loss + 1:
            return fit(model, trial.table, self.limits)
        both = trial.model.with_terms([*trial.model.terms, *model.terms])
        return self._pruned(fit(both, trial.table, self.limits), output, rows)

    def _pruned(self, trial: Trial, output: int, rows: float) -> Trial:
        if not np.isfinite(trial.loss):
            return trial
        terms = [term for term in free_terms(trial.model, self.limits) if term.output == output]
        choice = _Choice.of(self, trial, output, terms, rows, True)
        return fit(choice.model(choice.best(keyed_rng(self.seed))), trial.table, self.limits)

    def price(self, term: Term, rows: float) -> float:
        return price(term, rows, len(self.candidates.lags.ranked[term.output]))


class _Choice(NamedTuple):
    """One equation's linear subset problem, and the way from its answers back to models."""

    trial: Trial
    terms: Sequence[Term]
    problem: SubsetProblem
    units: np.ndarray
    current: np.ndarray

    @classmethod
    def of(
        cls,
        search: Reselection,
        trial: Trial,
        output: int,
        terms: Sequence[Term],
        rows: float,
        filtered: bool,
    ) -> "_Choice":
        regression = linearise(trial, terms, filtered=filtered, total=True, output=output)
        # In free run the SSE pools all outputs, so a share of one output's error is a smaller share of it.
        pooled = trial.model.outputs if trial.table.free_run else 1
        prices = [search.price(term, rows) / pooled for term in terms]
        problem = subset_problem(
            regression, prices, [term in search.limits for term in terms], trial.table.rows
        )
        held, lengths = set(trial.model.terms), regression.lengths
        current = np.array([term in held for term in terms], dtype=bool)
        return cls(trial, terms, problem, lengths[-1] / lengths[:-1], current)

    def best(self, rng: np.random.Generator) -> np.ndarray:
        return stepwise(self.problem, rng, _KICKS, [self.current, *self.short_lags()], rough=True).chosen

    def short_lags(self) -> list[np.ndarray]:
        """The model with its linear terms replaced by all those up to a short lag.

        A model can hide a common factor in its y, u and e polynomials, and no few moves cancel that.
        """
        signals = [m[0] if len(m := monomial_of(term.expr) or ()) == 1 else None for term in self.terms]
        acting = [s for s, on in zip(signals, self.current, strict=True) if s and on and s.role is Role.INPUT]
        dead_time = max(min((signal.shift for signal in acting), default=0) - 1, 0)
        ages = np.array(
            [-1 if s is None else abs(s.shift - dead_time * (s.role is Role.INPUT)) for s in signals]
        )
        return [
            np.where(ages < 0, self.current, ages <= most) | self.problem.required for most in _SHORT_LAGS
        ]

    def short_moves(self, best: np.ndarray) -> list[np.ndarray]:
        """Where the best three moves lead, and the best one."""
        if np.sum(best != self.current) < 2:
            return []
        tableau = Tableau(self.problem, rough=True)
        tableau.move_to(self.current)
        tableau.walk(steps=1)
        one = tableau.chosen
        tableau.walk(steps=2)
        return [tableau.chosen, one]

    def model(self, chosen: np.ndarray) -> NarmaxModel:
        columns, model = self.problem.columns, self.trial.model
        solution = factorising.lstsq(columns[:-1][chosen].T, columns[-1], 1e-13) * self.units[chosen]
        offered = set(self.terms)
        others = model.with_terms(term for term in model.terms if term not in offered)
        terms = (*others.terms, *(term for term, on in zip(self.terms, chosen, strict=True) if on))
        return replace(model, terms=terms, coefficients=np.concatenate([others.coefficients, solution]))
