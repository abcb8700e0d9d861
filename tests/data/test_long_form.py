"""Rows of different channels or experiments are never mixed, and tables that only look so are read."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from ctsid.data import delimited
from ctsid.data.reading import read
from ctsid.errors import InputError

T = np.arange(400.0)
RNG = np.random.default_rng(0)
STEPS, WHITE = np.repeat(RNG.uniform(0, 2, 20), 20), RNG.normal(size=400)


def wide(inputs=STEPS):
    return pd.DataFrame({"t": T, "u": inputs, "y": lfilter([0, 0.4], [1, -0.8], inputs)})


def long(tag, value, by_time, inputs=STEPS):
    frame = wide(inputs).melt("t", var_name=tag, value_name=value)
    return frame.sort_values("t", kind="stable") if by_time else frame


@pytest.fixture(params=["frame", "short file", "long file"])
def source(request, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "LONG_CHARACTERS", 0 if request.param == "long file" else 10**9)

    def saved(frame):
        frame.to_csv(tmp_path / "log.csv", index=False)
        return frame if request.param == "frame" else tmp_path / "log.csv"

    return saved


@pytest.mark.parametrize("by_time", [False, True])
@pytest.mark.parametrize("options", [{"time": "t"}, {"dt": 1}, {"time": "t", "input": "u", "output": "y"}])
def test_long_form_is_named(source, by_time, options):
    with pytest.raises(
        InputError, match=r"long form: the column 'TagName' .*\(u.*--tags TagName --values Value"
    ):
        read(source(long("TagName", "Value", by_time)), **{"output": "Value"} | options)


def test_a_tag_is_not_taken_for_a_heading(source):
    with pytest.raises(InputError, match="long form: the column 'what'"):
        read(source(long("what", "level", True)), output="y")


@pytest.mark.parametrize("by_time", [False, True])
@pytest.mark.parametrize("inputs", [STEPS, WHITE])
@pytest.mark.parametrize("tags", [{"u": "u", "y": "y"}, {"u": 101, "y": 102}])
def test_the_time_shows_long_form_under_any_headings(source, by_time, inputs, tags):
    frame = long("Messstelle", "Wert", by_time, inputs)
    frame["Messstelle"] = frame["Messstelle"].map(tags)
    with pytest.raises(InputError, match=r"for each value of 'Messstelle'.*long form"):
        read(source(frame), time="t", output="Wert")


def test_an_input_that_is_logged_only_when_it_changes_is_not_mixed_in(source):
    frame = long("what", "level", True)
    with pytest.raises(InputError, match="repeats for each value of 'what'"):
        read(source(frame[(frame.what == "y") | (frame.t % 20 == 0)]), time="t", output="level")


@pytest.mark.parametrize("by_time", [False, True])
def test_stacked_experiments_are_named(source, by_time):
    frame = pd.concat([wide().assign(unit=1), wide(2 * STEPS[::-1]).assign(unit=2)])
    frame = frame.sort_values("t", kind="stable") if by_time else frame
    with pytest.raises(InputError, match=r"each value of 'unit' \(1.*, 2.*\).*--by unit"):
        read(source(frame), time="t", input="u", output="y")


def test_one_channels_rows_may_be_chosen(source):
    data = read(source(long("tag", "value", False)), time="t", output="value", rows=":400")
    np.testing.assert_allclose(data.records[0].outputs[:, 0], STEPS)


@pytest.mark.parametrize("seed", range(5))
def test_labelled_replicates_are_one_signal(source, seed):
    time = np.repeat(np.arange(12.0), 3)
    assays = np.exp(-time / 4) * np.random.default_rng(seed).lognormal(0, 0.1, 36)
    assert (
        read(source(pd.DataFrame({"t": time, "well": [*"ABC"] * 12, "y": assays})), time="t", output="y").rows
        == 36
    )


def test_modes_and_seasons_are_no_tags(source):
    cycler = wide().assign(mode=np.where(T // 10 % 2, "CC", "Rest"), t=T - T // 10, y=T // 10 % 2)
    assert read(source(cycler), time="t", output="y").rows == 400
    months = pd.DataFrame({"month": [*"abcdefghijkl"] * 10, "value": np.arange(120) % 12})
    assert read(source(months), output="value").rows == 120
