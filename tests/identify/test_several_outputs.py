"""With several outputs, the default orders are searched one at a time."""

import numpy as np
import pytest

from benchmarks.systems import smooth
from ctsid.errors import CtsidError
from ctsid.proposers.equations import proposing
from tests.identify.helpers import solved, terms_of, with_noise

TIME = 0.1 * np.arange(700)
PLANTS = {
    "tanks": (
        lambda x, u: [u - x[0] - 0.4 * x[0] ** 3, x[0] - 0.5 * x[1]],
        [0, 1],
        [{"a", "a^3", "u"}, {"a", "b"}],
    ),
    "masses": (
        lambda x, u: [x[1], u - 2 * x[0] - 0.4 * x[1] + x[2] - x[0] ** 3, x[3], x[0] - x[2] - 0.3 * x[3]],
        [0, 2],
        [{"a", "a'", "b", "u", "a^3"}, {"a", "b", "b'"}],
    ),
    "double lags": (
        lambda x, u: [x[1], 3 * u - 3 * x[0] - 4 * x[1], x[3], 4 * x[0] + x[0] ** 2 - 4 * x[2] - 5 * x[3]],
        [0, 2],
        [{"a", "a'", "u"}, {"a", "a^2", "b", "b'"}],
    ),
}


def record_of(name, seed=0):
    rates, measured, _ = PLANTS[name]
    inputs = smooth(0.8, 2)(TIME, np.random.default_rng(seed))
    states = solved(rates, np.zeros(2 * measured[1]), TIME, [inputs])
    a, b = (with_noise(states[index], 0.03, seed + index) for index in measured)
    return {"u": inputs, "a": a, "b": b}


@pytest.fixture
def later_orders(monkeypatch):
    orders, original = [], proposing.from_equations

    def recording(study, form, work):
        orders.append(form.orders)
        return original(study, form, work)

    monkeypatch.setattr(proposing, "from_equations", recording)
    return orders


@pytest.mark.parametrize(
    ("name", "climbed"), [("tanks", []), ("masses", [(2, 2)]), ("double lags", [(2, 2)])]
)
def test_the_search_climbs_to_the_true_order_and_no_further(identify, later_orders, name, climbed):
    result = identify(record_of(name), dt=0.1, input="u", output=["a", "b"])
    assert [set(terms_of(result, n)) for n in (0, 1)] == PLANTS[name][2]
    assert later_orders == climbed
    assert result.selection.superset


def test_another_form_answers_when_every_equation_diverges(identify, monkeypatch):
    monkeypatch.setattr(proposing, "search", lambda *_: ([], 0))
    record = record_of("double lags")
    result = identify(record, dt=0.1, input="u", output="a")
    assert result.form == "linear"
    assert np.std(result.simulate(record)[:, 0] - record["a"]) < 0.05 * record["a"].std()
    with pytest.raises(CtsidError, match="Every model that was tried diverges"):
        identify(record, dt=0.1, input="u", output="a", form="equation")


def test_higher_orders_keep_the_noise_that_grows(identify):
    time = np.linspace(0, 12, 300)
    swings = np.exp(-np.outer([0.5, 0.4], time)) * np.cos([2 * time, 3.3 * time + 1])
    a, b = swings * (1 + 0.02 * np.random.default_rng(0).standard_normal((300, 2)).T)
    result = identify({"t": time, "a": a, "b": b}, time="t", output=["a", "b"])
    assert terms_of(result) == pytest.approx({"a": -4.25, "a'": -1}, rel=0.01)
    assert terms_of(result, 1) == pytest.approx({"b": -11.05, "b'": -0.8}, rel=0.01)
