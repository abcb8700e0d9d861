"""The extended Kalman filter's likelihood on Duffing's oscillator, beside the same scheme in JAX.

JAX gets `jit(vmap(scan))` in float64 with every matrix entry as a scalar, so that it multiplies no tiny
matrices and no structural zeros. ctsid also estimates each step's error.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.common import print_table
from benchmarks.kernel_common import Batched, best_rates, simulator
from ctsid.data.records import Record
from ctsid.engine.kernel import Keep
from ctsid.engine.simulator import Simulator
from ctsid.expr.expressions import ZERO
from ctsid.expr.parsing import parse
from ctsid.expr.vocabulary import Vocabulary
from ctsid.model.state_space import Sensor, StateSpace

H, ROWS = 0.05, 1001
CENTRE = np.array([1.0, 0.3, 0.5, 0.1, 0.05])
"""Stiffness, damping, hardening, and the process and sensor noise."""


def duffing(record: Record) -> Simulator:
    names = Vocabulary(states=("x", "v"), inputs=("u",), parameters=("k", "c", "g", "q", "r"))
    x, v, rate, q, r = (parse(text, names) for text in ("x", "v", "u - k*x - c*v - g*x^3", "q", "r"))
    space = StateSpace(
        drift=(v, rate), sensors=(Sensor(x, r),), initial=(ZERO, ZERO), diffusion=(ZERO, q), shared=5
    )
    return simulator(space, record, "zero", np.ones(2))


def measured_record() -> Record:
    rng, time = np.random.default_rng(0), H * np.arange(ROWS)
    inputs = np.sin(1.3 * time)[:, None]
    clean = duffing(Record(time, inputs, np.full((ROWS, 1), np.nan))).along(CENTRE, Keep.OUTPUTS)
    return Record(time, inputs, clean + CENTRE[4] * rng.standard_normal(clean.shape))


def theirs(record: Record) -> Batched:
    def step(theta: Any, carried: Any, sample: Any) -> Any:
        (k, c, g, q, r), (x, v, p00, p01, p11, total), (u, y) = theta, carried, sample

        def rate(x: Any, v: Any) -> Any:
            return u - x * (k + g * x * x) - c * v

        def stepped(m: Any, h: float) -> Any:
            """hJ times a matrix, whose entries are listed by rows."""
            return h * m[2], h * m[3], h * (j * m[0] - c * m[2]), h * (j * m[1] - c * m[3])

        def plus_unit(m: Any) -> Any:
            return 1 + m[0], m[1], m[2], 1 + m[3]

        a1 = rate(x, v)
        a2 = rate(x + H / 2 * v, v + H / 2 * a1)
        a3 = rate(middle := x + H / 2 * (v + H / 2 * a1), v + H / 2 * a2)
        a4 = rate(x + H * (v + H / 2 * a2), v + H * a3)
        x, v = x + H * (v + H / 6 * (a1 + a2 + a3)), v + H / 6 * (a1 + 2 * (a2 + a3) + a4)

        j = -k - 3 * g * middle * middle
        mean = 1.0, H / 4, H / 4 * j, 1 - H / 4 * c
        for order in (3, 2):
            mean = plus_unit(stepped(mean, H / order))
        change = stepped(mean, H)
        f00, f01, f10, f11 = plus_unit(change)
        b0, b1 = q * mean[1], q * mean[3]
        t0, t1 = change[0] * b0 + change[1] * b1, change[2] * b0 + change[3] * b1
        l00, l01 = f00 * p00 + f01 * p01, f00 * p01 + f01 * p11
        l10, l11 = f10 * p00 + f11 * p01, f10 * p01 + f11 * p11
        p00 = l00 * f00 + l01 * f01 + H * (b0 * b0 + t0 * t0 / 12)
        p01 = l00 * f10 + l01 * f11 + H * (b0 * b1 + t0 * t1 / 12)
        p11 = l10 * f10 + l11 * f11 + H * (b1 * b1 + t1 * t1 / 12)

        weight, error = 1 / (p00 + r * r), y - x
        g0, g1 = p00 * weight, p01 * weight
        total += error * error * weight - jnp.log(weight)
        return (x + g0 * error, v + g1 * error, p00 - g0 * p00, p01 - g0 * p01, p11 - g1 * p01, total), None

    def one(theta: Any) -> Any:
        first = (record.outputs[0, 0] / theta[4]) ** 2 + 2 * jnp.log(theta[4])
        samples = record.inputs[:-1, 0], record.outputs[1:, 0]
        return jax.lax.scan(partial(step, tuple(theta)), (*[0.0] * 5, first), samples)[0][-1]

    compiled = jax.jit(jax.vmap(one))
    return lambda thetas: np.asarray(compiled(thetas))


def main() -> None:
    record, rng = measured_record(), np.random.default_rng(1)
    run, peer = duffing(record), theirs(record)

    def ours(thetas: np.ndarray) -> np.ndarray:
        return np.subtract(*run.sums(thetas))[:, 0]

    clouds = [CENTRE * rng.uniform(0.9, 1.1, (count, 5)) for count in (256, 1024, 4096)]
    np.testing.assert_allclose(ours(clouds[0]), peer(clouds[0]), rtol=1e-9)
    rate, peer_rate = best_rates([ours, peer], clouds)
    header = ["Likelihoods/s", "ctsid", f"JAX {jax.__version__}", "Ratio"]
    row = ["Duffing", f"{rate:,.0f}", f"{peer_rate:,.0f}", f"{rate / peer_rate:.1f}×"]
    print_table("1,000 steps of the extended Kalman filter, one core", header, [row])


if __name__ == "__main__":
    main()
