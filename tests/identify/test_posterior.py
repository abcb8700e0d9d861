"""y' = θu integrates its input, so it is linear in θ and its posterior has a closed form."""

import numpy as np
import pytest
from scipy import integrate, signal, special, stats

from ctsid.inference import sampling

ROWS = 400
INPUTS = np.random.default_rng(0).uniform(-1, 1, ROWS)
RESPONSE = np.append(0, np.cumsum(INPUTS)[:-1]) * 0.1
GRID = np.linspace(1.0, 3.0, 8001)
PRIOR = stats.norm(1.9, 0.05)


def posterior(identify, outputs, start=0, **settings):
    return identify(
        {"u": INPUTS, "y": outputs},
        input="u",
        output="y",
        dt=0.1,
        order=1,
        hold="zero",
        terms="u",
        prior={"u": "normal(1.9, 0.05)"},
        fix={"initial(y)": start},
        forbid="offset(y), delay(u)",
        particles=4000,
        process_noise=False,
        **settings,
    )


def error_in_deviations(result, log_likelihood):
    """How far the interval's ends lie from those of prior times likelihood on a grid."""
    density = np.exp(log_likelihood - log_likelihood.max()) * PRIOR.pdf(GRID)
    low, high = np.interp([0.05, 0.95], np.cumsum(density) / density.sum(), GRID)
    [term] = result.equations[0].terms
    return max(abs(term.q05 - low), abs(term.q95 - high)) / ((high - low) / 3.29)


def residuals(outputs):
    return outputs - GRID[:, None] * RESPONSE


def profile(outputs):
    """The Gaussian log likelihood at the best noise scale."""
    return -ROWS / 2 * np.log(2 * np.pi * np.e * np.mean(residuals(outputs) ** 2, axis=1))


def evidence(outputs):
    """By quadrature over the coefficient and the noise, whose default prior is log-normal."""
    sizes = np.geomspace(0.2, 0.45, 400)[:, None]
    squares = np.sum(residuals(outputs) ** 2, axis=1)
    logs = -ROWS * np.log(np.sqrt(2 * np.pi) * sizes) - squares / (2 * sizes**2) + PRIOR.logpdf(GRID)
    logs += stats.lognorm(2.5, scale=0.03 * outputs.std()).logpdf(sizes)
    masses = integrate.trapezoid(np.exp(logs - logs.max()), GRID)
    return logs.max() + np.log(integrate.trapezoid(masses, sizes[:, 0]))


NORMS = {
    "gaussian": (stats.norm(0, 0.3), lambda e: np.sqrt(np.mean(e**2, axis=1))),
    "laplace": (stats.laplace(0, 0.3), lambda e: np.mean(np.abs(e), axis=1)),
    "uniform": (stats.uniform(-2, 4), lambda e: np.max(np.abs(e), axis=1)),
}


@pytest.mark.parametrize("shape", NORMS)
def test_each_kernel_gives_its_exact_posterior(identify, shape):
    noise, scale = NORMS[shape]
    outputs = 2 * RESPONSE + noise.rvs(ROWS, random_state=1)
    result = posterior(identify, outputs, noise=shape, white=True)
    assert error_in_deviations(result, -ROWS * np.log(scale(residuals(outputs)))) < 0.15
    other = NORMS["gaussian" if shape == "uniform" else "uniform"][1]
    assert error_in_deviations(result, -ROWS * np.log(other(residuals(outputs)))) > 0.3


def test_the_evidence_matches_quadrature(identify):
    outputs = 2 * RESPONSE + stats.norm(0, 0.3).rvs(ROWS, random_state=2)
    sample = posterior(identify, outputs, white=True).posterior
    assert sample.log_evidence == pytest.approx(evidence(outputs), abs=0.05)


def test_coloured_noise_gives_the_generalised_least_squares_posterior(identify):
    noise = signal.lfilter([1], [1, -0.8], stats.norm(0, 0.1).rvs(ROWS + 100, random_state=3))[100:]
    outputs = 2 * RESPONSE + noise
    result = posterior(identify, outputs)
    errors, colours, logs = residuals(outputs), np.linspace(0.6, 0.95, 71), []
    for colour in colours:
        squares = (1 - colour**2) * errors[:, 0] ** 2 + np.sum(
            (errors[:, 1:] - colour * errors[:, :-1]) ** 2, axis=1
        )
        logs.append(
            np.log(1 - colour**2) / 2 - ROWS / 2 * np.log(squares) + stats.t(2, 0, 0.5).logpdf(colour)
        )
    exact = special.logsumexp(logs, axis=0)
    assert result.noise[0].autoregression == pytest.approx([0.8], abs=0.08)
    assert error_in_deviations(result, exact) < 0.15
    assert error_in_deviations(posterior(identify, outputs, white=True, noise="laplace"), exact) > 0.15


@pytest.fixture
def precisions(monkeypatch):
    """Makes any sampling long enough for float32, and lists the precision of each attempt."""
    attempts, sample = [], sampling.sample_tempered

    def recorded(scheme, key, work):
        attempts.append("float32" if "float32" in key[-1] else "float64")
        return sample(scheme, key, work)

    monkeypatch.setattr(sampling, "_COMPILES_FOR_FLOAT32", 0)
    monkeypatch.setattr(sampling, "sample_tempered", recorded)
    return attempts


def test_float32_gives_the_exact_posterior_and_evidence(identify, precisions):
    outputs = 2 * RESPONSE + stats.norm(0, 0.3).rvs(ROWS, random_state=2)
    result = posterior(identify, outputs, white=True)
    assert precisions == ["float32"]
    assert error_in_deviations(result, profile(outputs)) < 0.15
    assert result.posterior.log_evidence == pytest.approx(evidence(outputs), abs=0.05)


def test_float32_is_refused_where_it_would_move_the_posterior(identify, precisions):
    outputs = 2 * RESPONSE + stats.norm(0, 0.3).rvs(ROWS, random_state=2)
    result = posterior(identify, outputs + 1e5, start=1e5, white=True)
    assert precisions == ["float64"]
    assert error_in_deviations(result, profile(outputs)) < 0.15
