"""Model files to copy, each with a simulated record."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ctsid.data.reading import read
from ctsid.data.records import Dataset
from ctsid.errors import InputError, unknown_name
from ctsid.model.model_file import ModelFile, read_model
from ctsid.pipelines.gallery.plants import PLANTS, Columns
from ctsid.pipelines.jobs import reading_for, settings_for
from ctsid.work import keyed_rng

NAMES = tuple(PLANTS)


@dataclass(frozen=True)
class Example:
    name: str

    def __post_init__(self) -> None:
        if self.name not in PLANTS:
            raise unknown_name("example", self.name, PLANTS)

    @property
    def path(self) -> Path:
        return Path(__file__).with_name(f"{self.name}.toml")

    @property
    def model(self) -> ModelFile:
        return read_model(self.path)

    @property
    def truth(self) -> dict[str, float]:
        """The simulated plant's parameters. They serve to score a result, never to find one."""
        return PLANTS[self.name].truth

    def experiments(self, seed: int) -> list[Columns]:
        return PLANTS[self.name].simulate(keyed_rng(seed, "gallery", self.name), self.truth)

    def data(self, seed: int) -> Dataset:
        plant, settings = PLANTS[self.name], settings_for("ode", {"model": self.model})
        options: dict[str, Any] = reading_for("ode", settings, plant.inputs)
        return read(self.experiments(seed), time="t", input=plant.inputs, output=plant.outputs, **options)

    def copy(self, folder: Path, seed: int) -> list[str]:
        """Write the model file and the records, and return the arguments of `ctsid identify` for them."""
        plant, experiments = PLANTS[self.name], self.experiments(seed)
        numbers = [f"-{number + 1}" * (len(experiments) > 1) for number in range(len(experiments))]
        model, tables = folder / self.path.name, [folder / f"{self.name}{number}.csv" for number in numbers]
        for path in filter(Path.exists, (model, *tables)):
            raise InputError(f"{path} exists already. Name another folder.")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            model.write_bytes(self.path.read_bytes())
            for path, columns in zip(tables, experiments, strict=True):
                rows = np.column_stack(list(columns.values()))
                np.savetxt(path, rows, "%.10g", ",", header=",".join(columns), comments="")
        except OSError as error:
            raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
        channels = [
            *(("--input", name) for name in plant.inputs),
            *(("--output", name) for name in plant.outputs),
        ]
        return [
            *map(str, tables),
            "--time",
            "t",
            *(word for pair in channels for word in pair),
            "--model",
            str(model),
        ]
