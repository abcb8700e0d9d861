import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat


@pytest.fixture
def simulate(ctsid, job):
    ctsid(*job, "--run", "fitted")
    return lambda *arguments, **expected: ctsid("simulate", "fitted", *arguments, **expected)


def table(result):
    return pd.read_csv(io.StringIO(result.stdout))


def test_the_table_has_a_row_for_each_input_and_the_rmse_is_its_own(simulate, record):
    _, y = record
    summary = json.loads(simulate("record.csv", "--out", "new/out.csv", "--json").stdout)
    written = pd.read_csv("new/out.csv")
    assert written.shape == (300, 1)
    rmse = np.sqrt(np.mean((written["y"] - y)[50:] ** 2))
    assert 0.005 < rmse < 0.02
    assert summary["fit"][0]["rmse"] == pytest.approx(rmse)


def test_a_record_shorter_than_the_default_warm_up_is_still_predicted(simulate, record):
    u, y = record
    pd.DataFrame({"u": u[:30], "y": y[:30] + 100 * (np.arange(30) >= 7)}).to_csv("off.csv", index=False)
    result = simulate("off.csv", "--bands")
    np.testing.assert_allclose(table(result)[["y", "y credible_low"]].T, [y[:30]] * 2, atol=0.06)
    assert "the warm-up is the first 7" in result.stderr and "on 23 rows" in result.stderr


def test_a_chosen_warm_up_that_leaves_nothing_to_predict_is_refused(simulate):
    assert "would fit all 30 rows" in simulate("record.csv", "--rows", ":30", "--warmup=50", status=2).stderr


def test_no_output_is_claimed_across_a_gap_in_the_input(simulate, record):
    u, y = record
    gap = (np.arange(300) >= 100) & (np.arange(300) < 150)
    pd.DataFrame({"u": np.where(gap, np.nan, u), "y": y}).to_csv("gap.csv", index=False)
    summary = json.loads(simulate("gap.csv", "--bands", "--json").stdout)
    assert all(pd.isna(column).tolist() == gap.tolist() for column in summary["columns"].values())
    assert summary["fit"][0]["rows"] == 150 and summary["fit"][0]["rmse"] < 0.02
    [warning] = summary["warnings"]
    assert "inputs are missing in rows 100:150" in warning


def test_every_row_comes_back_with_its_time(ctsid, job, record):
    time = np.round(0.05 * np.arange(300), 2)
    frame = pd.DataFrame({"t": time, "u": record[0], "y": record[1]})
    frame.to_csv("record.csv", index=False)
    ctsid(*job, "--time", "t", "--run", "timed")
    frame.iloc[[100, 200, 201]] = np.nan
    frame.to_csv("bare.csv", index=False)
    written = table(ctsid("simulate", "timed", "bare.csv"))
    assert list(written) == ["y", "t"] and written["t"].tolist() == time.tolist()


def test_codes_for_missing_samples_reach_every_command(ctsid, job, record):
    u, y = record
    coded = np.select([np.arange(300) == 120, np.arange(300) == 200], [-999, 55], y)
    pd.DataFrame({"u": u, "y": coded}).to_csv("record.csv", index=False)
    options = ("--missing", "-999", "--missing", "55", "--json")
    assert json.loads(ctsid(*job, "--run", "coded", *options).stdout)["train_mse"] < 1e-3
    [simulated] = json.loads(ctsid("simulate", "coded", "record.csv", *options).stdout)["fit"]
    [compared] = json.loads(ctsid("compare", "coded", "record.csv", *options).stdout)["models"]
    assert [simulated] == compared["fit"] and simulated["rows"] == 248


def test_without_a_file_the_table_is_all_of_standard_output(simulate):
    printed = simulate("record.csv", "--rows", "100:")
    assert "RMSE" in printed.stderr
    as_json = json.loads(simulate("record.csv", "--rows", "100:", "--json").stdout)
    np.testing.assert_allclose(table(printed)["y"], as_json["columns"]["y"])
    assert as_json["rows"] == 200


def test_outputs_after_the_warm_up_are_never_read(simulate, record):
    u, y = record
    pd.DataFrame({"y": pd.Series(y[:50]), "u": pd.Series(u)}).to_csv("blind.csv", index=False)
    blind = simulate("blind.csv")
    assert blind.stdout == simulate("record.csv").stdout
    assert not blind.stderr


def test_outputs_may_be_absent_without_a_warm_up(simulate, record):
    u, y = record
    np.savetxt("inputs.csv", u, header="u")
    assert "Unknown channel 'y'" in simulate("inputs.csv", status=2).stderr
    result = simulate("inputs.csv", "--warmup", "0")
    assert "padded" in result.stderr
    np.testing.assert_allclose(table(result)["y"][20:], y[20:], atol=0.06)


def test_bands_nest_and_the_predictive_one_holds_most_measurements(simulate, record):
    bands = table(simulate("record.csv", "--bands"))[50:]
    edges = bands[["y predictive_low", "y credible_low", "y", "y credible_high", "y predictive_high"]]
    assert (np.diff(edges, axis=1) > 0).all()
    measured = pd.Series(record[1])[50:]
    assert 0.8 < measured.between(bands["y predictive_low"], bands["y predictive_high"]).mean() < 0.97


def test_a_horizon_predicts_from_measured_outputs(simulate, record):
    u, y = record
    predicted = table(simulate("record.csv", "--horizon", "1"))["y"]
    assert np.isnan(predicted[0])
    np.testing.assert_allclose(predicted[1:], 0.5 * y[:-1] + 2 * u[:-1], atol=0.005)


def test_an_equation_gives_predictions_states_and_a_chosen_start(ctsid, record):
    u, y = record
    fit = ("--input", "u", "--output", "y", "--dt", "1", "--order", "1", "--terms", "y, u", "--hold", "zero")
    ctsid("identify", "record.csv", *fit, "--workers", "0", "--run", "ode")
    ahead = table(ctsid("simulate", "ode", "record.csv", "--horizon", "3", "--bands", "--states"))
    assert list(ahead)[5:] == ["y state", "y state credible_low", "y state credible_high"]
    assert ahead["y"][:3].isna().all()
    np.testing.assert_allclose(ahead[["y", "y state"]][50:].T, [y[50:]] * 2, atol=0.06)
    assert 0.8 < pd.Series(y).between(ahead["y predictive_low"], ahead["y predictive_high"]).mean() < 0.97
    np.savetxt("inputs.csv", u, header="u")
    started = table(ctsid("simulate", "ode", "inputs.csv", "--initial", "y=8"))["y"]
    np.testing.assert_allclose(started[:2], [8, 4 + 2 * u[0]], atol=0.02)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--out", "./record.csv"), "would overwrite the data"),
        (("--out", "table.xlsx"), "written as CSV"),
        (("--states",), "has no states"),
        (("--initial", "y"), "STATE=VALUE"),
        (("--warmup", "-1"), "--warmup"),
    ],
)
def test_bad_options_are_refused_and_the_data_is_kept(simulate, arguments, cause):
    before = Path("record.csv").read_bytes()
    assert cause in simulate("record.csv", *arguments, status=2).stderr
    assert Path("record.csv").read_bytes() == before


def test_a_files_experiments_are_simulated_in_turn_unless_one_is_chosen(simulate, record):
    parts = [{"u": u, "y": y} for u, y in zip(*(np.split(each, [100]) for each in record), strict=True)]
    savemat("several.mat", {"runs": np.array(parts, dtype=object)})
    both = table(simulate("several.mat"))
    assert both["y"].to_numpy() == pytest.approx(record[1], abs=0.06)
    assert [*both["experiment"]] == [1] * 100 + [2] * 200
    assert table(simulate("several.mat::2"))["y"].to_numpy() == pytest.approx(record[1][100:], abs=0.06)
