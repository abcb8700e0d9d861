"""Everyday experiments, fitted from their model files."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import signal

import ctsid
from ctsid.cli import main
from ctsid.errors import InputError
from ctsid.pipelines.gallery import NAMES, Example
from ctsid.pipelines.gallery.plants import steps
from tests.files.helpers import estimates, fit, positive

HOURS = np.array([1, 2, 3, 4, 6, 8, 10, 12, 16, 24.0])


@pytest.mark.parametrize("name", NAMES)
def test_the_gallery_finds_its_plants(name):
    result, truth = ctsid.demo(name, workers=0, prefect=False), Example(name).truth
    for row in result.parameters:
        assert abs(row.estimate - truth.get(row.name, row.estimate)) <= 1.2 * (row.q95 - row.q05), row
    assert truth.keys() <= estimates(result).keys()
    assert not result.offsets and not result.delays and name in main.get_command(None, "demo").help


def test_a_copied_example_runs_from_its_files_with_their_error_bars(tmp_path):
    runner, copy = CliRunner(), ["demo", "reactor", "--copy", str(tmp_path), "--json"]
    words = json.loads(runner.invoke(main, copy).stdout)["command"].split()[1:]
    done = runner.invoke(main, [*words, "--workers", "0", "--run", str(tmp_path / "run"), "--json"])
    assert [each.get("stated") for each in json.loads(done.stdout)["noise"]] == [None, True]
    without_bars = {
        key: column for key, column in Example("reactor").experiments(1)[0].items() if key != "Ca_error"
    }
    bands = ctsid.load(tmp_path / "run").bands(without_bars)
    assert (
        np.mean(
            (bands.predictive_low[0][:, 0] < without_bars["T"])
            & (without_bars["T"] < bands.predictive_high[0][:, 0])
        )
        > 0.8
    )
    assert "exists already" in runner.invoke(main, copy).output


def test_a_dose_before_the_first_sample_needs_a_start_and_then_gives_the_volume():
    clean = 320 / 30 * np.exp(-0.3 * HOURS)
    data = {"t": HOURS, "y": clean + 0.05 * np.random.default_rng(0).normal(size=10)}
    model = {"parameters": {"ke": 0.2, "V": 20}, "states": {"y": {"rate": "-ke*y", "initial": "320/V"}}}
    with pytest.raises(InputError, match=r'start = 0 .* start = "first"'):
        fit(data, model)
    result = fit(data, model | {"start": 0})
    assert estimates(result) == pytest.approx({"ke": 0.3, "V": 30}, rel=0.02)
    [initial] = result.initial_states
    assert (
        initial.q05 < initial.estimate == pytest.approx(320 / estimates(result)["V"])
        and initial.estimate < initial.q95
    )
    for warmup in (0, 2):
        np.testing.assert_allclose(
            result.simulate({"t": HOURS[3:], "y": clean[3:]}, warmup)[:, 0], clean[3:], atol=0.06
        )
    assert estimates(fit(data, model | {"start": "first"}))["V"] == pytest.approx(40.5, rel=0.02)


def test_each_path_of_a_column_has_its_own_dead_time():
    rng, gains, lags, delays = (
        np.random.default_rng(0),
        [12.8, -18.9, 6.6, -19.4],
        [16.7, 21, 10.9, 14.4],
        [1, 3, 7, 3],
    )
    u = np.array([steps(rng, 600, -0.1, 0.1, 5, 50) for _ in "RS"]) * (np.arange(600) >= 10)
    paths = [
        signal.lfilter([0] * (1 + delays[i]) + [gains[i] * (1 - a)], [1, -a], u[i % 2])
        for i, a in enumerate(np.exp(-1 / np.array(lags)))
    ]
    top, bottom = np.reshape(paths, (2, 2, -1)).sum(axis=1) + 0.02 * rng.normal(size=(2, 600))
    model = {
        "parameters": {f"K{i}": 10 * (-1) ** i for i in range(4)}
        | {f"T{i}": 15 for i in range(4)}
        | positive(L0=2, L1=2, L2=2, L3=2),
        "states": {f"x{i}": f"(K{i}*delay({'RS'[i % 2]}, L{i}) - x{i})/T{i}" for i in range(4)},
        "outputs": {"top": "x0 + x1", "bottom": "x2 + x3"},
    }
    data = {"t": np.arange(600.0), "R": u[0], "S": u[1], "top": top, "bottom": bottom}
    result = fit(data, model, input=["R", "S"], output=["top", "bottom"])
    found = np.reshape(list(estimates(result).values()), (3, 4))
    np.testing.assert_allclose(found[:2], [gains, lags], rtol=0.05)
    np.testing.assert_allclose(found[2], delays, atol=0.25)
    linear = result.linearise()
    assert linear.delays[list(linear.inputs).index("delay(R, L2)")] == found[2, 2]


def test_experiments_have_their_own_doses_volumes_and_outputs(tmp_path):
    rng, doses, volumes = np.random.default_rng(1), [100, 300, 200], [30, 20, 45]
    bodies = [dose * np.exp(-0.2 * HOURS) for dose in doses]
    data = [
        {
            "t": HOURS,
            "y": rng.normal(body / volume, 0.01 + 0.02 * body / volume),
            "urine": rng.normal(0.6 * (dose - body), 1),
        }
        for body, dose, volume in zip(bodies, doses, volumes, strict=True)
    ]
    del data[0]["urine"], data[2]["urine"]
    model = {
        "start": 0,
        "parameters": {"D": {"fixed": doses}, "V": {"guess": 20, "min": 0, "per": "experiment"}}
        | positive(ke=0.1, f=0.5),
        "states": {
            "body": {"rate": "-ke*body", "initial": "D"},
            "urine": {"rate": "f*ke*body", "initial": "0"},
        },
        "outputs": {"y": {"value": "body/V", "noise": "0.01 + 0.02*body/V"}, "urine": {"noise": 1}},
    }
    result = fit(data, model, output=["y", "urine"], run=tmp_path / "run")
    assert [estimates(result)[f"V({n})"] for n in (1, 2, 3)] == pytest.approx(volumes, rel=0.04)
    assert [row.estimate for row in result.initial_states] == [100, 0, 300, 0, 200, 0]
    # The warm-up finds the third subject's own parameters, and the band narrows as the level falls.
    result, level = ctsid.load(tmp_path / "run"), bodies[2] / 45
    np.testing.assert_allclose(result.simulate(data[2], 4)[:, 0], level, rtol=0.06)
    bands = result.bands(data[2], 4)
    widths = (bands.predictive_high[0] - bands.predictive_low[0])[:, 0]
    np.testing.assert_allclose(widths, 2 * 1.645 * (0.01 + 0.02 * level), rtol=0.35)
    assert "V(3)" in result.export("latex") and "V(3)" in Path(result.report()).read_text()
    with pytest.raises(InputError, match="Unknown channel 'urin'"):
        fit(data, model, output=["y", "urin"])


def test_log_normal_noise_accepts_zeros_before_the_dose():
    t = np.r_[np.arange(0, 5, 0.25), 12:22]  # No dose can hide in the pause, so the record stays whole.
    y = (t >= 3) * 5 * np.exp(-0.2 * (t - 3) + 0.05 * np.random.default_rng(0).normal(size=30))
    data = {"t": t, "dose": np.where(t == 3, 100, np.nan), "y": y}
    model = {"parameters": positive(ke=0.1, V=10), "states": {"y": {"rate": "dose/V - ke*y", "initial": "0"}}}
    result = fit(data, model, input="dose", hold={"dose": "impulse"}, noise="lognormal")
    assert estimates(result) == pytest.approx({"ke": 0.2, "V": 20}, rel=0.05) and "gaps" not in result.codes
    np.testing.assert_allclose(result.simulate(data, 16)[12:, 0], y[12:], rtol=0.2)


def test_a_black_box_takes_impulses():
    rng, t = np.random.default_rng(0), 0.1 * np.arange(400)
    blows = rng.uniform(0.5, 2, 400) * (rng.random(400) < 0.05)
    y = signal.lfilter([3], [1, -np.exp(-0.07)], blows) + 0.02 * rng.normal(size=400)
    result = ctsid.identify(
        {"t": t, "u": blows, "y": y},
        time="t",
        input="u",
        output="y",
        hold="impulse",
        order=1,
        degree=2,
        workers=0,
    )
    assert {term.name: term.estimate for term in result.equations[0].terms} == pytest.approx(
        {"y": -0.7, "u": 3}, rel=0.01
    )
