"""Starting from an earlier result, the effort, progress, and a run that was stopped."""

import json
import re

import numpy as np
import pytest
from scipy.signal import lfilter

import ctsid
from ctsid.proposers import race
from ctsid.proposers.equations import starts
from ctsid.proposers.linear import forward_selection
from ctsid.proposers.process import proposing

CHANNELS = {"time": "t", "input": "u", "output": "y", "workers": 0, "particles": 100}
FLAGS = ("lag.csv", "--time", "t", "--input", "u", "--output", "y", "--workers", "0", "--particles", "100")


def tone(guess, **more):
    parameters = {"w": guess, "a": 1, **more}
    return {"parameters": parameters, "states": {"y": " + ".join(["a*sin(w*t)", *(f"{k}*u" for k in more)])}}


@pytest.fixture(scope="module")
def humming():
    """A frequency's landscape has a hill for each cycle, so only a guess within a few percent finds it."""
    rng, time = np.random.default_rng(0), np.arange(300) * 0.1
    y = -2 * np.cos(7 * time) / 7 + 0.01 * rng.normal(size=300)
    return {"t": time, "u": rng.normal(size=300), "y": y}


def counted(monkeypatch, module, name):
    calls, original = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: calls.append(arguments) or original(*arguments))
    return calls


def test_a_model_file_starts_from_the_earlier_values(humming, monkeypatch, tmp_path):
    options, fits = (
        CHANNELS | {"white": True, "process_noise": False},
        counted(monkeypatch, starts, "_first_fit"),
    )
    first = ctsid.identify(humming, model=tone(7.02), run=tmp_path / "first", **options)
    afresh = len(fits)
    again = ctsid.identify(humming, model=tone(0.5), start=first, **options)
    assert float(again["w"]) == pytest.approx(7, rel=1e-3) and len(fits) - afresh < afresh / 2
    changed = ctsid.identify(humming, model=tone(0.5, b=0.1), start=tmp_path / "first", **options)
    assert [float(changed[name]) for name in "wab"] == pytest.approx([7, 2, 0], abs=0.02)
    with pytest.raises(ctsid.InputError, match="no value for any of the model's unknowns"):
        ctsid.identify(humming, model=tone(0.5), start={"k": 1}, **options)


def test_each_form_takes_the_earlier_values_as_a_guess(lag, monkeypatch):
    def twice(**options):
        first = ctsid.identify(lag, **CHANNELS, **options)
        again = ctsid.identify(lag, **CHANNELS, **options, start=first)
        assert np.std(again.simulate(lag)[:, 0] - lag.y) < 0.006
        return first

    fits = counted(monkeypatch, starts, "_first_fit")
    first = twice(order=1, degree=1)
    assert any(float(first["y"]) in guess.theta for _, guess in fits)
    searches = counted(monkeypatch, proposing, "best_paths")
    first = twice(form="process")
    assert searches[-1][-1][0].lags == pytest.approx([float(first["tau[y,u]"]) / 0.2])
    modes = counted(monkeypatch, forward_selection, "_with_best_of")
    first = twice(form="linear")
    assert any(kinds[0][1][0, 0] == pytest.approx(0.2 / float(first["tau1"])) for _, kinds in modes)


def test_a_run_that_began_from_another_does_not_need_it(cli, lag):
    lag.to_csv("lag.csv", index=False)
    known = ("--order", "1", "--terms", "y, u")
    cli("identify", *FLAGS, *known, "--run", "first")
    cli("identify", *FLAGS, *known, "--run", "second", "--start", "first")
    with open("second/run.json") as header:  # noqa: PTH123
        assert json.load(header)["settings"]["start"]["y"] == float(ctsid.load("first")["y"])
    assert "no run at third" in cli("identify", *FLAGS, "--start", "third", status=2).stderr
    cli("narmax", *FLAGS[:9], "--terms", "y[k-1], u[k-1]", "--run", "discrete")
    assert "result of `identify`" in cli("identify", *FLAGS, "--start", "discrete", status=2).stderr


def test_more_effort_is_more_work_and_a_quick_look_says_so(lag):
    efforts = ("quick", "normal", "thorough")
    quick, normal, thorough = (ctsid.identify(lag[:200], **CHANNELS, effort=each) for each in efforts)
    assert quick.simulations < normal.simulations and len(normal.candidates) < len(thorough.candidates)
    for result in (quick, normal, thorough):
        assert {term.name: term.estimate for term in result.equations[0].terms} == pytest.approx(
            {"y": -0.5, "u": 1}, rel=0.02
        )
    assert "quick, so a fuller search" in str(quick) and "Effort" not in str(normal)
    assert str(ctsid.identify(lag[:200], **CHANNELS, effort="quick")) == str(quick)


@pytest.mark.parametrize("seed", [1, 2])
def test_a_quick_look_at_several_outputs_spends_no_modes_on_their_drift(seed):
    rng = np.random.default_rng(seed)

    def experiment(drift):
        u = np.repeat(rng.uniform(-1, 1, 100), 10)
        y = np.column_stack([lfilter([0, 1 - pole], [1, -pole], u) for pole in (0.6, 0.9)])
        y += drift * rng.normal(size=y.shape).cumsum(axis=0) + rng.normal(0, 0.02, y.shape)
        return {"u": u, "a": y[:, 0], "b": y[:, 1]}

    options = {"input": "u", "output": ["a", "b"], "dt": 1.0, "effort": "quick", "workers": 0}
    result, calm = ctsid.identify(experiment(0.02), **options), experiment(0)
    errors = result.simulate(calm, 50) - np.column_stack([calm["a"], calm["b"]])
    assert result.candidates[0].structure == "2 linear states; coloured noise"
    assert np.std(errors[50:], axis=0).max() < 0.05


def test_progress_shows_the_best_model_and_the_work_left(cli, lag):
    lag.to_csv("lag.csv", index=False)
    shown = cli("identify", *FLAGS, "--effort", "quick", "--progress").stderr
    left = [int(share) for share in re.findall(r"work left about (\d+)%", shown)]
    assert left == sorted(left, reverse=True) and left[0] > 90 and len(set(left)) > 3
    assert re.search(r"BIC search: .*best so far y' = -0\.(5|49)\d* y \+ (1|0\.99)", shown)


def test_after_ctrl_c_the_best_model_so_far_is_shown(cli, lag, monkeypatch, tmp_path):
    def stop(*_):
        raise KeyboardInterrupt

    lag.to_csv("lag.csv", index=False)
    with monkeypatch.context() as patch:
        patch.setattr(race, "may_ignore_inputs", stop)
        stopped = cli("identify", *FLAGS, "--effort", "quick", "--run", "run", status=1)
    assert "ctsid show run" in stopped.stderr
    text = cli("show", "run").stdout
    assert "unfinished" in text and "ctsid resume run" in text and re.search(r"y' = -0\.(5|49)", text)
    summary = json.loads(cli("show", "run", "--json").stdout)
    assert summary["state"] == "unfinished" and summary["best_so_far"]["free_run_error"] < 0.02
    cli("resume", "run", "--workers", "0")
    assert "unfinished" not in cli("show", "run").stdout and not (tmp_path / "run" / "best.json").exists()
