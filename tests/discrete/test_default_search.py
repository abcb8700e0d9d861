import runpy

import numpy as np
import pytest
from msgspec import structs
from scipy.signal import lfilter

from benchmarks.narmax_systems import DEVELOPMENT, System
from ctsid.estimation import narmax_deciding

SMALL = {"lags": 3, "degree": 2}


@pytest.mark.parametrize(
    "name",
    [
        *("ARMAX", "nonlinear noise", "no linear terms", "binary input", "positive input"),
        *("dead time 23", "Henon map", "sensor noise, cubic", "noise-free"),
    ],
)
def test_known_systems_are_recovered_exactly(narmax, estimates, name):
    system = DEVELOPMENT[name]
    found = estimates(narmax(system.record(4)))
    assert system.recovered_by(list(found))
    assert {term: found[term] for term in system.terms} == pytest.approx(system.terms, abs=0.08)


def test_pure_noise_gives_no_terms(narmax):
    result = narmax(dict(zip("uy", np.random.default_rng(0).standard_normal((2, 500)), strict=True)))
    assert str(result).startswith("y[k] = 0\n")
    assert not result.simulate(result.data, warmup=0).any()
    assert "explains little" in result.warnings[0]


def test_units_change_neither_structure_nor_fit(narmax, system, estimates):
    record = system.record(0)
    plain, scaled = (
        estimates(narmax({"u": record["u"] / s, "y": record["y"] * s}, **SMALL)) for s in (1, 1e6)
    )
    factors = {"y[k-1]": 1, "u[k-1]": 1e12, "y[k-2]*u[k-1]": 1e6, "e[k-1]": 1}
    assert scaled == pytest.approx({name: plain[name] * factor for name, factor in factors.items()}, rel=1e-6)


def test_an_operating_point_far_from_zero_is_printed(narmax, system, estimates):
    record = system.record(0)
    result = narmax({"u": record["u"] + 5e4, "y": record["y"] + 3e6}, **SMALL)
    assert result.operating_point == {"y": 3e6, "u": 5e4}
    assert estimates(result)["(y[k-2] - 3000000)*(u[k-1] - 50000)"] == pytest.approx(-0.3, abs=0.02)
    assert len(estimates(result)) == 5
    assert str(result).startswith("y[k] = 3000000 ")


def test_deviations_win_a_tie_where_printing_would_lose_the_signal(narmax):
    record = DEVELOPMENT["ARMAX"].record(0)
    near, far = (narmax(record | {"y": record["y"] + level}, **SMALL) for level in (100, 1e7))
    assert (near.operating_point, far.operating_point) == ({}, {"y": 1e7})


@pytest.mark.parametrize("size", [1, 1e4])
def test_outliers_are_counted_and_left_out(narmax, system, estimates, size):
    record = system.record(0)
    record["y"][25::50] += size * np.random.default_rng(0).choice([-1, 1], 40)
    result = narmax(record, **SMALL)
    assert result.outliers == 40
    assert estimates(result) == pytest.approx(system.terms, abs=0.05)
    assert "outliers" in result.warnings[0]


def test_gaps_and_short_experiments(narmax, system, estimates):
    record = system.record(0)
    record["y"][np.random.default_rng(0).random(2000) < 0.15] = np.nan
    record["u"][700:720] = np.nan
    assert estimates(narmax(record)) == pytest.approx(system.terms, abs=0.07)
    assert (
        estimates(narmax([system.record(seed, 60 + 20 * seed) for seed in range(3)])).keys()
        == system.terms.keys()
    )


def test_a_step_test_keeps_its_first_rows(narmax, estimates):
    u = np.arange(600) > 40
    y = lfilter([0, 0.1], [1, -0.9], u) + 0.01 * np.random.default_rng(0).standard_normal(600)
    assert estimates(narmax({"u": u * 1.0, "y": y})) == pytest.approx(
        {"y[k-1]": 0.9, "u[k-1]": 0.1, "e[k-1]": -0.9}, rel=0.05
    )


def test_coupled_outputs_with_two_inputs(narmax, estimates):
    rng = np.random.default_rng(0)
    (a, b), e, (p, q) = (
        rng.uniform(-1, 1, (2, 1500)),
        0.05 * rng.standard_normal((2, 1500)),
        np.zeros((2, 1500)),
    )
    for k in range(2, 1500):
        p[k] = 0.5 * p[k - 1] + 0.3 * q[k - 2] * a[k - 1] + a[k - 1] + 0.5 * e[0, k - 1] + e[0, k]
        q[k] = 0.3 * p[k - 1] - 0.4 * q[k - 1] + 0.8 * b[k] + e[1, k]
    result = narmax({"u1": a, "u2": b, "y1": p, "y2": q}, rows="9:", **SMALL)
    first = {"y1[k-1]": 0.5, "u1[k-1]": 1, "y2[k-2]*u1[k-1]": 0.3, "e_y1[k-1]": 0.5}
    assert estimates(result, 0) == pytest.approx(first, abs=0.06)
    assert estimates(result, 1) == pytest.approx({"y1[k-1]": 0.3, "y2[k-1]": -0.4, "u2[k]": 0.8}, abs=0.02)
    assert result.summary()["delays"] == {"u1": 1, "u2": 0}


def test_extra_candidates_and_bases(narmax, estimates):
    system = System({"tanh(2*y[k-1])": 0.5, "sin(3*u[k-1])": 0.8}, 0.02)
    record = system.record(0, 1000)
    found = estimates(narmax(record, also="sin(3*u[k-1]), tanh(2*y[k-1]), abs(y[k-1])", **SMALL))
    assert found == pytest.approx(system.terms, abs=0.01)
    plain, bumps = (narmax(record, lags=1, degree=1, basis=basis) for basis in (None, "radial"))
    assert bumps.train_mse < plain.train_mse / 10


@pytest.mark.parametrize("mode", [{}, {"criterion": "mdl", "noise_lags": 1}])
def test_what_the_user_knows_is_kept(narmax, system, mode):
    knowledge = {
        "require": "u[k-3]",
        "forbid": "y[k-2]*u[k-1]",
        "fix": {"y[k-1]": 0.45},
        "bound": {"u[k-1]": (0, 0.7)},
    }
    terms = {t.name: t for t in narmax(system.record(0), **SMALL, **knowledge, **mode).equations[0].terms}
    assert "u[k-3]" in terms
    assert "y[k-2]*u[k-1]" not in terms
    assert (terms["y[k-1]"].q05, terms["y[k-1]"].estimate, terms["y[k-1]"].q95) == (0.45, 0.45, 0.45)
    assert terms["u[k-1]"].q05 < terms["u[k-1]"].estimate == terms["u[k-1]"].q95 == pytest.approx(0.7)


def test_an_unstable_plant_that_is_clearly_better_stays_and_says_so(narmax, estimates):
    rng = np.random.default_rng(0)
    reference, noise, y = rng.standard_normal(600), 0.1 * rng.standard_normal(600), np.zeros(600)
    for k in range(1, 600):  # an unstable plant, held by feedback
        y[k] = 1.2 * y[k - 1] + (reference[k - 1] - 0.8 * y[k - 1]) + noise[k]
    record = {"u": reference - 0.8 * y, "y": y}
    assert "diverges" in " ".join(narmax(record, criterion="mdl", lags=1, degree=1).warnings)
    result = narmax(record, lags=1, degree=1)
    assert estimates(result) == pytest.approx({"y[k-1]": 1.2, "u[k-1]": 1}, abs=0.02)
    assert result.codes[:3] == ("short_range", "fits", "unstable")


@pytest.mark.parametrize(("pole", "seed"), [(1.0, 0), (1.0, 1), (1.003, 2)])
def test_noise_that_adds_up_is_not_fitted_in_free_run(narmax, estimates, pole, seed):
    rng = np.random.default_rng(seed)
    u, e = rng.uniform(-1, 1, 2000), 0.02 * rng.standard_normal(2000)
    y = lfilter([1], [1, -pole], e + lfilter([0, 0.1], [1], u))
    assert estimates(narmax({"u": u, "y": y})) == pytest.approx({"y[k-1]": pole, "u[k-1]": 0.1}, abs=0.003)


def test_a_free_run_that_explains_little_is_warned_of(narmax, system):
    [warning] = narmax(DEVELOPMENT["Henon map"].record(0), **SMALL).warnings
    assert "chaotic" in warning
    assert not narmax(system.record(0), **SMALL).warnings


def saturating(seed, noise, swing=0.7):
    rng = np.random.default_rng(seed)
    u, y = swing * rng.standard_normal(2000), noise * rng.standard_normal(2000)
    for k in range(2, 2000):
        y[k] += 1.5 * np.tanh(y[k - 1]) - 0.6 * y[k - 2] + u[k - 1]
    return {"u": u, "y": y}


@pytest.mark.parametrize(("noise", "passed"), [(0.02, False), (0.3, True)])
def test_an_approximation_that_cannot_extrapolate_is_held_in_range(narmax, estimates, noise, passed):
    record, wider = saturating(0, noise), saturating(1, noise, swing=1.3)
    result = narmax(record, lags=2)
    assert result.correlations.passed == passed
    for name, signal in record.items():
        assert result.held_within[name] == pytest.approx((signal.min(), signal.max()), abs=0.01)
    assert "held within" in " ".join(result.warnings) and "y[k-1]^3" in estimates(result)
    assert np.std(result.simulate(wider)[:, 0] - wider["y"]) < 0.5 * wider["y"].std()

    bare = narmax(record, terms=list(estimates(result)))
    with pytest.warns(UserWarning, match="diverged at row"):
        assert not bare.held_within and not np.isfinite(bare.simulate(wider)).all()
    assert "runs_away" in bare.codes


def test_a_held_model_is_exported_with_its_limits(narmax, tmp_path):
    result, wider = narmax(saturating(0, 0.02), lags=2), saturating(1, 0.02, swing=1.0)
    result.export("python", tmp_path / "plant.py")
    simulate = runpy.run_path(str(tmp_path / "plant.py"))["simulate"]
    assert simulate(wider["u"][:, None], wider["y"][:50, None]) == pytest.approx(result.simulate(wider, 50))
    result.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "held within" in page and "<mi>max</mi>" not in page


def test_models_that_may_extrapolate_are_not_held(narmax):
    assert not narmax(saturating(0, 0.02), lags=2, degree=1).held_within
    for terms, noise in (({"u[k-1]^5": 1}, 0.02), ({"u[k-1]^3": 1, "u[k-1]^5": 1}, 0)):
        system = System({"y[k-1]": 0.5} | terms, noise)
        result, wider = narmax(system.record(0), lags=2), {"u": np.full(100, 2.0), "y": np.zeros(100)}
        assert result.simulate(wider)[-1] == pytest.approx(64 if noise else 80, rel=0.02)


def test_a_controller_is_not_taken_for_the_plant(narmax, estimates):
    rng = np.random.default_rng(0)
    reference, e = 0.5 * rng.standard_normal(2000), 0.2 * rng.standard_normal(2000)
    y = lfilter([1], [1, -0.3], e + lfilter([0, 1], [1], reference))
    record = {"u": reference - 0.5 * y, "y": y}
    default, delayed, instant = (narmax(record, input_lags=lags, **SMALL) for lags in (None, "1:3", "0:3"))
    assert estimates(default) == estimates(delayed) == pytest.approx({"y[k-1]": 0.8, "u[k-1]": 1}, abs=0.03)
    assert default.correlations.passed
    assert "not to react within a sample" in default.warnings[0]
    assert not delayed.warnings
    assert "controller and not the plant: u[k]." in instant.warnings[0]


def test_a_weak_term_shows_in_a_long_record(narmax, system, estimates):
    weak = system._replace(terms=system.terms | {"u[k-3]^2": 0.009})
    assert estimates(narmax(weak.record(0, 80_000), lags=4, degree=3)).keys() == weak.terms.keys()
    assert "u[k-3]^2" not in estimates(narmax(weak.record(0, 5_000), **SMALL))


def test_the_robot_arm_in_free_run(narmax, arm):
    simulated = narmax(arm, rows="0:512").simulate(arm, warmup=20, rows="512:")
    assert np.sqrt(np.mean((simulated[20:, 0] - arm["y"][532:]) ** 2)) <= 0.010


def lagging(rows, seed=0):
    rng = np.random.default_rng(seed)
    u = rng.uniform(-1, 1, rows)
    return u, lfilter([0, 0.5], [1, -0.7], u) + 0.01 * rng.standard_normal(rows)


@pytest.mark.parametrize("missing", [slice(390, None, 2), slice(395, 499)])
def test_gaps_in_the_held_out_rows_are_no_divergence(narmax, missing):
    u, y = lagging(500)
    y[missing] = np.nan
    assert narmax({"u": u, "y": y}).codes[0] == "free_run"


def test_a_model_cannot_excuse_its_own_misses_on_the_held_out_rows(narmax):
    u, y = lagging(600)
    y[[500, 530, 560]] += 0.4
    result = narmax({"u": u, "y": y})
    assert result.outliers == 3 and result.held_out[0].rmse > 0.05


@pytest.mark.parametrize("stage", ["refit", "final fit"])
def test_a_winner_that_diverges_on_all_rows_gives_way(narmax, monkeypatch, stage):
    refit, final_fit, calls = narmax_deciding.on_all_rows, narmax_deciding.fit_closely, []

    def spoilt(model):
        return structs.replace(model, coefficients=np.nan * model.coefficients)

    def first_refits_fail(problem, item):
        calls.append(item[0])
        again = calls.count(item[0]) > 1
        return [
            each if again else structs.replace(each, model=spoilt(each.model))
            for each in refit(problem, item)
        ]

    def first_fit_fails(model, *rest):
        calls.append(model)
        return final_fit(model if calls[1:] else spoilt(model), *rest)

    name, patch = ("on_all_rows", first_refits_fail) if stage == "refit" else ("fit_closely", first_fit_fails)
    monkeypatch.setattr(narmax_deciding, name, patch)
    u, y = lagging(500)
    assert np.std(narmax({"u": u, "y": y}).simulate({"u": u, "y": y})[:, 0] - y) < 0.02 and calls[1:]
