import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ctsid.data.reading import read, read_like
from ctsid.errors import InputError

SIGNAL = np.random.default_rng(0).normal(size=50).round(4)
LOST = np.isin(np.arange(50), [20, 21, 40])
CLEAN = np.where(LOST, np.nan, SIGNAL)


def outputs(data):
    return data.records[0].outputs[:, 0]


@pytest.mark.parametrize("code", ["-999", "9999", "-999.9", "-32768", "9.9e+37"])
def test_an_unnamed_code_gets_its_row_its_value_and_the_option(tmp_path, code):
    path = tmp_path / "log.csv"
    np.savetxt(path, np.where(LOST, float(code), SIGNAL), "%.8g", header="y", comments="")
    with pytest.raises(InputError) as refusal:
        read(path, output="y", rows="5:")
    assert f"holds {code} in row 20 (line 22)" in str(refusal.value)
    assert f"--missing {code}." in str(refusal.value)
    assert_array_equal(outputs(read(path, output="y", missing=code)), CLEAN)
    assert outputs(read(path, output="y", missing="none"))[20] == float(code)


def test_naming_one_code_does_not_hide_another():
    values = np.where(LOST, -999.9, SIGNAL).astype(np.float32)
    values[3] = 9999
    with pytest.raises(InputError, match="holds 9999 in row 3"):
        read(values, output="y", missing=-999.9)
    assert np.isnan(outputs(read(values, output="y", missing=[-999.9, 9999]))).sum() == 4


@pytest.mark.parametrize(
    "values",
    [
        np.arange(1000.0),
        np.where(LOST, 500, SIGNAL),
        np.clip(SIGNAL * 30_000, -32768, 32767),
        1e31 * np.arange(1, 9),
    ],
)
def test_outliers_and_values_within_a_channels_range_are_no_codes(values):
    assert_array_equal(outputs(read(values, output="y")), values)


def test_a_number_does_not_apply_to_time():
    [record] = read({"t": [0, 1, 2], "y": [5, 0, 6]}, time="t", output="y", missing=0).records
    assert_array_equal([record.time, record.outputs[:, 0]], [[0, 1, 2], [5, np.nan, 6]])


def test_a_models_codes_apply_to_new_data():
    coded = {"y": np.where(LOST, -1, SIGNAL)}
    fitted = read(read(coded, output="y", missing=-1), rows="1:")
    assert_array_equal(outputs(read_like(coded, fitted)), CLEAN)
    assert outputs(read_like(coded, fitted, missing="none"))[20] == -1


def test_a_code_is_a_number_or_a_word():
    with pytest.raises(InputError, match="a number or a word"):
        read(SIGNAL, output="y", missing=[[1]])
