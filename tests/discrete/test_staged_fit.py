import numpy as np
import pytest

from benchmarks.narmax_arm import PAPER_CANDIDATES
from benchmarks.narmax_systems import DEVELOPMENT, System


def test_table_two_of_the_paper(narmax, arm):
    result = narmax(arm, preprocessing="pp0", terms="y[k-1], y[k-2], y[k-3], y[k-4], u[k-2]")
    assert [f"{result.summary()[key]:.4e}" for key in ("train_mse", "test_mse")] == [
        "2.6968e-05",
        "2.7194e-05",
    ]


@pytest.mark.parametrize(("criterion", "optimum", "size"), [("mdl", 1.412327e-5, 6), ("fpe", 1.337348e-5, 9)])
def test_the_robot_arms_optima_are_proved_and_found_by_default(narmax, arm, criterion, optimum, size):
    settings = {"rows": "0:512", "criterion": criterion, **PAPER_CANDIDATES}
    [report] = narmax(arm, search="exact", **settings).searches
    assert (report.proved, report.candidates, len(report.terms)) == (True, 44, size)
    found = [narmax(arm, seed=seed, **settings).fitness for seed in range(3)]
    assert [report.found.fitness, *found] == pytest.approx([optimum] * 4, rel=1e-6)


def test_a_spent_budget_reports_its_gap(narmax, system):
    result = narmax(system.record(0, 300), criterion="aic", search="exact", budget=3)
    assert 0 < result.summary()["searches"][0]["gap"] < 1
    assert "budget" in dict(zip(result.codes[2:], result.warnings, strict=True))["unconverged"]


@pytest.mark.parametrize("preprocessing", ["none", "pp0", "pp1", "pp2", "pp3"])
def test_each_split_is_least_squares_on_its_rows(narmax, system, preprocessing):
    record = {name: signal + 3 for name, signal in system.record(0, 400).items()}
    k = np.arange(1, 400)
    train, test = {"none": (k, None), "pp0": (k[:199], k[200:]), "pp1": (k[::2], k[1::2])}[
        {"pp2": "pp0", "pp3": "pp1"}.get(preprocessing, preprocessing)
    ]
    scaled, stretch = dict(record), 1.0
    for name in "uy" if preprocessing in ("pp2", "pp3") else "":
        low, high = record[name][train].min(), record[name][train].max()
        scaled[name], stretch = 2 * (record[name] - low) / (high - low) - 1, (high - low) / 2
    x, y = np.column_stack([np.roll(scaled["y"], 1), np.roll(scaled["u"], 1)]), scaled["y"]
    errors = stretch * (y - x @ np.linalg.lstsq(x[train], y[train])[0])
    result = narmax(
        record,
        criterion="aic",
        lags=1,
        input_lags="1:1",
        degree=1,
        constant=False,
        preprocessing=preprocessing,
    )
    assert result.train_mse == pytest.approx(np.mean(errors[train] ** 2), rel=1e-4)
    assert result.fitness == pytest.approx(result.train_mse / 2 * (1 + 4 / len(train)))
    assert test is None or result.test[0].rmse ** 2 == pytest.approx(np.mean(errors[test] ** 2), rel=1e-4)


def test_the_noise_stage_removes_the_bias_of_least_squares(narmax, system, estimates):
    record, settings = system._replace(noise=0.3).record(0, 4000), {"criterion": "mdl", "lags": 2}
    staged = narmax(record, search="babc", noise_lags=1, **settings)
    assert [report.stage for report in staged.searches] == ["narx", "noise"]
    assert estimates(staged)["e[k-1]"] == pytest.approx(0.6, abs=0.05)
    assert estimates(narmax(record, noise_lags=1, **settings)) == pytest.approx(system.terms, abs=0.03)
    assert estimates(narmax(record, **settings))["y[k-1]"] > 0.65  # the control: no noise terms


def test_a_model_without_input(narmax, estimates):
    system = System({"y[k-1]": 0.8, "y[k-2]": -0.5, "e[k-1]": 0.5}, 0.3, None)
    result = narmax(system.record(0), criterion="mdl", lags=2, noise_lags=1)
    assert estimates(result) == pytest.approx(system.terms, abs=0.06)


def test_a_binary_inputs_powers_are_not_offered_twice(narmax, estimates):
    record = DEVELOPMENT["binary input"].record(0)
    result = narmax(record, search="exact", lags=1, input_lags="1:1", degree=3)
    assert result.searches[0].candidates == 7  # of 10: u², u³ and y·u² repeat 1, u and y
    assert "u[k-1]" in estimates(result)
    twins = narmax(record, terms="y[k-1], u[k-1], u[k-1]^3")
    assert [term.q05 is None for term in twins.equations[0].terms] == [False, True, True]
    assert "cannot tell" in twins.warnings[-1]


def test_the_verdict_rejects_few_true_models_and_most_short_ones(narmax, system):
    def rejected(terms, seeds):
        return np.mean(
            [not narmax(system.record(s, 500), terms=terms).correlations.passed for s in range(seeds)]
        )

    assert 0.01 <= rejected(list(system.terms), 120) <= 0.11
    for missing in system.terms:
        assert rejected([term for term in system.terms if term != missing], 3) == 1, missing
