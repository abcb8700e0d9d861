"""Models with hidden states against jax-sysid's, on measured records and one core.

jax-sysid is told the published order. It starts from its own linear fit, adds a layer of 16 tanh units to the
state and output equations, and trains by L-BFGS on the first 10,000 rows until its CPU time is up. It pins an
old JAX, so install it beside ctsid in an environment of its own.
"""

import contextlib
import io
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import ctsid
from benchmarks.common import parser, print_table
from benchmarks.corpus import Case, Table

ORDERS = {"wiener_hammerstein": 6, "bouc_wen": 3, "steering_mirror": 28}
ROWS, UNITS, EVALUATIONS = 10_000, 16, 500


class Peer:
    def __init__(self, case: Case, order: int, seconds: float) -> None:
        import jax.numpy as jnp
        from jax_sysid.models import LinearModel, Model

        began, self._case = time.process_time(), case
        signals = [self._columns(case.train[0], names)[:ROWS] for names in (case.inputs, case.outputs)]
        self._means, self._sizes = [v.mean(axis=0) for v in signals], [v.std(axis=0) for v in signals]
        u, y = (values[:ROWS] for values in self._scaled(case.train[0]))
        sizes = order, y.shape[1], u.shape[1]

        def trained(model: Any, adam: int, evaluations: int) -> None:
            model.loss(rho_x0=1e-6, rho_th=1e-8)
            model.optimization(adam_epochs=adam, lbfgs_epochs=evaluations, iprint=-1)
            model.fit(y, u)

        def layer(x: Any, u: Any, linear: Any, weights: Any, biases: Any, gains: Any) -> Any:
            both = jnp.concatenate([x, u])
            return linear @ both + gains @ jnp.tanh(weights @ both + biases)

        trained(linear := LinearModel(*sizes, feedthrough=True), 1000, 2000)
        a, b, c, d = linear.ssdata()
        rng, parameters = np.random.default_rng(0), []
        for matrix in (np.hstack([a, b]), np.hstack([c, d])):
            weights = rng.normal(0, matrix.shape[1] ** -0.5, (UNITS, matrix.shape[1]))
            parameters += [matrix, weights, rng.normal(0, 0.5, UNITS), np.zeros((len(matrix), UNITS))]
        self._model = Model(
            *sizes,
            lambda x, u, params: layer(x, u, *params[:4]),
            lambda x, u, params: layer(x, u, *params[4:]),
        )
        self._model.init(params=parameters, x0=np.ravel(linear.x0))
        # A short round shows how long an evaluation takes. Few follow, since each forgets the curvature.
        evaluations = EVALUATIONS
        while evaluations >= EVALUATIONS:
            start = time.process_time()
            trained(self._model, 0, evaluations)
            now = time.process_time()
            evaluations = int(evaluations * (began + seconds - now) / (now - start))

    def simulate(self, table: Table, warmup: int) -> np.ndarray:
        u, y = self._scaled(table)
        state = self._model.learn_x0(u[:warmup], y[:warmup], 1e-4, 3, verbosity=False)
        return np.asarray(self._model.predict(state, u)[0]) * self._sizes[1] + self._means[1]

    def _scaled(self, table: Table) -> list[np.ndarray]:
        groups = zip((self._case.inputs, self._case.outputs), self._means, self._sizes, strict=True)
        return [(self._columns(table, names) - mean) / size for names, mean, size in groups]

    @staticmethod
    def _columns(table: Table, names: list[str]) -> np.ndarray:
        return np.column_stack([table[name] for name in names])


def rows(data: Path, names: list[str], tools: list[str], seconds: float) -> Iterator[list[str]]:
    for name in names:
        case = Case.read(data / "corpus" / f"{name}.npz")
        for tool in tools:
            began = time.process_time()
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                if tool == "ctsid":
                    model = ctsid.identify(
                        case.train, input=case.inputs, output=case.outputs, dt=case.dt, workers=0
                    )
                else:
                    model = Peer(case, ORDERS[name], seconds)
                spent = time.process_time() - began
            yield [name, tool, f"{spent:.0f}", f"{case.error(model):.3g}"]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--records", nargs="+", choices=ORDERS, default=list(ORDERS))
    arguments.add_argument(
        "--tools", nargs="+", choices=["ctsid", "jax-sysid"], default=["jax-sysid", "ctsid"]
    )
    arguments.add_argument("--seconds", type=float, default=600, help="of CPU time, for jax-sysid")
    given = arguments.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    table = rows(given.data, given.records, given.tools, given.seconds)
    print_table("Hidden states", ["Record", "Tool", "CPU seconds", "Relative test error"], table)


if __name__ == "__main__":
    main()
