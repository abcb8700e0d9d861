"""Long form, tables of many experiments, channels at different rates, and signals that wrap."""

import numpy as np
import pandas as pd
import pytest

from ctsid.data import delimited
from ctsid.data.reading import read, read_like
from ctsid.data.survey import split_at_gaps
from ctsid.errors import InputError
from ctsid.runtime.runs import fingerprint

T = np.arange(300.0)
RNG = np.random.default_rng(0)
U = np.repeat(RNG.uniform(0, 2, 10), [*RNG.integers(10, 30, 9), 300]).round(3)[:300]
Y = RNG.normal(size=300).round(3)
WIDE = pd.DataFrame({"t": T, "u": U, "y": Y})
UY = {"time": "t", "input": "u", "output": "y"}
LONG = UY | {"tags": "tag", "values": "value"}


@pytest.fixture(params=["frame", "short file", "long file", "json"])
def source(request, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "LONG_CHARACTERS", 0 if request.param == "long file" else 10**9)

    def saved(frame):
        frame.to_csv(tmp_path / "log.csv", index=False)
        frame.to_json(tmp_path / "log.json", orient="records")
        return {"frame": frame, "json": tmp_path / "log.json"}.get(request.param, tmp_path / "log.csv")

    return saved


def historian(wide=WIDE, by_time=True):
    """The input is logged only when it changes."""
    long = wide.melt("t", var_name="tag")
    long = long[(long.tag != "u") | (long.value.diff() != 0)]
    return long.sort_values("t", kind="stable") if by_time else long


def stamped(frame, start="2024-01-02 23:58", form="%Y-%m-%d %H:%M:%S"):
    return frame.assign(t=(pd.Timestamp(start) + pd.to_timedelta(frame.t, "s")).dt.strftime(form))


def assert_like(data, frame):
    [record] = data.records
    np.testing.assert_allclose(np.c_[record.time, record.inputs, record.outputs], frame, atol=1e-9)


@pytest.mark.parametrize("by_time", [False, True])
@pytest.mark.parametrize("clock", [lambda frame: frame, stamped])
def test_an_inputs_value_lasts_until_the_next(source, by_time, clock):
    long = historian(by_time=by_time)
    assert len(long) == 310
    assert fingerprint(read(source(clock(long)), **LONG)) == fingerprint(read(WIDE, **UY))


def test_an_output_counts_only_where_it_was_logged(source):
    long = historian()
    data = read(source(long[(long.tag == "u") | (long.t % 50 == 0)]), **LONG)
    [record] = data.records
    np.testing.assert_array_equal(record.outputs[~np.isnan(record.outputs)], Y[::50])
    np.testing.assert_array_equal(record.inputs[:, 0], U[record.time.astype(int)])


def test_a_silent_rest_is_no_gap():
    long = historian()
    data = read(long[(long.tag == "u") | (long.t < 180) | (long.t > 290)], **LONG)
    assert_like(data, WIDE.assign(y=np.where((T < 180) | (T > 290), Y, np.nan)))
    assert split_at_gaps(data) is data


def test_other_tags_units_quality_and_repeated_rows(source):
    long = historian().assign(Unit=lambda f: f.tag.map({"u": "%", "y": "°C"}), Quality="Good")
    long.loc[(long.tag == "y") & (long.t == 7), ["value", "Quality"]] = 0.0, "Bad: sensor"
    others = pd.DataFrame({"t": [5.5, 3.25], "tag": "valve", "value": ["Open", "Shut"], "Quality": "Good"})
    data = read(source(pd.concat([long[:100], others, long[99:]])), **LONG)
    assert_like(data, WIDE.assign(y=np.where(T == 7, np.nan, Y)))
    assert data.units == {"u": "%", "y": "°C"}


def test_a_bad_input_stays_unknown_until_its_next_value():
    long = pd.concat([historian(), pd.DataFrame({"t": [3.0], "tag": "u", "value": "Bad"})]).sort_values("t")
    assert_like(read(long, **LONG), WIDE.assign(u=np.where((T >= 3) & (U[0] == U), np.nan, U)))


def test_the_record_begins_once_every_input_is_known():
    first = int(np.flatnonzero(U[0] != U)[0])
    assert_like(read(historian()[1:], rows="2:", **LONG), WIDE[first + 2 :])


@pytest.mark.parametrize("name", ["count", "gain"])
def test_a_label_may_sound_like_a_statistic(source, name):
    long = historian(WIDE.rename(columns={"y": name}), by_time=False)[["tag", "t", "value"]]
    assert_like(read(source(long), **LONG | {"output": name}), WIDE)
    assert [r.name for r in read(source(fleet(["Ann", name])), by="unit", **UY).records] == ["Ann", name]


def test_stamps_that_could_be_lined_up_in_two_ways_are_refused():
    with pytest.raises(InputError, match="either the day or the month"):
        read(stamped(historian(by_time=False), form="%m/%d/%Y %H:%M:%S"), **LONG)
    with pytest.raises(InputError, match="passes midnight"):
        read(stamped(historian(by_time=False), form="%H:%M:%S"), **LONG)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"values": None}, "both --tags.*--values"),
        ({"time": None}, "needs --time"),
        ({"output": "yy"}, "Unknown channel 'yy'. Did you mean 'y'"),
        ({"output": ()}, "Name the output channel.*Known: u, y"),
        ({"by": "tag"}, "'tag' is named twice"),
        ({"unwrap": {"z": 1}}, "Unknown channel to unwrap 'z'"),
        ({"unwrap": {"y": 0}}, "period of 'y' must be a positive number"),
        ({"unwrap": {"y": 2}}, "cannot wrap with the period 2"),
        ({"resample": 1e-9}, "would make 299,000,000,001 row"),
    ],
)
def test_a_bad_option_gets_its_cause(options, cause):
    with pytest.raises(InputError, match=cause):
        read(historian(), **LONG | options)


def fleet(names=("b", "007", "7")):
    parts = [WIDE.assign(y=Y + 10 * number, unit=name) for number, name in enumerate(names)]
    return pd.concat(parts)[["unit", *WIDE]]


@pytest.mark.parametrize("by_time", [False, True])
@pytest.mark.parametrize("names", [("b", "007", "7"), (3.0, 1.0, 2.5)])
def test_a_column_splits_a_table_into_named_experiments(source, by_time, names):
    table = fleet(names).sort_values("t", kind="stable") if by_time else fleet(names)
    data = read(source(table), by="unit", rows="10:", **UY)
    assert [record.name for record in data.records] == [str(name).removesuffix(".0") for name in names]
    for number, record in enumerate(data.records):
        np.testing.assert_allclose(record.outputs[:, 0], Y[10:] + 10 * number)
    assert data.dt == 1


def test_a_label_that_is_spelt_in_two_ways_makes_no_second_experiment(source):
    table = fleet(["Zoë", "Ann"]).reset_index(drop=True)
    table.loc[0, "unit"] = "Zoe\u0308 "
    table.loc[len(table)] = ["Total", 900, 1, 2]
    assert [*map(len, read(source(table), by="unit", **UY).records)] == [300, 300]
    table.loc[300, "unit"] = "ANN"
    with pytest.raises(InputError, match="both 'ANN' and 'Ann'"):
        read(source(table), by="unit", **UY)


def test_each_experiments_stamps_count_from_its_own_first(source):
    form = "%m/%d/%Y %H:%M:%S"  # Only the second settles the order of day and month.
    parts = [stamped(WIDE, day, form).assign(unit=day[8:10]) for day in ("2024-01-02 23:58", "2024-01-20")]
    for record in read(source(pd.concat(parts)), by="unit", **UY).records:
        np.testing.assert_array_equal(record.time, T)


def test_a_fault_names_its_experiment_and_a_row_without_one_is_refused(source):
    with pytest.raises(InputError, match="unit 007: The channel 'y' is infinite"):
        read(fleet().replace({"y": {Y[5] + 10: np.inf}}), by="unit", **UY)
    with pytest.raises(InputError, match="'unit' names no experiment"):
        read(source(fleet(["a", None])), by="unit", **UY)


@pytest.mark.parametrize("by_time", [False, True])
def test_a_long_form_of_several_machines_is_split_or_refused(source, by_time):
    long = pd.concat([historian(WIDE.assign(y=Y + 10 * n)).assign(line=f"L{n}") for n in range(2)])
    long = source(long.sort_values("t", kind="stable") if by_time else long)
    with pytest.raises(InputError, match="--by line"):
        read(long, **LONG)
    np.testing.assert_allclose(read(long, by="line", **LONG).records[1].outputs[:, 0], Y + 10)


@pytest.mark.parametrize(
    ("heading", "shift", "options"),
    [
        ("Subject ID", 0.5, {"time": "t"}),
        ("cell", 300, {"time": "t"}),
        ("run", 300, {"dt": 1}),
        ("Versuch", 0, {}),
    ],
    ids=["interleaved at other times", "one after another", "runs without time", "an unused clock restarts"],
)
def test_stacked_experiments_are_not_pooled_unless_the_user_vouches(source, heading, shift, options):
    table = pd.concat([WIDE.assign(t=T + n * shift, **{heading: n + 1}) for n in range(2)])
    table = source(table.sort_values("t") if shift else table)
    with pytest.raises(InputError, match=f"{heading!r} .*different experiments.*--by .*--by none"):
        read(table, output="y", **options)
    assert len(read(table, output="y", by="none", **options).records) == 1
    assert len(read(table, output="y", by=heading, **options).records) == 2


def test_columns_that_only_sound_like_labels_are_ignored(source):
    table = WIDE.assign(run=T // 100, id=T, cell=3.5 + U.round(1), battery=100 - T // 50)
    table["unit"] = np.where(T % 9, "V", None)
    assert read(source(table), **UY).rows == 300
    assert read(source(table.assign(run=T // 20 % 2)), output="y").rows == 300


def test_new_data_is_read_as_the_models_was(source):
    turning = WIDE.assign(y=40 * T)
    long = historian(turning.assign(y=turning.y % 360))
    fitted = read(long.assign(line="A"), by="line", unwrap={"Y": 360}, **LONG)
    assert_like(fitted, turning)
    for new in (long, turning, turning.assign(y=turning.y % 360)):
        assert_like(read_like(source(new), fitted), turning)
    assert_like(read_like(fitted, fitted), turning)
    assert_like(read_like(long.replace({"tag": {"y": "z"}}), fitted, output="z"), turning)
    both = read_like(source(pd.concat([long.assign(line=name) for name in "BC"])), fitted)
    assert [record.name for record in both.records] == ["B", "C"]
    with pytest.raises(InputError, match="Unknown channel 'y'"):
        read_like(source(long[long.tag == "u"]), fitted)


def test_a_file_may_give_each_channel_a_clock(tmp_path):
    slow = pd.DataFrame({"t": T[::4], "y": Y[::4]})
    pd.concat([WIDE[["t", "u"]], slow], axis=1).to_csv(tmp_path / "log.csv", index=False)
    assert_like(read(tmp_path / "log.csv", **UY), WIDE.assign(y=WIDE.y[::4]))
    assert read(tmp_path / "log.csv", time="t", output="y").dt == 4


def test_resampling_averages_a_fast_channel_and_interpolates_a_slow_one():
    time = np.arange(2001) / 100
    # Every tenth sample of this hum is at its crest.
    frame = pd.DataFrame({"t": time, "u": np.sin(time) + np.cos(20 * np.pi * time), "y": np.cos(time)})
    frame["y"] = frame.y[::20].where(lambda y: (y.index <= 1000) | (y.index >= 1500))
    data = read(frame, resample=0.1, **UY)
    [record] = data.records
    assert data.dt == 0.1 and len(record) == 201
    np.testing.assert_allclose(record.inputs[1:-1, 0], np.sin(record.time[1:-1]), atol=1e-3)
    gap = (record.time > 10.05) & (record.time < 14.95)
    np.testing.assert_allclose(record.outputs[:, 0], np.where(gap, np.nan, np.cos(record.time)), atol=6e-3)
    assert fingerprint(read_like(frame, data)) == fingerprint(read_like(data, data)) == fingerprint(data)


def test_the_resampled_step_is_not_taken_for_a_new_files():
    with pytest.raises(InputError, match="--resample needs time"):
        read_like({"y": Y}, read({"y": Y}, output="y", dt=1, resample=5))


def test_a_resampled_long_form_holds_its_outputs_too():
    coarse = WIDE.assign(y=(T // 7) % 5)
    long = coarse.melt("t", var_name="tag")
    assert_like(read(long[(long.value.diff() != 0) | (long.t == 299)], resample=2, **LONG), coarse[::2])


@pytest.mark.parametrize(
    ("period", "size", "low"), [(360, 360, 0), ("2pi", 2 * np.pi, -np.pi), ("65536", 65536, 0)]
)
def test_turns_are_counted_both_ways_and_across_lost_samples(period, size, low):
    true = low + size * (0.1 + 12 * np.sin(T / 50))
    true[[20, *range(150, 158)]] = np.nan  # Nearly two turns pass unseen.
    wrapped = (true - low) % size + low
    data = read({"u": wrapped, "y": wrapped}, input="u", output="y", unwrap={"u": period})
    np.testing.assert_allclose(data.records[0].inputs[:, 0], true, atol=1e-9)
    np.testing.assert_array_equal(data.records[0].outputs[:, 0], wrapped)


def test_turns_that_cannot_be_counted_are_refused():
    angle = np.where(T < 100, 40 * T, np.where(T < 150, np.nan, 10 * T)) % 360
    with pytest.raises(InputError, match=r"between the times 99 and 150.*any number of times"):
        read({"y": angle}, output="y", unwrap={"y": 360})
