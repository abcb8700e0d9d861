"""Large batches of a short model skip the control of steps where it would have done nothing."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from ctsid.engine import simulator as simulating

TIME = np.cumsum(np.random.default_rng(0).uniform(0.015, 0.025, 600))
TIME -= TIME[0]
THETAS = np.array([2.0, 0.5, 0.13]) * np.random.default_rng(1).uniform(0.9, 1.1, (150, 3))


@pytest.fixture
def designs(monkeypatch):
    seen, compiled = [], simulating.compiled
    monkeypatch.setattr(simulating, "compiled", lambda design: seen.append(design) or compiled(design))
    return seen


@pytest.mark.parametrize(
    ("model", "settings"),
    [({"colour": "b"}, {}), ({"delays": "c"}, {"holds": "zero", "least_steps": 2})],
)
def test_the_sums_are_those_of_smaller_batches(space, simulator, designs, model, settings):
    measured = np.where(np.arange(len(TIME)) % 5, np.cos(TIME), np.nan)
    oscillator = space("v, u - a*x - b*v", "1, 0", noise="c", **model)
    time = np.concatenate([TIME[:300], TIME[300:] - TIME[300]])
    run = simulator(oscillator, time, np.sin(TIME), measured, cuts=[300], scale=1.0, **settings)
    whole = np.hstack(run.sums(THETAS))
    parts = np.vstack([np.hstack(run.sums(part)) for part in (THETAS[:64], THETAS[64:128], THETAS[128:])])
    assert [design.sprint_steps for design in designs] == [settings.get("least_steps", 1), 0]
    assert whole == pytest.approx(parts, rel=1e-11)


def test_a_sudden_quickening_gets_its_shorter_steps(space, simulator, designs):
    """In the last particle alone, and late in a segment. One step a row would be unstable there."""
    gain = np.where((TIME[250] < TIME) & (TIME[256] > TIME), 1.0, 0.0)
    thetas = np.zeros((len(THETAS), 3))
    thetas[-1, 0] = 200
    run = simulator(space("v - (1 + a*u)*x, -x", "1, 0"), TIME, gain, holds="zero", tolerance=1e-5)
    misfit = run.sums(thetas).misfits[-1, 0]
    assert [design.sprint_steps for design in designs] == [1]
    states = [np.array([1.0, 0.0])]
    for start, stop, u in zip(TIME, TIME[1:], gain, strict=False):

        def rates(_, state, u=u):
            return state[1] - (1 + 200 * u) * state[0], -state[0]

        states.append(solve_ivp(rates, (start, stop), states[-1], rtol=1e-8, atol=1e-12).y[:, -1])
    assert misfit == pytest.approx(np.sum(np.array(states)[:, 0] ** 2), rel=1e-5)
