"""State spaces and simulators from text."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from ctsid.data.records import Record
from ctsid.engine.samples import Samples
from ctsid.engine.simulator import Simulator, Solver
from ctsid.expr.parsing import parse, split_list
from ctsid.expr.vocabulary import Vocabulary
from ctsid.model.state_space import Limit, Load, Sensor, StateSpace

STATES = ("x", "v", *(f"x{index}" for index in range(2, 40)))
NAMES = Vocabulary(inputs=("u", "w"), states=STATES, parameters=tuple("abcdef"))


def _listed(text):
    return tuple(parse(part, NAMES) for part in split_list(text)) if text else ()


def _space(drift, initial, outputs="x", *, noise="1", colour="", limits=(), loads=(), shared=3, **rest):
    """The states are x, v, x2, ..., the inputs u and w, and the parameters a to f."""
    values = _listed(outputs)
    noises = _listed(noise) * len(values)
    texts = {name: _listed(rest.pop(name, "")) for name in ("delays", "diffusion")}
    return StateSpace(
        drift=_listed(drift),
        initial=_listed(initial),
        sensors=tuple(Sensor(*pair, _listed(colour)) for pair in zip(values, noises, strict=False)),
        limits=tuple(Limit(i, *(end and parse(end, NAMES) for end in ends)) for i, *ends in limits),
        loads=tuple(Load(state, *_listed(text)) for state, text in loads),
        freedom=parse(rest.pop("freedom", "0"), NAMES),
        shared=shared,
        **texts,
        **rest,
    )


def _simulator(space, time, inputs=None, measured=None, *, holds="cubic", cuts=(), scale=1e-3, **settings):
    """`cuts` are the rows at which further records begin. The other settings are the solver's."""
    inputs = np.empty((len(time), 0)) if inputs is None else np.reshape(inputs, (len(time), -1))
    measured = np.zeros((len(time), len(space.sensors))) if measured is None else measured
    columns = (np.split(part, cuts) for part in (time, inputs, np.reshape(measured, (len(time), -1))))
    holds = (holds,) * inputs.shape[1] if isinstance(holds, str) else holds
    samples = Samples.of([Record(*parts) for parts in zip(*columns, strict=True)], holds)
    if "method" in settings:
        settings["methods"] = (settings.pop("method"),)
    precision, scales = settings.pop("precision", "float64"), np.ones(len(space.drift)) * scale
    return Simulator(space, samples, np.ones(len(space.sensors)), scales, Solver(**settings), precision)


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    """The oracles' tiny matrices take far longer on several."""
    with threadpool_limits(1):
        yield


@pytest.fixture
def space():
    return _space


@pytest.fixture
def simulator():
    return _simulator


@pytest.fixture(params=["explicit", "stiff"])
def method(request):
    return request.param
