"""Among a historian's many tags, the few that act are found."""

import numpy as np
import pytest
from scipy.signal import lfilter

import ctsid
from ctsid.proposers.screening import idle_inputs

NAMES = [f"u{n}" for n in range(20)]


def plant(seed, rate, rows=600):
    """The other tags are steps too, or wander slowly."""
    rng = np.random.default_rng(seed)
    inputs = np.repeat(rng.uniform(-1, 1, (rows // 6, len(NAMES))), 6, axis=0)
    inputs[:, 12:] = lfilter([0.1], [1, -0.97], rng.normal(size=(rows, 8)), axis=0)
    y = np.zeros(rows)
    for k in range(rows - 1):
        y[k + 1] = y[k]
        for _ in range(100):
            y[k + 1] += 0.002 * rate(y[k + 1], inputs[: k + 1])
    return dict(zip(NAMES, inputs.T, strict=True)) | {"y": y + 0.01 * rng.standard_normal(rows)}


@pytest.mark.parametrize(
    "effect",
    [
        lambda y, u: 0.3 * u[-1, 7],
        lambda y, u: u[-1, 7] ** 2,
        lambda y, u: y * u[-1, 7],
        lambda y, u: u[max(len(u) - 25, 0), 7],
    ],
    ids=["weak", "square", "product", "late"],
)
def test_an_input_stays_however_it_acts(effect):
    table = plant(0, lambda y, u: u[-1, 3] - 1.5 * y + effect(y, u))
    kept = set(NAMES) - set(idle_inputs(ctsid.read(table, input=NAMES, output="y", dt=0.2)))
    assert {"u3", "u7"} <= kept and len(kept) <= 6


def test_an_input_stays_however_late_it_is_first_moved():
    rng = np.random.default_rng(0)
    inputs = np.repeat(rng.uniform(-1, 1, (600, 10)), 50, axis=0)
    inputs[:25_000, 2], inputs[3000:, 5] = 0.0, 0.0
    y = lfilter([0, 0.1], [1, -0.9], inputs[:, [1, 2, 5]].sum(axis=1)) + 0.02 * rng.normal(size=30_000)
    table = dict(zip(NAMES, inputs.T, strict=False)) | {"y": y}
    kept = set(NAMES[:10]) - set(idle_inputs(ctsid.read(table, input=NAMES[:10], output="y", dt=1.0)))
    assert {"u1", "u2", "u5"} <= kept and len(kept) <= 4


def test_one_pulse_shows_that_an_input_acts():
    rows = np.arange(3000)[:, None] - 300 * np.arange(10)
    inputs = 1.0 * ((rows > 40) & (rows < 150))
    y = lfilter([0, 0.1], [1, -0.9], inputs[:, ::4].sum(axis=1))
    table = dict(zip(NAMES, inputs.T, strict=False)) | {
        "y": y + 0.02 * np.random.default_rng(0).normal(size=3000)
    }
    kept = set(NAMES[:10]) - set(idle_inputs(ctsid.read(table, input=NAMES[:10], output="y", dt=1.0)))
    assert {"u0", "u4", "u8"} <= kept and len(kept) <= 5


def test_no_input_is_lost_among_many_outputs():
    rng = np.random.default_rng(0)
    inputs, noise = np.repeat(rng.uniform(-1, 1, (10, 50)), 20, axis=1)[:, :800], rng.normal(size=800)
    poles = np.exp(-0.1 - 0.02 * np.arange(10))
    outputs = {f"y{n}": lfilter([0, 1 - p], [1, -p], inputs[n]) + 0.02 * noise for n, p in enumerate(poles)}
    table = dict(zip(NAMES, inputs, strict=False)) | outputs
    assert idle_inputs(ctsid.read(table, input=NAMES[:10], output=list(outputs), dt=0.1)) == ()


def test_the_equation_is_found_and_takes_the_same_tables(tmp_path):
    table = plant(1, lambda y, u: u[-1, 3] - 0.7 * u[-1, 7] - y - 0.8 * y**3)
    ctsid.identify(table, input=NAMES, output="y", dt=0.2, hold={"u0": "zero"}, workers=0, run=tmp_path)
    result = ctsid.load(tmp_path)
    assert {term.name for term in result.equations[0].terms} == {"y", "y^3", "u3", "u7"}
    assert "u0" in result.idle_inputs and "Left out" in str(result) and not result.warnings
    assert result.summary()["idle_inputs"] == list(result.idle_inputs)
    for data in (table, ctsid.read(table, input=NAMES, output="y", dt=0.2), result.data):
        assert np.std(result.simulate(data)[:, 0] - table["y"]) < 0.012
