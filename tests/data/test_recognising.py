"""A file is known as the source of a data set, whatever was done to its rows and values."""

import numpy as np
import pandas as pd
import pytest

import ctsid
from ctsid.data.recognising import holds_a_record_of
from ctsid.data.records import Dataset
from ctsid.runtime.codec import decode, encode

ROWS = 2000
TIMED = {"time": "t", "input": "u", "output": "y"}
LONG = TIMED | {"tags": "tag", "values": "value"}


def wide(seed):
    """Every log has the same input, and begins with the same rest."""
    t = np.arange(ROWS) / 10
    y = (np.random.default_rng(seed).normal(3, 2, ROWS) * (t > 70)).cumsum() % 360
    return pd.DataFrame({"t": t, "u": np.sin(t // 2).round(2), "y": y.round(1)})


def long(seed):
    table = wide(seed).melt("t", var_name="tag")
    return table[table.value.diff() != 0].sort_values("t", kind="stable")


def stamped(seed):
    return wide(seed).assign(t=pd.date_range("2024-01-31", periods=ROWS, freq="100ms"))


def spoilt(seed):
    """Only some of the rows can be read."""
    return pd.concat([wide(seed), pd.DataFrame({"t": [0], "u": ["oops"], "y": [-999]})])


def interleaved(make):
    return lambda seed: pd.concat(make(seed + k).assign(rig=k) for k in range(2)).sort_values("t")


CASES = {
    "averaged": (wide, TIMED | {"resample": 0.5}),
    "interpolated": (wide, TIMED | {"resample": 0.07}),
    "untimed": (wide, {"input": "u", "output": "y", "dt": 0.1, "resample": 0.5}),
    "stamped": (stamped, TIMED | {"resample": 0.5}),
    "spoilt": (spoilt, TIMED | {"resample": 0.5}),
    "a lone angle": (wide, {"time": "t", "output": "y", "unwrap": {"y": 360}}),
    "long": (long, LONG),
    "long and resampled": (long, LONG | {"resample": 0.35, "unwrap": {"y": 360}}),
    "split": (interleaved(wide), TIMED | {"by": "rig", "resample": 0.5}),
    "split and long": (interleaved(long), LONG | {"by": "rig", "resample": 0.35}),
}


@pytest.mark.parametrize("rows", ["3:1500", "1103:1200"])
@pytest.mark.parametrize(("make", "options"), CASES.values(), ids=CASES)
def test_prepared_rows_are_known_in_their_own_file_only(tmp_path, make, options, rows):
    own, other = str(tmp_path / "own.csv"), str(tmp_path / "other.csv")
    make(0).to_csv(own, index=False), make(5).to_csv(other, index=False)
    data = decode(*encode(ctsid.read(own, rows=rows, **options)), Dataset)
    assert holds_a_record_of(own, data) and not holds_a_record_of(other, data)


def test_a_data_set_that_is_prepared_again_still_knows_its_file(tmp_path):
    wide(0).to_csv(path := str(tmp_path / "own.csv"), index=False)
    for first in (None, 0.3):
        data = ctsid.read(path, rows="903:", resample=first, **TIMED)
        assert holds_a_record_of(path, ctsid.read(ctsid.read(data, resample=0.7), output="y", rows="5:"))


@pytest.mark.parametrize("inputs", [["u"], []])
def test_a_file_that_lacks_an_output_is_known(tmp_path, inputs):
    paths = [str(tmp_path / name) for name in ("y.csv", "z.csv", "other.csv")]
    for path, table in zip(paths, (wide(0), wide(1).rename(columns={"y": "z"}), wide(2)), strict=True):
        table.to_csv(path, index=False)
    data = ctsid.read(paths[:2], time="t", input=inputs, output=["y", "z"], partly_measured=True)
    assert [holds_a_record_of(path, data) for path in paths] == [True, True, False]
