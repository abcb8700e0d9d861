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
IN_REST = (ROWS >= 140) & (ROWS < 160)
PULSES = np.where(IN_REST, 0.0, 3.0 * (-1) ** (ROWS // 10))


def slowed(intervals):
    """The times of a logger that takes these intervals in the rest, and otherwise 1."""
    steps = np.ones(300)
    steps[IN_REST] = intervals
    return np.cumsum(steps) - steps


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
        ([PULSES + 1e-3 * ROUGH], slowed(10), [(0, 300)]),
        ([PULSES], slowed(np.geomspace(2, 600, 20)), [(0, 300)]),
        ([PULSES], slowed([58, *[10] * 9, 0, *[100] * 9]), [(0, 300)]),
        ([without(PULSES, 150, 152)], slowed(10), [(0, 300)]),
        ([PULSES], slowed([*[10] * 9, 5000, *[10] * 10]), [(0, 150), (150, 300)]),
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
        "a slower rate at rest",
        "ever slower",
        "two slower rates",
        "empty cells at rest",
        "a pause at rest",
    ],
)
def test_a_gap_is_a_time_in_which_an_input_may_have_moved(inputs, time, expected):
    record = Record(time.astype(float), np.column_stack(inputs), np.zeros((300, 1)))
    assert [(rows.start, rows.stop) for rows in known_stretches(record)] == expected


def test_a_rough_input_that_is_logged_too_slowly_for_a_while_is_unknown():
    record = Record(slowed(10), ROUGH[:, None], np.zeros((300, 1)))
    assert [rows.start for rows in known_stretches(record)] == [0, *range(141, 161)]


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


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("0:200", "this very record"),
        ("120:190", "this very record"),
        ("100:", "50 of the 150 scored rows (within rows 50:100 of those read)"),
        ("0:", "150 of the 250 scored rows (within rows 50:200 of those read)"),
        ("150:", None),
        ("200:", None),
    ],
)
def test_a_comparison_names_the_scored_rows_that_a_model_was_fitted_to(columns, rows, expected):
    early = ctsid.narmax(columns, input="u", output="y", terms="y[k-1], u[k-1]", rows=":200", workers=0)
    notes = ctsid.compare({"early": early}, columns, rows=rows).warnings
    assert notes == (f"Fitted to {expected}, which flatters them: early.",) * bool(expected)
