"""What every job returns."""

import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import Struct

from ctsid.analysis.fitted import FittedModel
from ctsid.analysis.linear import Linear
from ctsid.analysis.linearising import Levels
from ctsid.analysis.stretches import Stretches
from ctsid.data.records import Dataset
from ctsid.errors import InputError
from ctsid.expr.equations import Equation
from ctsid.numerics.bands import Bands


class Result(Struct, frozen=True, kw_only=True, eq=False):
    """The outcome of a job. Subclasses add their findings, `summary` and `__str__`."""

    warnings: tuple[str, ...] = ()
    run: str | None = None
    """Where the run is stored, if it is. The runner attaches this and `data`; jobs leave both out."""
    data: Dataset | None = None
    """The experiments that the job was given."""

    def summary(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        raise NotImplementedError

    def datasets(self) -> Iterable[Dataset]:
        """All the data that this result holds."""
        return () if self.data is None else (self.data,)

    def experiments(self) -> Dataset:
        """The data as the job worked on it."""
        if self.data is None:
            raise InputError("This result has no data attached. Get it from ctsid.load or from a job.")
        return self.data

    @classmethod
    def upgraded(cls, stored: Any) -> Any:
        """The plain tree of this kind of result in a store of any format, brought to the present one."""
        return stored

    def warning_lines(self) -> list[str]:
        return [f"Warning: {text}" for text in self.warnings]

    def __repr__(self) -> str:
        # Struct's own would print every particle and sample at the prompt of a notebook.
        return str(self) if type(self).__str__ is not object.__str__ else f"<{type(self).__name__}>"


class ModelResult(Result, frozen=True, kw_only=True, eq=False):
    """A result that holds one fitted model. Subclasses declare `model` as their kind of `FittedModel`."""

    equations: tuple[Equation, ...]

    if TYPE_CHECKING:

        @property
        def model(self) -> FittedModel: ...

    def experiments(self) -> Dataset:
        return self.model.experiments(super().experiments())

    def read(self, data: Any, **options: Any) -> Dataset:
        """Read `data` as `ctsid.read` does, with this run's channels and sample time as the defaults."""
        from ctsid.data.reading import read_like

        if self.data is None:
            raise InputError("This result has no channel names. Get it from ctsid.load or from a job.")
        return read_like(data, self.data, **options)

    def bands(self, data: Any = None, warmup: int | None = None, level: float = 0.9, **options: Any) -> Bands:
        """Credible and predictive bands around `simulate`, by default on the training data."""
        read = self.read(self.data if data is None else data, outputs_optional=warmup == 0, **options)
        return self._stretches(read, warmup).bands(level)

    def simulate(self, data: Any, warmup: int | None = None, **options: Any) -> np.ndarray | list[np.ndarray]:
        """The model's free-run response to the inputs in `data`, as (rows, outputs).

        Only the first `warmup` outputs are read, to set the state: by default 50, or a quarter of a record
        that is no longer than that. A long gap in an input gives NaN, and a new warm-up follows it.
        A run that diverges ends in NaN or infinity. A warning gives the cause of either.
        Several experiments give a list with one array each. `options` are those of `ctsid.read`.
        """
        stretches = self._stretches(self.read(data, outputs_optional=warmup == 0, **options), warmup)
        outputs = stretches.simulate()
        for note in stretches.divergences(outputs):
            warnings.warn(note, stacklevel=2)
        return outputs if len(outputs) > 1 or isinstance(data, list) else outputs[0]

    def _stretches(self, data: Dataset, warmup: int | None) -> Stretches:
        stretches = Stretches(self.model, data, warmup)
        for note in stretches.notes:
            warnings.warn(note, stacklevel=3)
        return stretches

    def linearise(self, inputs: Levels = None, *, near: Levels = None) -> Linear:
        """The linear model at the equilibrium for constant `inputs`, by default their training means.

        `near` guesses an ODE's states, or a NARMAX model's outputs, to choose among several equilibria.
        """
        return self.model.linearise(self.experiments(), inputs, near)
