"""Ridges and modes against quadrature, however the parameters are written; and their messages."""

import functools

import numpy as np
import pytest
from scipy import signal, stats

from benchmarks.calibration import CASES, Case, dose, draws_of, lag, reactor, state
from ctsid.inference import sampling

PLAIN = {"white": True, "process_noise": False, "noise": "gaussian"}
"""The model that the quadratures assume."""


def log_likelihoods(data, outputs):
    """For (..., rows) outputs, with the noise's size integrated out under a prior flat in its logarithm."""
    return -len(data["y"]) / 2 * np.log(np.sum((outputs - data["y"]) ** 2, axis=-1))


def interval(values, log_weights):
    values, weights = np.broadcast_arrays(values, np.exp(log_weights - log_weights.max()))
    return np.quantile(values, [0.05, 0.95], weights=weights, method="inverted_cdf")


def worst_error(result, name, exact):
    """Of the printed interval's ends, as a share of the exact width."""
    [row] = (row for row in result.parameters if row.name == name)
    return np.abs([row.q05, row.q95] - exact).max() / np.ptp(exact)


@functools.cache
def on_ridge(form, first, second, seed=0):
    """The result for y' = 2u − (p `form` q) y, and p's exact posterior on a grid."""
    case = Case({"p": first, "q": second}, {"states": {"y": state(f"2*u - (p {form} q)*y")}}, lag)
    data, rates = lag(np.random.default_rng(seed), 1.0, 2.0, 0.02), np.linspace(0.95, 1.05, 201)
    poles = np.exp(-0.25 * rates)
    runs = [
        signal.lfilter([0, 2 * (1 - z) / r], [1, -z], data["u"]) for r, z in zip(rates, poles, strict=True)
    ]
    # Evenly spaced in probability, so p's own prior drops out.
    p = case.distribution("p").ppf((np.arange(4000)[:, None] + 0.5) / 4000)
    q, stretch = (rates / p, np.abs(p)) if form == "*" else (rates - p, 1.0)
    weights = log_likelihoods(data, np.array(runs)) + case.distribution("q").logpdf(q) - np.log(stretch)
    return case.identified(data, seed=seed, **PLAIN), p, weights


RIDGES = {
    "straight in logarithms": ("*", ("lognormal", 10, 1), ("lognormal", 0.05, 1)),
    "curved, normal": ("*", ("normal", 3, 1), ("normal", 1, 0.5)),
    "curved, uniform": ("*", ("uniform", -0.1, 5), ("uniform", -0.1, 4)),
    "curved, mixed": ("*", ("lognormal", 1, 1), ("normal", 1, 0.4)),
    "sum": ("+", ("normal", 1, 1), ("normal", 0.5, 2)),
    "sum, curved in logarithms": ("+", ("lognormal", 0.5, 1), ("lognormal", 0.3, 1)),
    "sum, uniform": ("+", ("uniform", 0, 3), ("uniform", 0, 3)),
}


@pytest.mark.parametrize("ridge", RIDGES.values(), ids=RIDGES)
def test_a_ridge_is_covered_and_named(ridge):
    result, p, weights = on_ridge(*ridge)
    assert worst_error(result, "p", interval(p, weights)) < 0.1
    assert result.codes[2:] == ("combination",)
    assert f"only {'p*q' if ridge[0] == '*' else 'p + q'} is determined" in str(result)
    assert not result.modes


def arrhenius(seed):
    """With bare guesses, whose priors are Student's t about them."""
    data = reactor(np.random.default_rng(seed), 7.2e10, 8750)
    model = {"parameters": {"k0": 1e10, "E": 8000}, **CASES["arrhenius"].equations}
    result = CASES["arrhenius"].identified(data, model=model, seed=seed, **PLAIN)
    energy, central = np.meshgrid(np.linspace(8200, 9300, 400), np.linspace(-0.04, 0.04, 80))
    factor = 7.2e10 * np.exp(central + (energy - 8750) / 350)
    runs = [np.ones(energy.shape)]
    for temperature in data["u"][:-1]:
        rate = 1 + factor * np.exp(-energy / temperature)
        runs.append(1 / rate + (runs[-1] - 1 / rate) * np.exp(-0.2 * rate))
    priors = stats.t(2, 1e10, 2e10).logpdf(factor) + np.log(factor) + stats.t(2, 8000, 16000).logpdf(energy)
    weights = log_likelihoods(data, np.stack(runs, axis=-1)) + priors
    return result, {"k0": interval(factor, weights), "E": interval(energy, weights)}


def test_arrhenius_with_bare_guesses():
    result, exact = arrhenius(0)
    assert max(worst_error(result, name, ends) for name, ends in exact.items()) < 0.1
    assert not {"modes", "unconverged"} & set(result.codes)


def twins(seed):
    """The result, and the exact share of the mode in which the dose is absorbed faster than it is cleared."""
    case, data = CASES["oral_dose"], dose(np.random.default_rng(seed), 1.2, 0.3, 30)
    axes = (value * np.exp(np.linspace(-0.4, 0.4, 40)) for value in (1.2, 0.3, 30))
    (fast, slow, volume), t = (axis.reshape(-1, 1) for axis in np.meshgrid(*axes)), data["t"]
    fits = log_likelihoods(
        data, 100 / volume * fast / (fast - slow) * (np.exp(-slow * t) - np.exp(-fast * t))
    )
    masses = [
        np.exp(fits - fits.max())
        @ np.prod([case.distribution(n).pdf(v) * v for n, v in zip(case.priors, mode, strict=True)], axis=0)
        for mode in ((fast, slow, volume), (slow, fast, volume * slow / fast))
    ]
    return case.identified(data, seed=seed, **PLAIN), float(masses[0][0] / np.sum(masses))


def test_an_oral_dose_has_two_modes():
    result, exact = twins(0)
    shares = {mode.values["ka"] > mode.values["ke"]: mode.share for mode in result.modes}
    assert shares == pytest.approx({True: exact, False: 1 - exact}, abs=0.1)
    assert "modes" in result.codes
    assert "Two sets of values fit equally" in str(result)


@pytest.mark.parametrize("seed", [28, 36, 51, 84])
def test_twins_that_touch_or_merge_are_both_covered(seed):
    """With rates this close, Laplace's approximation about one twin looks well and misses the other."""
    case = CASES["oral_dose"]
    data, logs = case.drawn(seed)[1], np.linspace(-2.5, 0.5, 300)
    (ka, ke), t, y = np.exp(np.meshgrid(logs, logs + 0.003)), data["t"], data["y"]
    curves = (100 * ka / (ka - ke))[..., None] * (np.exp(-ke[..., None] * t) - np.exp(-ka[..., None] * t))
    # The output is linear in 1/V, so that and the noise's size integrate out.
    energies = np.sum(curves**2, axis=-1)
    volume = energies / (curves @ y)
    weights = -(len(y) - 1) / 2 * np.log(y @ y - energies / volume**2) + np.log(volume / np.sqrt(energies))
    for name, values in zip(case.priors, (ka, ke, volume), strict=True):
        weights += case.distribution(name).logpdf(values) + np.log(values)
    draws = draws_of(case.identified(data, seed=seed, **PLAIN), ["ka", "ke"])
    exact = np.average(ka > ke, weights=np.exp(weights - weights.max()))
    assert 0.1 < exact < 0.9
    assert np.mean(draws[:, 0] > draws[:, 1]) == pytest.approx(exact, abs=0.1)


def test_a_sign_that_only_the_prior_tells():
    case = Case({"p": ("normal", 0.4, 1)}, {"states": {"y": state("2*u - p^2*y")}}, lag)
    result = case.identified(lag(np.random.default_rng(0), 1.0, 2.0, 0.02), **PLAIN)
    positive = 1 / (1 + np.exp(-2 * 0.4))
    shares = {round(mode.values["p"]): mode.share for mode in result.modes}
    assert shares == pytest.approx({1: positive, -1: 1 - positive}, abs=0.1)


BRANCHES = ("*", ("normal", 0.3, 1), ("normal", 0.2, 1))


def test_both_branches_of_a_hyperbola_get_their_shares():
    result, p, weights = on_ridge(*BRANCHES)
    positive = np.average(p[:, 0] > 0, weights=np.exp(weights - weights.max()).sum(axis=1))
    shares = {mode.values["p"] > 0: mode.share for mode in result.modes}
    assert len(result.modes) == 2
    assert shares == pytest.approx({True: positive, False: 1 - positive}, abs=0.1)
    assert worst_error(result, "p", interval(p, weights)) < 0.1
    assert result.codes[2:] == ("modes", "combination")


def test_a_parameter_without_effect_keeps_its_prior():
    priors = {"a": ("lognormal", 1, 1), "idle": ("uniform", 1, 5)}
    case = Case(priors, {"states": {"y": state("2*u - a*y + idle*max(y - 50, 0)")}}, lag)
    result = case.identified(lag(np.random.default_rng(0), 1.0, 2.0, 0.02), **PLAIN)
    assert worst_error(result, "idle", np.array([1.2, 4.8])) < 0.1
    assert result.codes[2:] == ("undetermined",)
    assert "The data say little about idle:" in str(result)


def on_branches(**settings):
    case = Case(dict(zip("pq", BRANCHES[1:], strict=True)), {"states": {"y": state("2*u - p*q*y")}}, lag)
    return case.identified(lag(np.random.default_rng(0), 1.0, 2.0, 0.02), **PLAIN, **settings)


def test_too_few_generations_are_said():
    result = on_branches(generations=2)
    assert "unconverged" in result.codes
    assert not result.posterior.converged


def test_a_dear_model_is_sampled_from_the_prior_only_on_request(monkeypatch):
    monkeypatch.setattr(sampling, "affordable_simulations", lambda _: 0.0)
    brief, thorough = on_branches(), on_branches(effort="thorough")
    assert "unconverged" in brief.codes and "too costly" in brief.posterior.stop_reason
    assert thorough.posterior.converged and "from the prior" in thorough.posterior.stop_reason


def test_float32_covers_both_branches_on_the_way_from_the_prior(monkeypatch):
    names, sample = [], sampling.sample_tempered
    monkeypatch.setattr(sampling, "_COMPILES_FOR_FLOAT32", 0)
    monkeypatch.setattr(
        sampling, "sample_tempered", lambda *given: names.append(given[1][-1]) or sample(*given)
    )
    result, p, weights = on_ridge.__wrapped__(*BRANCHES)
    assert [name.endswith("float32") for name in names if "island" in name] == [True, True]
    assert worst_error(result, "p", interval(p, weights)) < 0.1


def test_workers_change_nothing_on_the_way_from_the_prior(monkeypatch):
    monkeypatch.setattr(sampling, "LARGEST_BLOCK", 512)
    alone, shared = on_branches(), on_branches(workers=2)
    assert "from the prior" in alone.posterior.stop_reason
    assert np.array_equal(draws_of(alone, "pq"), draws_of(shared, "pq"))
    assert alone.summary() == shared.summary()
