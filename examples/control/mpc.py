"""From a CSV file to model predictive control. It needs CasADi and a C compiler.

    python examples/control/mpc.py FOLDER

The controller holds the lower tank's level at a target, and keeps the unmeasured upper one below its brim.
"""

import ctypes
import os
import runpy
import subprocess
import sys
from pathlib import Path
from typing import Any

import casadi as ca
import numpy as np
from rig import DT, Rig, record_experiment

import ctsid

BRIM, MARGIN = 5.0, 0.1
HORIZON = 12
TARGETS = np.repeat([6.0, 4.0], [70, 30])


def identify_and_export(folder: Path) -> None:
    model = Path(__file__).with_name("two_tanks.toml")
    result = ctsid.identify(
        folder / "tanks.csv", time="t", input="pump", output="level", model=model, workers=0
    )
    print(result)
    result.export("casadi", folder / "tanks_model.py", draws=4)
    result.export("c", folder / "tanks.c")
    compiler = os.environ.get("CC", "cc")
    subprocess.run(
        [compiler, "-O2", "-shared", "-fPIC", "tanks.c", "-o", "tanks.so", "-lm"], cwd=folder, check=True
    )


class Estimator:
    """The exported C filter. On a microcontroller, it is a static tanks_Estimator and the same calls."""

    def __init__(self, folder: Path) -> None:
        self._library = ctypes.CDLL(str(folder.absolute() / "tanks.so"))
        self._memory = ctypes.create_string_buffer(
            ctypes.c_size_t.in_dll(self._library, "tanks_estimator_size").value
        )
        self._library.tanks_estimator_start(self._memory, None, None)

    def step(self, time: float, pump: float, level: float = np.nan) -> np.ndarray:
        u, y = (ctypes.byref(ctypes.c_double(value)) for value in (pump, level))
        if self._library.tanks_estimate(self._memory, ctypes.c_double(time), u, y):
            raise RuntimeError("The estimator failed.")
        return np.frombuffer(self._memory, count=2).copy()  # The structure begins with the state.


def controller(model: dict[str, Any], brim: float) -> ca.Function:
    """(state, target, last pump) to the next pump. The brim must hold for each draw of the parameters."""
    step, problem = model["discretised"](DT, steps=1), ca.Opti()
    state, target, last = problem.parameter(2), problem.parameter(), problem.parameter()
    pumps, excess = problem.variable(HORIZON), problem.variable()
    # The brim is a soft limit, since noise may put the estimate above it.
    cost = 2 * ca.sumsqr(ca.diff(ca.vertcat(last, pumps))) + 1e3 * excess
    for draw in model["draws"]:
        x, p = state, list(draw.values())
        for pump in ca.vertsplit(pumps):
            x = step(x, pump, p)
            cost += (model["outputs"](x, pump, p) - target) ** 2 / len(model["draws"])
            problem.subject_to(x[0] <= brim - MARGIN + excess)
    problem.subject_to([problem.bounded(0.05, pumps, 1), excess >= 0])
    problem.minimize(cost)
    problem.solver(
        "ipopt", {"expand": True, "print_time": False}, {"print_level": 0, "sb": "yes", "tol": 1e-4}
    )
    return problem.to_function("controller", [state, target, last], [pumps[0]])


def closed_loop(folder: Path, brim: float = BRIM, targets: np.ndarray = TARGETS) -> np.recarray:
    """The rig starts from levels that the estimator does not know."""
    control = controller(runpy.run_path(str(folder / "tanks_model.py")), brim)
    rig, estimator, pump, log = Rig(0.5, 1.0, seed=2), Estimator(folder), 0.0, []
    for row, target in enumerate(targets):
        estimate = estimator.step(row * DT, pump, rig.measure())
        pump = float(control(estimate, target, pump))
        estimator.step(row * DT, pump)
        log.append((row * DT, target, pump, *rig.levels, estimate[0]))
        rig.run(pump)
    return np.rec.fromrecords(log, names="t,target,pump,upper,level,estimated_upper")


def main(folder: Path) -> np.recarray:
    folder.mkdir(parents=True, exist_ok=True)
    record_experiment(folder / "tanks.csv")
    identify_and_export(folder)
    log = closed_loop(folder)
    np.savetxt(folder / "closed_loop.csv", log, "%.5g", ",", header=",".join(log.dtype.names), comments="")
    settled = (log.t >= 55) & (log.t < 70) | (log.t >= 90)
    tracking, estimation = (log.level - log.target)[settled], (log.estimated_upper - log.upper)[10:]
    print(f"\nRMS error of the settled level: {np.sqrt(np.mean(tracking**2)):.3f}")
    print(f"RMS error of the upper level's estimate: {np.sqrt(np.mean(estimation**2)):.3f}")
    print(f"Highest upper level: {log.upper.max():.2f}, with the brim at {BRIM:g}")
    return log


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "runs/control"))
