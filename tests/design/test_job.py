"""The design as a command and as a stored job."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest
from click.testing import CliRunner

import ctsid
from ctsid.cli import main
from ctsid.excitation import search
from tests.cluster.jobs import outcome_of
from tests.design.plants import LAG

SETTINGS = {"rows": 60, "bound": {"u": (-1, 1), "y": (-1, 1)}, "candidates": 832}


@pytest.fixture
def command(tmp_path, monkeypatch, fitted):
    """`ctsid design` of the fitted run, or another command, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PREFECT_API_URL", raising=False)

    def invoke(*arguments, status=0):
        own = ("design", fitted.run, "--candidates=32", "--workers=0") * arguments[0].startswith("--")
        result = CliRunner().invoke(main, (*own, *arguments), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


def test_the_command_writes_the_table_and_stores_a_run(command):
    summary = json.loads(command("--rows=40", "--bound=u=-2:2", "--out=next.csv", "--json").stdout)
    table = pandas.read_csv("next.csv")
    assert list(table) == ["t", "u"] and len(table) == 40
    assert 1 < table.u.abs().max() <= 2
    assert summary["out"] == "next.csv" and 0 < summary["gain"]["of_present"] < 1
    assert json.loads(command("show", summary["run"], "--json").stdout) | {"out": "next.csv"} == summary
    assert "as wide as a random input" in command("show", summary["run"]).stdout
    assert [(run["kind"], run["state"]) for run in json.loads(command("runs", "--json").stdout)["runs"]] == [
        ("design", "finished")
    ]
    assert command("--rows=40", "--bound=u=-2:2").stdout == Path("next.csv").read_text()


def test_a_resumed_design_prints_its_columns(command):
    first = json.loads(command("--rows=40", "--json").stdout)
    assert [len(values) for values in first["columns"].values()] == [40, 40]
    assert json.loads(command("resume", first["run"], "--workers=0", "--json").stdout) == first


def test_names_stay_text_in_the_table_and_the_page(first, tmp_path):
    names = {"t": "t", "u": "=<b>u</b>", "y": "$y$"}
    channels = {"input": names["u"], "output": names["y"], "terms": "`$y$`, `=<b>u</b>`"}
    fitted = ctsid.identify({names[key]: first[key] for key in names}, **LAG | channels)
    design = ctsid.design(fitted, out=tmp_path / "next.csv", candidates=1, workers=0)
    assert (tmp_path / "next.csv").read_text().startswith("t,'=<b>u</b>\n")
    page = Path(design.report(tmp_path / "page.html")).read_text()
    assert "<b>" not in page and "=&lt;b&gt;u&lt;/b&gt;" in page and page.count("<figure") == 3


def test_it_resumes_without_the_fitted_run_to_the_same_bits_on_any_workers(fitted, tmp_path, monkeypatch):
    plain, rounds, original = ctsid.design(fitted, workers=0, **SETTINGS), [], search._round

    def stopping(judge, state, generations, *rest):
        rounds.append(generations.start)
        if len(rounds) == 2:
            raise KeyboardInterrupt
        return original(judge, state, generations, *rest)

    monkeypatch.setattr(search, "_round", stopping)
    source = shutil.copytree(fitted.run, tmp_path / "source")
    with pytest.raises(KeyboardInterrupt):
        ctsid.design(source, run=tmp_path / "run", workers=0, **SETTINGS)
    shutil.rmtree(source)
    assert outcome_of(ctsid.resume(tmp_path / "run", workers=2)) == outcome_of(plain)
    assert rounds == [0, 8, 8]
    assert not np.array_equal(ctsid.design(fitted, seed=1, workers=0, **SETTINGS).inputs, plain.inputs)


def test_a_run_refuses_another_model_of_the_same_data(first, fitted, tmp_path):
    options = {"run": tmp_path / "run", "candidates": 1, "workers": 0}
    ctsid.design(fitted, **options)
    with pytest.raises(ctsid.InputError, match="model was"):
        ctsid.design(ctsid.identify(first, seed=1, **LAG), **options)


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--bound=v=0:1", "Unknown input, rate or output 'v'"),
        ("--bound=u=1:-1", "wrong way round"),
        ("--bound=u=5:", "give both ends"),
        ("--bound=u=1:1", "every input constant"),
        ("--bound=u=nan:1", "must be finite"),
        ("--bound=u'=1:2", "must include 0"),
        ("--bound=y=1:1", "no room to move"),
        ("--rows=1000000000", "from 20 to 200,000"),
        ("--dt=0", "positive number"),
        ("--dt=1e6", "unit of the run's time"),
        ("--focus=k", "Unknown parameter 'k'"),
        ("--initial=x=1", "Unknown state 'x'"),
        ("--out=next.mat", "goes in a .csv file"),
    ],
)
def test_bad_input_is_refused_before_anything_is_stored(command, option, cause):
    assert cause in command(option, status=2).stderr
    assert not list(Path().iterdir())


def test_bounds_that_no_input_can_keep_are_refused(fitted):
    with pytest.raises(ctsid.InputError, match="No input is safe"):
        ctsid.design(fitted, bound={"u": (-1, 1), "y": (5, 6)}, workers=0)


def test_no_measurement_is_overwritten(command, first):
    pandas.DataFrame(first).to_csv("record.csv", index=False)
    assert "holds the data" in command("--out=record.csv", status=2).stderr
    command("--out=next.csv")
    command("--out=next.csv", "--seed=1")
    pandas.read_csv("next.csv").assign(y=1.5).to_csv("next.csv", index=False)
    assert "add --force" in command("--out=next.csv", status=2).stderr
    assert "y" in pandas.read_csv("next.csv")
    assert "holds the data" in command("--out=record.csv", "--force", status=2).stderr
    command("--out=next.csv", "--force")
    assert "y" not in pandas.read_csv("next.csv")


@pytest.mark.parametrize(
    "log",
    ["t,u,y\n0,1,0.5\n0.1,1,0.6\n0.2,1,0.7,4,5\nend of log", "t,u,y,y\n0,1,0.5,1\n0.1,1,0.6,1\n"],
    ids=["a spoilt row", "two sensors of one name"],
)
def test_measurements_that_cannot_be_read_yet_are_kept_too(command, log):
    Path("next.csv").write_text(log)
    assert "add --force" in command("--out=next.csv", status=2).stderr
    assert Path("next.csv").read_text() == log


@pytest.mark.parametrize("clock", [{"time": "t"}, {"dt": 0.1}])
def test_an_output_T_is_not_taken_for_the_time_t(clock, first, tmp_path):
    record, out = {"t": first["t"], "u": first["u"], "T": first["y"]}, tmp_path / "next.csv"
    fitted = ctsid.identify(record, input="u", output="T", order=1, degree=1, workers=0, **clock)
    for _ in range(2):  # The second replaces the first.
        ctsid.design(fitted, rows=20, candidates=1, out=out, workers=0)
    assert np.isnan(fitted.read(out, outputs_optional=True).records[0].outputs).all()
    pandas.read_csv(out).assign(**{"T (K)": 1.5}).to_csv(out, index=False)
    with pytest.raises(ctsid.InputError, match="add --force"):
        ctsid.design(fitted, out=out, workers=0)


def test_a_narmax_model_is_refused(first):
    model = ctsid.narmax(first, input="u", output="y", terms="y[k-1], u[k-1]", workers=0)
    with pytest.raises(ctsid.InputError, match="needs a differential equation"):
        ctsid.design(model)
