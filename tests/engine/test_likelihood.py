"""Sums along a record, against NumPy on closed-form trajectories."""

import pickle

import numpy as np
import pytest
from scipy import linalg

from ctsid.engine.kernel import Keep

TIME = 0.02 * np.arange(200)
CLOUD = np.random.default_rng(0).uniform([0.5, 0.2, 3], [1.5, 0.6, 6], (150, 3))
DECAY = np.exp(-CLOUD[:, :1] * TIME)
DUFFING = "v, -2*a*x - b*v - x^3 + u", "0.5, 0"


def with_gaps(shape):
    rng = np.random.default_rng(1)
    return np.where(rng.random(shape) < 0.2, np.nan, rng.uniform(0.1, 2, shape))


@pytest.mark.parametrize(
    ("shape", "reduce"),
    [
        ("gaussian", lambda e: np.nansum(e**2, axis=1)),
        ("laplace", lambda e: np.nansum(np.abs(e), axis=1)),
        ("uniform", lambda e: np.nanmax(np.abs(e), axis=1)),
        ("student", lambda e: np.nansum(np.log1p(e**2 / CLOUD[:, 2:, None]), axis=1)),
    ],
)
def test_each_noise_shape(space, simulator, shape, reduce):
    """The second sensor's noise grows with its reading."""
    measured, sensors = with_gaps((200, 2)), {"outputs": "x, 2*x + 1", "noise": "b, b*(1 + x)"}
    decay = space("-a*x", "1", shape=shape, freedom="c", **sensors)
    sums = simulator(decay, TIME, None, measured, tolerance=1e-9).sums(CLOUD[:20])
    deviations = CLOUD[:, 1:2, None] * np.dstack([np.ones_like(DECAY), 1 + DECAY]) + 0 * measured
    errors = measured - np.dstack([DECAY, 2 * DECAY + 1])
    assert sums.misfits == pytest.approx(reduce(errors / deviations)[:20])
    assert sums.log_weights == pytest.approx(-2 * np.nansum(np.log(deviations), axis=1)[:20])


def test_noise_on_logarithms(space, simulator):
    measured, decay = with_gaps(200), space("-a*x", "1", noise="b", logarithmic=True)
    misfits = simulator(decay, TIME, None, measured, tolerance=1e-9).sums(CLOUD[:9]).misfits[:, 0]
    assert misfits == pytest.approx(np.nansum((np.log(measured / DECAY) / CLOUD[:, 1:2]) ** 2, axis=1)[:9])


def test_colour_is_a_toeplitz_covariance_over_each_records_observations(space, simulator):
    measured, (first, second), deviation = with_gaps(200), (0.8, -0.4), 0.3
    decay = space("-x", "1", noise="a", colour="b, c")
    run = simulator(decay, TIME, None, measured, cuts=[130], tolerance=1e-9)
    correlations = [1, first]
    for _ in range(200):
        correlations.append(first * (1 - second) * correlations[-1] + second * correlations[-2])
    variance, misfit, log_weight = deviation**2 / (1 - first**2) / (1 - second**2), 0, 0
    for part in np.split(measured, [130]):
        errors = (part - np.exp(-TIME[: len(part)]))[~np.isnan(part)]
        covariance = variance * linalg.toeplitz(correlations[: len(errors)])
        misfit += errors @ linalg.solve(covariance, errors)
        log_weight -= np.linalg.slogdet(covariance)[1]
    theta = np.array([deviation, first, second])
    assert np.ravel(run.sums(theta[None])) == pytest.approx([misfit, log_weight])
    errors, weights = run.along(theta, Keep.INNOVATIONS).T
    assert [errors**2 @ weights, np.log(weights).sum()] == pytest.approx([misfit, log_weight])


def test_early_stopping_changes_no_survivor(space, simulator):
    run = simulator(space("-a*x", "1"), TIME, None, DECAY[0])
    full = np.sum((DECAY - DECAY[0]) ** 2, axis=1)
    for limit in (np.quantile(full, 0.3), -1.0):
        expected = np.where(full <= limit, full, np.inf)
        assert run.sums(CLOUD, limit).misfits[:, 0] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("limit", [np.inf, 1e300])
def test_divergence_spares_the_neighbours(space, simulator, limit):
    cloud, lost = CLOUD.copy(), np.arange(150) % 7 == 0
    cloud[lost, 0], cloud[0, 0] = -1.0, np.nan
    misfits = simulator(space("-a*x^2", "1"), TIME, tolerance=1e-7).sums(cloud, limit).misfits[:, 0]
    truth = np.sum((1 + CLOUD[:, :1] * TIME) ** -2.0, axis=1)
    assert misfits == pytest.approx(np.where(lost, np.nan, truth), rel=1e-6, nan_ok=True)


def test_float32_follows_float64_along_a_long_record(space, simulator):
    """The noise is small, so that a product of a few weights is beyond float32."""
    time, duffing = 0.05 * np.arange(50_000), space(*DUFFING, noise="1e-4", colour="0.5")
    exact, rounded = (
        np.array(simulator(duffing, time, 0.3 * np.sin(time), precision=precision).sums(CLOUD[:16]))
        for precision in ("float64", "float32")
    )
    assert rounded == pytest.approx(exact, rel=1e-5)
    assert not np.array_equal(rounded, exact)


def test_any_batch_will_do(space, simulator):
    run = simulator(space("-a*x", "1"), TIME)
    assert run.sums(CLOUD[:0]).misfits.shape == (0, 1)
    assert run.sums(np.ones((1, 3), dtype=int)).misfits == pytest.approx(np.sum(np.exp(-2 * TIME)))


def test_a_simulator_that_has_run_can_be_sent_to_a_worker(space, simulator):
    run = simulator(space("-a*x", "1"), TIME, None, DECAY[0].copy())
    before, sent = run.sums(CLOUD).misfits, pickle.dumps(run)
    run.samples.measured[:] = 0
    assert np.array_equal(pickle.loads(sent).sums(CLOUD).misfits, before)


def test_wild_particles_end_and_leave_a_tame_one_as_it_is(space, simulator):
    rng, duffing = np.random.default_rng(2), space("v, -a*x - b*v - c*x^3 + u", "0.5, 0", diffusion="0, 0.1")
    wild = rng.choice([-1, 1], (64, 3)) * 10 ** rng.uniform(-3, 30, (64, 3))
    wild[::8] = CLOUD[0]
    run = simulator(duffing, TIME, np.sin(TIME), tolerance=1e-5)
    assert run.sums(wild).misfits[::8] == pytest.approx(run.sums(CLOUD[[0] * 8]).misfits, rel=1e-4)
