"""Which missing inputs are bridged, and what is simulated around those that are not."""

import numpy as np
import pytest
from scipy.signal import lfilter

import ctsid
from ctsid.analysis.gaps import known_stretches
from ctsid.data.records import Record

ROWS = np.arange(300)
ROUGH = np.random.default_rng(0).normal(size=300)
SLOW = np.sin(ROWS / 60)


def without(values, start, stop):
    return np.where((start <= ROWS) & (stop > ROWS), np.nan, values)


@pytest.mark.parametrize(
    ("inputs", "time", "expected"),
    [
        ([without(ROUGH, 100, 103)], ROWS, [(0, 300)]),
        ([without(ROUGH, 100, 104)], ROWS, [(0, 100), (104, 300)]),
        ([without(SLOW, 100, 110)], ROWS, [(0, 300)]),
        ([without(SLOW, 100, 200)], ROWS, [(0, 100), (200, 300)]),
        ([without(ROWS > 105, 100, 110)], ROWS, [(0, 100), (110, 300)]),
        ([without(ROUGH, 0, 20), without(ROUGH, 280, 300)], ROWS, [(20, 280)]),
        ([without(np.ones(300), 100, 200)], ROWS, [(0, 300)]),
        ([np.where(ROWS % 10, np.nan, ROUGH)], ROWS, [(0, 300)]),
        ([ROUGH], ROWS + 50 * (ROWS >= 100), [(0, 100), (100, 300)]),
        ([ROUGH], np.cumsum(np.random.default_rng(1).exponential(size=300)), [(0, 300)]),
        ([ROUGH], ROWS // 20, [(0, 300)]),
    ],
    ids=[
        "three samples",
        "four samples",
        "a slow input, briefly",
        "a slow input, for long",
        "a hidden step",
        "both ends",
        "a constant",
        "a slower logger",
        "a pause",
        "random times",
        "repeated times",
    ],
)
def test_a_gap_is_a_time_in_which_an_input_may_have_moved(inputs, time, expected):
    record = Record(time.astype(float), np.column_stack(inputs), np.zeros((300, 1)))
    assert [(rows.start, rows.stop) for rows in known_stretches(record)] == expected


@pytest.fixture(scope="module")
def columns():
    other = np.random.default_rng(1).normal(size=300)
    return {"u": ROUGH, "v": other, "y": lfilter([0, 2], [1, -0.5], ROUGH) + 0.01 * other}


@pytest.fixture(scope="module")
def result(columns):
    return ctsid.narmax(columns, input="u", output="y", terms="y[k-1], u[k-1]", workers=0)


def test_without_outputs_after_a_gap_the_state_is_unknown(result, columns):
    data = {"u": without(ROUGH, 100, 150), "y": without(columns["y"], 50, 300)}
    with pytest.warns(UserWarning, match="Rows 150:300 have too few measured outputs"):
        outputs = result.simulate(data)[:, 0]
    np.testing.assert_allclose(outputs, without(columns["y"], 100, 300), atol=0.06)


def test_a_record_with_nothing_to_simulate_is_refused(result):
    with pytest.raises(ctsid.InputError, match="missing in rows 0:20"):
        result.simulate({"u": without(ROUGH, 0, 20)}, warmup=0)


def test_models_with_other_inputs_are_compared_on_the_same_rows(result, columns):
    both = ctsid.narmax(columns, input=["u", "v"], output="y", terms="y[k-1], u[k-1], v[k]", workers=0)
    compared = ctsid.compare([result, both], columns | {"v": without(columns["v"], 100, 150)})
    assert [entry.fits[0].rows for entry in compared.entries] == [150, 150]
