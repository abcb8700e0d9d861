"""Known signals under white noise of a known size."""

import numpy as np
import pytest

from ctsid.numerics.denoising import noise_floor, steps_and_ramps, wiener_filtered

ROWS, SIZE = 1200, 0.05
TIME = np.arange(ROWS)
WAVES = 3 + np.sin(0.02 * TIME) + 0.5 * np.cos(0.07 * TIME)
STAIRS = np.repeat([0, 1, -0.6, 0.4, 1.5, -1.2], [150, 40, 310, 200, 100, 400])


@pytest.fixture(params=range(3))
def noise(request):
    return SIZE * np.random.default_rng(request.param).normal(size=ROWS)


def rms(values):
    return np.sqrt(np.mean(values**2))


@pytest.mark.parametrize("clean", [0 * TIME, WAVES, STAIRS], ids=["nothing", "waves", "stairs"])
def test_the_floor_is_the_deviation_of_the_noise(noise, clean):
    values = clean + noise
    values[::97] = np.nan
    assert noise_floor(values) == pytest.approx(SIZE, rel=0.15)


def test_clean_signals_and_very_short_ones_have_no_floor():
    assert noise_floor(STAIRS) == noise_floor(np.array([1.0, 5.0, 2.0])) == 0
    assert noise_floor(WAVES) < 1e-3


@pytest.mark.parametrize("slope", [0, 0.005])
def test_the_wiener_filter_recovers_a_smooth_signal_even_if_its_ends_differ(noise, slope):
    clean = WAVES + slope * TIME
    errors = wiener_filtered(clean + noise) - clean
    assert rms(errors) < SIZE / 2.5 and np.abs(errors).max() < 3 * SIZE


def test_the_wiener_filter_leaves_a_clean_signal_and_takes_all_of_a_white_one(noise):
    assert rms(wiener_filtered(WAVES) - WAVES) < 1e-4
    assert np.std(wiener_filtered(noise)) < SIZE / 10
    assert wiener_filtered(np.full(50, 2.0)) == pytest.approx(2)


def test_steps_come_back_at_their_rows_as_the_means_between_them(noise):
    values, moves = STAIRS + noise, np.flatnonzero(np.diff(STAIRS)) + 1
    means = np.concatenate([np.full(len(part), part.mean()) for part in np.split(values, moves)])
    np.testing.assert_allclose(steps_and_ramps(values), means, atol=1e-9)


def test_two_levels_that_keep_returning_are_pooled(noise):
    high = TIME // 30 % 2 == 1
    values = high + noise
    expected = np.where(high, values[high].mean(), values[~high].mean())
    np.testing.assert_allclose(steps_and_ramps(values), expected, atol=1e-9)


def test_ramps_come_back_as_ramps_and_rests_as_rests(noise):
    clean = np.interp(TIME, [0, 200, 500, 800, 801, 1200], [0, 0, 2, 2, -1, 1])
    found = steps_and_ramps(clean + noise)
    assert rms(found - clean) < SIZE / 4
    assert np.median(np.diff(found[250:450])) == pytest.approx(2 / 300, rel=0.05)
    assert np.ptp(found[550:750]) == 0


def test_noise_alone_has_no_step_and_clean_steps_stay_as_they_are(noise):
    assert steps_and_ramps(noise) == pytest.approx(noise.mean())
    np.testing.assert_array_equal(steps_and_ramps(STAIRS), STAIRS)


@pytest.mark.parametrize(("denoised", "clean"), [(wiener_filtered, WAVES), (steps_and_ramps, STAIRS)])
def test_the_units_do_not_matter(noise, denoised, clean):
    values = clean + noise
    np.testing.assert_allclose((denoised(1e5 + 1e-3 * values) - 1e5) / 1e-3, denoised(values), atol=1e-5)
