"""Every feature's time and memory: through Python, the CLI and a flow; cold and warm; small and large.

Each figure is a whole new process with one worker thread, from its start to its exit. Cold means empty kernel
caches; warm means the same job again with them filled. Flows go to a Prefect server that is already running.
A cold job's brackets hold its compiles, and a warm one's its share of time in kernels, as `clock.py` counts
them. A warm job that compiled anything is marked. The ratio of cold to warm is in processor time.
"""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.clock import compile_counter, kernel_clock

CHANNELS = {"input": "u", "output": "y", "time": "t"}
TERMS = "y, y', y*u, u"
JOBS: dict[str, tuple[str, dict[str, Any]]] = {
    "prior": ("identify", {"order": 2, "method": "dctm"}),
    "posterior": ("identify", {"order": 2, "terms": TERMS}),
    "many-particles": ("identify", {"order": 2, "terms": TERMS, "particles": 20_000}),
    "auto": ("identify", {}),
    "one-stage": ("identify", {"order": 2, "method": "one-stage"}),
    "two-stage": ("identify", {"order": 2, "method": "two-stage"}),
    "grey-box": ("identify", {"model": "model.toml"}),
    "non-polynomial": ("identify", {"order": 2, "also": "sin(y), tanh(y'), exp(u)"}),
    "two-outputs": ("identify", {"order": 2, "degree": 2, "output": ["y", "z"]}),
    "narmax": ("narmax", {}),
    "sweep": ("sweep", {"lags": 4}),
}
FEATURES = ("read", *JOBS, "campaign", "simulate", "resume", "report")
FILES = {
    "model.toml": """
[parameters]
stiffness = 4
damping = 2
coupling = 1
gain = 2
[states]
y = "speed"
speed = "(coupling*u - stiffness)*y - damping*speed + gain*u"
""",
    "campaign.toml": """
data.record = { path = "record.csv", input = "u", output = "y", time = "t" }
jobs = [{ kind = "ode", settings.order = 2, grid.degree = [2, 3] }, { kind = "narmax", grid.lags = [2, 4] }]
""",
}
_PERIOD = 5000


def write_record(folder: Path, rows: int) -> None:
    """Two systems under one periodic input, so that a long record needs only a short integration."""
    import numpy as np
    import pandas

    from benchmarks.systems import UNSEEN, noisy

    first, rng = UNSEEN["Parametric drive"], np.random.default_rng(0)
    systems = {"y": first, "z": replace(UNSEEN["Softening spring with a bias"], dt=first.dt)}
    inputs = first.signal(first.dt * np.arange(_PERIOD), rng)
    table = {"t": first.dt * np.arange(rows), "u": np.resize(inputs, rows)}
    for name, system in systems.items():
        response = system.response(first.dt * np.arange(3 * _PERIOD), np.tile(inputs, 3), np.zeros(2))
        table[name] = noisy(np.resize(response[_PERIOD : 2 * _PERIOD], rows), 20, 0.0, rng)
    pandas.DataFrame(table).to_csv(folder / "record.csv", index=False, float_format="%.10g")
    for name, text in FILES.items():
        (folder / name).write_text(text)


def command_line(feature: str) -> list[str] | None:
    if feature not in JOBS:
        return {
            "campaign": ["campaign", "campaign.toml", "--run", "run", "--workers", "1"],
            "simulate": ["simulate", "fitted", "record.csv", "--out", "simulated.csv"],
            "resume": ["resume", "fitted"],
            "report": ["report", "fitted", "--out", "report.html"],
        }.get(feature)
    command, settings = JOBS[feature]
    words = [command, "record.csv", "--run", "run", "--workers", "1"]
    for name, value in (CHANNELS | settings).items():
        for each in value if isinstance(value, list) else [value]:
            words += [f"--{name}", str(each)]
    return words


def call(feature: str) -> None:
    import ctsid

    if feature in JOBS:
        command, settings = JOBS[feature]
        getattr(ctsid, command)("record.csv", **CHANNELS | settings, run="run", workers=1)
    else:
        {
            "read": lambda: ctsid.read("record.csv", **CHANNELS),
            "campaign": lambda: ctsid.campaign("campaign.toml", run="run", workers=1),
            "simulate": lambda: ctsid.load("fitted").simulate("record.csv"),
            "resume": lambda: ctsid.resume("fitted"),
            "report": lambda: ctsid.load("fitted").report("report.html"),
        }[feature]()


def child(feature: str, interface: str) -> None:
    """One measurement, in this new process."""
    command = JOBS.get(feature, [feature])[0]
    in_kernel, compiles = kernel_clock(command), compile_counter(command)
    if interface == "python":
        call(feature)
    else:
        from ctsid.__main__ import main

        try:
            main(command_line(feature))
        except SystemExit as end:
            if end.code:
                raise
    # Not getrusage, whose peak starts from the parent's.
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    figures = {"kernel": in_kernel(), "memory": peak, "compiled": compiles()}
    Path("figures.json").write_text(json.dumps(figures))


def measured(
    folder: Path, feature: str, interface: str, cache: str, environment: dict[str, str]
) -> dict[str, float]:
    shutil.rmtree(folder / "run", ignore_errors=True)
    with tempfile.TemporaryDirectory() as empty:
        caches = {"CTSID_CACHE_DIR": empty, "NUMBA_CACHE_DIR": empty} if cache == "cold" else {}
        root = str(Path(__file__).parent.parent)
        began, spent = time.perf_counter(), sum(os.times()[2:4])
        subprocess.run(
            [sys.executable, "-m", "benchmarks.speed", "--child", feature, interface],
            cwd=folder,
            env=os.environ | environment | caches | {"PYTHONPATH": root},
            stdout=subprocess.DEVNULL,
            check=True,
        )
        whole, spent = time.perf_counter() - began, sum(os.times()[2:4]) - spent
    figures = json.loads((folder / "figures.json").read_text())
    return figures | {"seconds": whole, "processor": spent}


def cell(figures: dict[str, float], cache: str) -> str:
    text, share = f"{figures['seconds']:.1f}", figures["kernel"] / figures["seconds"]
    if cache == "cold":
        return f"{text} ({figures['compiled']})"
    return f"{text} ({share:.0%})" + " compiled" * bool(figures["compiled"])


def table_rows(
    folder: Path, rows: int, options: argparse.Namespace, server: dict[str, str]
) -> Iterator[list[Any]]:
    import ctsid

    write_record(folder, rows)
    if {"simulate", "resume", "report"} & set(options.features):
        ctsid.identify(folder / "record.csv", **CHANNELS, order=2, terms=TERMS, run=folder / "fitted")
    for feature in options.features:
        cells, peak, spent = [], 0.0, {}
        for interface, cache in itertools.product(options.interfaces, options.caches):
            has_flow = feature in JOBS or feature in ("campaign", "resume")
            if (interface == "cli" and not command_line(feature)) or (interface == "flow" and not has_flow):
                cells.append("")
                continue
            environment = server if interface == "flow" else {}
            figures = measured(folder, feature, interface, cache, environment)
            if cache == "warm" and figures["compiled"]:  # The first job of its kind has filled the caches.
                figures = measured(folder, feature, interface, cache, environment)
            cells.append(cell(figures, cache))
            peak, spent[interface, cache] = max(peak, figures["memory"]), figures["processor"]
        both = [each for each in options.interfaces if {(each, "cold"), (each, "warm")} <= spent.keys()]
        ratios = ", ".join(f"{spent[each, 'cold'] / spent[each, 'warm']:.1f}×" for each in both)
        yield [feature, *cells, ratios, f"{peak:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", nargs="+", choices=FEATURES, default=FEATURES)
    parser.add_argument(
        "--interfaces", nargs="+", choices=["python", "cli", "flow"], default=["python", "cli", "flow"]
    )
    parser.add_argument("--caches", nargs="+", choices=["cold", "warm"], default=["cold", "warm"])
    parser.add_argument("--rows", nargs="+", type=int, default=[1000, 100_000, 1_000_000])
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        child(*options.child)
        return
    from benchmarks.common import print_table
    from ctsid.runtime import temporary_server

    with tempfile.TemporaryDirectory() as scratch:
        server = {"PREFECT_HOME": str(Path(scratch) / "prefect"), "DO_NOT_TRACK": "1"}
        if "flow" in options.interfaces:
            address, credentials = temporary_server.start(Path(server["PREFECT_HOME"]), server)
            server |= {"PREFECT_API_URL": address, "PREFECT_API_AUTH_STRING": credentials}
        columns = [f"{interface}, {cache}" for interface in options.interfaces for cache in options.caches]
        for rows in options.rows:
            folder = Path(scratch) / str(rows)
            folder.mkdir()
            title = f"{rows:,} samples: seconds"
            print_table(
                title,
                ["Feature", *columns, "Cold over warm", "Peak MB"],
                table_rows(folder, rows, options, server),
            )


if __name__ == "__main__":
    main()
