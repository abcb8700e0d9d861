"""Bad use of a model file names the key at fault."""

import numpy as np
import pytest

from ctsid.errors import InputError
from tests.files.helpers import fit

TIME = np.arange(20.0)
DATA = {"t": TIME, "u": np.sin(TIME), "y": np.cos(TIME), "bars": TIME}
MODEL = {"parameters": {"k": 1}, "states": {"y": "u - k*y"}}


def state(**fields):
    return {"states": {"y": {"rate": "u - k*y"} | fields}}


def table(rate="f(u) - k*y", name="f", **fields):
    return state(rate=rate) | {"tables": {name: {"x": [0, 1], "y": [1, 2]} | fields}}


def implicit(*equations, **fields):
    return {"equations": equations, "states": {"y": fields}}


def event(**fields):
    return {"events": [{"when": "y < 0", "set": {"y": 1}} | fields]}


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (state(rate="u - kk*y"), {}, r"states\.y\.rate: Unknown name 'kk'"),
        (state(rate="delay(y, k)"), {}, r"states\.y\.rate: Only an input"),
        (state(rate="delay(u, k*y)"), {}, r"states\.y\.rate: A dead time may use parameters"),
        (state(rate="k*delay(u, -1)"), {}, "cannot be -1"),
        (state(rate="k*u^2"), {"hold": "impulse"}, r"states\.y\.rate: u is an impulse"),
        (state(rate="k*sign(u)"), {"hold": "impulse"}, "linear in it"),
        (state(initial="u"), {}, r"states\.y\.initial: 'u' may use parameters"),
        (state(initial="k"), {"fix": {"initial(y)": 1}}, r"states initial\(y\) itself"),
        (state(noise=-1), {}, r"states\.y\.noise: A noise's size"),
        (state(noise="k"), {"process_noise": False}, "cannot be ruled out"),
        (state(nois=1), {}, r"unknown field nois - at states\.y"),
        ({"define": {"a": "b", "b": "2*a"}}, {}, r"define\.b: a is defined in terms of itself"),
        ({"define": {f"a{i}": f"sin(a{i + 1})" for i in range(500)} | {"a500": "1"}}, {}, "nested"),
        (
            {"define": {"a0": "y"} | {f"a{i + 1}": f"a{i} + a{i}" for i in range(99)}},
            {},
            r"define\.a11: .* at most",
        ),
        ({"define": {"k": "1"}}, {}, "'k' is empty, or is shared"),
        ({"start": 1}, {}, "begins earlier, at 0"),
        ({"start": "last"}, {}, "at start"),
        ({"start": float("nan")}, {}, "start is a time"),
        ({"parameters": {"k": {"fixed": [1, 2]}}}, {}, r"parameters\.k: fixed lists 2"),
        ({"parameters": {"k": {"per": "subject"}}}, {}, r"at parameters\.k\.per"),
        ({"inputs": {"v": {"noise": 1}}}, {}, "input channel in the model 'v'"),
        ({"inputs": {"u": {"bias": "y"}}}, {}, r"inputs\.u\.bias"),
        ({"inputs": {"u": {"noise": 1, "hold": "impulse"}}}, {}, r"inputs\.u: An impulse takes no"),
        ({"outputs": {"y": {"noise": 0}}}, {}, r"outputs\.y\.noise: A sensor's deviation must be positive"),
        ({"outputs": {"y": {"noise": "bars"}}}, {}, r"outputs\.y\.noise: The column 'bars' must be positive"),
        (
            {"outputs": {"y": {"noise": "0.1*bras"}}},
            {},
            r"noise under .outputs. names 'bras'.* Did you mean 'bars'",
        ),
        ({"outputs": {"y": {"noise": 1}}}, {"noise": "uniform"}, "uniform noise"),
        ({"parameters": {"k": {"prior": "loguniform(0, 1)"}}}, {}, r"parameters\.k: .* positive numbers"),
        (
            state(rate="where(y, k, u)"),
            {},
            r"states\.y\.rate: The first argument of where must be a condition",
        ),
        (state(rate="where(y > 0, k)"), {}, "where takes 3"),
        (state(rate="where(y == 0, k, u)"), {}, "compares with <, <="),
        (state(rate="where(y > 0 and u, k, u)"), {}, "Each side of 'and'"),
        (table(y=[1, 2, 3]), {}, r"tables\.f: To go with x, y must have 2 numbers"),
        (table(y=[[1], [2, 3]]), {}, r"tables\.f: To go with x"),
        (table(x=[[0, 1], [0, 1, 2]]), {}, "2 lists of 3"),
        (table(x=[[0, 1], 2]), {}, "two such lists"),
        (table(x=[1, 1]), {}, "has 1 twice"),
        (table(x=[1], y=[1]), {}, "needs two points"),
        (table(x=list(range(300)), y=1, fit=True), {}, "may have 256"),
        (table(y=[1, float("nan")]), {}, "must be a number"),
        (table(y=None), {}, "Give the points"),
        (table(file="f.csv"), {}, r"tables\.f, give either a file"),
        (table(min=0), {}, "Only a table with fit"),
        (table(min=1.5, fit=True), {}, "guesses in y must lie"),
        (table(fitt=True), {}, r"unknown field fitt - at tables\.f"),
        (table(name="exp"), {}, r"tables\.exp: A table's name"),
        (table("u - k*y"), {}, "The table 'f' appears in no equation"),
        (table("f(u, k*y)"), {}, r"states\.y\.rate: f takes 1"),
        (table(fit=True), {"fix": {"f(0)": 1}}, r"states f\(0\) itself"),
        (implicit("y' + k*y"), {}, r"equations\[1\]: An equation has one equals sign"),
        (implicit("y' = k", "x'*y' = u"), {}, r"equations\[2\]: It must be linear in the derivatives"),
        (implicit("y' + sign(y') = k"), {}, "must be linear"),
        (implicit("y'' = k"), {}, "Make y' a state"),
        (implicit("y' + x' = k"), {}, r"1 equation\(s\) for 2 derivative\(s\): y', x'"),
        (implicit("y' = k", "y = u"), {}, r"equations\[2\]: It has no derivative"),
        (implicit("y' + k*x' = u", "2*y' + 2*k*x' = y"), {}, "do not determine"),
        (implicit("y' = k", candidates="u"), {}, "y is implicit, so no terms"),
        (implicit("y' = k", rate="u"), {}, "no derivative of a state without a rate"),
        (event(when="y"), {}, r"events\[1\]\.when: Write a condition"),
        (event(when="k > 1"), {}, r"events\[1\]\.when: Write a condition"),
        (event(set={"k": 1}), {}, r"events\[1\]\.set: Unknown state 'k'"),
        (event(set={}), {}, r"events\[1\]\.set: Give the new value"),
        (event(set={"y": "kk"}), {}, r"events\[1\]\.set\.y: Unknown name"),
        (event(then=1), {}, r"unknown field then - at events\[1\]"),
        (event(when="u > 0"), {"hold": "impulse"}, "cannot read an impulse"),
        (event() | state(noise=1), {}, "events: The filter cannot follow a jump"),
        (event(), {"process_noise": True}, "takes no process noise"),
    ],
)
def test_it_is_refused(change, options, message):
    with pytest.raises(InputError, match=message):
        fit(DATA, MODEL | change, input="u", **options)
