"""The modal table, against the eigenvectors of a chain of masses."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import ctsid
from ctsid.proposers.blocks.modal_table import input_band

STIFFNESS = 1e5 * np.array([[2.0, -1, 0], [-1, 2, -1], [0, -1, 1]])
DAMPING, DT = 1e-4 * STIFFNESS, 1e-3
SENSORS = ["a", "b", "c"]


def shaken(cutoff):
    rng, time = np.random.default_rng(0), DT * np.arange(1500)
    force = signal.lfilter(*signal.butter(8, cutoff, fs=1 / DT), rng.normal(size=len(time)))
    dynamics = np.block([[np.zeros((3, 3)), np.eye(3)], [-STIFFNESS, -DAMPING]])
    moved = signal.lsim((dynamics, 1e5 * np.eye(6)[:, 3:4], np.eye(3, 6), np.zeros((3, 1))), force, time)[1]
    moved += 2e-4 * moved.std() * rng.normal(size=moved.shape)
    return pd.DataFrame({"t (ms)": 1e3 * time, "f": force, **dict(zip(SENSORS, moved.T, strict=True))})


def test_modes_are_given_in_hertz_with_their_shapes(tmp_path):
    options = {"form": "linear", "order": 6, "hold": "linear", "workers": 0, "run": tmp_path / "run"}
    result = ctsid.identify(shaken(50), time="t (ms)", input="f", output=SENSORS, **options)
    squares, vectors = np.linalg.eigh(STIFFNESS)
    for mode, square, vector in zip(result.modal_table, squares, vectors.T, strict=True):
        assert mode.frequency.estimate == pytest.approx(square**0.5 / (2 * np.pi), rel=1e-3)
        assert mode.frequency.q05 < mode.frequency.estimate < mode.frequency.q95
        assert mode.damping.estimate == pytest.approx(1e-4 * square**0.5 / 2, rel=0.03)
        assert [*mode.shape.values()] == pytest.approx(vector / vector[np.argmax(abs(vector))], abs=0.02)
    # The modes lie at 22, 63 and 91 Hz.
    assert [mode.beyond_band for mode in result.modal_table] == [False, False, True]
    text = str(ctsid.load(result.run))
    assert text.count("beyond the input's band") == 1 and "omega1" not in text and "in seconds" not in text
    assert len(text.splitlines()) < 35 and "omega1" in result
    assert len(result.summary()["modal_table"]) == 3 and "shape at a" in result._repr_html_()


def test_a_single_step_excites_every_frequency():
    data = ctsid.read({"u": np.arange(400) > 100, "y": np.arange(400.0)}, input="u", output="y", dt=0.5)
    assert input_band(data) == pytest.approx((0, np.pi / 0.5))


def test_a_channel_may_have_a_parameter_s_name():
    rng, time = np.random.default_rng(0), 0.1 * np.arange(300)
    force = np.repeat(rng.uniform(-1, 1, 60), 5)
    speed = signal.lsim(([4], [1, 0.4, 4]), force, time, interp=False)[1] + 0.01 * rng.normal(size=300)
    table = {"gain1": force, "omega1": speed}
    [mode] = ctsid.identify(
        table, input="gain1", output="omega1", dt=0.1, form="linear", workers=0
    ).modal_table
    assert (mode.frequency.estimate, mode.gain) == pytest.approx((1 / np.pi, 1), rel=0.02)
