"""Runs an FMU in OpenModelica, whose `omc` must be on the PATH. conda-forge has it as `omcompiler`."""

import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import fmpy
import numpy as np

# The import refers to two connectors of the standard library, which `omcompiler` comes without.
RIG = """
package Modelica package Blocks package Interfaces
  connector RealInput = input Real;
  connector RealOutput = output Real;
end Interfaces; end Blocks; end Modelica;

model Rig
  {model} plant;
  parameter Real times[:] = {times};
  {tables}
  Integer row(start = 1, fixed = true);
equation
  when time >= times[pre(row) + 1] then
    row = pre(row) + 1;
  end when;
  {inputs}
end Rig;
"""

SCRIPT = """
loadFile(importFMU("{fmu}")); loadFile("Rig.mo");
simulate(Rig, startTime={start!r}, stopTime={stop!r}, numberOfIntervals={intervals}, tolerance=1e-8,
  outputFormat="csv", variableFilter="plant.({outputs})");
getErrorString();
"""


def simulate(path: Path, time: np.ndarray, inputs: np.ndarray, held: Sequence[bool]) -> np.ndarray:
    """The outputs at each time. An input that is not `held` goes straight from one sample to the next."""
    description = fmpy.read_model_description(path)
    names = {
        causality: [each.name for each in description.modelVariables if each.causality == causality]
        for causality in ("input", "output")
    }
    # One more row, so that the last has a successor.
    times, inputs = np.r_[time, 3 * time[-1] - 2 * time[0]], np.vstack([inputs, inputs[-1:]])
    share = "(time - times[row])/(times[row + 1] - times[row])"
    rig = RIG.format(
        model=f"{description.modelExchange.modelIdentifier}_me_FMU",
        times=_vector(times),
        tables="".join(f"parameter Real u{n}[:] = {_vector(own)};" for n, own in enumerate(inputs.T)),
        inputs="".join(
            f"plant.{name} = u{n}[row]" + f" + (u{n}[row + 1] - u{n}[row])*{share}" * (not held[n]) + ";"
            for n, name in enumerate(names["input"])
        ),
    )
    script = SCRIPT.format(
        fmu=path.absolute(),
        start=float(time[0]),
        stop=float(time[-1] + np.diff(time).mean()),  # An event at the very end would be left out.
        intervals=len(time),
        outputs="|".join(names["output"]),
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "Rig.mo").write_text(rig)
        Path(folder, "run.mos").write_text(script)
        done = subprocess.run(["omc", "run.mos"], cwd=folder, capture_output=True, text=True)
        if "The simulation finished successfully" not in done.stdout:
            raise RuntimeError(f"OpenModelica could not run {path}:\n{done.stdout}{done.stderr}")
        table = np.genfromtxt(Path(folder, "Rig_res.csv"), delimiter=",", names=True)
    # An event has several rows, of which the last holds what follows it.
    rows = np.searchsorted(table["time"], time + 1e-6 * np.diff(time).min()) - 1
    return np.column_stack([table[f"plant{name}"][rows] for name in names["output"]])


def _vector(values: np.ndarray) -> str:
    return "{" + ", ".join(map(repr, values.tolist())) + "}"
