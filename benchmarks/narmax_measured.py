"""Free-run test error on measured data: the default search, a linear ARX model and SysIdentPy.

Every method sees only the training rows. The ARX order and SysIdentPy's lags and degree are those with the
best free run on the last quarter of those rows. SysIdentPy is skipped where it is not installed.
With --corpus, it scores the default search alone on every record of the corpus instead.
"""

import multiprocessing
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.io import loadmat

import ctsid
from benchmarks.common import parser, print_table
from benchmarks.corpus import Case
from benchmarks.narmax_arm import robot_arm

PEER_SECONDS = 30
"""A peer's fit that takes longer is stopped, and its setting is left out."""
METAMSS_ROWS = 2_000
"""MetaMSS simulates every agent in Python, so it is given only this many rows."""
PEER_SETTINGS = {"FROLS": [(2, 3), (4, 2), (4, 3), (8, 1), (8, 2)], "MetaMSS": [(2, 3), (4, 2), (8, 1)]}
"""Lags and degree."""


class Signals(NamedTuple):
    u: np.ndarray
    y: np.ndarray

    def rows(self, start: int, stop: int | None = None) -> "Signals":
        return Signals(self.u[start:stop], self.y[start:stop])

    def columns(self) -> dict[str, np.ndarray]:
        return {f"{name}{i + 1}": c for name, part in self._asdict().items() for i, c in enumerate(part.T)}


class Task(NamedTuple):
    name: str
    train: Signals
    tests: list[Signals]
    warmup: int
    unit: float = 1.0


Simulator = Callable[[Signals, int], np.ndarray]


def tasks(folder: Path) -> Iterator[Task]:
    arm = Signals(*(signal[:, None] for signal in robot_arm(folder).values()))
    yield Task("Robot arm", arm.rows(0, 512), [arm.rows(512)], 20)
    file = loadmat(folder / "silverbox" / "SNLS80mV.mat")
    box = Signals(file["V1"].reshape(-1, 1), file["V2"].reshape(-1, 1))
    tests = [box.rows(105712, 127400), box.rows(100, 40575), box.rows(100, 32100)]
    yield Task("Silverbox, mV", box.rows(40650, 105712), tests, 50, 1e-3)
    matrix = loadmat(folder / "winding" / "winding.mat")["winding"]
    winding = Signals(matrix[:, :5], matrix[:, 5:])
    yield Task("Winding", winding.rows(0, 1250), [winding.rows(1250)], 20)
    file = loadmat(folder / "cascaded_tanks" / "dataBenchmark.mat")
    yield Task("Tanks, V", Signals(file["uEst"], file["yEst"]), [Signals(file["uVal"], file["yVal"])], 50)


def rmse(simulate: Simulator, test: Signals, warmup: int) -> np.ndarray:
    with np.errstate(all="ignore"):
        errors = np.sqrt(np.mean((simulate(test, warmup) - test.y)[warmup:] ** 2, axis=0))
    return np.where(errors < 1e3 * test.y.std(axis=0), errors, np.inf)


def default_search(train: Signals, **settings: int) -> tuple[Simulator, str]:
    names = list(train.columns())
    inputs = train.u.shape[1]
    result = ctsid.narmax(train.columns(), input=names[:inputs], output=names[inputs:], workers=0, **settings)
    process = len(result.model.without_noise().terms)
    size = f"{process} terms and {len(result.model.terms) - process} noise terms"
    return lambda test, warmup: np.asarray(result.simulate(test.columns(), warmup)), size


def arx(train: Signals, lags: int) -> tuple[Simulator, str]:
    """With a constant, input lag 0 and every output's past in every equation."""

    def regressors(u: np.ndarray, y: np.ndarray, k: int) -> np.ndarray:
        return np.concatenate([[1.0], y[k - lags : k].ravel(), u[k - lags : k + 1].ravel()])

    matrix = [regressors(*train, k) for k in range(lags, len(train.y))]
    coefficients = np.linalg.lstsq(matrix, train.y[lags:])[0]

    def simulate(test: Signals, warmup: int) -> np.ndarray:
        y = test.y.copy()
        for k in range(warmup, len(y)):
            y[k] = regressors(test.u, y, k) @ coefficients
        return y

    return simulate, f"{lags} lags, {coefficients.size} terms"


def _fit_peer(method: str, train: Signals, lags: int, degree: int) -> object:
    from sysidentpy.basis_function import Polynomial
    from sysidentpy.model_structure_selection import FROLS, MetaMSS
    from sysidentpy.parameter_estimation import LeastSquares

    warnings.simplefilter("ignore")
    options = {"ylag": lags, "xlag": lags, "basis_function": Polynomial(degree), "estimator": LeastSquares()}
    if method == "FROLS":
        model = FROLS(info_criteria="bic", n_info_values=min(20, 2 * lags * degree**2 + 1), **options)
    else:
        model, train = MetaMSS(random_state=0, **options), train.rows(0, METAMSS_ROWS)
    model.fit(X=train.u, y=train.y)
    return model


def peer(method: str, train: Signals, lags: int, degree: int) -> tuple[Simulator, str]:
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            model = pool.apply_async(_fit_peer, (method, train, lags, degree)).get(PEER_SECONDS)
        except Exception as error:  # out of time, or the peer's own failure on a diverging model
            return lambda test, warmup: test.y + np.inf, f"no model: {type(error).__name__}"

    def simulate(test: Signals, warmup: int) -> np.ndarray:
        start = warmup - model.max_lag
        return np.vstack([test.y[:start], model.predict(X=test.u[start:], y=test.y[start:warmup])])

    return simulate, f"{lags} lags, degree {degree}, {len(model.final_model)} terms"


def tuned(method: Callable[..., tuple[Simulator, str]], task: Task, settings: list) -> tuple[Simulator, str]:
    cut = len(task.train.y) * 3 // 4
    early, late = task.train.rows(0, cut), task.train.rows(cut - task.warmup)
    errors = [np.log(rmse(method(early, *setting)[0], late, task.warmup)).sum() for setting in settings]
    return method(task.train, *settings[int(np.argmin(errors))])


def tuned_arx(task: Task) -> tuple[Simulator, str]:
    return tuned(arx, task, [(lags,) for lags in range(1, 13)])


def measure(task: Task, with_peers: bool) -> Iterator[list[str]]:
    methods = {
        "ctsid, default": lambda: default_search(task.train),
        "ctsid, degree 1": lambda: default_search(task.train, degree=1),
        "Linear ARX": lambda: tuned_arx(task),
    }
    for name, settings in PEER_SETTINGS.items() if with_peers and task.train.y.shape[1] == 1 else ():
        methods[f"SysIdentPy {name}"] = partial(tuned, partial(peer, name), task, settings)
    for name, method in methods.items():
        started = time.perf_counter()
        simulate, size = method()
        seconds = time.perf_counter() - started
        errors = np.concatenate([rmse(simulate, test, task.warmup) for test in task.tests]) / task.unit
        shown = " / ".join(f"{error:.3g}" if np.isfinite(error) else "diverged" for error in errors)
        yield [task.name, name, shown, size, f"{seconds:.1f}"]


def corpus_row(path: Path) -> list[object]:
    case, started = Case.read(path), time.process_time()
    result = ctsid.narmax(case.train, input=case.inputs, output=case.outputs, dt=case.dt, workers=0)
    seconds, held = time.process_time() - started, "held" * bool(result.held_within)
    terms = [term.name for equation in result.equations for term in equation.terms if "e" not in term.name]
    nonlinear = sum("*" in name or "^" in name for name in terms)
    return [path.stem, f"{case.error(result):.4f}", len(terms), nonlinear, held, f"{seconds:.0f}"]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--corpus", action="store_true", help="the default search on the corpus")
    options = arguments.parse_args()
    folder = options.data
    default_search(next(tasks(folder)).train)  # loads the kernels
    if options.corpus:
        header = ["Record", "Relative free-run test error", "Terms", "Nonlinear", "Limits", "CPU s"]
        print_table("The corpus", header, map(corpus_row, sorted(folder.glob("corpus/*.npz"))))
        return
    rows = (row for task in tasks(folder) for row in measure(task, find_spec("sysidentpy") is not None))
    print_table("Free-run test RMSE", ["Data", "Method", "RMSE", "Model", "Seconds, with tuning"], rows)


if __name__ == "__main__":
    main()
