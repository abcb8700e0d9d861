"""The worked example controls the true plant."""

import runpy
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parents[2] / "examples" / "control"


def test_from_a_csv_file_to_predictive_control(tmp_path, monkeypatch, program):
    monkeypatch.setenv("CC", program("gcc"))
    monkeypatch.syspath_prepend(FOLDER)
    example = runpy.run_path(str(FOLDER / "mpc.py"))
    log, brim = example["main"](tmp_path), example["BRIM"]
    assert np.abs(log.level - log.target)[np.r_[55:70, 90:100]].max() < 0.1
    assert np.abs(log.estimated_upper - log.upper)[10:].max() < 0.1
    assert brim - 0.3 < log.upper.max() < brim
    # It is the constraint on the hidden state that keeps the water in.
    assert example["closed_loop"](tmp_path, 100.0, log.target[:10]).upper.max() > brim + 1
