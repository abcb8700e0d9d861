"""Priors, the smoother and the first look at the data."""

import numpy as np
import pytest
from scipy import integrate, stats

from ctsid.data import survey
from ctsid.data.records import Dataset, Record
from ctsid.errors import InputError
from ctsid.numerics.priors import Prior, PriorVector
from ctsid.numerics.smoother import smoothed

PRIORS = [
    Prior(1.0, 2.0),
    Prior(0.0, 2.0, low=0.5, high=4.0),
    Prior.parse("normal(1, 0.5)"),
    Prior.parse("lognormal(2, 0.4)"),
    Prior.parse("uniform(-1, 3)"),
    Prior.parse("loguniform(0.01, 30)"),
    Prior.parse("laplace(1, 0.5)"),
    Prior.parse("loglaplace(1, 0.4)"),
]


def dataset(time, outputs):
    return Dataset((Record(time, np.empty((len(time), 0)), outputs[:, None]),), (), ("y",), "t")


@pytest.mark.parametrize("prior", PRIORS)
def test_priors_integrate_to_one_and_know_their_slope(prior):
    vector = PriorVector([prior])
    mass = integrate.quad(lambda x: np.exp(vector.log_density(np.array([x]))), prior.low, prior.high)[0]
    assert mass == pytest.approx(1, abs=1e-6)
    left, right = vector.penalties(1.7 + prior.unit * np.array([[-1e-6], [1e-6]]))[:, 0]
    assert vector.slope_and_curvature(np.array([1.7]))[0] == pytest.approx((right - left) / 4e-6, abs=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "normal(1)",
        "normal(a, 1)",
        "normal(1, 0)",
        "uniform(2, 1)",
        "gamma(1, 1)",
        "loguniform(0, 1)",
        "laplace(1, 0)",
    ],
)
def test_bad_priors_are_refused(text):
    with pytest.raises(InputError, match="prior"):
        Prior.parse(text)


@pytest.mark.parametrize("prior", PRIORS)
def test_a_priors_quantiles_follow_its_density(prior):
    vector, edge = PriorVector([prior]), prior.quantiles(np.array([0.3]))[0]
    mass = integrate.quad(lambda x: np.exp(vector.log_density(np.array([x]))), prior.low, edge)[0]
    assert mass == pytest.approx(0.3, abs=1e-6)


@pytest.mark.parametrize(
    ("text", "law"),
    [
        ("loguniform(1e-5, 1e5)", stats.loguniform(1e-5, 1e5)),
        ("laplace(1, 0.5)", stats.laplace(1, 0.5)),
        ("loglaplace(2, 0.4)", stats.loglaplace(1 / 0.4, scale=2)),
    ],
)
def test_a_prior_is_scipys(text, law):
    prior, levels = Prior.parse(text), np.linspace(0.01, 0.99, 9)
    np.testing.assert_allclose(values := prior.quantiles(levels), law.ppf(levels))
    np.testing.assert_allclose(
        PriorVector([prior]).log_density(values[:, None]), law.logpdf(values), atol=1e-9
    )


def test_the_smoother_differentiates_uneven_noisy_samples():
    rng = np.random.default_rng(2)
    time = np.sort(rng.uniform(0, 20, 2000))
    measured = np.where(rng.random(2000) < 0.2, np.nan, 5 + np.sin(time) + 0.02 * rng.standard_normal(2000))
    estimates = smoothed([time], [measured], 2)[0][0][100:-100]
    truth = np.column_stack([5 + np.sin(time), np.cos(time), -np.sin(time)])[100:-100]
    assert np.all(np.sqrt(np.mean((estimates - truth) ** 2, axis=0)) < [0.006, 0.02, 0.1])


def test_the_time_scale_of_a_noisy_sinusoid_is_its_inverse_frequency():
    time = 0.01 * np.arange(5000)
    noisy = np.sin(4 * time) + 0.3 * np.random.default_rng(3).standard_normal(5000)
    assert survey.time_scale(dataset(time, noisy)) == pytest.approx(0.25, rel=0.1)


def test_spikes_are_found_and_steps_are_not():
    time = np.arange(3000.0)
    values = np.sign(np.sin(1 + time / 100)) + 0.05 * np.random.default_rng(4).standard_normal(3000)
    assert survey.without_spikes(dataset(time, values))[1] == 0
    values[[0, 500, 501, 2000]] += 2
    clean, _ = survey.without_spikes(dataset(time, values))
    assert np.flatnonzero(np.isnan(clean.records[0].outputs)).tolist() == [0, 500, 501, 2000]


def test_an_excerpt_reaches_past_a_quiet_start():
    time = np.arange(200_000.0)
    data = dataset(time, np.sin(time / 5) * (time > 20_000))
    first, *_, last = survey.growing_excerpts(data, 5.0)
    assert 30_000 < first.rows < 100_000
    assert last is data


@pytest.mark.parametrize(("input_rate", "thinned"), [(0.002, True), (1.0, False)])
def test_a_slow_output_is_thinned_only_if_its_input_is_slow_too(input_rate, thinned):
    time = np.arange(300_000.0)
    record = Record(time, np.sin(input_rate * time)[:, None], np.sin(time / 200)[:, None])
    first = survey.growing_excerpts(Dataset((record,), ("u",), ("y",), "t"), 200.0)[0]
    assert (np.diff(first.records[0].time).min() > 1) == thinned
