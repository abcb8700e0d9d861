"""Makes the archive of small runs that later versions must still open.

Run it with the release on the path, and name the archive after that release:

    PYTHONPATH=RELEASE_CHECKOUT python tests/released/make_runs.py tests/released/VERSION.tar.xz

The archive holds the synthetic records under data/, the runs under runs/, and in expected.json each job's
arguments and what the release gave for it. An archive is never made again once its release is out.
"""

import json
import shutil
import sys
import tarfile
import tempfile
from contextlib import chdir, suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy import signal
from scipy.integrate import solve_ivp

import ctsid
from ctsid.runtime.commits import Commits

ROWS, DT = 300, 0.1
TIME = DT * np.arange(ROWS)
SISO = {"input": "u", "output": "y", "time": "t"}
FEW = {"particles": 64}

TANK = """\
[parameters]
gain = 1
drain = { guess = 0.5, min = 0 }
top = { guess = 1.5, min = 0 }

[states.level]
rate = "gain*u - drain*level"
max = "top"
candidates = "1, level^2, level*u"

[outputs]
y = "level"
"""

STUDY = """\
[data.rig]
path = "plain.csv"
input = "u"
output = "y"
time = "t"
rows = "0:220"
validation.rows = "220:"

[[jobs]]
kind = "ode"
settings = { order = 2, degree = 2, particles = 64 }

[[jobs]]
kind = "narmax"
settings = { degree = 2 }
grid.lags = [2, 3]
"""


def smooth_input(rng):
    pulsatances, phases = np.linspace(0.3, 4, 12), rng.uniform(0, 2 * np.pi, 12)
    return lambda t: 0.3 * np.sin(np.multiply.outer(t, pulsatances) + phases).sum(axis=-1)


def states(rate, start):
    return solve_ivp(rate, (0, TIME[-1]), start, t_eval=TIME, rtol=1e-8, atol=1e-10, max_step=DT / 2).y


def noisy(rng, clean, share=0.02, colour=0.0):
    noise = signal.lfilter([1], [1, -colour], rng.standard_normal(ROWS))
    return clean + share * clean.std() * noise / noise.std()


def plain(rng):
    u = smooth_input(rng)
    y = states(lambda t, x: [x[1], -2 * x[0] - 1.5 * x[1] + 2 * u(t) + 0.8 * x[0] * u(t)], [0, 0])[0]
    return {"u": u(TIME), "y": noisy(rng, y)}


def delayed(rng):
    u = smooth_input(rng)
    y = states(lambda t, x: -x - 0.8 * x**3 + 2 * u(max(t - 0.73, 0)), [0])[0]
    return {"u": u(TIME), "y": noisy(rng, y, colour=0.8) + 0.6}


def coupled(rng):
    u = smooth_input(rng)
    a, b = states(lambda t, x: [-x[0] + 2 * u(t), 1.5 * x[0] - 0.7 * x[1] - 0.4 * x[0] * x[1]], [0.2, 0])
    return {"u": u(TIME), "a": noisy(rng, a), "b": noisy(rng, b)}


def stepped(rng):
    u = np.repeat(rng.uniform(-1, 1, ROWS // 10), 10)
    y = signal.lsim(([1.5, 3], [1, 1.2, 4]), u, TIME, interp=False)[1]
    return {"u": u, "y": noisy(rng, y)}


def unstable(rng):
    """y' = 0.8 y + u, which only its controller holds."""
    reference = smooth_input(rng)
    y = states(lambda t, x: 0.8 * x + 3 * (reference(t) - x), [0])[0]
    return {"u": 3 * (reference(TIME) - y), "y": noisy(rng, y, share=0.01)}


def tank(rng):
    u, level, y = smooth_input(rng), 0.0, []
    for moment in np.arange(ROWS * 100) * DT / 100:
        y.append(level)
        level = min(level + DT / 100 * (1.5 * (u(moment) + 0.6) - 0.6 * level - 0.2 * level**2), 1.3)
    return {"u": u(TIME) + 0.6, "y": noisy(rng, np.array(y[::100]))}


def valve(rng):
    u = np.repeat(rng.uniform(-1, 1, ROWS // 6), 6)
    y = signal.lsim(([2], [1, 2]), u - np.clip(u, -0.3, 0.3), TIME, interp=False)[1]
    return {"u": u, "y": noisy(rng, y)}


def loaded(rng):
    u, load = np.repeat(rng.uniform(-1, 1, ROWS // 10), 10), 0.3 * rng.standard_normal(ROWS)
    return {"u": u, "y": noisy(rng, signal.lsim(([2], [1, 1]), u + load, TIME, interp=False)[1])}


def one_step(rng):
    u = 1.0 * (TIME > 3)
    return {"u": u, "y": noisy(rng, signal.lsim(([2], [2, 1]), u, TIME, interp=False)[1])}


def sampled(rng):
    u, e, y = rng.uniform(-1, 1, ROWS), 0.03 * rng.standard_normal(ROWS), np.zeros(ROWS)
    for k in range(2, ROWS):
        y[k] = 0.6 * y[k - 1] + u[k - 1] + 0.4 * u[k - 2] ** 2 + e[k] + 0.6 * e[k - 1]
    return {"u": u, "y": y}


PAPER = {**SISO, "order": 2, "degree": 2}
JOBS = {
    "delay": ("identify", delayed, {**SISO, **FEW, "order": 1}),
    "two-outputs": ("identify", coupled, {**SISO, **FEW, "output": ["a", "b"], "order": 1, "degree": 2}),
    "zero-hold": ("identify", stepped, {**SISO, **FEW, "order": 2, "degree": 1, "hold": "zero"}),
    "unstable": ("identify", unstable, {**SISO, **FEW, "order": 1, "degree": 1}),
    "model-file": ("identify", tank, {**SISO, **FEW, "model": "data/tank.toml"}),
    "linear": ("identify", stepped, {**SISO, **FEW, "form": "linear"}),
    "blocks": ("identify", valve, {**SISO, **FEW}),
    "disturbed": ("identify", loaded, {**SISO, **FEW, "order": 1, "process_noise": True}),
    "rivals": ("identify", one_step, {**SISO, **FEW, "order": [1, 2]}),
    "two-stage": ("identify", plain, {**PAPER, **FEW, "method": "two-stage", "generations": 6}),
    "dctm": ("identify", plain, {**PAPER, "method": "dctm"}),
    "narmax": ("narmax", sampled, {**SISO, "lags": 2, "degree": 2}),
    "sweep": ("sweep", sampled, {**SISO, "lags": 2, "swarm_size": 10, "iterations": 30, "seeds": [0, 1]}),
}
UNFINISHED = {
    "unfinished-ode": ("identify", plain, {**SISO, **FEW, "order": [1, 2], "degree": 2}),
    "unfinished-narmax": ("narmax", sampled, {**SISO, "lags": 3, "degree": 2}),
}
STOP_AFTER = {
    "unfinished-ode": ("steps", "order selection"),
    "unfinished-narmax": ("stages", "one-step search"),
}


def write_record(path, system, seed):
    columns = {"t": TIME, **system(np.random.default_rng(seed))}
    Path(path).parent.mkdir(exist_ok=True)
    table = np.column_stack(list(columns.values()))
    np.savetxt(path, table, fmt="%.6g", delimiter=",", header=",".join(columns), comments="")
    return path


def findings(result, system):
    found = {"summary": result.summary()}
    if hasattr(result, "simulate"):
        # A free run of the unstable plant magnifies rounding, so that record is short.
        fresh = {"data": f"data/{system.__name__}-fresh.csv", "rows": ":70" if system is unstable else None}
        simulated = {warmup: result.simulate(**fresh, warmup=warmup).round(7).tolist() for warmup in (50, 0)}
        found |= {"fresh": fresh, "simulated": simulated}
    return found


def stopped_after(prefix):
    """As Ctrl-C would, just after the first commit whose name starts like this."""
    commit = Commits.commit

    def commit_and_stop(self, name, kind, value):
        stored = commit(self, name, kind, value)
        if name[: len(prefix)] == prefix:
            raise KeyboardInterrupt
        return stored

    return patch.object(Commits, "commit", commit_and_stop)


def make():
    for system in (plain, delayed, coupled, stepped, unstable, tank, valve, loaded, one_step, sampled):
        write_record(f"data/{system.__name__}.csv", system, seed=0)
        write_record(f"data/{system.__name__}-fresh.csv", system, seed=1)
    Path("data/tank.toml").write_text(TANK)
    Path("data/study.toml").write_text(STUDY)

    expected = {}
    for name, (function, system, options) in (JOBS | UNFINISHED).items():
        arguments = {"data": f"data/{system.__name__}.csv", "run": f"runs/{name}", **options}
        if name in UNFINISHED:
            with stopped_after(STOP_AFTER[name]), suppress(KeyboardInterrupt):
                getattr(ctsid, function)(**arguments, workers=0)
            assert not Path(f"runs/{name}/commits/result.json").exists()
            result = ctsid.resume(shutil.copytree(f"runs/{name}", f"resumed/{name}"), workers=0)
        else:
            result = getattr(ctsid, function)(**arguments, workers=0)
        print(f"== {name}\n{result}", flush=True)
        expected[name] = {"function": function, "arguments": arguments, **findings(result, system)}

    arguments = {"fitted": "runs/disturbed", "run": "runs/design", "rows": 60, "candidates": 64}
    expected["design"] = {"arguments": arguments, "summary": ctsid.design(**arguments, workers=0).summary()}

    campaign = ctsid.campaign("data/study.toml", run="runs/campaign", workers=0)
    cells = {row.cell: findings(ctsid.load(f"runs/campaign/{row.cell}"), plain) for row in campaign.rows}
    expected["campaign"] = {"summary": campaign.summary(), "cells": cells}

    arguments = {"folder": "incoming", "run": "runs/refit", **SISO, **FEW, "order": 2, "degree": 2}
    for seed, day in enumerate(("monday", "tuesday"), 2):
        write_record(f"incoming/{day}.csv", plain, seed)
        refit = ctsid.refit(**arguments, workers=0)
    fit = findings(ctsid.load(refit.run), plain)
    expected["refit"] = {"arguments": arguments, "summary": refit.summary(), "fit": fit}
    print(f"== campaign\n{campaign}\n== refit\n{refit}")
    Path("expected.json").write_text(json.dumps(expected))


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    archive = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        make()
        with tarfile.open(archive, "w:xz", preset=9) as tar:
            for name in ("data", "incoming", "runs", "expected.json"):
                tar.add(name, filter=anonymous)
