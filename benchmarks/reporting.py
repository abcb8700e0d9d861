"""How long reports take, how large they are, and how closely exported code follows `simulate`.

python -m benchmarks.reporting
"""

import runpy
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from msgspec.structs import replace

import ctsid
from ctsid.data.records import Dataset, Record
from ctsid.pipelines.demo import PAPER_TERMS, paper_record
from ctsid.report.page import write_report
from ctsid.results.base import ModelResult, Result

REPEATS = 3


def lengthened(result: Result, times: int) -> Result:
    """The result with its record repeated. A report's cost does not depend on how well the model fits."""
    assert result.data is not None
    [record] = result.data.records
    inputs, outputs = (np.tile(part, (times, 1)) for part in (record.inputs / 2, record.outputs))
    long = Record(np.arange(len(inputs)) * (record.time[1] - record.time[0]), inputs, outputs)
    return replace(result, data=replace(result.data, records=(long,)))


def print_reports(results: dict[str, Result]) -> None:
    print("| Report | Seconds, warm | Seconds, `ctsid report` | kB |\n|---|---|---|---|")
    for name, result in results.items():
        warm, whole = [], []
        for _ in range(REPEATS):
            start = time.perf_counter()
            page = write_report(replace(result))  # A copy, so that no simulation is remembered.
            warm.append(time.perf_counter() - start)
        for _ in range(REPEATS if result.run else 0):
            start = time.perf_counter()
            subprocess.run(
                [sys.executable, "-m", "ctsid", "report", result.run], check=True, capture_output=True
            )
            whole.append(time.perf_counter() - start)
        command = f"{min(whole):.2f}" if whole else ""
        print(f"| {name} | {min(warm):.2f} | {command} | {len(page.encode()) / 1000:.0f} |")


def in_python(folder: Path, record: Record) -> np.ndarray:
    return runpy.run_path(str(folder / "plant.py"))["simulate"](record.time, record.inputs)


def in_c(folder: Path, record: Record) -> np.ndarray:
    from ctypes import CDLL, c_size_t

    subprocess.run(
        ["gcc", "-O2", "-shared", "-fPIC", "plant.c", "-o", "plant.so", "-lm"], cwd=folder, check=True
    )
    outputs = np.empty_like(record.outputs)
    arrays = record.time.ctypes, record.inputs.ctypes, None, outputs.ctypes
    CDLL(str(folder / "plant.so")).plant_simulate(c_size_t(len(record)), *arrays)
    return outputs


def in_octave(folder: Path, record: Record) -> np.ndarray:
    np.savetxt(folder / "in.txt", np.column_stack([record.time, record.inputs]))
    script = "d = load('in.txt'); y = plant(d(:, 1), d(:, 2:end)); save('-ascii', '-double', 'out.txt', 'y')"
    subprocess.run(["octave", "--no-gui", "--norc", "--no-history", "--eval", script], cwd=folder, check=True)
    return np.loadtxt(folder / "out.txt", ndmin=2)


def print_exports(results: dict[str, ModelResult], folder: Path) -> None:
    """Each export's largest difference from `simulate`, over the output's deviation."""
    test = paper_record(2)
    exports = {
        "python": ("plant.py", sys.executable, in_python),
        "c": ("plant.c", "gcc", in_c),
        "octave": ("plant.m", "octave", in_octave),
    }
    print(f"\n| Model | {' | '.join(exports)} |\n|---|---|---|---|")
    for name, result in results.items():
        expected, cells = np.asarray(result.simulate(test, warmup=0)), []
        for to, (file, program, simulate) in exports.items():
            # A folder each, because a process loads a library of one path only once.
            own = Path(tempfile.mkdtemp(dir=folder))
            result.export(to, own / file)
            if shutil.which(program):
                cells.append(
                    f"{np.abs(simulate(own, test.records[0]) - expected).max() / expected.std():.1e}"
                )
            else:
                cells.append(f"{program} is not installed")
        print(f"| {name} | {' | '.join(cells)} |")


def with_known(data: Dataset, known: dict[str, float], *also: str) -> ModelResult:
    """The paper's equation, made to hold a dead time or a term that its record lacks."""
    return ctsid.identify(data, order=2, terms=[*PAPER_TERMS, *also], fix=known)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, data = Path(name), paper_record(1)
        ode = ctsid.identify(data, order=2, run=folder / "ode")
        narmax = ctsid.narmax(paper_record(1, snr_db=60), lags=2, degree=2, run=folder / "narmax")
        print_reports(
            {
                "ODE, 1,000 samples": ode,
                "ODE, 1,000,000 samples": replace(lengthened(ode, 1000), run=None),
                "NARMAX, 1,000 samples": narmax,
                "NARMAX, 1,000,000 samples": replace(lengthened(narmax, 1000), run=None),
                "Sweep, one case": ctsid.sweep(data, lags=3, run=folder / "sweep"),
            }
        )
        delayed = with_known(data, {"delay(u)": 0.37 * data.dt})
        switching = with_known(data, {"sign(y')": -0.05}, "sign(y')")
        print_exports({"Smooth": ode, "Dead time between samples": delayed, "With `sign`": switching}, folder)


if __name__ == "__main__":
    main()
