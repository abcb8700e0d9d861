"""A job computes alike on every processor, and keeps NumPy's warnings to itself."""

import json
import os
import warnings

import llvmlite.binding as llvm
import numpy as np
import pytest

import ctsid
from ctsid.papers import stages
from ctsid.pipelines.demo import PAPER_TERMS, paper_record
from ctsid.runtime.execution import Execution
from ctsid.tracing import machine
from tests.cluster.processes import PlainDask

HOST = machine.vector_bytes()
OTHER = 32 if HOST == 64 else 64
SETTINGS = {"input": "u", "output": "y", "order": 2, "terms": ", ".join(PAPER_TERMS), "method": "two-stage"}
SETTINGS |= {"schedule": "paper", "generations": 3}
OTHER_PROCESSOR = f"""
from ctsid.tracing import machine
machine.vector_bytes = lambda: {OTHER}
if {bool(llvm.get_host_cpu_features().get("avx512f"))}:
    machine._processor = lambda: ("haswell", "")
"""


def answer(**options):
    result = ctsid.identify(paper_record(0, 20), **SETTINGS, **options)
    return [
        each.threshold for each in result.posterior.generations
    ], result.posterior.population.mean.tolist()


@pytest.fixture(scope="module")
def alone():
    return answer(workers=0)


def test_a_worker_with_other_vectors_may_take_over_in_mid_job(tmp_path, monkeypatch, alone):
    (tmp_path / "other_processor.py").write_text(OTHER_PROCESSOR)
    with PlainDask(tmp_path, workers=1) as cluster:
        cluster.wait_for_workers()
        cluster.env["PYTHONPATH"] += f"{os.pathsep}{tmp_path}"
        cluster.env["DASK_DISTRIBUTED__WORKER__PRELOAD"] = "['other_processor']"

        def search_on_another_worker(*arguments, search=stages._search):
            cluster.add_worker()
            cluster.wait_for_workers()
            cluster.workers[0].kill()
            return search(*arguments)

        monkeypatch.setattr(stages, "_search", search_on_another_worker)
        assert answer(scheduler=cluster.address) == alone
        assert "other_processor" in cluster.workers[1].log


@pytest.mark.parametrize("workers", [0, 2])
def test_a_run_keeps_its_vectors_on_another_machine(tmp_path, monkeypatch, alone, workers):
    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(stages, "_search", stop)
        answer(workers=0, run=tmp_path)
    header = json.loads((tmp_path / "run.json").read_text())
    assert header["vector_bytes"] == max(HOST, 32) and header["processor"]
    monkeypatch.setattr(machine, "vector_bytes", lambda: OTHER)
    assert answer(workers=workers) != alone
    assert answer(workers=workers, run=tmp_path) == alone


def overflowed(_, power):
    return float(np.float64(1e300) ** power)


@pytest.mark.parametrize("workers", [0, 2])
def test_numpy_warns_of_nothing_within_a_job(workers):
    execution = Execution(workers=workers)
    with warnings.catch_warnings(action="error", category=RuntimeWarning), execution.pool() as pool:
        found = execution.perform(
            "job", pool, None, lambda run: run.step("powers", lambda w: w.map(overflowed, None, [2, 3]))
        )
    assert found == [np.inf, np.inf]
