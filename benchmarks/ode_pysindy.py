"""PySINDy's weak form on the records of `scoreboard --parts paper`, tuned with knowledge of the truth."""

import argparse
import itertools
import warnings

import numpy as np
import pysindy
from scipy.interpolate import CubicSpline
from scipy.signal import savgol_filter

from benchmarks.common import print_table
from benchmarks.scoreboard import PAPER_CASES
from ctsid.data.records import Record
from ctsid.pipelines.demo import PAPER_TERMS, paper_record

WINDOWS = (9, 17, 33, 65)
"""Of the Savitzky-Golay filter that supplies y' to the library."""
HALF_WIDTHS = (0.1, 0.2, 0.4, 0.8)
"""Of the test functions, in seconds."""
THRESHOLDS = np.geomspace(0.02, 0.4, 8)
"""Of STLSQ, with columns and target scaled to unit length."""


def exact_by_setting(record: Record) -> list[bool]:
    time, inputs, outputs = record.time, record.inputs[:, 0], record.outputs[:, 0]
    slope, exact = CubicSpline(time, inputs)(time, 1), []
    for half_width, window in itertools.product(HALF_WIDTHS, WINDOWS):
        np.random.seed(0)  # noqa: NPY002  PySINDy places its test functions with the global generator.
        library = pysindy.WeakPDELibrary(
            pysindy.PolynomialLibrary(3, include_bias=False),
            spatiotemporal_grid=time,
            include_bias=True,
            K=len(time) // 5,
            H_xt=half_width,
        )
        position, speed = (savgol_filter(outputs, window, 3, deriv=k, delta=time[1]) for k in (0, 1))
        signals = pysindy.AxesArray(
            np.column_stack([position, speed, inputs, slope]), {"ax_time": 0, "ax_coord": 1}
        )
        columns = np.asarray(library.fit_transform(signals))
        target = np.asarray(library.convert_u_dot_integral(signals))[:, 1]
        names = np.array(
            [name.replace(" ", "*") for name in library.get_feature_names(["y", "y'", "u", "u'"])]
        )
        for threshold in THRESHOLDS:
            optimiser = pysindy.STLSQ(threshold=threshold, alpha=1e-3)
            optimiser.fit(columns / np.linalg.norm(columns, axis=0), target / np.linalg.norm(target))
            exact.append(set(names[optimiser.coef_.ravel() != 0]) == set(PAPER_TERMS))
    return exact


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--records", type=int, default=50)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.records)
    warnings.simplefilter("ignore")
    tables = [
        np.array([exact_by_setting(paper_record(seed, *case).records[0]) for seed in seeds])
        for case in PAPER_CASES
    ]
    print_table(
        "The paper's system",
        [
            f"PySINDy {pysindy.__version__}, exact of {len(seeds)}",
            *(f"{snr} dB, {n:,} samples" for snr, n in PAPER_CASES),
        ],
        [
            [
                f"Best of {tables[0].shape[1]} settings, one for all records",
                *(t.sum(axis=0).max() for t in tables),
            ],
            ["Best setting picked for each record", *(table.any(axis=1).sum() for table in tables)],
        ],
    )


if __name__ == "__main__":
    main()
