"""How closely each form's FMU follows `simulate`: in FMPy, rebuilt from its source, and in OpenModelica.

python -m benchmarks.fmu [FOLDER]

The fits are stored in the folder, where a second call finds them. OpenModelica's column needs its `omc`:

micromamba create -p /tmp/omc -c conda-forge omcompiler
./run micromamba run -p /tmp/omc .venv/bin/python -m benchmarks.fmu
"""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import fmpy
import numpy as np
from fmpy.validation import validate_fmu
from msgspec.structs import replace
from scipy import signal

import ctsid
from benchmarks import openmodelica
from benchmarks.common import print_table
from ctsid.data.records import Dataset
from ctsid.pipelines.demo import paper_record
from ctsid.pipelines.gallery import NAMES, Example
from ctsid.pipelines.gallery.plants import steps
from ctsid.results.base import ModelResult
from ctsid.results.ode import OdeResult

CHANNELS = {"time": "t", "input": "u", "output": "y"}


def record(system: tuple, dt: float, through: Callable = lambda u: u, late: int = 0) -> dict[str, np.ndarray]:
    rng, time = np.random.default_rng(0), dt * np.arange(800)
    inputs = steps(rng, 800, -2, 2, 4, 40)
    acting = through(np.r_[np.full(late, inputs[0]), inputs[: 800 - late]])
    outputs = signal.lsim(system, acting, time, interp=False)[1]
    return {"t": time, "u": inputs, "y": outputs + 0.01 * outputs.std() * rng.normal(size=800)}


def jobs() -> dict[str, Callable[..., ModelResult]]:
    identify = partial(ctsid.identify, particles=128)
    valve = record(([-4, 2], [7.5, 6.5, 1]), 0.25, lambda u: np.sign(u) * np.clip(np.abs(u) - 0.3, 0, 1.2))
    motor = record(([[-2e4, -500], [500, -2]], [[1e4], [0]], [[0, 1]], [[0]]), 0.01)
    winding = {
        "parameters": {"J": 2e-4},
        "states": {"i": "(u - 2*i - 0.05*y)/1e-4", "y": "(0.05*i - 2e-4*y)/J"},
    }
    discrete = paper_record(1, snr_db=60)
    return {
        "Equation, cubic hold": partial(identify, paper_record(1), order=2),
        "Linear, dead time": partial(
            identify, record(([3], [8, 1]), 0.5, late=12), form="linear", **CHANNELS
        ),
        "Linear, direct gain": partial(identify, record(([1, 3], [2, 1]), 0.1), form="linear", **CHANNELS),
        "Blocks": partial(identify, valve, form="blocks", **CHANNELS),
        "Stiff": partial(identify, motor, model=winding, hold="zero", **CHANNELS),
        **{
            f"Model file: {name}": partial(identify, Example(name).data(0), model=Example(name).path)
            for name in NAMES
        },
        "NARMAX": partial(ctsid.narmax, discrete, terms="y[k-1], y[k-2], u[k-1], y[k-1]*u[k-1]"),
        "NARMAX with u[k]": partial(ctsid.narmax, discrete, terms="y[k-1], y[k-2], u[k], u[k-1]"),
    }


def in_fmpy(result: ModelResult, path: Path, data: Dataset) -> np.ndarray:
    [record] = data.records
    names = [variable.name for variable in fmpy.read_model_description(path).modelVariables]
    inputs, outputs = names[: len(data.input_names)], names[len(data.input_names) :][: len(data.output_names)]
    table = np.rec.fromarrays([record.time, *record.inputs.T], names=["time", *inputs])
    run = fmpy.simulate_fmu(str(path), input=table, output_interval=data.dt or np.diff(record.time).min())
    return np.column_stack([np.interp(record.time, run["time"], run[name]) for name in outputs])


def rebuilt(result: ModelResult, path: Path, data: Dataset) -> np.ndarray:
    """From the source alone."""
    bare = path.with_stem("bare")
    with zipfile.ZipFile(path) as whole, zipfile.ZipFile(bare, "w") as archive:
        for name in whole.namelist():
            if not name.startswith("binaries/"):
                archive.writestr(name, whole.read(name))
    subprocess.run([sys.executable, "-m", "fmpy", "compile", bare], check=True, capture_output=True)
    return in_fmpy(result, bare, data)


def in_openmodelica(result: ModelResult, path: Path, data: Dataset) -> np.ndarray:
    holds = result.model.family.holds if isinstance(result, OdeResult) else ["zero"] * len(data.input_names)
    [record], held = data.records, [hold in ("zero", "impulse") for hold in holds]
    return openmodelica.simulate(path, record.time, record.inputs, held)


def difference(result: ModelResult, path: Path, importer: Callable[..., np.ndarray]) -> str:
    """The largest on the first training record, over the output's deviation."""
    data = replace(result.data, records=result.data.records[:1])
    expected = np.asarray(result.simulate(data, 0))
    return f"{np.max(np.abs(importer(result, path, data) - expected) / expected.std(axis=0)):.1e}"


def rows(folder: Path) -> Iterator[list[object]]:
    for number, (title, job) in enumerate(jobs().items()):
        run, path, cells, problems = folder / f"run-{number}", folder / "plant.fmu", [], []
        result = ctsid.load(run) if run.exists() else job(run=run, workers=0)
        if isinstance(result, OdeResult) and result.model.family.space.events:
            continue  # An FMU cannot hold them.
        for fmi_type in ("co-simulation", None):
            result.export("fmu", path, fmi_type=fmi_type)
            problems += validate_fmu(str(path))
            cells.append(difference(result, path, in_fmpy))
        cells.append(difference(result, path, rebuilt))
        cells.append(difference(result, path, in_openmodelica) if shutil.which("omc") else "no omc")
        yield [title, len(problems), *cells]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print_table(
            "The largest difference from simulate, over the output's deviation",
            [
                "Model",
                "Validation problems",
                "Co-simulation on request",
                "Default export",
                "Rebuilt",
                "OpenModelica",
            ],
            rows(Path(sys.argv[1] if sys.argv[1:] else scratch)),
        )
