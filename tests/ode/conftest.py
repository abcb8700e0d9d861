import numpy as np
import pytest
from ctsid.ode.kernel.course import Course
from ctsid.ode.kernel.simulation import Particles, Scoring, Simulation
from ctsid.ode.system import System

from ctsid.data.records import Record
from ctsid.expr.parsing import parse, split_list
from ctsid.expr.vocabulary import Vocabulary

NAMES = Vocabulary(inputs=("u",), states=("x", "v"), parameters=("a", "b", "c"))


@pytest.fixture
def simulation():
    """A `Simulation` of two states x and v, from text. Rows of `parameters` are (a, b, c)."""

    def build(rates, time, inputs, parameters, *, start=(0.5, 0), hold="cubic", steps=1, delays=0.0, **rest):
        limits, outputs = rest.pop("state_limits", ()), rest.pop("outputs", "x")
        system = System(
            *(tuple(parse(part, NAMES) for part in split_list(text)) for text in (rates, outputs)), limits
        )
        measured = rest.pop("measured", np.zeros((len(time), len(system.outputs))))
        course = Course.of(Record(time, inputs[:, None], measured), hold)
        parameters = np.atleast_2d(np.array(parameters, dtype=float))
        count = len(parameters)
        particles = Particles(
            parameters, np.tile(start, (count, 1)), np.zeros((count, 1)) + np.reshape(delays, (-1, 1))
        )
        scoring = rest.pop("scoring", Scoring.unweighted(len(system.outputs)))
        return Simulation(system, course, np.diff(time).min() / steps, particles, scoring, **rest)

    return build
