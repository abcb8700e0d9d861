"""The bee-colony paper's study of the robot arm: its tables, the proved optima and its sweep.

The sweep runs as a Prefect flow, on a Dask cluster of two worker processes that this script starts.
"""

import tempfile
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from distributed import LocalCluster

import ctsid
from benchmarks.common import parser, print_table
from benchmarks.narmax_arm import PAPER_CANDIDATES, robot_arm
from ctsid.numerics.correlation import correlation_tests

TABLE_II_TERMS = "y[k-1], y[k-2], y[k-3], y[k-4], u[k-2]"
Arm = dict[str, np.ndarray]


def fitted(arm: Arm, **settings: Any) -> Any:
    return ctsid.narmax(
        arm, input="u", output="y", workers=0, preprocessing="pp0", tests="output", **settings
    )


def figures(result: Any) -> list[object]:
    violations = f"{result.correlations.violations} / {result.test_correlations.violations}"
    if result.test[0].rmse is None:
        training = f"{result.train_mse:.4e}", "diverged", f"{result.correlations.violations} / -"
        return [len(result.model.terms), f"{result.fitness:.4e}", *training]
    errors = f"{result.train_mse:.4e}", f"{result.test[0].rmse ** 2:.4e}"
    return [len(result.model.terms), f"{result.fitness:.4e}", *errors, violations]


def noise_stage_figures(arm: Arm, narx: Any, terms: tuple[str, ...]) -> list[object]:
    """Table III: the noise terms as a regression on the NARX residuals, before the joint fit."""
    halves = [{name: signal[rows] for name, signal in arm.items()} for rows in (slice(512), slice(512, None))]
    matrices, residuals = [], []
    for half in halves:
        e = np.nan_to_num(half["y"] - narx.predict(half)[:, 0])
        signals = half | {"e": e}
        formulas = [term.replace("^", "**") for term in terms]
        matrices.append(
            np.array([eval(formula, signals | {"k": np.arange(4, 512)}) for formula in formulas]).T
        )
        residuals.append(e[4:])
    coefficients = np.linalg.lstsq(matrices[0], residuals[0])[0]
    left = [residual - matrix @ coefficients for matrix, residual in zip(matrices, residuals, strict=True)]
    violations = [
        correlation_tests(
            [e[:, None]], [h["u"][4:, None]], [h["y"][4:, None]], "u", "y", family="output"
        ).violations
        for e, h in zip(left, halves, strict=True)
    ]
    return [*(f"{np.mean(e**2):.4e}" for e in left), " / ".join(map(str, violations))]


def tables(arm: Arm) -> Iterator[list[object]]:
    yield ["II, NARX", "the paper's terms", *figures(fitted(arm, terms=TABLE_II_TERMS, criterion="fpe"))]
    for search in ("exact", "babc", "bpso"):
        narx = fitted(arm, criterion="fpe", search=search, **PAPER_CANDIDATES)
        whole = fitted(arm, criterion="fpe", search=search, noise_lags=4, **PAPER_CANDIDATES)
        noise = whole.searches[1]
        yield ["II, NARX", search, *figures(narx)]
        regression = noise_stage_figures(arm, narx, noise.terms)
        yield ["III, MA", search, len(noise.terms), f"{noise.found.fitness:.4e}", *regression]
        yield ["IV, NARMAX", search, *figures(whole)]


def optima(arm: Arm) -> Iterator[list[object]]:
    for criterion in ("mdl", "fpe", "aic"):
        started = time.perf_counter()
        [exact] = fitted(arm, criterion=criterion, search="exact", **PAPER_CANDIDATES).searches
        seconds, best = time.perf_counter() - started, exact.found.fitness
        found = [
            fitted(arm, criterion=criterion, seed=seed, **PAPER_CANDIDATES).fitness for seed in range(100)
        ]
        hits = np.sum(np.array(found) <= best * (1 + 1e-9))
        proof = f"{exact.found.evaluations:,}" if exact.proved else "not proved"
        yield [criterion.upper(), f"{best:.6e}", ", ".join(exact.terms), proof, f"{seconds:.1f}", hits]


def sweep(arm: Arm) -> None:
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with cluster, tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        options = {"run": f"{folder}/sweep", "scheduler": cluster.scheduler_address, "prefect": True}
        result = ctsid.sweep(arm, input="u", output="y", preset="paper", **options)
        seconds = time.perf_counter() - started
    rates = result.hit_rates()
    rows = (
        [bees["stage"], bees["preprocessing"].upper(), bees["criterion"].upper(), f"{bees['optimum']:.4e}"]
        + ["yes" if bees["proved"] else "no"]
        + [f"{rate['hit_rate']:.1%}" for rate in (bees, particles)]
        + [f"{rate['evaluations_to_optimum']:,.0f}" if rate["hits"] else "-" for rate in (bees, particles)]
        for bees, particles in zip(rates[::2], rates[1::2], strict=True)
    )
    header = ["Stage", "Split", "Criterion", "Optimum", "Proved", "BABC hits", "BPSO hits"]
    title = f"The paper's sweep: {result.fitness.size:,} runs in {seconds:.0f} s"
    print_table(title, [*header, "BABC evaluations", "BPSO evaluations"], rows)


def main() -> None:
    arm = robot_arm(parser(__doc__).parse_args().data)
    header = ["Table", "Search", "Terms", "FPE", "Training MSE", "Test MSE", "Violations, training / test"]
    print_table("Tables II to IV, for FPE and PP0", header, tables(arm))
    header = [
        "Criterion",
        "Optimum",
        "Terms",
        "Nodes of the proof",
        "Seconds",
        "Default search's hits in 100 seeds",
    ]
    print_table("The optima among the paper's 44 candidates", header, optima(arm))
    sweep(arm)


if __name__ == "__main__":
    main()
