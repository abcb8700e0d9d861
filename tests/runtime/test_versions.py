"""Which versions made a run, and that an update never runs the old arithmetic."""

import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest

import ctsid
from tests.cluster.processes import PlainDask
from tests.runtime import toy


def test_a_run_records_its_versions(start, tmp_path):
    start(tmp_path)
    recorded = json.loads((tmp_path / "run.json").read_text())["versions"]
    assert recorded.pop("python") == sys.version.split()[0]
    assert recorded == {name: version(name) for name in ("ctsid", "numpy", "scipy", "numba", "llvmlite")}
    assert recorded["ctsid"] == ctsid.__version__ and not (tmp_path / "commits/versions").exists()


@pytest.mark.parametrize(("began", "told"), [({"numpy": "1.0"}, "numpy 1.0 (here"), (None, "other versions")])
def test_going_on_with_other_versions_is_told_and_recorded(start, tmp_path, caplog, began, told):
    start(tmp_path)
    header = json.loads((tmp_path / "run.json").read_text())
    own = header.pop("versions")
    (tmp_path / "run.json").write_text(json.dumps(header | ({"versions": own | began} if began else {})))
    ctsid.load(tmp_path), start(tmp_path)
    assert not caplog.text
    (tmp_path / "commits/result.json").unlink()
    ctsid.resume(tmp_path, workers=0)
    [marker] = tmp_path.glob("commits/versions/*")
    assert told in caplog.text and json.loads(marker.read_text())["commit"]["value"] == own


def test_workers_with_another_library_are_named(start, tmp_path, caplog):
    # Found before the real package's metadata, by the worker alone.
    (tmp_path / "llvmlite-0.0.1.dist-info").mkdir()
    (tmp_path / "llvmlite-0.0.1.dist-info/METADATA").write_text("Name: llvmlite\nVersion: 0.0.1\n")
    with PlainDask(tmp_path, workers=0) as cluster:
        cluster.env["PYTHONPATH"] += f"{os.pathsep}{tmp_path}"
        cluster.add_worker()
        cluster.wait_for_workers()
        start(execution={"scheduler": cluster.address})
    assert "Dask workers have llvmlite 0.0.1" in caplog.text


SOURCES = {
    "ctsid/constant.py": "GAIN = 2",
    "ctsid/callee.py": "from numba import njit\nfrom .constant import GAIN\ntimes = njit(lambda x: GAIN * x)",
    "ctsid/caller.py": """from numba import njit
from ctsid import (
    callee,
)
from ctsid.numba_cache import cached
@cached(njit)
def caller(x):
    return callee.times(x)""",
}
CALL = "from ctsid.caller import caller; print(caller(1), len(caller.stats.cache_hits))"


@pytest.fixture
def in_a_copy(tmp_path):
    """Runs a script on a copy of the package, and returns the words that it prints."""
    shutil.copytree(toy.ROOT / "ctsid", tmp_path / "ctsid", ignore=shutil.ignore_patterns("__pycache__"))
    for name, text in SOURCES.items():
        (tmp_path / name).write_text(text)

    def run(script, **variables):
        command, env = [sys.executable, "-B", "-c", script], os.environ | variables
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True).split()

    return run


def test_a_cached_function_follows_a_change_in_another_file(tmp_path, in_a_copy):
    assert in_a_copy(CALL) == ["2", "0"]
    (tmp_path / "ctsid/api.py").write_text("# No kernel imports this file.")
    assert in_a_copy(CALL) == ["2", "1"]
    (tmp_path / "ctsid/constant.py").write_text("GAIN = 3")
    assert in_a_copy(CALL) == ["3", "0"]


def test_numba_needs_no_folder_to_write_in_and_is_left_as_it_is(tmp_path, in_a_copy):
    for folder in ("ctsid", "ctsid/excitation", "ctsid/discrete/subsets"):
        (tmp_path / folder / "__pycache__").touch()
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(tmp_path / "ctsid/api.py"))
    script = f"""{CALL}
import ctsid.excitation.information, ctsid.excitation.envelopes, ctsid.discrete.subsets.exact
from numba.core.caching import CacheImpl
print(CacheImpl.__init__.__module__)"""
    assert in_a_copy(script, **nowhere) == ["2", "0", "numba.core.caching"]


def test_numba_needs_no_room_on_the_disk(in_a_copy):
    full = "import resource, numba; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert in_a_copy(f"{full}; {CALL}") == ["2", "0"]


def test_a_kernel_is_named_after_every_source_that_it_reads(tmp_path, in_a_copy):
    script = "from ctsid.engine.compiling import kernel_path; print(kernel_path(None, '.o').name)"
    before = in_a_copy(script)
    (tmp_path / "ctsid/api.py").write_text("# No kernel imports this file.")
    assert in_a_copy(script) == before
    with (tmp_path / "ctsid/data/holds.py").open("a") as file:
        file.write("HOLD_DEGREE['zero'] = 1\n")
    assert in_a_copy(script) != before
