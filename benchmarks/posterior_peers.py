"""ctsid's posterior beside nested sampling's: the quantiles, and the CPU time to the same effective size.

./run --peers python -m benchmarks.posterior_peers [CASE ...] [--seed 1000] [--records 1] [--particles N ...]

Both get one record of a calibration case, its priors, and white Gaussian noise of unknown size. Both are
warm. ctsid's time is that of the whole `identify` call, and times are compared per effective draw.

The comparison leans towards dynesty. Its likelihood is the closed-form solution compiled by numba, where
ctsid integrates the equations. It is credited with Kish's effective size, where ctsid's is measured from the
scatter of repeated runs. And the best of three settings counts.
"""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import dynesty
import numpy as np
from numba import njit
from scipy.special import ndtri

from benchmarks.calibration import CASES, Case, Columns, draws_of
from benchmarks.common import parser, print_table

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
REPEATS = 24
PLAIN = {"white": True, "process_noise": False, "noise": "gaussian"}
_LEAN = {"bootstrap": 0, "enlarge": 1.25}
PEER_SETTINGS: tuple[dict[str, Any], ...] = ({}, _LEAN, {**_LEAN, "dynamic": True})
"""dynesty's defaults; its ellipsoids without their costly bootstrap; and those in dynamic sampling."""


@njit
def reactor(theta: np.ndarray, t: np.ndarray, u: np.ndarray) -> np.ndarray:
    y = np.ones(len(t))
    for k in range(len(t) - 1):
        rate = 1 + theta[0] * np.exp(-theta[1] / u[k])
        y[k + 1] = 1 / rate + (y[k] - 1 / rate) * np.exp(-rate * (t[k + 1] - t[k]))
    return y


@njit
def ringing(theta: np.ndarray, t: np.ndarray, u: np.ndarray) -> np.ndarray:
    decay = theta[1] / 2
    pitch = np.sqrt(max(theta[0] ** 2 - decay**2, 1e-12))
    return np.exp(-decay * t) * (np.cos(pitch * t) + decay / pitch * np.sin(pitch * t))


@njit
def dose(theta: np.ndarray, t: np.ndarray, u: np.ndarray) -> np.ndarray:
    return 100 / theta[2] * theta[0] / (theta[0] - theta[1]) * (np.exp(-theta[1] * t) - np.exp(-theta[0] * t))


SOLUTIONS = {"arrhenius": reactor, "oscillator": ringing, "oral_dose": dose}


@njit
def log_likelihood(outputs: np.ndarray, y: np.ndarray, noise: float) -> float:
    return float(-np.sum((outputs - y) ** 2) / (2 * noise**2) - len(y) * np.log(noise))


class Measured(NamedTuple):
    quantiles: np.ndarray
    size: float
    seconds: float


def nested(
    case: Case, solution: Callable[..., np.ndarray], data: Columns, size: int, **settings: Any
) -> Measured:
    """A run that goes on until it has about that effective size."""
    # The last is ctsid's default prior for the noise's size.
    priors = [*case.priors.values(), ("lognormal", 0.03 * data["y"].std(), 2.5)]
    families, first, second = map(np.array, zip(*priors, strict=True))
    t, u, y = data["t"], data.get("u", data["t"]), data["y"]
    flat, logs = families == "uniform", families == "lognormal"

    @njit
    def values(cube: np.ndarray, z: np.ndarray) -> np.ndarray:
        normal = np.where(logs, first * np.exp(second * z * logs), first + second * z)
        return np.where(flat, first + (second - first) * cube, normal)

    @njit
    def likelihood(theta: np.ndarray) -> float:
        return log_likelihood(solution(theta, t, u), y, theta[-1])

    likelihood(values(*np.full((2, len(priors)), 0.4)))
    began = time.process_time()
    problem = (likelihood, lambda cube: values(cube, ndtri(cube)), len(priors))
    if settings.pop("dynamic", False):
        sampler = dynesty.DynamicNestedSampler(*problem, rstate=np.random.default_rng(0), **settings)
        sampler.run_nested(nlive_init=250, n_effective=size, print_progress=False)
    else:
        sampler = dynesty.NestedSampler(*problem, size // 4, rstate=np.random.default_rng(0), **settings)
        sampler.run_nested(print_progress=False)
    draws, weights = sampler.results.samples[:, :-1], sampler.results.importance_weights()
    seconds = time.process_time() - began
    quantiles = np.quantile(draws, LEVELS, axis=0, weights=weights, method="inverted_cdf")
    return Measured(quantiles, float(1 / np.sum(weights**2)), seconds)


def repeated(case: Case, data: Columns, particles: int) -> tuple[np.ndarray, Measured]:
    """The draws of all runs together, and what one run gives."""
    settings = {**PLAIN, "forbid": ["offset(y)", *["delay(u)"] * ("u" in data)], "particles": particles}
    case.identified(data, **settings)
    began = time.process_time()
    results = [case.identified(data, seed=seed, **settings) for seed in range(REPEATS)]
    seconds = (time.process_time() - began) / REPEATS
    runs = np.array([draws_of(result, case.priors) for result in results])
    pooled = np.concatenate(runs)
    quantiles = np.quantile(pooled, LEVELS, axis=0)
    # With n independent draws, the share below a quantile would vary by p (1 − p) / n.
    scatter = np.mean(runs[:, :, None] < quantiles, axis=1).var(axis=0, ddof=1)
    size = 1 / np.mean(scatter / (LEVELS * (1 - LEVELS))[:, None], axis=0).max()
    return pooled, Measured(quantiles, min(float(size), runs.shape[1]), seconds)


def row(name: str, seed: int, particles: int) -> list[object]:
    case = CASES[name]
    data = case.drawn(seed)[1]
    draws, own = repeated(case, data, particles)
    runs = (nested(case, SOLUTIONS[name], data, particles, **settings) for settings in PEER_SETTINGS)
    peer = min(runs, key=lambda run: run.seconds / run.size)
    gap = np.abs(np.mean(draws[:, None] < peer.quantiles, axis=0) - LEVELS[:, None]).max()
    ends = [f"[{each.quantiles[0, 0]:.4g}, {each.quantiles[-1, 0]:.4g}]" for each in (own, peer)]
    costs = [f"{each.size:.0f} in {each.seconds:.3f} s" for each in (own, peer)]
    sooner = peer.seconds / peer.size / (own.seconds / own.size)
    return [f"{name} {seed}", *ends, f"{gap:.3f}", *costs, f"{sooner:.0f}×"]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(SOLUTIONS))
    arguments.add_argument("--records", type=int, default=1)
    arguments.add_argument("--seed", type=int, default=1000, help="the first record's")
    arguments.add_argument(
        "--particles", type=int, nargs="+", default=[1000, 4000], help="1000 is ctsid's default"
    )
    options = arguments.parse_args()
    seeds = range(options.seed, options.seed + options.records)
    print_table(
        "The first parameter's 90% interval; the largest gap in probability at any parameter's quantiles; "
        "effective draws",
        ["record", "ctsid", "dynesty", "gap", "ctsid", "dynesty", "sooner"],
        (
            row(name, seed, count)
            for count in options.particles
            for name in options.cases or SOLUTIONS
            for seed in seeds
        ),
    )


if __name__ == "__main__":
    main()
