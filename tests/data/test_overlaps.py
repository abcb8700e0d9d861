import numpy as np
import pytest
from scipy.signal import lfilter

from ctsid.data.overlaps import shared_rows
from ctsid.data.records import Record


def shared(own, other):
    records = (Record(np.arange(len(y)), np.empty((len(y), 0)), y.reshape(len(y), -1)) for y in (own, other))
    return np.flatnonzero(shared_rows(*records)).tolist()


def fine(seed):
    return lfilter([1], [1, -0.9], np.random.default_rng(seed).normal(size=3000))


SIGNALS = {
    "fine": fine,
    "coarse": lambda seed: (fine(seed) / 2).round(),
    "two levels": lambda seed: np.sign(np.random.default_rng(seed).normal(size=3000)),
    "two outputs, one sparse": lambda seed: np.c_[fine(seed), np.where(np.arange(3000) % 7, np.nan, 1)],
}


@pytest.mark.parametrize("signal", SIGNALS.values(), ids=SIGNALS)
def test_an_overlap_is_found_on_either_side_and_none_by_chance(signal):
    values = signal(0)
    assert shared(values[900:], values[:1000]) == [*range(100)]
    assert shared(values[:1000], values[900:]) == [*range(900, 1000)]
    assert shared(values, values[500:800]) == [*range(500, 800)]
    assert not shared(values[1000:], values[:1000])
    assert not any(shared(signal(seed), values) for seed in range(1, 20))


def test_rows_are_known_among_others_and_with_fewer_digits():
    joined = np.r_[fine(1)[:200], fine(0)[1000:1100], fine(2)[:50]].astype(np.float32).astype(float)
    assert shared(joined, fine(0)) == [*range(200, 300)]


def test_a_common_rest_is_no_overlap_but_a_short_record_is_itself():
    assert not shared(np.r_[np.zeros(500), fine(1)], np.r_[np.zeros(500), fine(0), np.zeros(500)])
    assert shared(fine(0)[:3], fine(0)[:3]) == [0, 1, 2]


def test_a_copy_that_was_rounded_thinned_or_cleaned_is_known_by_its_times():
    time, y = np.arange(3000.0), fine(0)[:, None]

    def count(rows, values):
        own = Record(time[rows], np.empty((3000, 0))[rows], values[rows])
        return shared_rows(own, Record(time[:1000], np.empty((1000, 0)), y[:1000])).sum()

    assert count(slice(900, None), y.round(2)) == 100
    assert count(slice(None, None, 2), y) == 500
    assert count(slice(None), np.where(time[:, None] % 4, y, np.nan)) == 750
    assert count(slice(None), y + 1e-3 * fine(1)[:, None]) == 0
