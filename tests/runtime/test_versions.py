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
from ctsid import callee
@njit(cache=True)
def caller(x):
    return callee.times(x)""",
}


@pytest.mark.parametrize(
    ("module", "first"), [("ctsid.caller", "ctsid"), ("ctsid.caller", "numba"), ("ctsid_kernel_0", "ctsid")]
)
def test_a_cached_function_follows_a_change_in_another_file(tmp_path, module, first):
    shutil.copytree(toy.ROOT / "ctsid", tmp_path / "ctsid", ignore=shutil.ignore_patterns("__pycache__"))
    for name, text in (SOURCES | {"ctsid_kernel_0.py": SOURCES["ctsid/caller.py"]}).items():
        (tmp_path / name).write_text(text)

    def value_and_cache_hits():
        script = (
            f"import {first}; from {module} import caller; print(caller(1), len(caller.stats.cache_hits))"
        )
        return subprocess.check_output([sys.executable, "-B", "-c", script], cwd=tmp_path, text=True).split()

    assert value_and_cache_hits() == ["2", "0"]
    (tmp_path / "ctsid/api.py").write_text("# No kernel imports this file.")
    assert value_and_cache_hits() == ["2", "1"]
    (tmp_path / "ctsid/constant.py").write_text("GAIN = 3")
    assert value_and_cache_hits() == ["3", "0"]
