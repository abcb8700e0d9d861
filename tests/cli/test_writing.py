"""What an output may replace, and how it fails."""

import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from obstore.store import LocalStore

import ctsid as library
from ctsid.data import locations

STUDY = """
[data.rig]
path = "record.csv"
input = "u"
output = "y"
[[jobs]]
kind = "narmax"
settings.terms = "y[k-1], u[k-1]"
"""


@pytest.fixture
def simulate(ctsid, job, record):
    """Simulates the run `fitted` on fresh.csv, into a file."""
    ctsid(*job, "--workers=0", "--run", "fitted")
    pd.DataFrame({"u": -record[0], "y": -record[1]}).to_csv("fresh.csv", index=False)
    return lambda out, *more, **expected: ctsid(
        "simulate", "fitted", "fresh.csv", "--out", out, *more, **expected
    )


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "out", "mine"),
    [
        ("simulate fitted fresh.csv", "other.csv", "u,y\n1,2\n3,4\n"),
        ("simulate fitted fresh.csv", "like_a_simulation.csv", "y\n1.5\n2\n"),
        ("simulate fitted fresh.csv", "model.toml", '[states]\ny = "u - y"\n'),
        ("export fitted --to=python", "analysis.py", "print('mine')\n"),
        ("export fitted --to=matlab", "plant.m", "disp(1)\n"),
        ("export fitted --to=json", "settings.json", "{}"),
        ("export fitted --to=latex", "thesis.tex", "\\begin{document}"),
        ("report fitted", "index.html", "<p>Mine</p>"),
        ("compare fitted fresh.csv", "index.html", "<p>Mine</p>"),
    ],
)
def test_only_force_replaces_a_file_that_ctsid_did_not_write(ctsid, simulate, command, out, mine):
    Path(out).write_text(mine)
    before = contents()
    assert "--force" in ctsid(*command.split(), "--out", out, status=2).stderr
    assert contents() == before
    ctsid(*command.split(), "--out", out, "--force")
    assert Path(out).read_text() != mine


def test_an_output_is_replaced_wherever_it_has_moved_until_it_is_edited(simulate):
    result, moved = library.load("fitted"), Path("moved.py")
    result.export("python", "plant.py")
    Path("plant.py").rename(moved)
    text = result.export("sympy", moved)
    assert moved.read_text() == text
    moved.write_text(text + "print(equations)\n")
    with pytest.raises(library.InputError, match="--force"):
        result.export("sympy", moved)
    assert moved.read_text() == text + "print(equations)\n"
    assert result.export("sympy", moved, force=True) == moved.read_text()


def test_without_a_record_of_outputs_only_what_loses_nothing_is_written(ctsid, simulate, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("fresh.csv/state").absolute()))
    Path("out.csv").touch()
    simulate("out.csv"), simulate("out.csv")
    assert "--force" in simulate("out.csv", "--bands", status=2).stderr
    assert pd.read_csv("out.csv").shape == (300, 1)
    Path("fitted/report.html").write_text("from another machine")
    ctsid("report", "fitted")
    assert "<html" in Path("fitted/report.html").read_text()


def test_force_replaces_no_store_no_data_and_no_read_only_file(simulate):
    Path("kept.csv").write_text("mine")
    Path("kept.csv").chmod(0o444)
    before = contents()
    for out in ("fitted/run.json", "record.csv", "fresh.csv", "kept.csv"):
        assert "--force" not in simulate(out, "--force", status=2).stderr
    assert contents() == before


def test_no_output_replaces_a_file_of_any_store(ctsid, simulate):
    Path("study.toml").write_text(STUDY)
    [row] = library.campaign("study.toml", run="study", workers=0).rows
    shutil.copytree("fitted", "other")
    shutil.copytree("fitted", "damaged")
    Path("damaged/run.json").write_text("")
    Path("link.json").symlink_to("other/commits/result.json")
    before = contents()
    for out in ("fitted/run.json", "study/table.csv", "fitted/commits/new.csv", "study/cells/new.csv"):
        assert "is part of the run" in simulate(out, status=2).stderr
    for out in (
        "fitted/commits/result.json",
        "other/arrays.zarr/zarr.json",
        "damaged/commits/data.json",
        f"study/{row.cell}/run.json",
        "link.json",
    ):
        assert "is part of the run" in ctsid("export", "fitted", "--to=json", "--out", out, status=2).stderr
    ctsid("report", "fitted", "--out", "other/report.html", status=2)
    ctsid("compare", "fitted", "fresh.csv", "--out", "fitted/report.html", status=2)
    with pytest.raises(library.InputError, match="part of the run"):
        library.load("study").export("json", "study/commits/plan.json")
    assert contents() == before


def test_a_bucket_is_guarded_like_a_folder(simulate, monkeypatch):
    monkeypatch.setattr(
        locations, "_s3_store", lambda bucket, prefix: LocalStore(Path(bucket, prefix).resolve())
    )
    shutil.copytree("fitted", "lab/runs/first")
    shutil.copy("record.csv", "lab")
    assert "part of the run s3://lab/runs/first" in simulate("s3://lab/runs/first/run.json", status=2).stderr
    assert "holds the data" in simulate("s3://lab/record.csv", status=2).stderr
    simulate("s3://lab/runs/first/simulated.csv")
    simulate("s3://lab/runs/first/simulated.csv", "--bands")
    assert pd.read_csv("lab/runs/first/simulated.csv").shape == (300, 5)
    Path("lab/other.csv").write_text("y\n1\n")
    assert "--force" in simulate("s3://lab/other.csv", status=2).stderr
    assert Path("lab/other.csv").read_text() == "y\n1\n"


def test_a_run_may_hold_the_users_own_files_and_other_programs_are_no_stores(simulate):
    Path("theirs").mkdir()
    Path("theirs/run.json").write_text("{}")
    for out in ("fitted/simulated.csv", "theirs/table.csv"):
        simulate(out), simulate(out)
        assert len(pd.read_csv(out)) == 300


def test_the_training_data_is_known_wherever_it_has_gone(simulate):
    Path("record.csv").rename("moved.csv")
    Path("link.csv").symlink_to("moved.csv")
    Path("grown.csv").write_text(Path("moved.csv").read_text() + "1,2\noops,3\n4,5\n")
    before = contents()
    for out in ("moved.csv", "link.csv", "grown.csv"):
        assert "holds the data behind this result" in simulate(out, status=2).stderr
    assert contents() == before


def test_some_rows_of_a_file_with_codes_and_no_header_are_training_data_too(ctsid, record):
    table = np.column_stack(record)
    table[::40, 1] = -999
    np.savetxt("log.json", table)
    options = {"input": "u", "output": "y", "names": "u,y", "rows": "100:200", "missing": -999, "workers": 0}
    result = library.narmax("log.json", terms="y[k-1], u[k-1]", **options)
    with pytest.raises(library.InputError, match="holds the data"):
        result.export("json", "log.json")


def test_the_data_of_a_campaign_or_a_comparison_is_kept(ctsid, simulate):
    Path("study.toml").write_text(STUDY)
    library.campaign("study.toml", run="study", workers=0)
    for name in ("record", "fresh"):
        Path(f"{name}.html").symlink_to(f"{name}.csv")
    before = contents()
    ctsid("report", "study", "--out", "record.html", status=2)
    for out in ("record.html", "fresh.html"):
        ctsid("compare", "fitted", "fresh.csv", "--out", out, status=2)
    assert contents() == before


def test_an_earlier_table_is_not_taken_for_coarse_training_data(ctsid, record):
    np.savetxt("counts.csv", record[1].round(), header="y")
    ctsid("narmax", "counts.csv", "--output=y", "--terms", "y[k-1]", "--workers=0", "--run=fitted")
    for _ in range(2):
        ctsid("simulate", "fitted", "counts.csv", "--out", "out.csv")


def test_a_read_only_file_is_kept_even_from_root(ctsid, simulate):
    for name in ("out.csv", "out.py", "out.html"):
        Path(name).write_text("mine")
        Path(name).chmod(0o444)
    before = contents()
    assert "out.csv is read-only" in simulate("out.csv", status=2).stderr
    ctsid("export", "fitted", "--to=python", "--out=out.py", status=2)
    ctsid("report", "fitted", "--out=out.html", status=2)
    assert contents() == before


def test_a_replaced_file_keeps_its_mode_its_owner_and_the_links_to_it(simulate):
    private = Path("private.csv")
    private.write_text("old")
    private.chmod(0o640)
    owner = (1234, 4321) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(private, *owner)
    Path("link.csv").symlink_to(private)
    simulate("link.csv", "--force")
    status = private.stat()
    assert Path("link.csv").is_symlink() and len(pd.read_csv(private)) == 300
    assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (0o640, *owner)


def test_a_failed_write_leaves_the_old_file_and_no_litter(simulate, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    Path("out.csv").write_text("old")
    before = contents()
    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in simulate("out.csv", "--force", status=2).stderr
    assert contents() == before


@pytest.mark.parametrize("name", ["a\tb.csv", os.fsdecode(b"caf\xe9.csv"), "n" * 251 + ".csv"], ids=range(3))
def test_any_name_that_the_system_takes_is_written(simulate, name):
    simulate(name)
    assert json.loads(simulate(name, "--json").stdout)["out"] == name
    assert len(Path(name).read_text().splitlines()) == 301


def test_a_run_whose_name_is_not_utf_8_is_shown_and_exported(ctsid, simulate):
    name = os.fsdecode(b"caf\xe9")
    Path("fitted").rename(name)
    assert json.loads(ctsid("show", name, "--json").stdout)["run"] == name
    assert json.loads(ctsid("export", name, "--to=json").stdout)["run"] == r"caf\udce9"


def test_an_impossible_name_is_refused_with_the_cause(ctsid, simulate):
    Path("loop.csv").symlink_to("loop.csv")
    long = "n" * 300
    for out, cause in (
        (f"{long}.csv", "too long"),
        (f"new/{long}/out.csv", "too long"),
        ("loop.csv", "symbolic links"),
        ("fresh.csv/out.csv", "Not a directory"),
    ):
        assert cause in simulate(out, status=2).stderr
    assert "too long" in ctsid("report", "fitted", "--out", f"{long}.html", status=2).stderr
    assert "too long" in ctsid("export", "fitted", "--to=c", "--out", f"{long}.c", status=2).stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("arguments", ["--help", "runs . --json", "simulate fitted fresh.csv"])
def test_a_full_standard_output_gives_one_line(simulate, arguments):
    command = [sys.executable, "-m", "ctsid", *arguments.split()]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    [line] = done.stderr.splitlines()
    assert done.returncode == 1 and line.startswith("Error: ") and "No space left" in line


@pytest.mark.parametrize("name", ["a\tb", os.fsdecode(b"caf\xe9")], ids=range(2))
def test_data_may_have_any_name_that_its_disk_or_bucket_takes(ctsid, job, name):
    shutil.copy("record.csv", f"{name}.csv")
    assert "y[k] =" in ctsid(job[0], f"{name}.csv", *job[2:], "--workers=0").stdout
    assert "Rename it" in ctsid(job[0], f"s3://lab/{name}.csv", *job[2:], status=2).stderr
