"""The inputs between samples, against SciPy's and NumPy's interpolation of each record alone."""

import numpy as np
import pytest
from scipy.interpolate import CubicSpline

from ctsid.data.holds import input_polynomials, second_differences
from ctsid.data.records import Record

TIME = np.arange(12.0) ** 1.2


def record(time, inputs):
    return Record(time, inputs, np.zeros((len(time), 1)))


@pytest.mark.parametrize(
    ("hold", "oracle"), [("cubic", lambda at, *knots: CubicSpline(*knots)(at)), ("linear", np.interp)]
)
def test_records_that_share_their_times_keep_their_own_curves(hold, oracle):
    rng = np.random.default_rng(0)
    records = [record(time, rng.normal(size=(len(time), 2))) for time in (TIME, TIME[:9], TIME, TIME)]
    records[2].inputs[4, 1] = np.nan
    tables = np.split(input_polynomials(records, (hold, hold)), [12, 21, 33])
    for own, table in zip(records, tables, strict=True):
        half = np.diff(own.time) / 2
        for values, pieces in zip(own.inputs.T, table.swapaxes(0, 1), strict=True):
            known, found = ~np.isnan(values), np.sum(pieces[:-1] * half[:, None] ** np.arange(4), axis=1)
            assert found == pytest.approx(oracle(own.time[:-1] + half, own.time[known], values[known]))


def test_the_jump_between_two_records_is_no_bend():
    ramps = tuple(record(np.arange(5.0), start + np.arange(5.0)[:, None]) for start in (0, 100))
    assert second_differences(ramps) == [0]
