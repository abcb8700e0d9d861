"""Comparing, and the commands that report, export and compare."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from msgspec.structs import replace

import ctsid
from ctsid.cli import main
from ctsid.pipelines.demo import paper_record


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


@pytest.fixture
def test_file(tmp_path):
    [record] = paper_record(4).records
    table = np.column_stack([record.time, record.inputs, record.outputs])
    np.savetxt(tmp_path / "test.csv", table, delimiter=",", header="t,u,y", comments="")
    return tmp_path / "test.csv"


def test_compare_ranks_by_the_error_after_the_warm_up(ode, narmax):
    data = paper_record(4)
    compared = ctsid.compare({"discrete": narmax, "continuous": ode}, data, warmup=30)
    errors = (ode.simulate(data, 30) - data.records[0].outputs)[30:]
    assert [entry.name for entry in compared.entries] == ["continuous", "discrete"]
    assert compared.entries[0].fits[0].rmse == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert not compared.warnings


def test_compare_says_who_has_seen_the_record(ode, narmax):
    [warning] = ctsid.compare([ode, narmax.run], ode.data).warnings
    assert warning.endswith(": model 1.")


def test_compare_refusals(ode, growth, sweep):
    both = {"t": np.arange(60.0) / 100, "u": np.zeros(60), "y": np.zeros(60), "N": np.ones(60)}
    for models, options, cause in (
        ([ode, growth], {}, "same outputs"),
        ([ode, sweep], {}, "no single model"),
        ([ode], {"warmup": 60}, "No measured output is left"),
        ([], {}, "no model"),
        (ode, {}, "as a list"),
    ):
        with pytest.raises(ctsid.InputError, match=cause):
            ctsid.compare(models, both, **options)


def test_an_equation_is_not_simulated_on_invented_inputs(ode, narmax):
    data = paper_record(4)
    [record] = data.records
    inputs = record.inputs.copy()
    inputs[200:300] = inputs[700] = np.nan
    gappy = replace(data, records=(replace(record, inputs=inputs),))
    with pytest.warns(UserWarning) as caught:
        outputs, bands = ode.simulate(gappy), ode.bands(gappy)
    assert "rows 200:300" in str(caught[0].message) and "1 missing values" in str(caught[1].message)
    for values in (outputs, bands.credible_low[0], bands.predictive_high[0]):
        assert np.flatnonzero(np.isnan(values)).tolist() == list(range(200, 300))
    assert np.std((outputs - record.outputs)[350:]) < 0.15 * record.outputs.std()
    compared = ctsid.compare([ode, narmax], gappy)
    assert [entry.fits[0].rows for entry in compared.entries] == [len(record) - 200] * 2
    assert "rows 200:300" in compared.warnings[0]


def test_an_equation_is_not_fitted_to_all_of_a_short_record(ode):
    data = paper_record(4)
    short = data.records[0].rows(300, 340)
    blind = replace(short, outputs=np.where(np.arange(40)[:, None] < 10, short.outputs, np.nan))
    short, blind = (replace(data, records=(record,)) for record in (short, blind))
    with pytest.warns(UserWarning, match="the first 10"):
        assert np.array_equal(ode.simulate(short), ode.simulate(blind, warmup=50))
        assert np.array_equal(ode.bands(short).credible_low, ode.bands(blind, warmup=50).credible_low)
    for respond in (ode.simulate, ode.bands):
        with pytest.raises(ctsid.InputError, match="would fit all 40 rows"):
            respond(short, warmup=40)


@pytest.mark.parametrize("name", ["end", "function", "endif", "nargin", "model_rates", "zeros"])
def test_a_name_that_matlab_cannot_give_the_function_is_refused(ode, name, tmp_path):
    done = invoke("export", ode.run, "--to", "matlab", "--out", tmp_path / f"{name}.m")
    assert done.exit_code == 2 and "cannot name a MATLAB function" in done.stderr
    assert not list(tmp_path.iterdir())


def test_names_that_do_no_harm_are_kept(ode):
    assert all(f"= {name}(" in ode.export("matlab", name=name) for name in ("model", "table", "step"))
    assert "end_simulate(" in ode.export("c", name="end")


def test_compare_command(ode, narmax, test_file, tmp_path):
    done = invoke("compare", narmax.run, ode.run, test_file, "--json", "--out", tmp_path / "compared.html")
    assert [model["name"] for model in json.loads(done.stdout)["models"]] == [ode.run, narmax.run]
    assert "Models compared" in (tmp_path / "compared.html").read_text("utf-8")
    assert invoke("compare", narmax.run, ode.run, test_file).stdout.splitlines()[1].split()[:2] == [
        "1",
        ode.run,
    ]


def test_report_command_writes_into_the_run(sweep, tmp_path):
    location = json.loads(invoke("report", sweep.run, "--json").stdout)["report"]
    assert Path(location) == Path(sweep.run, "report.html")
    assert invoke("report", sweep.run, "--out", tmp_path / "new" / "a.html").exit_code == 0
    assert (tmp_path / "new" / "a.html").read_bytes() == Path(location).read_bytes()


def test_export_command(ode, tmp_path):
    assert invoke("export", ode.run, "--to", "c").stdout == ode.export("c")
    assert invoke("export", ode.run, "--to", "matlab", "--out", tmp_path / "plant.m").exit_code == 0
    assert (tmp_path / "plant.m").read_text("utf-8").startswith("function [y, states] = plant(")
    assert json.loads(invoke("export", ode.run, "--to", "latex", "--json").stdout)["text"] == ode.export(
        "latex"
    )


def test_neither_data_nor_the_run_is_overwritten(ode, test_file):
    header = Path(ode.run, "run.json")
    before = test_file.read_bytes(), header.read_bytes()
    assert invoke("report", ode.run, "--out", test_file).exit_code == 2
    assert invoke("export", ode.run, "--to", "json", "--out", header).exit_code == 2
    assert (test_file.read_bytes(), header.read_bytes()) == before


def test_a_watched_folder_stands_for_its_latest_model(test_file, tmp_path_factory):
    run, channels = tmp_path_factory.mktemp("watch"), {"input": "u", "output": "y", "time": "t"}
    refit = ctsid.refit(test_file.parent, run=run, kind="narmax", terms="y[k-1], u[k]", workers=0, **channels)
    assert invoke("export", run, "--to", "c").stdout == ctsid.load(refit.run).export("c")
    assert "NARMAX model" in Path(refit.report()).read_text("utf-8")


def test_a_result_outside_a_run_needs_a_path(growth):
    with pytest.raises(ctsid.InputError, match="needs a path"):
        growth.report()


@pytest.mark.parametrize("name", ["ode", "narmax", "sweep", "campaign"])
def test_a_result_keeps_its_methods_in_another_process(name, request):
    result = request.getfixturevalue(name)
    assert pickle.loads(pickle.dumps(result))._repr_html_() == result._repr_html_()
