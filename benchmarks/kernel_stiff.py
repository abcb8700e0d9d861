"""Stiff simulations, beside Diffrax's Kvaerno5 and CVODES's BDF with a compiled rate and Jacobian.

Every solver returns all states at every sample, for parameters within 10% of the usual ones. Each runs at the
loosest tolerance, in half decades, that keeps every state within `ACCURACY` of its greatest size.
"""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import casadi
import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import sympy

from benchmarks.common import print_table
from benchmarks.kernel_common import Batched, best_rates, simulator
from ctsid.data.records import Record
from ctsid.engine.kernel import Keep
from ctsid.engine.simulator import Solver
from ctsid.expr.expressions import ONE, Number
from ctsid.expr.parsing import parse
from ctsid.expr.vocabulary import Vocabulary
from ctsid.model.state_space import Sensor, StateSpace

ACCURACY = 1e-4
PARTICLES = 64
TOLERANCES = 10 ** -np.arange(2, 9, 0.5)


class Problem(NamedTuple):
    rates: Callable[[Any, Any, Any], list[Any]]
    """Of the states, the parameters and the input."""
    theta: list[float]
    start: list[float]
    sizes: list[float]
    """A typical size of each state, which times the tolerance is the absolute one."""
    time: np.ndarray
    held: np.ndarray
    """The input from each sample to the next. Its steps are evenly spaced."""


def robertson(x: Any, p: Any, u: Any) -> list[Any]:
    first, second = p[0] * x[0] - p[1] * x[1] * x[2], p[2] * x[1] * x[1]
    return [-first, first - second, second]


def hires(x: Any, p: Any, u: Any) -> list[Any]:
    bound = p[0] * x[5] * x[7]
    return [
        -p[1] * x[0] + 0.43 * x[1] + p[2] * x[2] + 0.0007,
        p[1] * x[0] - 8.75 * x[1],
        -(p[2] + 1.71) * x[2] + 0.43 * x[3] + 0.035 * x[4],
        8.32 * x[1] + 1.71 * x[2] - 1.12 * x[3],
        -1.745 * x[4] + 0.43 * x[5] + 0.43 * x[6],
        -bound + 0.69 * x[3] + 1.71 * x[4] - 0.43 * x[5] + 0.69 * x[6],
        bound - 1.81 * x[6],
        1.81 * x[6] - bound,
    ]


def motor(x: Any, p: Any, u: Any) -> list[Any]:
    return [(u - 2 * x[0] - 0.05 * x[1]) / p[0], (0.05 * x[0] - p[1] * x[1]) / p[2]]


PROBLEMS = {
    "Robertson, 41 samples": Problem(
        *(robertson, [0.04, 1e4, 3e7], [1, 0, 0], [1, 3e-5, 1]),
        *(np.r_[0, np.geomspace(1e-4, 1e5, 40)], np.zeros(41)),
    ),
    "HIRES, 41 samples": Problem(
        *(hires, [280, 1.71, 8.32], [1, 0, 0, 0, 0, 0, 0, 0.0057], [1, 0.1, 0.01, 0.3, 0.1, 0.5, 5e-3, 5e-3]),
        *(np.linspace(0, 321.8122, 41), np.zeros(41)),
    ),
    "Motor with 40 input steps, 1,001 samples": Problem(
        *(motor, [1e-4, 2e-4, 1e-4], [0, 0], [5, 150]),
        *(0.01 * np.arange(1001), np.random.default_rng(0).uniform(-10, 10, 40).repeat([25] * 39 + [26])),
    ),
}


def ours(problem: Problem) -> Callable[[float], Batched]:
    states, parameters = sympy.symbols(f"x:{len(problem.start)}"), sympy.symbols("p:3")
    names = Vocabulary(states=tuple(map(str, states)), inputs=("u",), parameters=tuple(map(str, parameters)))
    rates = problem.rates(states, parameters, sympy.Symbol("u"))
    space = StateSpace(
        drift=tuple(parse(str(rate).replace("**", "^"), names) for rate in rates),
        sensors=(Sensor(parse("x0", names), ONE),),
        initial=tuple(Number(float(value)) for value in problem.start),
        shared=3,
    )
    record = Record(problem.time, problem.held[:, None], np.zeros((len(problem.time), 1)))

    def at(tolerance: float) -> Batched:
        run = simulator(
            space, record, "zero", np.array(problem.sizes), solver=Solver(tolerance, 1, ("stiff",))
        )
        return lambda thetas: np.concatenate([kept for _, kept in run.windows(thetas, Keep.STATES)]).T

    return at


def by_diffrax(problem: Problem) -> Callable[[float], Batched]:
    """In units of the states' sizes, since it takes one absolute tolerance."""
    changes, sizes = np.flatnonzero(np.diff(problem.held)) + 1, np.array(problem.sizes)
    jumps, levels = problem.time[changes], jnp.array(problem.held[np.r_[0, changes]])

    def rates(t: Any, x: Any, theta: Any) -> Any:
        return jnp.stack(problem.rates(x * sizes, theta, levels[jnp.sum(t >= jumps)])) / sizes

    def one(tolerance: Any, theta: Any) -> Any:
        control = diffrax.PIDController(tolerance, tolerance, jump_ts=jumps if len(jumps) else None)
        solution = diffrax.diffeqsolve(
            *(diffrax.ODETerm(rates), diffrax.Kvaerno5(), 0.0, problem.time[-1], None),
            *(problem.start / sizes, theta),
            saveat=diffrax.SaveAt(ts=problem.time),
            stepsize_controller=control,
            adjoint=diffrax.ForwardMode(),
            max_steps=20_000,
            throw=False,
        )
        return (solution.ys * sizes).T

    compiled = jax.jit(jax.vmap(one, (None, 0)))
    return lambda tolerance: lambda thetas: np.asarray(compiled(tolerance, thetas))


def by_cvodes(problem: Problem) -> Callable[[float], Batched]:
    """It restarts at each step of the input. The loops over those and the particles are CasADi's, in C++."""
    size, sizes = len(problem.start), np.array(problem.sizes)
    x, theta, u = casadi.SX.sym("x", size), casadi.SX.sym("p", 3), casadi.SX.sym("u")
    equation = {
        "x": x,
        "p": theta,
        "u": u,
        "ode": casadi.vertcat(*problem.rates(x * sizes, theta, u)) / sizes,
    }
    compiler = {"jit": True, "compiler": "shell", "jit_options": {"flags": ["-O3", "-march=native"]}}

    stretches = 1 + np.count_nonzero(np.diff(problem.held))
    grid = np.split(problem.time[1:], stretches)[0]

    def at(tolerance: float, compiled: bool = False) -> Batched:
        options = {"reltol": tolerance, "abstol": tolerance, "max_num_steps": 10**6}
        options |= compiler if compiled else {}
        solver = casadi.integrator("solver", "cvodes", equation, 0.0, grid, options)
        given = casadi.MX.sym("p", 3)
        state, paths = problem.start / sizes, []
        for level in problem.held[: -1 : len(grid)]:
            paths.append(solver(x0=state, p=given, u=level)["xf"])
            state = paths[-1][:, -1]
        mapped = casadi.Function("path", [given], [casadi.horzcat(*paths)]).map(PARTICLES)

        def run(thetas: np.ndarray) -> np.ndarray:
            states = mapped(thetas.T).full()
            return states.reshape(size, PARTICLES, -1).swapaxes(0, 1) * sizes[:, None]

        return run

    return at


def table_rows() -> Iterator[list[str]]:
    for name, problem in PROBLEMS.items():
        cloud = problem.theta * np.random.default_rng(1).uniform(0.9, 1.1, (PARTICLES, 3))
        cvodes = by_cvodes(problem)
        truth = cvodes(1e-11)(cloud)

        def error(run: Batched, cloud: np.ndarray = cloud, truth: np.ndarray = truth) -> float:
            errors = np.abs(run(cloud)[:, :, -truth.shape[2] :] - truth)
            return float(np.max(errors / np.abs(truth).max(axis=2, keepdims=True)))

        solvers = [ours(problem), by_diffrax(problem), cvodes]
        chosen = [next(each for each in TOLERANCES if error(at(each)) < ACCURACY) for at in solvers]
        solvers[-1] = partial(cvodes, compiled=True)
        sides = [at(tolerance) for at, tolerance in zip(solvers, chosen, strict=True)]
        rates = best_rates(sides, [cloud], rounds=3)
        figures = [f"{rate:,.0f} ({error(side):.0e})" for rate, side in zip(rates, sides, strict=True)]
        yield [name, *figures, f"{rates[0] / rates[1:].max():.1f}×"]


def main() -> None:
    peers = [f"Diffrax {diffrax.__version__}", f"CVODES in CasADi {casadi.__version__}"]
    header = ["Simulations/s (error)", "ctsid", *peers, "Ratio to the faster"]
    # CasADi compiles in the working folder.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        print_table("Stiff equations at equal accuracy, one core", header, table_rows())


if __name__ == "__main__":
    main()
