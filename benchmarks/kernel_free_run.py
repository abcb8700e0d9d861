"""The misfit of a free run, beside the same RK4 in JAX's float64 `jit(vmap(scan))`.

ctsid also estimates each step's error. JAX does not.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import numba
import numpy as np
from scipy.interpolate import CubicSpline

from benchmarks.common import print_table
from benchmarks.kernel_common import Batched, best_rates, best_seconds, simulator
from ctsid.data.records import Record
from ctsid.expr.expressions import ONE, ZERO, Expr, Role, Variable, add, monomial_powers, multiply
from ctsid.expr.library import polynomial_terms
from ctsid.expr.parsing import parse_terms
from ctsid.expr.vocabulary import Vocabulary
from ctsid.model.state_space import Sensor, StateSpace
from ctsid.pipelines.demo import PAPER_TERMS, paper_record
from ctsid.tracing.program import Precision

NAMES = Vocabulary(states=("z", "v"), inputs=("u",))
SIGNALS = parse_terms("z, v, u, u'", NAMES)
SIX = parse_terms("z, v, u, v^2, z*u, u^3", NAMES)
FULL = (*SIX, *(term for term in polynomial_terms(SIGNALS, 3, 99)[1:] if term not in SIX))
OPERATIONS = {6: 67, 34: 247}
"""Additions and multiplications per particle and step, in RK4 and the misfit, without the error estimate."""


def free_run(terms: Sequence[Expr], record: Record, **settings: Any) -> Any:
    rate = add(*(multiply(Variable(Role.PARAMETER, index), term) for index, term in enumerate(terms)))
    space = StateSpace(
        drift=(SIGNALS[1], rate), sensors=(Sensor(SIGNALS[0], ONE),), initial=(ZERO, ZERO), shared=len(terms)
    )
    scales = np.std([record.outputs[:, 0], np.gradient(record.outputs[:, 0], record.time)], axis=1)
    return simulator(space, record, "cubic", scales, **settings)


def ours(terms: Sequence[Expr], record: Record, precision: Precision) -> Batched:
    run = free_run(terms, record, precision=precision)
    return lambda thetas: run.sums(thetas).misfits[:, 0]


def theirs(terms: Sequence[Expr], record: Record) -> Batched:
    h, spline = record.time[1], CubicSpline(record.time, record.inputs[:, 0])
    stage_times = record.time[:-1, None] + h * np.array([0, 0.5, 1])
    inputs, measured = np.stack([spline(stage_times), spline(stage_times, 1)], axis=2), record.outputs[:, 0]

    def rate(theta: Any, z: Any, v: Any, u: Any) -> Any:
        values, total = dict(zip(SIGNALS, (z, v, u[0], u[1]), strict=True)), 0.0
        for index, term in enumerate(terms):
            product = theta[index]
            for variable, exponent in monomial_powers(term).items():
                product = product * values[variable] ** exponent
            total = total + product
        return total

    def step(theta: Any, carried: Any, sample: Any) -> Any:
        (z, v, distance), (u, y) = carried, sample
        a1 = rate(theta, z, v, u[0])
        a2 = rate(theta, z + h / 2 * v, v + h / 2 * a1, u[1])
        a3 = rate(theta, z + h / 2 * (v + h / 2 * a1), v + h / 2 * a2, u[1])
        a4 = rate(theta, z + h * (v + h / 2 * a2), v + h * a3, u[2])
        z, v = z + h * (v + h / 6 * (a1 + a2 + a3)), v + h / 6 * (a1 + 2 * (a2 + a3) + a4)
        return (z, v, distance + (y - z) ** 2), None

    def one(theta: Any) -> Any:
        return jax.lax.scan(partial(step, theta), (0.0, 0.0, measured[0] ** 2), (inputs, measured[1:]))[0][2]

    compiled = jax.jit(jax.vmap(one))
    return lambda thetas: np.asarray(compiled(thetas))


@numba.njit(fastmath={"contract"})
def _multiply_adds(values: np.ndarray, repeats: int) -> None:
    """Twelve independent chains, which is more than the processor's latency needs."""
    for _ in range(repeats):
        for i in range(len(values)):
            x = values[i]
            a, b, c, d, e, f = x + 1, x + 2, x + 3, x + 4, x + 5, x + 6
            g, h, j, k, m, n = x - 1, x - 2, x - 3, x - 4, x - 5, x - 6
            for _ in range(8):
                a, b, c, d, e, f = a * x + x, b * x + x, c * x + x, d * x + x, e * x + x, f * x + x
                g, h, j, k, m, n = g * x + x, h * x + x, j * x + x, k * x + x, m * x + x, n * x + x
            values[i] = 0.5 + 1e-9 * ((a * b + c) * (d * e + f) + (g * h + j) * (k * m + n))


def peak_operations() -> float:
    """Per second. The loop's 103 multiply-adds count twice each; its few other operations do not count."""
    return 2 * 103 * 1024 * 2000 / best_seconds(lambda: _multiply_adds(np.full(1024, 0.5), 2000))[0]


def cloud_for(terms: Sequence[Expr], count: int) -> np.ndarray:
    centre = np.pad(list(PAPER_TERMS.values()), (0, len(terms) - 6))
    return centre + 1e-7 * np.random.default_rng(0).standard_normal((count, len(terms)))


def clouds_for(terms: Sequence[Expr], rows: int) -> list[np.ndarray]:
    """Batches of several sizes, so that each side can have its best."""
    return [cloud_for(terms, count) for count in ((256, 1024, 4096) if rows <= 10_000 else (64, 256))]


def table_rows(peak: float) -> Iterator[list[str]]:
    record = paper_record(1000).records[0]
    for terms in (SIX, FULL):
        clouds, peer = clouds_for(terms, len(record)), theirs(terms, record)
        for precision, tolerance in (("float64", 1e-8), ("float32", 1e-4)):
            kernel = ours(terms, record, precision)
            np.testing.assert_allclose(kernel(clouds[0]), peer(clouds[0]), rtol=tolerance)
            rate, peer_rate = best_rates([kernel, peer], clouds)
            share = rate * (len(record) - 1) * OPERATIONS[len(terms)] / peak
            figures = [f"{rate:,.0f}", f"{peer_rate:,.0f}", f"{rate / peer_rate:.1f}×"]
            yield [f"{len(terms)} terms, {precision}", *figures, f"{share:.0%}" * (precision == "float64")]


def main() -> None:
    peak = peak_operations()
    header = ["Simulations/s", "ctsid", f"JAX {jax.__version__}", "Ratio", f"Of {peak / 1e9:.0f} GFLOP/s"]
    print_table("1,000 RK4 steps, one core", header, table_rows(peak))


if __name__ == "__main__":
    main()
