"""The cache of kernels, and code for other processors."""

import errno
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest

from ctsid.engine import compiling
from ctsid.tracing import machine

TIME = 0.1 * np.arange(30)


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """An empty cache on disk. Returns the list of the sources that get compiled."""
    sources, compile_ = [], machine.machine_code
    monkeypatch.setenv("CTSID_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(machine, "machine_code", lambda *given: sources.append(given) or compile_(*given))
    yield sources
    compiling.compiled.cache_clear()


@pytest.fixture
def as_a_new_process(space, simulator):
    def check(particles=1, **settings):
        compiling.compiled.cache_clear()
        rates = np.linspace(0.5, 1.5, particles)
        run = simulator(space("-exp(log(a))*x + u", "1", delays="b"), TIME, 0 * TIME, **settings)
        truth = np.exp(-2 * np.outer(rates, TIME)).sum(axis=1)
        assert run.sums(np.outer(rates, [1, 1, 1])).misfits[:, 0] == pytest.approx(truth, rel=1e-4)

    return check


def test_a_second_process_compiles_nothing(fresh, as_a_new_process):
    as_a_new_process()
    as_a_new_process()
    assert len(fresh) == 1


@pytest.mark.parametrize("damage", [lambda code: code[:-100], lambda code: b"", lambda code: code[::-1]])
def test_a_torn_file_is_replaced(fresh, as_a_new_process, tmp_path, damage):
    as_a_new_process()
    [path] = (tmp_path / "kernels").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    as_a_new_process()
    as_a_new_process()
    assert len(fresh) == 2


def test_a_folder_that_cannot_be_written_stops_nothing(fresh, as_a_new_process, tmp_path, caplog):
    (tmp_path / "kernels").touch()
    as_a_new_process()
    as_a_new_process()
    assert len(fresh) == 2 and caplog.text.count("CTSID_CACHE_DIR") == 1


def test_a_full_disk_stops_nothing_and_keeps_no_draft(fresh, as_a_new_process, tmp_path, monkeypatch):
    def write_bytes(path, _):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    as_a_new_process()
    assert not any((tmp_path / "kernels").iterdir())


@pytest.mark.skipif(not llvm.get_host_cpu_features().get("avx2"), reason="it runs x86 code")
@pytest.mark.parametrize(("processor", "size"), [("haswell", 32), ("x86-64", 16)])
def test_narrower_vectors(fresh, as_a_new_process, monkeypatch, method, processor, size):
    monkeypatch.setattr(machine, "_processor", lambda: (processor, ""))
    monkeypatch.setattr(machine, "vector_bytes", lambda: size)
    as_a_new_process(3, method=method)
    as_a_new_process(70, method=method, precision="float32")
    assert "<8 x double>" in fresh[0][0]


@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_a_draft_gives_way_to_the_same_bits(fresh, space, simulator, monkeypatch, method, precision):
    plant = space("v, u - a*sin(x) - b*v*abs(v) + exp(-x^2)", "1, 0", noise="c", colour="b", delays="c")
    thetas = np.random.default_rng(0).uniform(0.2, 0.8, (20, 3))
    run = simulator(plant, TIME, np.sin(TIME), np.cos(TIME), method=method, precision=precision)
    drafted = np.hstack(run.sums(thetas))
    monkeypatch.setattr(compiling, "_STEPS_AS_A_DRAFT", 1)
    assert np.array_equal(np.hstack(run.sums(thetas)), drafted) and np.isfinite(drafted).all()
    assert [finish for _, finish in fresh] == ["draft", "optimised"]


def test_a_kernel_may_be_collected_in_a_cycle(tmp_path):
    """In a process of its own, since the fault is a crash."""
    script = """
import gc, pathlib, sys
from ctsid.tracing.machine import loaded
kernel = loaded(pathlib.Path(sys.argv[1]), [], lambda: "define void @kernel() { ret void }", "draft")
kernel.itself = kernel
del kernel
gc.collect()
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "kernel.o"], check=False).returncode == 0
