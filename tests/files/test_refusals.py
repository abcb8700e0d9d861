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
    ],
)
def test_it_is_refused(change, options, message):
    with pytest.raises(InputError, match=message):
        fit(DATA, MODEL | change, input="u", **options)
