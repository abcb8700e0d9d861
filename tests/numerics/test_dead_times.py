"""The scan finds the dead times that a record was made with."""

import numpy as np
import pytest
from scipy import signal

from ctsid.numerics.dead_times import scan_dead_times

ROWS, TRIALS = 600, list(range(50))


def lag(values, pole):
    return signal.lfilter([1 - pole], [1, -pole], values)


def scanned(targets, inputs, known=None, poles=(0.0,), trials=TRIALS):
    def delayed(index, delay):
        return np.column_stack([np.roll(lag(inputs[index], pole), delay) for pole in poles])

    known = np.zeros((ROWS, 0)) if known is None else known
    return scan_dead_times(np.c_[targets], known, delayed, [trials] * len(inputs))


@pytest.fixture
def noises():
    return np.random.default_rng(0).normal(size=(4, ROWS))


@pytest.mark.parametrize("delay", [0, 1, 17, 49])
def test_a_dead_time_is_found_whatever_the_sign_and_offset(noises, delay):
    u, e, *_ = noises
    assert scanned(100 - 2 * np.roll(u, delay) + e, [u]) == [delay]


def test_the_best_of_the_alternatives_tells_a_lag_from_a_dead_time(noises):
    u, e = np.repeat(noises[0][: ROWS // 20], 20), noises[1]
    y = np.roll(lag(u, 0.9), 6) + 0.02 * e
    assert scanned(y, [u], poles=(0.0, 0.6, 0.9, 0.98)) == [6]
    assert scanned(y, [u])[0] > 9


def test_a_weak_input_shows_once_the_strong_one_is_known(noises):
    weak, strong, e, _ = noises
    assert scanned(0.05 * np.roll(weak, 9) + np.roll(strong, 23) + 0.01 * e, [weak, strong]) == [9, 23]


def test_each_output_counts_whatever_its_size(noises):
    first, second, *errors = noises
    targets = (np.c_[np.roll(first, 5), np.roll(second, 12)] + 0.3 * np.transpose(errors)) * [1e4, 1e-4]
    assert scanned(targets, [first, second]) == [5, 12]


def test_known_columns_are_explained_first_even_if_they_repeat(noises):
    u, other, *_ = noises
    y = np.roll(u, 8) + 30 * other
    assert scanned(y, [u], np.c_[other, 2 * other, np.zeros(ROWS)]) == [8]
    assert scanned(y, [u]) == [0]


def test_a_periodic_input_gets_the_shortest_dead_time_that_fits(noises):
    u = np.tile(noises[0][:15], ROWS // 15) + 0.01 * noises[2]
    assert scanned(np.roll(u, 4 + 30) + 0.3 * noises[1], [u]) == [4]


def test_the_first_trial_stands_for_an_input_that_is_idle_or_constant(noises):
    u, y, *_ = noises
    assert scanned(y, [u, np.ones(ROWS), np.zeros(ROWS)], trials=[7, *TRIALS]) == [7, 7, 7]
