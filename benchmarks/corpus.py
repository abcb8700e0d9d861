"""The corpus of measured records, each cut into training and test experiments, and its one error figure."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Table = dict[str, np.ndarray]


class Case(NamedTuple):
    inputs: list[str]
    outputs: list[str]
    dt: float
    warmup: int
    train: list[Table]
    tests: list[Table]

    @classmethod
    def read(cls, path: Path) -> "Case":
        file = np.load(path)
        inputs = [f"u{n + 1}" for n in range(file["train_0_u"].shape[1])]
        outputs = [f"y{n + 1}" for n in range(file["train_0_y"].shape[1])]

        def tables(part: str) -> list[Table]:
            names = sorted(name[:-2] for name in file if name.startswith(part) and name.endswith("_u"))
            joined = (np.hstack([file[f"{name}_u"], file[f"{name}_y"]]) for name in names)
            return [dict(zip(inputs + outputs, columns.T, strict=True)) for columns in joined]

        return cls(inputs, outputs, float(file["dt"]), int(file["warmup"]), tables("train"), tables("test"))

    def error(self, result: Any) -> float:
        """The free-run RMSE over each output's deviation, averaged over outputs and test records."""
        errors = []
        for table in self.tests:
            measured = np.column_stack([table[name] for name in self.outputs])[self.warmup :]
            misses = result.simulate(table, self.warmup)[self.warmup :] - measured
            errors.append(np.mean(np.sqrt(np.mean(misses**2, axis=0)) / measured.std(axis=0)))
        return float(np.mean(errors))
