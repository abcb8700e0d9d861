"""Simulation-based calibration: do 90% intervals hold a truth drawn from the prior 90% of the time?

python -m benchmarks.calibration [--records 100] [--seed 1000] [CASE ...]

Truths and records come from SciPy. ctsid gets the model file and the input's hold, and otherwise its
defaults, so it still searches for offsets, delays, colour and process noise. No record is left out.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, signal, stats

import ctsid
from benchmarks.common import parser, print_table

Columns = dict[str, np.ndarray]


class Case(NamedTuple):
    priors: Mapping[str, tuple[str, float, float]]
    equations: Mapping[str, Any]
    record: Callable[..., Columns]
    """From a generator and the parameters, by name."""

    def distribution(self, name: str) -> Any:
        family, first, second = self.priors[name]
        if family == "lognormal":
            return stats.lognorm(second, scale=first)
        return stats.norm(first, second) if family == "normal" else stats.uniform(first, second - first)

    def drawn(self, seed: int) -> tuple[dict[str, float], Columns]:
        rng = np.random.default_rng(seed)
        truth = {name: float(self.distribution(name).rvs(random_state=rng)) for name in self.priors}
        return truth, self.record(rng, **truth)

    def identified(self, data: Columns, **settings: Any) -> Any:
        parameters = {name: {"prior": "{}({}, {})".format(*prior)} for name, prior in self.priors.items()}
        driven = {"input": "u", "hold": "zero"} if "u" in data else {}
        options = {"model": {"parameters": parameters, **self.equations}, "workers": 0, **driven, **settings}
        return ctsid.identify(data, time="t", output="y", **options)


def state(rate: str, start: float = 0.0) -> dict[str, Any]:
    return {"rate": rate, "initial": {"fixed": start}}


def lag(rng: np.random.Generator, rate: float, gain: float, noise: float, kicks: float = 0.0) -> Columns:
    """y' = gain u − rate y from rest, under steps and white process noise of intensity `kicks`."""
    rows, interval = 120 if kicks else 60, 0.25
    u, pole = np.repeat(rng.uniform(-1, 1, rows // 6), 6), np.exp(-rate * interval)
    pushes = gain * (1 - pole) / rate * u + kicks * np.sqrt((1 - pole**2) / (2 * rate)) * rng.normal(
        size=rows
    )
    y = signal.lfilter([0, 1], [1, -pole], pushes) + noise * rng.normal(size=rows)
    return {"t": interval * np.arange(rows), "u": u, "y": y}


def reactor(rng: np.random.Generator, k0: float, E: float) -> Columns:
    """A stirred tank whose temperature is stepped, solved exactly between the steps."""
    u, y = np.repeat(rng.uniform(335, 365, 10), 6), [1.0]
    for rate in 1 + k0 * np.exp(-E / u[:-1]):
        y.append(1 / rate + (y[-1] - 1 / rate) * np.exp(-0.2 * rate))
    return {"t": 0.2 * np.arange(60), "u": u, "y": y + 0.005 * rng.normal(size=60)}


def ringing(rng: np.random.Generator, w: float, c: float) -> Columns:
    """Up to fourteen cycles, so the likelihood has a false mode for each cycle gained or lost."""
    t = 0.15 * np.arange(60)
    y = linalg.expm(t[:, None, None] * np.array([[0, 1], [-w * w, -c]]))[:, 0, 0]
    return {"t": t, "y": y + 0.2 * rng.normal(size=60)}


def dose(rng: np.random.Generator, ka: float, ke: float, V: float) -> Columns:
    t = np.r_[0:2:0.25, 2:6:0.5, 6:13.0]
    y = 100 / V * linalg.expm(t[:, None, None] * np.array([[-ka, 0], [ka, -ke]]))[:, 1, 0]
    return {"t": t, "y": y + 0.1 * rng.normal(size=len(t))}


CASES = {
    "product": Case(
        {"h": ("lognormal", 10, 0.7), "A": ("lognormal", 0.1, 0.7), "b": ("normal", 2, 0.4)},
        {"states": {"y": state("b*u - h*A*y")}},
        lambda rng, h, A, b: lag(rng, h * A, b, 0.03),
    ),
    "arrhenius": Case(
        {"k0": ("lognormal", 7.2e10, 1), "E": ("normal", 8750, 300)},
        {"states": {"y": state("1 - y - k0*exp(-E/u)*y", 1.0)}},
        reactor,
    ),
    "oscillator": Case(
        {"w": ("uniform", 1, 10), "c": ("lognormal", 0.15, 0.5)},
        {"states": {"y": state("v", 1.0), "v": state("-w^2*y - c*v")}},
        ringing,
    ),
    "hidden_scale": Case(
        {"a": ("lognormal", 1, 0.5), "b": ("normal", 1, 1), "c": ("normal", 1, 1)},
        {"states": {"x": state("b*u - a*x")}, "outputs": {"y": "c*x"}},
        lambda rng, a, b, c: lag(rng, a, b * c, 0.02),
    ),
    "process_noise": Case(
        {"a": ("lognormal", 1, 0.5), "b": ("normal", 2, 0.4)},
        {"states": {"y": state("b*u - a*y")}},
        lambda rng, a, b: lag(rng, a, b, 0.05, kicks=0.2),
    ),
    "oral_dose": Case(
        {"ka": ("lognormal", 0.8, 0.7), "ke": ("lognormal", 0.4, 0.7), "V": ("lognormal", 10, 0.7)},
        {
            "states": {"gut": state("-ka*gut", 100.0), "body": state("ka*gut - ke*body")},
            "outputs": {"y": "body/V"},
        },
        dose,
    ),
}


def draws_of(result: Any, names: Iterable[str]) -> np.ndarray:
    return np.asarray(result.posterior.population.particles[:, [*map(result.posterior_names.index, names)]])


class Calibration(NamedTuple):
    held: np.ndarray
    """(records, parameters): whether the printed interval holds the truth."""
    ranks: np.ndarray
    """Likewise, the share of the posterior's draws below the truth."""
    from_prior: int
    unconverged: int

    @property
    def p_value(self) -> float:
        """Kolmogorov's test that each parameter's ranks are uniform, with Bonferroni's correction."""
        least = min(stats.kstest(column, "uniform").pvalue for column in self.ranks.T)
        return float(min(least * self.ranks.shape[1], 1))


def calibrated(case: Case, seeds: Iterable[int], **settings: Any) -> Calibration:
    held, ranks, from_prior, unconverged = [], [], 0, 0
    for seed in seeds:
        truth, data = case.drawn(seed)
        result = case.identified(data, seed=seed, **settings)
        rows = {row.name: row for row in result.parameters}
        held.append([rows[name].q05 <= value <= rows[name].q95 for name, value in truth.items()])
        ranks.append(np.mean(draws_of(result, truth) < list(truth.values()), axis=0))
        from_prior += "islands" in result.posterior.stop_reason
        unconverged += "unconverged" in result.codes
    return Calibration(np.array(held), np.array(ranks), from_prior, unconverged)


def row(name: str, seeds: range) -> list[object]:
    began = time.process_time()
    found = calibrated(CASES[name], seeds)
    each = zip(CASES[name].priors, found.held.mean(axis=0), strict=True)
    shares = ", ".join(f"{parameter} {share:.0%}" for parameter, share in each)
    seconds = f"{(time.process_time() - began) / len(seeds):.2f}"
    return [name, f"{found.held.mean():.1%}", shares, f"{found.p_value:.2g}", *found[2:], seconds]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    arguments.add_argument("--records", type=int, default=100)
    arguments.add_argument("--seed", type=int, default=1000, help="the first record's")
    options = arguments.parse_args()
    seeds = range(options.seed, options.seed + options.records)
    print_table(
        f"90% intervals over {len(seeds)} records",
        [
            "model",
            "hold the truth",
            "by parameter",
            "ranks' p",
            "from the prior",
            "unconverged",
            "CPU s a record",
        ],
        (row(name, seeds) for name in options.cases or CASES),
    )


if __name__ == "__main__":
    main()
