"""A start at rest, and rows that were measured at rest, against closed forms and SciPy."""

import json

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import ctsid
from ctsid.analysis.starting import objective_of
from ctsid.engine.simulator import Solver
from ctsid.errors import InputError
from ctsid.inference.objective import Fit
from ctsid.model.knowledge import Knowledge
from ctsid.model.model_file import read_model
from ctsid.model.noise import Observation
from ctsid.model.physics import physical_family
from tests.files.helpers import estimates, fit, positive

TIME = np.linspace(0, 12, 61)
TANK = {
    "start": "steady",
    "parameters": positive(fill=1, drain=1),
    "inputs": {"u": {"hold": "zero"}},
    "states": {"y": {"rate": "fill*u - drain*sqrt(y)"}},
}


def tank(before, after, noise=0.0):
    def rate(_, level):
        return 0.6 * after - 0.8 * np.sqrt(level)

    level, later = np.full(len(TIME), (0.6 * before / 0.8) ** 2), TIME >= 2
    level[later] = solve_ivp(rate, (2, 12), level[:1], t_eval=TIME[later], rtol=1e-10).y[0]
    errors = noise * np.random.default_rng(0).standard_normal(len(TIME))
    return {"t": TIME, "u": np.where(later, after, before), "y": level + errors}


def run(model, *tables, **reading):
    """The outputs at the file's own values."""
    model = read_model(model)
    data = ctsid.read(list(tables), time="t", output="y", constants=model.columns, **reading)
    holds = ("zero",) * len(data.input_names)
    family = physical_family(Observation(data, 1.0, False), model, Knowledge(), holds)
    at_guess = Fit(family.values(), family.having("free"), Solver(1e-9))
    return objective_of(family, data.records).free_run(at_guess)[:, 0]


def rows(**columns):
    return {"t": np.arange(4.0), "y": np.arange(4.0)} | {k: np.broadcast_to(v, 4) for k, v in columns.items()}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    stored = fit(tank(1.0, 2.0, 0.01), TANK, input="u", run=tmp_path_factory.mktemp("rest") / "run")
    return ctsid.load(stored.run)


def test_the_rest_takes_the_place_of_an_initial_state(result):
    assert estimates(result) == pytest.approx({"fill": 0.6, "drain": 0.8}, rel=0.02)
    assert result.posterior_names == ("fill", "drain", "noise(y)")
    assert result.model.initial_state == pytest.approx([0.5625], rel=0.01)
    assert "starts at rest" in str(result)


def test_a_new_record_starts_at_its_own_rest(result):
    new = tank(3.0, 0.5)
    np.testing.assert_allclose(result.simulate(new, 0)[:, 0], new["y"], atol=0.06)
    bands = result.bands(new, 0)
    assert bands.predictive_low[0][0, 0] < new["y"][0] < bands.predictive_high[0][0, 0] < 1.05 * new["y"][0]


def test_a_record_that_begins_later_is_not_taken_to_be_at_rest(result):
    late = {name: values[15:] for name, values in tank(3.0, 0.5).items()}
    np.testing.assert_allclose(result.simulate(late, 8)[:, 0], late["y"], atol=0.06)


def test_exports_hold_the_rest_or_refuse_it(result, tmp_path):
    assert len(json.loads(result.export("json"))["model"]["rest"]["rates"]) == 1
    assert "starts at rest" in result.export("latex") and "Eq" in result.export("sympy")
    for to in ("python", "c", "matlab", "casadi"):
        with pytest.raises(InputError, match="start at rest"):
            result.export(to)
    result.report(tmp_path / "report.html")
    assert "starts at rest" in (tmp_path / "report.html").read_text()


def test_a_total_is_conserved_and_the_rest_has_its_own_condition():
    model = {
        "start": 0,
        "parameters": {"on": {"fixed": 2}, "before": {"column": "before"}, "rested": {"column": "rested"}},
        "steady": {"under": {"on": "before"}, "set": {"free": "2*free"}, "when": "rested > 0"},
        "states": {
            "free": {"rate": "y - on*free", "initial": 3},
            "y": {"rate": "on*free - y", "initial": 0},
        },
    }
    cases = [(0.5, 1.0), (0.5, 1.0), (1e4, 1.0), (1e4, 0.0)]
    expected = []
    for before, rested in cases:
        bound = rested * 3 * before / (1 + before)
        final = (bound + 2 * (3 - bound)) * 2 / 3
        expected += list(final + (bound - final) * np.exp(-3 * np.arange(4)))
    found = run(model, *(rows(before=before, rested=rested) for before, rested in cases))
    np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        ({"y": {"rate": "y*(1 - y)", "initial": 1e-3}}, 1.0),
        ({"y": {"rate": "y - y^3", "initial": -0.01}}, -1.0),
        ({"y": {"rate": "v", "initial": 0}, "v": "2 - y - 0.002*v"}, 2.0),
        ({"y": {"rate": "1", "initial": 0, "max": 5}}, 5.0),
        ({"y": {"rate": "0.5 - y - sign(y)", "initial": 2}}, 0.0),
        # An epidemic's final size depends on its whole course: log(y) = 2 (y - 1.01).
        (
            {"y": {"rate": "-2*y*ill", "initial": 1}, "ill": {"rate": "(2*y - 1)*ill", "initial": 0.01}},
            0.1965,
        ),
        ({"y": {"rate": "1", "initial": 0}}, np.nan),
        ({"y": {"rate": "v", "initial": 0.1}, "v": "(1 - y^2)*v - y"}, np.nan),
    ],
    ids=["growth", "basin", "ringing", "limit", "friction", "epidemic", "integrator", "cycle"],
)
def test_the_rest_is_where_the_plant_would_settle(states, expected):
    np.testing.assert_allclose(run({"start": "steady", "states": states}, rows())[0], expected, atol=1e-4)


def test_marked_rows_are_read_at_rest():
    model = {
        "steady_rows": "settled > 0",
        "states": {"y": {"rate": "u^2 - y", "initial": {"fixed": 0}}},
    }
    found = run(model, rows(u=[1.0, 2, 3, 3], settled=[0.0, 1, 0, 1]), input=["u", "settled"])
    np.testing.assert_allclose(found, [0, 4, 4, 9], rtol=1e-9)


@pytest.mark.parametrize("lag", [0.25, 2.5])
def test_a_rest_outlasts_a_dead_time(lag):
    """The input steps on rows 3 and 63, which are marked, and the second is the last of a segment."""
    time = np.arange(70.0)
    level = 1.0 + (time >= 3) + (time >= 63)
    model = {
        "steady_rows": "settled > 0",
        "states": {"x": {"rate": f"delay(u, {lag}) - x", "initial": {"fixed": 1}}},
        "outputs": {"y": f"x + 10*delay(u, {lag})"},
    }
    table = {"t": time, "y": time, "u": level, "settled": np.diff(level, prepend=1)}
    np.testing.assert_allclose(run(model, table, input=["u", "settled"]), 11 * level, rtol=1e-9)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"start": None, "steady": {}}, r"\[steady\] needs a start"),
        ({"steady": {"under": {"y": 1}}}, "steady.under.*Unknown parameter or input 'y'"),
        ({"steady": {"under": {"u": "y"}}}, "steady.under.u.*parameters and numbers only"),
        ({"steady": {"set": {"z": 1}}}, "steady.set.*Unknown state 'z'"),
        ({"steady": {"when": "y > 0"}}, "steady.when.*condition on the parameters"),
        ({"steady_rows": "u"}, "steady_rows.*condition on the inputs"),
        ({"states": {"y": {"rate": "fill*u - drain*y", "initial": {"min": 0}}}}, "states.y.initial"),
    ],
)
def test_bad_use_names_its_key(change, cause):
    with pytest.raises(InputError, match=cause):
        fit(tank(1.0, 2.0, 0.01), TANK | change, input="u")
