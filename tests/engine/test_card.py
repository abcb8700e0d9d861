"""The CUDA back end, as far as a machine without a card can test it."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import ctsid
from ctsid.engine import card
from ctsid.engine.devices import card_batch
from ctsid.engine.kernel import Design
from ctsid.errors import InputError
from ctsid.pipelines.identity import recorded
from ctsid.proposers.settings import Settings


def test_in_the_simulator():
    """Numba decides whether to simulate when it is imported."""
    command = [sys.executable, "-m", "pytest", "-q", str(Path(__file__).with_name("simulated_card.py"))]
    ended = subprocess.run(
        command, env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}, capture_output=True, text=True, timeout=600
    )
    assert ended.returncode == 0, ended.stdout + ended.stderr


@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_a_kernel_compiles_to_ptx(space, precision):
    if find_spec("numba_cuda") is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("the cuda extra is not installed")
    from numba import cuda

    model = space("u - a*tanh(x)", "1", delays="b", diffusion="c", shape="laplace")
    design = Design(model, ("linear",), False, "explicit", 1, precision)
    ptx, _ = cuda.compile_ptx(card.thread_function(design), card.SIGNATURE, cc=(8, 0))
    assert ".entry" in ptx
    assert ("fma.rn.f32" in ptx) == (precision == "float32")
    assert "fma.rn.f64" in ptx
    assert ".local" not in ptx, "A particle's state should stay in registers."


def test_without_the_extra_a_job_is_refused_before_it_is_stored(monkeypatch, tmp_path):
    monkeypatch.setattr(card, "find_spec", lambda _: None)
    monkeypatch.setattr(card, "is_simulated", lambda: False)
    monkeypatch.setattr(card, "why_unavailable", card.why_unavailable.__wrapped__)
    data = {"y": np.exp(-0.1 * np.arange(50))}
    with pytest.raises(InputError, match=r'pip install "\.\[cuda\]"'):
        ctsid.identify(data, output="y", dt=1, device="cuda", run=tmp_path / "run", workers=0)
    assert not (tmp_path / "run").exists()


def test_only_a_card_changes_a_runs_name():
    assert "device" not in recorded("ode", Settings(device="cpu"))
    assert recorded("ode", Settings(device="cuda"))["device"] == "cuda"


def test_a_large_population_is_shared_evenly_among_batches():
    assert [card_batch("cuda", count) for count in (1000, 5000, 100_000)] == [None, 5000, 50_000]
    assert card_batch("cpu", 100_000) is None
