"""The exact step of separate linear modes, against SciPy."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline, PPoly

from ctsid.engine.exact import modes_of
from ctsid.engine.kernel import Keep

MODES = "a*v + w, a*(u - x - 2*b*v), (u - 0.5*w - x2)/c, u + 0.3"


def scipy_states(samples, theta):
    a, b, c = theta
    time, states = samples.time, [np.array([0.5, 0, -1, 0])]
    for row in range(len(time) - 1):
        u, w = (PPoly(piece[::-1, None], [0, 1]) for piece in samples.polynomials[row])

        def rates(t, x, u=u, w=w):
            return a * x[1] + w(t), a * (u(t) - x[0] - 2 * b * x[1]), (u(t) - w(t) / 2 - x[2]) / c, u(t) + 0.3

        span = 0, time[row + 1] - time[row]
        states.append(solve_ivp(rates, span, states[-1], method="LSODA", rtol=1e-11, atol=1e-13).y[:, -1])
    return np.array(states)


@pytest.mark.parametrize("holds", [("cubic", "linear"), ("zero", "zero")])
def test_it_agrees_with_scipy_on_uneven_rows_for_slow_and_very_fast_modes(space, simulator, holds):
    rng = np.random.default_rng(0)
    time = np.append(0, np.cumsum(np.repeat(rng.uniform(0.05, 0.3, 10), 2)))
    running = simulator(space(MODES, "0.5, 0, -1, 0"), time, rng.uniform(-1, 1, (21, 2)), holds=holds)
    thetas = np.array([[40, 0.01, 1e-4], [0.01, 1.0, 300], [5, 3.0, 0.2]])
    states = np.concatenate([kept for _, kept in running.windows(thetas, Keep.STATES)])
    for lane, theta in enumerate(thetas):
        assert states[:, :, lane] == pytest.approx(scipy_states(running.samples, theta), abs=1e-7)


@pytest.mark.parametrize(
    ("hold", "steps", "error"), [("cubic", 1, 1e-3), ("cubic", 4, 1e-5), ("zero", 1, 1e-4)]
)
def test_a_dead_time_between_samples_is_approached(space, simulator, hold, steps, error):
    time, inputs = 0.1 * np.arange(30), np.random.default_rng(0).uniform(-1, 1, 30)
    lags = space("a*(u - x), b*(u - v), u", "0, 0, 0", delays="c")
    states = simulator(lags, time, inputs, holds=hold, least_steps=steps).along(
        np.array([8, 1, 0.23]), Keep.STATES
    )
    signal = CubicSpline(time, inputs) if hold == "cubic" else PPoly(inputs[None, :-1], time)

    def rates(t, x):
        u = signal(max(t - 0.23, 0))
        return 8 * (u - x[0]), u - x[1], u

    expected = solve_ivp(
        rates, time[[0, -1]], [0, 0, 0], t_eval=time, rtol=1e-10, atol=1e-12, max_step=0.01
    ).y.T
    # The spline's start is a kink, since the input rests before it.
    assert np.abs(np.diff(states - expected, axis=0)[15:]).max() < error


@pytest.mark.parametrize(
    ("drift", "more", "modes"),
    [
        (MODES, {}, ((0, 1), (2,), (3,))),
        (MODES, {"diffusion": "0, c, 0, 0"}, ()),
        ("v, -x, u^2 - x2, -x3", {}, ()),
        ("v, -x, abs(u) - x2, -x3", {}, ()),
        ("v, -x, max(x2, 0), -x3", {}, ()),
        ("v, -x - sign(v), -x2, -x3", {}, ()),
        ("v, -x, x - x2, -x3", {}, ()),
    ],
)
def test_it_serves_only_separate_linear_modes(space, drift, more, modes):
    assert modes_of(space(drift, "0, 0, 0, 0", **more), ("cubic", "cubic")) == modes
