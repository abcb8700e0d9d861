"""What users know: terms by name, and models given by their state equations."""

import numpy as np
import pytest

from benchmarks.systems import smooth
from ctsid.errors import InputError
from tests.identify.helpers import CUBIC_LAG, solved, terms_of, with_noise

DATA = CUBIC_LAG.record(0)
TANKS = """
[parameters]
pump = 0.3
drain = { guess = 2, min = 0 }
outlet = { fixed = 0.8 }

[states.upper]
rate = "pump*u - drain*sqrt(upper)"
initial = 1
min = 0

[states.lower]
rate = "drain*sqrt(upper) - outlet*sqrt(lower)"
candidates = "1, upper, lower, lower^2, u"

[outputs]
y = "lower"
"""


@pytest.fixture(scope="module")
def tanks():
    """Two tanks, the lower with a leak that the model file lacks."""
    time = 0.1 * np.arange(1000)
    pump = 1.2 + smooth(3.0)(time, np.random.default_rng(0))

    def slope(x, u):
        return [u - 0.7 * np.sqrt(x[0]), 0.7 * np.sqrt(x[0]) - 0.8 * np.sqrt(x[1]) - 0.1 * x[1] ** 2]

    return {"t": time, "u": pump, "y": with_noise(solved(slope, [2, 0.5], time, [pump])[1], 0.02)}


def test_required_forbidden_and_fixed_terms(identify):
    result = identify(DATA, order=1, require="y*u", forbid="y^3", fix={"u": 1.4})
    terms = {term.name: term for term in result.equations[0].terms}
    assert "y*u" in terms
    assert "y^3" not in terms
    assert (terms["u"].estimate, terms["u"].q05, terms["u"].q95) == (1.4, 1.4, 1.4)


def test_bounds_and_priors_shape_the_posterior(identify):
    result = identify(
        DATA, order=1, terms="y, u, y^3", bound={"y": (None, -1.2)}, prior={"u": "normal(2, 1e-4)"}
    )
    decay, gain, _ = result.equations[0].terms
    assert decay.q05 <= decay.q95 <= -1.2
    assert gain.estimate == pytest.approx(2, abs=0.002)


def test_a_prior_on_a_delay_keeps_it_positive(identify):
    result = identify(DATA, order=1, terms="y, u, y^3", prior={"delay(u)": "normal(0.01, 0.1)"})
    assert 0 <= result.delays[0].q05 < result.delays[0].q95 < 0.05


def test_given_terms_are_all_kept_and_imply_the_lowest_order(identify):
    assert terms_of(identify(DATA, order=1, terms="u*y, y, u, y^3, 1")).keys() == {
        "1",
        "y",
        "u",
        "y*u",
        "y^3",
    }
    assert list(identify(DATA, terms="y, y', u, y^3").order_probabilities) == ["2", "3"]


def test_radial_functions_stand_in_for_an_unknown_shape(identify):
    time = 0.05 * np.arange(1000)
    inputs = smooth(1.0, 2)(time, np.random.default_rng(1))
    [truth] = solved(lambda x, u: [-x[0] + 2 * np.exp(-4 * u**2)], [0], time, [inputs])
    options = {"input": "u", "output": "y", "dt": 0.05, "order": 1, "degree": 1}
    data = {"u": inputs, "y": with_noise(truth, 0.02)}
    plain, radial = (
        identify(data, **options, basis=basis).free_run.fits[0].rmse for basis in (None, "radial")
    )
    assert radial < plain / 3


def test_a_model_file_finds_hidden_states_and_what_the_physics_missed(identify, tanks, tmp_path):
    (tmp_path / "tanks.toml").write_text(TANKS, encoding="utf-8-sig")
    result = identify(tanks, time="t", input="u", output="y", model=tmp_path / "tanks.toml")
    estimates = {row.name: row.estimate for row in (*result.parameters, *result.initial_states)}
    assert estimates == pytest.approx(
        {"pump": 1, "drain": 0.7, "outlet": 0.8, "upper": 2, "lower": 0.5}, rel=0.05
    )
    assert terms_of(result, 1) == pytest.approx({"lower^2": -0.1}, rel=0.1)
    later = {name: values[400:] for name, values in tanks.items()}
    assert np.std(result.simulate(later, warmup=50)[:, 0] - later["y"]) < 0.025 * tanks["y"].std()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"require": "yy"}, "Did you mean 'y'"),
        ({"fix": {"delay(v)": 1}}, r"Did you mean 'delay\(u\)'"),
        ({"require": "y", "forbid": "y"}, "both forbidden and required"),
        ({"order": 1, "terms": "y, y'"}, "Raise the order"),
        ({"hold": "zero", "also": "y*u'"}, "zero hold"),
        ({"bound": {"y": (1, 0)}}, "leave no room"),
        ({"prior": {"y": "cauchy(0, 1)"}}, "Cannot read the prior"),
        ({"order": 99}, "from 1 to 6"),
        ({"order": 6, "degree": 12}, "the limit is 600"),
        ({"particles": 10**9}, "particles must be"),
        ({"noise": "lognormal"}, "needs positive outputs"),
        ({"also": "1/(u - u)"}, "not finite"),
        ({"model": {"states": {"y": "-k*y"}}}, "Unknown name 'k'"),
        ({"model": {"states": {"x": "u"}}}, "no equation for the channel 'y'"),
        ({"model": {"states": {"y": "y'"}}}, "make it a state"),
        ({"model": {"states": {"y": {"rate": "u", "maximum": 1}}}}, "unknown field maximum"),
        ({"model": {"states": {"y": "u"}, "parameters": {"u": 1}}}, "shared by two"),
        ({"model": {"states": {"y": "u"}}, "order": 2}, "takes no order"),
        ({"model": {"states": {"y": "u"}, "outputs": {"Y": "2*y"}}}, "Did you mean 'y'"),
        ({"model": {"states": {"y": "u"}, "parameters": {"k": 1}}}, "appears in no equation"),
        ({"model": {"states": {"y": {"degree": -1}}}}, ">= 1"),
        ({"require": "delay(u)", "forbid": "y^2, delay(u)"}, "both forbidden and required"),
        ({"order": 1, "require": "initial(z)"}, "Unknown quantity"),
        ({"order": 1, "fix": {"delay(u)": -1}}, "outside its bounds"),
        ({"model": {"states": {"y": {"initial": 1}}}}, "has no rate"),
        ({"hold": {"v": "zero"}}, "Unknown input 'v'"),
        ({"order": {"z": 2}}, "Unknown output 'z'"),
        ({"model": "no such file.toml"}, "no such file.toml"),
    ],
)
def test_bad_knowledge_is_refused_with_its_cause(identify, settings, cause):
    with pytest.raises(InputError, match=cause):
        identify(DATA, **settings)
