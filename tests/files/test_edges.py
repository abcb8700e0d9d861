"""Model files at the edge of what a function or the solver covers."""

import warnings

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import ctsid
from ctsid.errors import InputError

TIME = 0.25 * np.arange(120)
CHANNELS = {"time": "t", "input": "u", "output": "y"}
PLAIN = {"hold": "zero", "white": True, "process_noise": False, "noise": "gaussian", "workers": 0}


def record(rate, seed=0, low=-1.0, start=0.0):
    rng = np.random.default_rng(seed)
    u, y = np.repeat(rng.uniform(low, 1, 12), 10), [start]
    for level in u[:-1]:
        y.append(solve_ivp(rate, (0, 0.25), y[-1:], args=(level,), rtol=1e-8).y[0, -1])
    return {"t": TIME, "u": u, "y": y + 0.005 * rng.standard_normal(len(u))}


def fitted(data, rate=None, parameters=None, **settings):
    model = {"model": {"parameters": {"k": 0.7, **(parameters or {})}, "states": {"y": rate}}} if rate else {}
    return ctsid.identify(data, **CHANNELS, **PLAIN, **model, **settings)


def values(result):
    return {each.name: each.estimate for each in result.parameters}


def quietly(call, *arguments, **options):
    with warnings.catch_warnings(action="error"):
        return call(*arguments, **options)


@pytest.mark.parametrize(
    ("rate", "p", "settings"),
    [("u - k*y^p", {"fixed": 3}, {}), ("u - k*y*y^(2*p)", 0.5, {"fix": {"p": 1}})],
)
def test_a_fixed_whole_exponent_takes_a_negative_base(rate, p, settings):
    data = record(lambda _, y, u: u - y**3)
    result = fitted(data, rate, {"p": p}, **settings)
    assert values(result)["k"] == pytest.approx(1, abs=0.02) and values(result)["p"] in (1, 3)
    assert data["y"].min() < -0.5
    assert quietly(result.simulate, data)[:, 0] == pytest.approx(data["y"], abs=0.02)


def test_so_does_that_of_a_term():
    data = record(lambda _, y, u: u - y**3)
    known = {"order": 1, "terms": "u, y^p", "parameters": {"p": 3}, "fix": {"p": 3}}
    result = ctsid.identify(data, **CHANNELS, **PLAIN, **known)
    assert [term.estimate for term in result.equations[0].terms] == pytest.approx([1, -1], abs=0.02)


def test_each_experiment_may_have_its_own_whole_exponent():
    data = [record(lambda _, y, u, p=p: u - y - 0.3 * y**p, p) for p in (2, 3)]
    result = fitted(data, "u - y - k*y^p", {"p": {"fixed": [2, 3]}})
    assert values(result)["k"] == pytest.approx(0.3, abs=0.02) and result.codes[1] == "fits"


@pytest.mark.parametrize(
    ("term", "function", "parameters"),
    [("sqrt(y)", np.sqrt, {}), ("y^p", np.sqrt, {"p": {"fixed": 0.5}}), ("log(1 + y)", np.log1p, {})],
)
def test_a_simulation_says_where_a_function_was_cut_off(term, function, parameters):
    data = record(lambda _, y, u: u - function(y), low=0.3, start=0.5)
    result = fitted(data, f"u - k*{term}", parameters)
    quietly(result.simulate, data)
    drained = data | {"u": np.where(TIME < 20, data["u"], -800.0)}
    for call in (result.simulate, result.bands):
        with pytest.warns(UserWarning, match="was cut off at zero in .* rows, from row 81") as caught:
            call(drained)
        assert str(caught[0].message).startswith(term)
    if "log" not in term:  # A tank that merely runs empty.
        assert quietly(result.simulate, data | {"u": data["u"] * (TIME < 20)})[-1] == pytest.approx(
            0, abs=1e-3
        )


@pytest.mark.parametrize(("area", "start"), [("100", "10.03"), ("b", "a")])
def test_a_pulse_between_two_samples_is_fitted(area, start):
    data = record(lambda _, y, u: u - y)
    data["y"] = data["y"] + np.where(TIME > 10.05, 100 * (np.exp(10.05 - TIME) - np.exp(10.03 - TIME)), 0)
    rate = f"u - k*y + {area}*(sign(t - {start}) - sign(t - {start} - 0.02))/2"
    result = fitted(data, rate, {"a": {"fixed": 10.03}, "b": 30} if start == "a" else {})
    assert values(result)["k"] == pytest.approx(1, abs=0.01) and result.codes[1] == "fits"
    assert values(result).get("b", 100) == pytest.approx(100, rel=0.01)
    assert result.simulate(data)[:, 0] == pytest.approx(data["y"], abs=0.02)


def test_an_oscillation_far_beyond_the_sampling_rate_is_refused_by_name(tmp_path):
    data = record(lambda _, y, u: u - y)
    with pytest.raises(InputError, match=r"sin\(1e\+07\*t\) goes through 397,887 cycles"):
        fitted(data, "u - k*y + sin(1e7*t)", run=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    with pytest.raises(InputError, match="goes through 397,887 cycles"):
        fitted(data, "u - k*y + sin(1e7*t + u - y)")
    result = fitted(data, "u - k*y + sin(40*t)")
    assert values(result)["k"] == pytest.approx(1, abs=0.02)
    with pytest.raises(InputError, match=r"sin\(40\*t\) goes through 159 cycles"):
        result.simulate(data | {"t": 100 * TIME})
