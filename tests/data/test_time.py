import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ctsid.data.reading import read
from ctsid.errors import InputError


def timed(*times):
    return read([{"t": time, "y": np.arange(len(time))} for time in times], time="t", output="y")


def printed(time, form):
    return [format(stamp, form) for stamp in time]


@pytest.mark.parametrize(
    ("step", "spoil"),
    [
        (1 / 610.35, lambda time: printed(time, ".4f")),
        (1 / 256, lambda time: printed(time, ".3f")),
        (1 / 300, lambda time: printed(time, ".5g")),
        (1 / 300, lambda time: time.astype(np.float32)),
        (0.001, lambda time: time + 1.7e9),
        (0.1, lambda time: np.cumsum(np.full(len(time), 0.1))),
        (1e-9, lambda time: time),
    ],
)
def test_rounded_stamps_become_an_even_grid(step, spoil):
    data = timed(spoil(step * np.arange(5000)))
    assert data.dt == pytest.approx(step, rel=1e-4)
    time = data.records[0].time
    assert_array_equal(time, time[0] + data.dt * np.arange(5000))


def test_a_time_column_and_its_sample_time_give_the_same_grid():
    by_column = timed(printed(0.01 * np.arange(777), ".2f"))
    assert by_column.dt == 0.01
    assert_array_equal(by_column.records[0].time, read(np.ones(777), output="y", dt=0.01).records[0].time)


@pytest.mark.parametrize(
    "time",
    [
        np.delete(np.arange(1000.0), 500),
        np.delete(np.arange(1000) / 100, np.s_[::5]),
        np.delete((np.arange(1000) / 256).round(3), 500),
        np.arange(1000) + np.random.default_rng(0).uniform(-0.02, 0.02, 1000),
        np.array([0.0, 5, 11, 15, 20]),
        np.concatenate([np.arange(500.0), 500 + 1.0001 * np.arange(500)]),
    ],
)
def test_uneven_time_is_kept_as_it_is(time):
    data = timed(time)
    assert data.dt is None
    assert_array_equal(data.records[0].time, time)


def test_records_share_a_sample_time_only_if_their_rates_agree():
    short, long = (printed(np.arange(rows) / 300, ".4f") for rows in (50, 3000))
    assert timed(short, long).dt == pytest.approx(1 / 300, rel=1e-5)
    assert timed(long, np.arange(3000) / 301).dt is None


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M:%S.%f",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y/%m/%d %H:%M:%S.%f",
        "%d.%m.%Y %H:%M:%S,%f",
        "%m/%d/%Y %H:%M:%S.%f",
        "%m/%d/%Y %I:%M:%S.%f %p",
        "%d %b %Y %H:%M:%S.%f",
        "%H:%M:%S.%f",
    ],
)
def test_time_stamps_become_seconds(tmp_path, form):
    stamps = pd.date_range("2024-03-01 10:59:59", periods=8, freq="250ms").strftime(form)
    pd.DataFrame({"when": stamps, "y": range(8)}).to_csv(tmp_path / "log.csv", index=False, sep=";")
    data = read(tmp_path / "log.csv", time="when", output="y")
    assert data.dt == 0.25
    assert_allclose(data.records[0].time, 0.25 * np.arange(8))


@pytest.mark.parametrize(
    ("form", "step"),
    [
        ("%m/%d/%Y %I:%M:%S %p", 600),
        ("%d/%m/%y %H:%M", 3600),
        ("%y-%m-%d %H:%M", 3600),
        ("%d-%b-%y %I:%M%p", 3600),
        ("%a, %B %d, %Y %H:%M", 3600),
        ("%Y-%m-%d %H:%M:%S UTC", 600),
        ("%d.%m.%Y %H:%M GMT+2", 600),
        ("%Y%m%dT%H%M%S", 600),
        ("%H:%M:%S", 3600),
        ("%I:%M %p", 3600),
    ],
)
@pytest.mark.parametrize("day", [15, 31])
def test_ordinary_stamps_are_read_across_noon_and_midnight(form, step, day):
    assert (
        timed(pd.date_range(f"2024-01-{day} 14:50", periods=150, freq=f"{step}s").strftime(form)).dt == step
    )


def test_durations_may_pass_a_day():
    durations = pd.to_timedelta(np.arange(20, 60, 2), "h")
    assert timed(durations.astype(str)).dt == 7200
    assert timed([f"{hours}:00:00" for hours in range(20, 60, 2)]).dt == 7200


def local_log(day, step, zone="Europe/Paris"):
    return pd.date_range(day, periods=86_400 // step, freq=f"{step}s", tz=zone)


@pytest.mark.parametrize("zone", ["Europe/London", "Europe/Paris", "America/Chicago"])
def test_zone_names_carry_stamps_across_a_change_of_clocks(zone):
    stamps = pd.date_range("2024-03-01", "2024-11-30", freq="6h", tz=zone)
    assert timed(stamps.strftime("%Y-%m-%d %H:%M:%S %Z")).dt == 6 * 3600


@pytest.mark.parametrize("step", [600, 3600])
@pytest.mark.parametrize("day", ["2024-03-31", "2024-10-27"])
def test_a_change_of_clocks_in_local_stamps_is_named(day, step):
    local = local_log(day, step).tz_localize(None)
    for stamps in (local, local.astype(str), local.delete(-5)):
        with pytest.raises(InputError, match=r"exactly an hour, as daylight saving.*--dt"):
            timed(stamps)


def test_an_hour_that_is_really_missing_is_a_gap(tmp_path):
    assert timed(local_log("2024-01-10", 3600).tz_localize(None).delete(2)).dt is None
    paused = local_log("2024-03-31", 600, "UTC").delete(slice(12, 18))
    pd.DataFrame({"t": paused, "y": 1.0}).to_parquet(tmp_path / "log.parquet")
    for data in (timed(paused), read(tmp_path / "log.parquet", time="t", output="y")):
        assert np.diff(data.records[0].time).max() == 4200


@pytest.mark.parametrize(
    "time",
    [
        45352 + np.arange(100) / 100,
        (45352.416782 + np.arange(100) / 256).round(6),
        1_706_702_380_000 + 10 * np.arange(100),
        [0, 20, 40, 100, 120],
        np.delete(100 * np.arange(30), 7),
    ],
)
def test_plain_numbers_are_not_taken_for_dates(time):
    assert timed(time).records[0].time[-1] == pytest.approx(time[-1], rel=1e-9)


@pytest.mark.parametrize("seed", range(10))
def test_several_measurements_may_share_a_time(seed):
    time = np.repeat(np.arange(12.0), 2 + seed % 2)
    assays = np.exp(-time / 4) * np.random.default_rng(seed).lognormal(0, 0.1, len(time))
    data = read({"t": time, "y": assays}, time="t", output="y")
    assert data.dt is None
    assert_array_equal(data.records[0].time, time)


def test_steps_may_be_logged_twice():
    time = np.sort([*range(200), *range(5, 200, 5)]).astype(float)
    steps = np.cumsum(np.diff(time, prepend=-1) == 0) % 2
    data = read({"t": time, "u": steps, "y": np.sin(time / 9)}, time="t", input="u", output="y")
    assert_array_equal(data.records[0].time, time)
    assert_array_equal(data.records[0].inputs[5:7, 0], [0, 1])


@pytest.mark.parametrize("rate", [1.3, 2, 10])
def test_stamps_coarser_than_the_sampling_are_not_repeated_measurements(rate):
    time = np.arange(300) / rate
    signal = np.sin(time / 3) + np.random.default_rng(0).normal(0, 0.05, 300)
    with pytest.raises(InputError, match=r"rounded more coarsely.*--dt"):
        read({"t": np.floor(time), "y": signal}, time="t", output="y")


def test_offsets_carry_stamps_across_a_change_of_clocks():
    index = pd.date_range("2024-10-27 01:00", periods=5, freq="h", tz="Europe/Paris", name="when")
    assert read(pd.DataFrame({"y": range(5)}, index), time="when", output="y").dt == 3600
    assert timed(index.astype(str)).dt == 3600


def test_a_day_past_the_twelfth_settles_the_order_of_day_and_month():
    assert timed(["11/02/2024", "12/02/2024", "13/02/2024"]).dt == 86_400
    assert timed(["02/11/2024", "02/12/2024", "02/13/2024"]).dt == 86_400


@pytest.mark.parametrize(
    ("time", "cause"),
    [
        ([0, 1, 3, 2], "runs backwards: 2 in row 3 follows 3 in row 2"),
        ([1, 1, 1], "never advances: 1 in row 1"),
        ([0, np.nan, 2], "missing a value: nan in row 1"),
        ([0, 1, np.inf], "infinite: row 2"),
        (["01/02/2024", "02/02/2024", "03/02/2024"], "either the day or the month"),
        (["2024-02-01", "2024-02-30", "2024-03-01"], "cannot be read: '2024-02-30' in row 1"),
        (["10:00", "10:01", "10:02"], "cannot be read: '10:00'"),
        ((45352 + np.arange(1, 5) / 8640).round(10), "spreadsheet's date"),
        (printed(45352.4 + np.arange(40) / 86_400, ".7f"), "spreadsheet's date"),
        (printed(45352.4 + np.arange(40) / 864_000, ".9f"), "spreadsheet's date"),
        (printed(45352 + np.array([0, 7, 19, 50, 51]) / 1440, ".5f"), "spreadsheet's date"),
        ([20240131115958, 20240131115959, 20240131120000], "date packed into one number"),
        ([20240130, 20240131, 20240201], "date packed into one number"),
        ([*range(115950, 115960), *range(120000, 120010)], "seconds packed into one number"),
        (["13/01/24", "14/01/24", "15/01/24"], "either the day, month or year"),
        (["12:59:58", "12:59:59", "01:00:00"], "runs backwards"),
        (["2024-03-01 10:00 ABC", "2024-03-01 11:00 ABD"], "cannot be read"),
    ],
)
def test_bad_time_gets_its_cause(time, cause):
    with pytest.raises(InputError, match=cause):
        timed(time)
