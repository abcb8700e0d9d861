"""How often the 90% bands of predictions and states hold the truth, and how fast they come.

python -m benchmarks.estimation [--records N] [--only WORD]

Each trial fits one record and is scored on another, which starts elsewhere. The truth comes from Heun's
method in NumPy, in fine steps, and shares no code with ctsid.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.signal import lfilter

import ctsid
from benchmarks.common import print_table

HORIZONS = (1, 10, 50)
DT, _SUBSTEPS = 0.1, 20
_LONG = 1_000_000


@dataclass(frozen=True)
class Plant:
    rates: Callable[[np.ndarray, np.ndarray], list[np.ndarray]]
    output: Callable[[np.ndarray], np.ndarray]
    states: tuple[str | None, ...]
    """Their names in the fitted model. None for one that it does not report."""
    fit: dict[str, Any]
    diffusion: tuple[float, ...] = ()
    sensor: float = 0.03
    colour: float = 0.0
    level: float = 0.0
    """Of the input, which moves within one of this."""
    start: float = 0.0
    """Of the states, which begin within a half of this."""
    job: Callable[..., Any] = field(default=ctsid.identify)

    def records(self, seed: int, count: int, rows: int = 600) -> list[dict[str, np.ndarray]]:
        """With the noise-free output as "clean", and the states as "x"."""
        rng, h = np.random.default_rng(seed), DT / _SUBSTEPS
        u = self.level + np.repeat(rng.uniform(-1, 1, (rows // 15 + 1, count)), 15, axis=0)[:rows]
        x = self.start + rng.uniform(-0.5, 0.5, (len(self.states), count))
        sizes, path = np.reshape(self.diffusion or [0.0] * len(x), (-1, 1)) * h**0.5, []
        for push in u:
            path.append(x)
            for shock in sizes * rng.standard_normal((_SUBSTEPS, *x.shape)):
                slope = np.array(self.rates(x, push))
                x = x + shock + h / 2 * (slope + self.rates(x + h * slope + shock, push))
        states = np.stack(path, axis=1)
        clean = self.output(states)
        noise = lfilter(
            [1], [1, -self.colour], self.sensor * rng.standard_normal((rows + 200, count)), axis=0
        )
        return [
            {"u": u[:, n], "y": clean[:, n] + noise[200:, n], "clean": clean[:, n], "x": states[:, :, n].T}
            for n in range(count)
        ]

    def fitted(self, record: dict[str, np.ndarray]) -> Any:
        return self.job(measured(record), input="u", output="y", dt=DT, workers=0, **self.fit)


def measured(record: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {"u": record["u"], "y": record["y"]}


def _duffing(x: np.ndarray, u: np.ndarray) -> list[np.ndarray]:
    return [x[1], u - x[0] - 0.4 * x[1] - x[0] ** 3]


def _tanks(x: np.ndarray, u: np.ndarray) -> list[np.ndarray]:
    upper, lower = np.sqrt(x.clip(0))
    return [0.5 * u - 0.6 * upper, 0.6 * upper - 0.5 * lower]


def _tank_file(**noise: str) -> dict[str, Any]:
    states = {
        "upper": {"rate": "0.5*u - a*sqrt(upper)", "initial": 3.0, **noise},
        "lower": {"rate": "a*sqrt(upper) - b*sqrt(lower)", "initial": 3.0},
    }
    guesses = {"a": 0.5, "b": 0.6} | {name: {"guess": 0.05, "min": 0} for name in noise.values()}
    model = {"states": states, "parameters": guesses, "outputs": {"y": "lower"}}
    return {"model": model, "hold": "zero", "forbid": "offset(y), delay(u)"}


_EQUATION = {"order": 2, "terms": "y, y', u, y^3", "hold": "zero"}
_CELL = {
    "states": {
        "charge": {"rate": "-0.02*u", "initial": 0.0},
        "lag": {"rate": "(r*u - lag)/tau", "initial": 0.0},
    },
    "parameters": {"r": 0.4, "tau": 1.5},
    "outputs": {"y": "charge - lag"},
}
PLANTS = {
    "Equation": Plant(_duffing, lambda x: x[0], ("y", "y'"), _EQUATION),
    "Equation, white force": Plant(_duffing, lambda x: x[0], ("y", "y'"), _EQUATION, (0, 0.15)),
    "Equation, slow load": Plant(
        lambda x, u: [u - 0.5 * x[0] - 0.8 * x[0] ** 3 + x[1], -x[1] / 2],
        lambda x: x[0],
        ("y", None),
        {"order": 1, "terms": "y, u, y^3", "hold": "zero"},
        (0, 0.25),
    ),
    "Model file": Plant(_tanks, lambda x: x[1], ("upper", "lower"), _tank_file(), level=2, start=3),
    "Model file, disturbed": Plant(
        _tanks, lambda x: x[1], ("upper", "lower"), _tank_file(noise="q"), (0.1, 0), level=2, start=3
    ),
    "Model file, integrator": Plant(
        lambda x, u: [-0.02 * u, (0.5 * u - x[1]) / 2],
        lambda x: x[0] - x[1],
        ("charge", "lag"),
        {"model": _CELL, "hold": "zero", "forbid": "offset(y), delay(u)"},
    ),
    "Linear, coloured noise": Plant(
        lambda x, u: [(u - x[0]) / 3, (u - x[1]) / 0.4],
        lambda x: 2 * x[0] - x[1],
        ("x1", "x2"),
        {"form": "linear", "hold": "zero"},
        sensor=0.01,
        colour=0.8,
    ),
    "Blocks": Plant(
        lambda x, u: [u.clip(-0.5, 0.6) - x[0]],
        lambda x: 2 * x[0],
        ("x1",),
        {"form": "blocks", "hold": "zero"},
    ),
    "NARMAX": Plant(
        lambda x, u: [u - x[0]],
        lambda x: x[0],
        (None,),
        {"terms": "y[k-1], u[k-1], e[k-1]"},
        (0.1,),
        job=ctsid.narmax,
    ),
}


def coverage(plant: Plant, result: Any, record: dict[str, np.ndarray]) -> list[float]:
    """For each horizon the predictive band's share of rows, then the credible one's; then the states'."""

    def share(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> float:
        return float(np.mean(((low <= values) & (values <= high))[~np.isnan(low)]))

    bands = [result.bands(measured(record), horizon=horizon) for horizon in HORIZONS]
    shares = [share(record["y"], b.predictive_low[0][:, 0], b.predictive_high[0][:, 0]) for b in bands]
    if plant.job is ctsid.narmax:
        return [*shares, *[np.nan] * (len(bands) + 1)]
    shares += [share(record["clean"], b.credible_low[0][:, 0], b.credible_high[0][:, 0]) for b in bands]
    states, known = result.states(measured(record)), [n for n, name in enumerate(plant.states) if name]
    # A black box of another structure has other states.
    if states.names != tuple(plant.states[n] for n in known):
        return [*shares, np.nan]
    return [*shares, share(record["x"][:, known], states.low[0], states.high[0])]


def _figure(shares: np.ndarray) -> str:
    """The mean, with its standard error over the trials."""
    shares = 100 * shares[~np.isnan(shares)]
    return f"{shares.mean():.1f} ± {shares.std() / len(shares) ** 0.5:.1f}" if len(shares) else "-"


def _coverage_row(name: str, trials: int) -> list[str]:
    plant = PLANTS[name]
    pairs = zip(plant.records(1, trials), plant.records(2, trials), strict=True)
    return [name, *map(_figure, np.array([coverage(plant, plant.fitted(a), b) for a, b in pairs]).T)]


def _speed_row(name: str) -> list[str]:
    plant = PLANTS[name]
    [record] = plant.records(1, 1)
    result, seconds = plant.fitted(record), []
    long = {key: np.resize(values, _LONG) for key, values in measured(record).items()}
    for call in (
        lambda data: result.predict(data, 10),
        lambda data: result.bands(data, horizon=10),
        result.states,
    ):
        call(measured(record))  # It compiles the kernels.
        start = time.process_time()
        call(long)
        seconds.append(f"{time.process_time() - start:.1f}")
    return [name, *seconds]


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--records", type=int, default=40, help="the trials for each plant")
    arguments.add_argument("--only", default="", help="a word in the names of the plants to run")
    given = arguments.parse_args()
    names = [name for name in PLANTS if given.only in name]
    warnings.simplefilter("ignore", UserWarning)
    headings = [f"{kind}, K = {horizon}" for kind in ("Predictive", "Credible") for horizon in HORIZONS]
    rows = (_coverage_row(name, given.records) for name in names)
    print_table(f"Coverage in %, over {given.records} records", ["Plant", *headings, "States"], rows)
    timed = [
        name for name in ("Equation", "Equation, white force", "Linear, coloured noise") if name in names
    ]
    headings = ["Plant", "Prediction, K = 10", "Its bands", "States with bands"]
    print_table(f"CPU seconds for {_LONG:,} rows", headings, map(_speed_row, timed))


if __name__ == "__main__":
    main()
