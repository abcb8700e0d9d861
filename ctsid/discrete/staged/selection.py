"""A stage as a subset problem, and the model refitted with its answer."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from ctsid.discrete.estimation import Limits, fit, fit_closely, free_terms
from ctsid.discrete.linearising import linearise
from ctsid.discrete.model import NarmaxModel, Term, is_noise, term_name
from ctsid.discrete.request import MAX_TERMS
from ctsid.discrete.staged.library import Stage, library
from ctsid.discrete.staged.splits import Split
from ctsid.discrete.subsets.problem import Criterion, Found, SubsetProblem, penalty
from ctsid.discrete.subsets.search import Search
from ctsid.discrete.trial import Trial

_REVISIONS = 5


class Regression(Struct, frozen=True, eq=False):
    """One stage of one equation, factored once for any criterion and search."""

    output: int
    stage: Stage
    terms: tuple[Term, ...]
    required: np.ndarray
    factor: np.ndarray
    target_square: float
    rows: int

    def problem(self, criterion: Criterion) -> SubsetProblem:
        sizes = np.arange(len(self.terms) + 1)
        by_size = penalty(criterion, sizes, self.rows) * self.target_square / (2 * self.rows)
        # Near one term a row, any criterion would reward fitting the noise.
        by_size[max(min(MAX_TERMS, self.rows // 2), self.required.sum()) + 1 :] = np.inf
        return SubsetProblem.of(self.factor, by_size, self.required)

    def selected(self, found: Found) -> list[Term]:
        return [term for term, on in zip(self.terms, found.chosen, strict=True) if on]


def regression(trial: Trial, data: Split, output: int, stage: Stage) -> Regression:
    """`trial` is `baseline` for the NARX stage, and after that the model fitted so far."""
    request = data.request
    terms = free_terms(request.blank.with_terms(library(request, data.origin, output, stage)), request.limits)
    if trial.exact(output):
        terms = [term for term in terms if term in request.limits or not is_noise(term)]
    factor, gram, lengths = linearise(trial, terms, filtered=False, precise=True, total=True, output=output)
    required = np.array([term in request.limits for term in terms], dtype=bool)
    kept = np.append(required | ~_repeats(factor[:, :-1], gram[:-1, :-1]), True)
    return Regression(
        output,
        stage,
        tuple(term for term, keep in zip(terms, kept, strict=False) if keep),
        required[kept[:-1]],
        factor if kept.all() else np.linalg.qr(factor[:, kept]).R,
        float(lengths[-1] ** 2 * trial.mse[output]),
        trial.table.rows,
    )


def _repeats(columns: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """The columns that are zero or a multiple of an earlier one, as the powers of a binary input are."""
    repeated = np.diag(gram) == 0
    for earlier, later in np.argwhere(np.triu(np.abs(gram) > 1 - 1e-12, 1)):
        if not repeated[later]:
            difference = columns[:, later] - np.sign(gram[earlier, later]) * columns[:, earlier]
            repeated[later] = np.linalg.norm(difference) < 1e-12
    return repeated


def baseline(data: Split) -> Trial:
    """The required process terms, with only the fixed ones switched on."""
    return fit(data.request.start().without_noise(), data.train, data.request.limits, iterations=0)


def extended(model: NarmaxModel, terms: Sequence[Term], data: Split, stage: Stage) -> Trial:
    """The model with these terms and the stage's fixed ones too, fitted as a whole."""
    limits = data.request.limits
    required = [term for term in limits if is_noise(term) == (stage == "noise")]
    return fit_closely(model.with_terms([*model.terms, *terms, *required]), data.train, limits)


def fitness(trial: Trial, criterion: Criterion, limits: Limits) -> np.ndarray:
    """Each output's criterion. Fixed coefficients are not counted."""
    counts = np.bincount([term.output for term in free_terms(trial.model, limits)], minlength=len(trial.mse))
    return trial.mse / 2 * penalty(criterion, counts, trial.table.rows)


def revised(trial: Trial, data: Split, criterion: Criterion, search: Search) -> Trial:
    """Choose all terms again, from both libraries at once, for as long as the criterion falls.

    Terms chosen before there was a noise model often only stood in for it.
    """
    limits = data.request.limits
    for output in range(trial.model.outputs):
        for _ in range(_REVISIONS):
            joint = regression(trial, data, output, "joint")
            kept = [term for term in trial.model.terms if term.output != output or term in limits]
            model = trial.model.with_terms([*kept, *joint.selected(search.run(joint.problem(criterion)))])
            # From scratch, since a term's old coefficient can be far off once its partners are gone.
            process = fit(model.without_noise(), data.train, limits).model
            new = fit_closely(process.with_terms(model.terms), data.train, limits)
            before, after = (fitness(each, criterion, limits)[output] for each in (trial, new))
            if not after < before * (1 - 1e-6):
                break
            trial = new
    return trial


class StageReport(Struct, frozen=True, eq=False):
    """What a search found for one stage of one equation."""

    output: str
    stage: Stage
    candidates: int
    terms: tuple[str, ...]
    found: Found

    @classmethod
    def of(cls, regression: Regression, found: Found, model: NarmaxModel) -> "StageReport":
        names = tuple(term_name(term, model.vocabulary) for term in regression.selected(found))
        output = model.vocabulary.outputs[regression.output]
        return cls(output, regression.stage, len(regression.terms), names, found)

    @property
    def proved(self) -> bool:
        return self.gap == 0

    @property
    def gap(self) -> float | None:
        """By what share of its fitness an unseen subset could still beat this one. None without a bound."""
        return None if self.found.lower_bound is None else 1 - self.found.lower_bound / self.found.fitness
