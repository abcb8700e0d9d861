"""Model files: the gallery's coverage, two PEtab problems, Bouc-Wen's equation, and sticking friction.

python -m benchmarks.model_files [coverage] [petab] [boehm] [bouc_wen] [friction]
"""

import csv
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.integrate import solve_ivp

import ctsid
from benchmarks.common import parser, print_table
from ctsid.engine.simulator import Solver
from ctsid.inference.objective import Fit
from ctsid.pipelines.gallery import NAMES, Example
from ctsid.pipelines.gallery.plants import steps
from ctsid.pipelines.jobs import reading_for, settings_for
from ctsid.proposers.study import Study

Rows = Iterator[tuple[object, ...]]

BOEHM: dict[str, Any] = {
    "define": {
        "phos": "1.25e-7*exp(-Epo_degradation_BaF3*t)*k_phos",
        "volumes": "0.45/1.4",
        "a": "specC17",
        "b": "1 - specC17",
    },
    "states": {
        "STAT5A": {
            "rate": "-2*phos*STAT5A^2 - phos*STAT5A*STAT5B"
            " + volumes*(2*k_exp_homo*nucpApA + k_exp_hetero*nucpApB)",
            "initial": "207.6*ratio",
        },
        "STAT5B": {
            "rate": "-2*phos*STAT5B^2 - phos*STAT5A*STAT5B"
            " + volumes*(2*k_exp_homo*nucpBpB + k_exp_hetero*nucpApB)",
            "initial": "207.6*(1 - ratio)",
        },
        "pApA": {"rate": "phos*STAT5A^2 - k_imp_homo*pApA", "initial": "0"},
        "pApB": {"rate": "phos*STAT5A*STAT5B - k_imp_hetero*pApB", "initial": "0"},
        "pBpB": {"rate": "phos*STAT5B^2 - k_imp_homo*pBpB", "initial": "0"},
        "nucpApA": {"rate": "k_imp_homo*pApA/volumes - k_exp_homo*nucpApA", "initial": "0"},
        "nucpApB": {"rate": "k_imp_hetero*pApB/volumes - k_exp_hetero*nucpApB", "initial": "0"},
        "nucpBpB": {"rate": "k_imp_homo*pBpB/volumes - k_exp_homo*nucpBpB", "initial": "0"},
    },
    "outputs": {
        name: {"value": value, "noise": f"sd_{name}"}
        for name, value in {
            "pSTAT5A_rel": "100*(pApB + 2*a*pApA)/(pApB + a*STAT5A + 2*a*pApA)",
            "pSTAT5B_rel": "100*(pApB + 2*b*pBpB)/(pApB + b*STAT5B + 2*b*pBpB)",
            "rSTAT5A_rel": "100*(pApB + a*STAT5A + 2*a*pApA)"
            "/(2*pApB + a*STAT5A + 2*a*pApA + b*STAT5B + 2*b*pBpB)",
        }.items()
    },
}
CRAUSTE: dict[str, Any] = {
    "start": 0,
    "states": {
        "N": {"rate": "-mu_N*N - delta_NE*N*P", "initial": "8090"},
        "E": {"rate": "delta_NE*N*P + rho_E*E*P - mu_EE*E^2 - delta_EL*E", "initial": "0"},
        "L": {"rate": "delta_EL*E - mu_LL*L^2 - mu_LE*E*L - delta_LM*L", "initial": "0"},
        "M": {"rate": "delta_LM*L", "initial": "0"},
        "P": {"rate": "rho_P*P^2 - mu_PE*E*P - mu_PL*L*P - mu_P*P", "initial": "1"},
    },
    "outputs": {
        f"observable_{name}": {"value": name[0], "noise": f"observable_{name}_sd"}
        for name in ("Naive", "EarlyEffector", "LateEffector", "Memory")
    },
}
PETAB = {"Boehm_JProteomeRes2014": (BOEHM, 138.222), "Crauste_CellSystems2017": (CRAUSTE, 190.965)}


def coverage(options: Any) -> Rows:
    for example in map(Example, options.models):
        held, began = [], time.process_time()
        for seed in range(options.records):
            result = ctsid.identify(example.data(seed), model=example.model, workers=0)
            rows = {row.name: row for row in result.parameters}
            held.append([rows[name].q05 <= value <= rows[name].q95 for name, value in example.truth.items()])
        each = ", ".join(
            f"{n} {share:.0%}" for n, share in zip(example.truth, np.mean(held, axis=0), strict=True)
        )
        yield example.name, f"{np.mean(held):.1%}", each, f"{(time.process_time() - began) / len(held):.1f}"


def _table(folder: Path, problem: str, kind: str) -> list[dict[str, str]]:
    with (folder / "petab" / problem / f"{kind}_{problem}.tsv").open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def _measurements(folder: Path, problem: str) -> dict[str, np.ndarray]:
    """PEtab's one row for each value, as a column for each output."""
    rows = _table(folder, problem, "measurementData")
    times = sorted({float(row["time"]) for row in rows})
    columns = {"time": np.array(times)}
    for row in rows:
        name, noise = row["observableId"], row["noiseParameters"]
        for column, text in {
            name: row["measurement"],
            **({f"{name}_sd": noise} if noise.isdigit() else {}),
        }.items():
            columns.setdefault(column, np.full(len(times), np.nan))[times.index(float(row["time"]))] = float(
                text
            )
    return columns


def negative_log_likelihood(folder: Path, problem: str, values: dict[str, float]) -> float:
    model = PETAB[problem][0] | {"parameters": {name: {"fixed": value} for name, value in values.items()}}
    settings = settings_for("ode", {"model": model})
    reading = reading_for("ode", settings, ())
    study = Study(
        ctsid.read(_measurements(folder, problem), time="time", output=list(model["outputs"]), **reading),
        settings,
    )
    family = study.physics((), [1e-3] * len(model["states"]))
    fit = Fit(family.values(), family.having("free"), Solver(1e-9))
    return float(study.objective(family, study.data).values(fit.theta[None], fit)[0] / 2)


def petab(options: Any) -> Rows:
    for problem, (_, reference) in PETAB.items():
        nominal = {
            row["parameterId"]: float(row["nominalValue"])
            for row in _table(options.data, problem, "parameters")
        }
        yield problem, f"{negative_log_likelihood(options.data, problem, nominal):.4f}", reference


def boehm(options: Any) -> Rows:
    """Every estimated parameter starts at 1, and may lie anywhere in PEtab's ten decades."""
    problem = "Boehm_JProteomeRes2014"
    parameters = {
        row["parameterId"]: {
            "prior": "lognormal(1, 15)",
            "min": float(row["lowerBound"]),
            "max": float(row["upperBound"]),
        }
        if row["estimate"] == "1"
        else {"fixed": float(row["nominalValue"])}
        for row in _table(options.data, problem, "parameters")
    }
    model, outputs = BOEHM | {"parameters": parameters}, list(BOEHM["outputs"])
    # PEtab's problem has neither offsets nor process noise.
    plain: dict[str, Any] = {"process_noise": False, "forbid": [f"offset({name})" for name in outputs]}
    for seed in range(options.seeds):
        began = time.process_time()
        data = _measurements(options.data, problem)
        result = ctsid.identify(data, time="time", output=outputs, model=model, seed=seed, workers=0, **plain)
        spent, found = time.process_time() - began, {row.name: row.estimate for row in result.parameters}
        yield seed, f"{negative_log_likelihood(options.data, problem, found):.3f}", f"{spent:.1f}"


def bouc_wen(options: Any) -> Rows:
    """The gallery's file, as it is."""
    stored = np.load(options.data / "corpus" / "bouc_wen.npz")

    def record(name: str) -> dict[str, np.ndarray]:
        return {"force": stored[f"{name}_u"][:, 0], "x": stored[f"{name}_y"][:, 0]}

    began, warmup = time.process_time(), int(stored["warmup"])
    channels: dict[str, Any] = {"input": "force", "output": "x", "dt": float(stored["dt"])}
    result = ctsid.identify(record("train_0"), model=Example("bouc_wen").model, workers=0, **channels)
    spent = time.process_time() - began
    for name, test in (("multisine", record("test_0")), ("sine sweep", record("test_1"))):
        errors = (np.ravel(result.simulate(test, warmup)) - test["x"])[warmup:]
        yield name, f"{np.sqrt(np.mean(errors**2)) * 1e5:.3f}", f"{spent:.1f}"


def _stage(force: np.ndarray, dt: float, p: dict[str, float]) -> np.ndarray:
    """Positions under Stribeck friction, by SciPy from one stop to the next."""

    def rates(_: float, x: np.ndarray, push: float, side: float) -> list[float]:
        friction = p["coulomb"] + p["extra"] * np.exp(-((x[1] / p["vs"]) ** 2))
        return [x[1], push - p["viscous"] * x[1] - friction * side]

    def stops(_: float, x: np.ndarray, push: float, side: float) -> float:
        return float(side * x[1])

    stops.terminal, stops.direction = True, -1  # type: ignore[attr-defined]
    x, positions = np.zeros(2), []
    for push in p["gain"] * force:
        positions.append(x[0])
        now = 0.0
        while now < dt and (x[1] or abs(push) > p["coulomb"] + p["extra"]):
            run = solve_ivp(
                rates, (now, dt), x, args=(push, np.sign(x[1] or push)), events=stops, rtol=1e-9, atol=1e-12
            )
            now, x = run.t[-1], run.y[:, -1] * [1, run.status == 0]
    return np.array(positions)


def friction(options: Any) -> Rows:
    """A positioning stage of 3,000 rows, whose friction is dry or only viscous."""
    rng = np.random.default_rng(0)
    force, truth = (
        steps(rng, 3000, -2, 2, 10, 60),
        {"gain": 2, "viscous": 3, "coulomb": 0.8, "extra": 0.5, "vs": 0.1},
    )
    dry = " - (coulomb + extra*exp(-(v/vs)^2))*sign(v)"
    for name, term, off in (("viscous", "", {"coulomb": 0, "extra": 0}), ("Stribeck", dry, {})):
        data = {"u": force, "x": _stage(force, 0.01, truth | off) + rng.normal(0, 1e-3, len(force))}
        rate = "gain*u - viscous*v" + term
        guesses = {key: {"guess": 0.6 * value, "min": 0} for key, value in truth.items() if key in rate}
        model = {"parameters": guesses, "states": {"x": "v", "v": rate}}
        for _ in range(2):  # The first compiles.
            began = time.process_time()
            result = ctsid.identify(data, input="u", output="x", dt=0.01, model=model, workers=0)
        found = ", ".join(f"{row.name} {row.estimate:.4g} ({truth[row.name]})" for row in result.parameters)
        yield name, f"{time.process_time() - began:.1f}", found, f"{result.free_run.fits[0].rmse:.2g}"


TABLES = {
    coverage: ("model", "90% intervals that hold the truth", "by parameter", "CPU s a record"),
    petab: ("problem", "negative log likelihood at the nominal parameters", "AMICI"),
    boehm: ("seed", "negative log likelihood at the estimates", "CPU s"),
    bouc_wen: ("test", "RMSE, 1e-5 m", "CPU s"),
    friction: ("friction", "CPU s", "estimates (truth)", "free-run RMSE; the noise is 0.001"),
}

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("tables", nargs="*", default=[table.__name__ for table in TABLES])
    arguments.add_argument("--models", nargs="+", default=NAMES, choices=NAMES)
    arguments.add_argument("--records", type=int, default=50)
    arguments.add_argument("--seeds", type=int, default=10)
    given = arguments.parse_args()
    for table, header in TABLES.items():
        if table.__name__ in given.tables:
            print_table(table.__name__, header, table(given))
