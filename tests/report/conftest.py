"""Small real results of every kind, made once."""

import os
import shutil

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.integrate import solve_ivp
from scipy.signal import lfilter, lsim

import ctsid
from ctsid.pipelines.demo import paper_record
from ctsid.pipelines.gallery import Example

# Each would be markup, a formula, mathematics, or the end of a comment or a string somewhere.
AWKWARD_OUTPUTS = ["<b>x</b>", "$a$ */ a_b%"]
AWKWARD_INPUTS = ["=1+1", "line\nbreak \"'\\"]


CAMPAIGN = """
[data."<b>x</b>"]
path = "record.csv"
input = "u"
output = "y"
rows = "0:700"
validation = { rows = "700:" }

[[jobs]]
kind = "narmax"
settings = { criterion = "mdl", degree = 1 }
grid = { lags = [1, 2, 900], seed = [0, 1] }
"""


@pytest.fixture(scope="session")
def program():
    """Finds a program. Its absence skips the test, except in CI."""

    def find(name):
        path = shutil.which(name)
        if path is None:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is not installed")
        return path

    return find


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="session")
def ode(stored):
    """The paper's example, with its terms selected."""
    return ctsid.identify(paper_record(1), order=2, workers=0, run=stored / "ode")


@pytest.fixture(scope="session")
def two_stage():
    """By the paper's method, whose particles have unequal weights."""
    return ctsid.identify(paper_record(1, samples=300), order=2, degree=1, method="two-stage", workers=0)


@pytest.fixture(scope="session")
def narmax(stored):
    terms = "y[k-1], y[k-2], u[k-1], u[k-2], y[k-1]*u[k-1], e[k-1]"
    return ctsid.narmax(paper_record(1, snr_db=60), terms=terms, workers=0, run=stored / "narmax")


@pytest.fixture(scope="session")
def sweep(stored):
    grid = {"swarm_size": (4, 10), "iterations": 30, "criterion": ("aic", "mdl")}
    return ctsid.sweep(paper_record(1), lags=3, workers=0, run=stored / "sweep", **grid)


@pytest.fixture(scope="session")
def tanks():
    """A grey box: a hidden state, a limit that is reached, a root, a sensor offset and stepped inputs."""
    rng = np.random.default_rng(0)
    time = np.arange(300.0)
    pump = np.repeat(rng.uniform(0.3, 1.6, 15), 20)

    def rates(t, x):
        upper, lower = np.sqrt(np.clip(x, 0, [4.0, np.inf]))
        filling = 0.5 * pump[int(t)] - 0.3 * upper
        return min(filling, 0) if x[0] >= 4 else filling, 0.3 * upper - 0.2 * lower

    level = solve_ivp(rates, (0, time[-1]), [1.0, 2.0], t_eval=time, max_step=0.2).y[1]
    model = {
        "states": {
            "upper": {"rate": "0.5*pump - k1*sqrt(upper)", "initial": 1.0, "min": 0.0, "max": "brim"},
            "lower": {"rate": "k1*sqrt(upper) - alpha*sqrt(lower)", "initial": 2.0},
        },
        "parameters": {"k1": 0.28, "alpha": 0.21, "brim": {"fixed": 4.0}},
        "outputs": {"level (cm)": "10*lower"},
    }
    data = {"pump": pump, "level (cm)": 10 * level + 3 + 0.2 * rng.standard_normal(300)}
    known = {"fix": {"offset(level (cm))": 3.0}, "forbid": "delay(pump)"}
    return ctsid.identify(
        data, input="pump", output="level (cm)", dt=1.0, model=model, hold="zero", workers=0, **known
    )


@pytest.fixture(scope="session")
def awkward_data():
    """Two coupled lags far from zero, with two inputs and names that must stay text."""
    rng = np.random.default_rng(1)
    inputs = lfilter([0.3], [1, -0.7], rng.standard_normal((2, 300)))
    first = lfilter([0, 0.1], [1, -0.9], inputs[0])
    second = lfilter([0, 0.2], [1, -0.8], first + inputs[1])
    outputs = np.array([first + 20, second]) + 0.01 * rng.standard_normal((2, 300))
    columns = dict(zip(AWKWARD_INPUTS + AWKWARD_OUTPUTS, [inputs[0] + 5, inputs[1], *outputs], strict=True))
    data = ctsid.read(columns, input=AWKWARD_INPUTS, output=AWKWARD_OUTPUTS, dt=0.1)
    # Reading folds the line break away, but a Dataset that a caller builds can still hold one.
    return replace(data, input_names=tuple(AWKWARD_INPUTS))


@pytest.fixture(scope="session")
def awkward_ode(awkward_data, stored):
    return ctsid.identify(awkward_data, order=1, degree=1, hold="linear", workers=0, run=stored / "awkward")


@pytest.fixture(scope="session")
def awkward_narmax(awkward_data):
    return ctsid.narmax(awkward_data, lags=2, degree=2, criterion="mdl", preprocessing="pp2", workers=0)


@pytest.fixture(scope="session")
def servo():
    """A grey box with every function, dry friction, a quotient and the input's derivatives."""
    time = np.linspace(0, 8, 161)
    wobble = (
        "0.1*tanh(v)*cos(x) + 0.05*exp(-abs(v))/(2 + u^2) - 0.02*log(1 + x^2) + 0.1*min(max(u, -0.3), 0.3)"
    )
    rate = f"u + 0.2*u' + 0.01*u'' - omega*sin(x) - 0.8*v - 0.05*sign(v) + {wobble} - 0.01*(2 + cos(x))^1.5"
    model = {"states": {"x": "v", "v": rate}, "parameters": {"omega": 2.0}, "outputs": {"y": "x + 0.1*u"}}
    data = {"t": time, "u": np.sin(2 * time), "y": 0.5 * np.sin(2 * time - 2.3) + 0.01 * np.cos(91 * time**2)}
    known = {"fix": {"delay(u)": 0.125}, "forbid": "offset(y)", "particles": 64, "generations": 3}
    return ctsid.identify(data, input="u", output="y", time="t", model=model, workers=0, **known)


@pytest.fixture(scope="session")
def stiff_motor():
    """The winding is 200 times as quick as the log."""
    rng, time = np.random.default_rng(0), 0.01 * np.arange(300)
    volts = np.repeat(rng.uniform(-10, 10, 15), 20)
    speed = lsim(([[-2e4, -500], [500, -2]], [[1e4], [0]], [[0, 1]], [[0]]), volts, time, interp=False)[1]
    states = {"i": "(u - 2*i - 0.05*y)/1e-4", "y": "(0.05*i - b*y)/J"}
    model = {"parameters": {"J": {"guess": 2e-4, "min": 0}, "b": {"guess": 1e-4, "min": 0}}, "states": states}
    data, options = {"u": volts, "y": speed + rng.normal(size=300)}, {"hold": "zero", "particles": 64}
    return ctsid.identify(data, input="u", output="y", dt=0.01, model=model, workers=0, **options)


@pytest.fixture(scope="session")
def cell():
    """A discharging battery: an integrator, a direct path, a noisy input and a long fraction."""
    example = Example("battery")
    return ctsid.identify(example.data(0), model=example.model, workers=0)


@pytest.fixture(scope="session")
def growth():
    """Logistic growth: no input, uneven time, gaps, and log-normal noise."""
    rng = np.random.default_rng(2)
    time = np.sort(rng.uniform(0, 10, 60))
    size = 50 / (1 + 24 * np.exp(-0.9 * time)) * np.exp(0.03 * rng.standard_normal(60))
    size[[7, 30]] = np.nan
    data, options = {"t": time, "N": size}, {"order": 1, "terms": "N, N^2", "noise": "lognormal"}
    return ctsid.identify(data, output="N", time="t", forbid="offset(N)", workers=0, **options)


@pytest.fixture(scope="session")
def disturbed():
    """A lag that a white disturbance pushes about."""
    rng = np.random.default_rng(3)
    u = np.repeat(rng.uniform(-1, 1, 30), 20)
    y = lfilter([0, 1], [1, -0.9], 0.2 * u + 0.05 * rng.standard_normal(600))
    data = {"u": u, "y": y + 0.02 * rng.standard_normal(600)}
    options = {"order": 1, "terms": "y, u", "hold": "zero", "white": True, "process_noise": True}
    return ctsid.identify(data, input="u", output="y", dt=0.1, workers=0, **options)


@pytest.fixture(scope="session")
def campaign(stored):
    np.savetxt(stored / "record.csv", _columns(paper_record(1, 60)), delimiter=",", header="u,y", comments="")
    (stored / "study.toml").write_text(CAMPAIGN)
    return ctsid.campaign(stored / "study.toml", run=stored / "campaign", workers=0)


def _columns(data):
    return np.hstack([data.records[0].inputs, data.records[0].outputs])
