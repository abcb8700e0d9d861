"""The sampler against closed forms, on a skewed target with a prior that matters."""

import math

import numpy as np
import pytest
from scipy import stats

from ctsid.numerics import tempering
from ctsid.numerics.moves import Differences, Student
from ctsid.numerics.population import Population
from ctsid.numerics.tempering import Budget, Scheme, sample_tempered
from ctsid.work import Work

# Two Poisson rates under Gamma(3, rate 2) priors, seen through a shear that correlates them.
COUNTS, SHEAR = np.array([[0, 1, 0, 2], [7, 9, 4, 6]]), np.array([[1.0, 0.0], [2.0, 1.0]])
EXACT = stats.gamma(3 + COUNTS.sum(axis=1), scale=1 / 6)
EVIDENCE = sum(
    3 * math.log(2) - math.lgamma(3) + math.lgamma(3 + row.sum()) - (3 + row.sum()) * math.log(6)
    for row in COUNTS
) - sum(math.lgamma(count + 1) for count in COUNTS.flat)
POOR_GUESS = Student(np.array([4.0, 9.0]), np.diag([3.0, 8.0]))
PARTICLES = 4000


def log_density(particles):
    rates = particles @ np.linalg.inv(SHEAR).T
    prior = stats.gamma(3, scale=0.5).logpdf(rates).sum(axis=1)
    return prior + stats.poisson.logpmf(COUNTS, np.abs(rates)[:, :, None]).sum(axis=(1, 2))


def sampled(density=log_density, work=None, **budget):
    scheme = Scheme.around(density, POOR_GUESS, Budget(PARTICLES, **budget))
    return sample_tempered(scheme, (0, "test"), work or Work())


def worst_z_score(sample):
    return z_score_of(sample.population.particles @ np.linalg.inv(SHEAR).T)


def z_score_of(rates):
    """The worst, of the probability below each exact quantile. A third of the draws count as independent."""
    levels = np.array([0.05, 0.5, 0.95])[:, None]
    below = (rates[:, None] < EXACT.ppf(levels)).mean(axis=0)
    return np.max(np.abs(below - levels) / np.sqrt(levels * (1 - levels) * 3 / PARTICLES))


def test_posterior_and_evidence_match_the_closed_form():
    sample = sampled()
    assert sample.converged
    assert worst_z_score(sample) < 3
    assert sample.log_evidence == pytest.approx(
        EVIDENCE, abs=3 * math.sqrt(len(sample.generations) * 2 / PARTICLES)
    )
    thresholds = [generation.threshold for generation in sample.generations]
    assert thresholds == sorted(thresholds, reverse=True)
    assert thresholds[-1] == 1


def test_control_without_the_prior_the_posterior_is_wrong():
    def flat(particles):
        prior = stats.gamma(3, scale=0.5).logpdf(particles @ np.linalg.inv(SHEAR).T).sum(axis=1)
        return log_density(particles) - np.where(np.isfinite(prior), prior, 0)

    assert worst_z_score(sampled(flat)) > 10


def test_control_without_weights_the_evidence_is_wrong(monkeypatch):
    monkeypatch.setattr(
        tempering,
        "Population",
        type(
            "Unweighted",
            (),
            {
                "equal": Population.equal,
                "__new__": lambda _, particles, weights: Population(
                    particles, np.where(np.isfinite(weights), 0, weights)
                ),
            },
        ),
    )
    assert abs(sampled().log_evidence - EVIDENCE) > 1


NEITHER, FIRST, SECOND = np.array([[False, False], [True, False], [False, True]])
SIGNED = 0.75


def mirrored_density(particles):
    """The first rate's logarithm, and the second rate, which is positive with the chance `SIGNED`."""
    rates = np.column_stack([np.exp(particles[:, 0]), np.abs(particles[:, 1])])
    sides = np.log(np.where(particles[:, 1] > 0, SIGNED, 1 - SIGNED))
    return EXACT.logpdf(rates).sum(axis=1) + particles[:, 0] + sides


def by_differences(exponentiated, by_ratios, move=Differences):
    """The rates' worst z-score, and the share of the positive mode."""

    def moves(population):
        chosen = population.resampled_indices(np.random.default_rng(0), PARTICLES)
        return [move(population.particles[chosen], exponentiated, by_ratios)]

    scheme = Scheme(mirrored_density, Student(np.zeros(2), np.diag([2.0, 8.0])), moves, Budget(PARTICLES))
    sample = sample_tempered(scheme, (0, "test"), Work())
    logs, signed = sample.population.particles.T
    return z_score_of(np.column_stack([np.exp(logs), np.abs(signed)])), np.mean(signed > 0)


@pytest.mark.parametrize("columns", [(NEITHER, NEITHER), (FIRST, NEITHER), (NEITHER, SECOND)])
def test_differences_match_the_closed_form_in_any_coordinates(columns):
    score, share = by_differences(*columns)
    assert score < 3
    assert share == pytest.approx(SIGNED, abs=0.03)


@pytest.mark.parametrize("columns", [(FIRST, NEITHER), (NEITHER, SECOND)])
def test_control_without_their_jacobians_differences_are_wrong(columns):
    class Uncorrected(Differences):
        def proposed(self, *arguments):
            return super().proposed(*arguments)._replace(log_correction=0.0)

    assert by_differences(*columns, Uncorrected)[0] > 3


def test_divergence_is_a_counted_rejection():
    sample = sampled(lambda particles: np.where(particles[:, 0] > 4, np.nan, log_density(particles)))
    assert sample.generations[0].diverged > PARTICLES / 3
    assert worst_z_score(sample) < 3


def test_a_spent_budget_is_said():
    sample = sampled(generations=2)
    assert not sample.converged
    assert sample.log_evidence is None
    assert "used its 2 generations" in sample.stop_reason


def test_it_ends_when_its_simulations_are_spent():
    sample = sampled(simulations=2 * PARTICLES)
    spent = sum(generation.simulations for generation in sample.generations)
    assert 2 * PARTICLES <= spent <= 3 * PARTICLES
    assert not sample.converged
    assert f"used its {spent:,} simulations" in sample.stop_reason


def test_a_tight_allowance_is_shared_between_the_generations():
    assert sampled(simulations=24 * PARTICLES).generations[-1].threshold == 1


def test_the_order_in_which_blocks_run_changes_nothing():
    class Backwards(Work):
        def map(self, function, shared, items):
            return [function(shared, item) for item in items[::-1]][::-1]

    assert np.array_equal(sampled().population.particles, sampled(work=Backwards()).population.particles)


@pytest.mark.parametrize("count", [1, 20, 33])
def test_equal_weights_give_the_weighted_quantiles(count):
    particles, levels = np.random.default_rng(count).random((count, 2)), (0, 0.05, 0.5, 0.95, 1)
    expected = np.quantile(particles, levels, axis=0, method="inverted_cdf")
    assert np.array_equal(Population.equal(particles).quantiles(*levels), expected)
