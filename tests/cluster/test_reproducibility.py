"""One seed gives one answer to the real ODE job, on any workers and after a kill."""

import io
import pickle

import numpy as np
import pytest

import ctsid
from ctsid.work import Work
from tests.cluster.jobs import OPTIONS, identify_command, outcome_of, until_first_generation
from tests.cluster.processes import Process, bare_environment

SETTINGS = {"order": 2, "seed": 7}
FLAGS = [f"--{name}={value}" for name, value in SETTINGS.items()]


@pytest.fixture(scope="module")
def expected(data):
    return outcome_of(ctsid.identify(data, workers=0, **OPTIONS, **SETTINGS))


@pytest.mark.parametrize("workers", [1, 2])
def test_on_dask_with_checkpoints(data, expected, tmp_path, workers):
    assert outcome_of(ctsid.identify(data, run=tmp_path, workers=workers, **OPTIONS, **SETTINGS)) == expected
    assert outcome_of(ctsid.load(tmp_path)) == expected


class LayoutKeeper(pickle.Pickler):
    """A slice of a column-major array comes back row-major, and then rounds differently on some seeds."""

    def reducer_override(self, value):
        if isinstance(value, np.ndarray) and not value.flags.forc:
            assert value.copy(order="K").flags.c_contiguous, "pickling would transpose this array's layout"
        return NotImplemented


def sent(value):
    LayoutKeeper(wire := io.BytesIO()).dump(value)
    return pickle.loads(wire.getvalue())


@pytest.mark.parametrize(
    ("job", "settings"),
    [
        (ctsid.identify, {"order": 2, "particles": 4096}),
        (ctsid.identify, {"order": 2, "method": "two-stage", "degree": 1}),
        (ctsid.narmax, {}),
        (ctsid.narmax, {"lags": 3, "criterion": "mdl", "noise_lags": 2}),
    ],
)
def test_with_every_task_pickled_as_for_a_remote_cluster(data, monkeypatch, job, settings):
    here = outcome_of(job(data, workers=0, **OPTIONS, **settings))
    plain_map = Work.map
    monkeypatch.setattr(Work, "map", lambda work, *call: sent(plain_map(work, *sent(call))))
    assert outcome_of(job(data, workers=0, **OPTIONS, **settings)) == here


def test_another_seed_is_another_answer(data, expected):
    assert outcome_of(ctsid.identify(data, workers=0, **OPTIONS, order=2, seed=8)) != expected


def test_after_sigkill_and_resume(data, expected, tmp_path):
    run = tmp_path / "run"
    with Process(identify_command(data, run, *FLAGS), tmp_path / "log", bare_environment(tmp_path)) as job:
        until_first_generation(run, job)
    assert not (run / "commits/result.json").exists()
    assert outcome_of(ctsid.resume(run, workers=2)) == expected
