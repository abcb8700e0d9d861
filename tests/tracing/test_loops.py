"""Traced loops, against NumPy."""

from typing import NamedTuple

import numpy as np
import pytest

from ctsid.tracing.calling import traced

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    """A kernel's name does not cover this file."""
    monkeypatch.setenv("CTSID_CACHE_DIR", str(tmp_path))


class Choice(NamedTuple):
    rows: np.ndarray
    wanted: np.ndarray
    gain: float


@traced
def gather(loops, choice, source, negated, out):
    for place in loops.range(choice.rows.length):
        with loops.when(choice.wanted[place]):
            row = source[choice.rows[place]][-1]
            for column in loops.backwards(row.length):
                out[place, column] = row[column] * loops.where(negated, 0 - choice.gain, choice.gain)


@pytest.mark.parametrize(("dtype", "gain", "negated"), [("int64", 0.5, False), ("uint32", 3, np.True_)])
def test_views_tuples_and_each_type_of_argument(dtype, gain, negated):
    source = RNG.normal(size=(12, 3, 50))[::-2, :2, 3:40]
    choice, out = Choice(np.array([4, 0, 5], dtype), np.array([True, False, True]), gain), np.zeros((3, 37))
    gather.bound(choice, source)(negated, out)
    expected = source[choice.rows, -1] * choice.wanted[:, None] * (-gain if negated else gain)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("order", ["C", "F"])
def test_arrays_in_either_order(order):
    source, out = np.array(RNG.normal(size=(3, 2, 20)), order=order), np.zeros((3, 20), order=order)
    gather(Choice(np.arange(3), np.ones(3, bool), 1.0), source, False, out)
    np.testing.assert_array_equal(out, source[:, -1])


def test_exactly_one_case_is_taken():
    @traced
    def apply(loops, codes, values):
        for index in loops.range(codes.length):
            for case in loops.cases(codes[index], 0, 1):
                values[index] = loops.function({0: "sin", 1: "tanh", None: "exp"}[case], values[index])

    values = np.array([0.3, 0.4, 0.5, 0.6])
    apply(np.array([1, 7, 0, -1]), values)
    assert values == pytest.approx([np.tanh(0.3), np.exp(0.4), np.sin(0.5), np.exp(0.6)], rel=1e-15)
