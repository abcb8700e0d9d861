"""A grey-box model as the user writes it: a TOML file, or a mapping of the same shape."""

import math
import os
import tomllib
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Struct

from ctsid.data.holds import Hold
from ctsid.data.locations import read_file
from ctsid.errors import InputError


class Unknown(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A parameter or an initial state. A bare number in the file is a guess."""

    guess: float | None = None
    min: float | None = None
    max: float | None = None
    prior: str | None = None
    fixed: float | tuple[float, ...] | None = None
    """A list has a value for each experiment."""
    per: Literal["experiment"] | None = None

    @property
    def per_experiment(self) -> bool:
        return self.per is not None or isinstance(self.fixed, tuple)


class State(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    rate: str | None = None
    """It may be left out where there are candidates."""
    initial: float | str | Unknown = Unknown()
    """A text is an expression of the parameters."""
    min: float | str | None = None
    max: float | str | None = None
    """Limits are numbers, or expressions of the parameters."""
    candidates: str | tuple[str, ...] = ()
    degree: Annotated[int, msgspec.Meta(ge=1, le=12)] | None = None
    """Adds every monomial of the states and inputs up to this degree to the candidates."""
    noise: float | str | None = None
    """The intensity of the white noise in its rate."""


class Input(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    hold: Hold | None = None
    noise: float | str | None = None
    """The deviation of each sample's error."""
    bias: float | str | None = None
    """What its sensor reads too much."""


class Output(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    value: str | None = None
    noise: float | str | None = None
    """The sensor's deviation."""


class ModelFile(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    states: dict[str, State | str]
    """A bare text is the state's rate."""
    parameters: dict[str, float | Unknown] = {}
    outputs: dict[str, Output | str] = {}
    """By output channel. An output that has a state's name measures that state unless it is listed."""
    inputs: dict[str, Input] = {}
    define: dict[str, str | float] = {}
    start: float | Literal["first"] | None = None
    """When the initial states apply."""

    def __post_init__(self) -> None:
        if isinstance(self.start, float) and not math.isfinite(self.start):
            raise ValueError('start is a time, or "first"')

    @property
    def full_states(self) -> dict[str, State]:
        return {name: State(each) if isinstance(each, str) else each for name, each in self.states.items()}

    @property
    def sensors(self) -> dict[str, Output]:
        return {name: Output(each) if isinstance(each, str) else each for name, each in self.outputs.items()}

    @property
    def holds(self) -> dict[str, Hold]:
        return {name: each.hold for name, each in self.inputs.items() if each.hold}

    @property
    def states_process_noise(self) -> bool:
        return any(each.noise for each in self.full_states.values()) or any(
            i.noise for i in self.inputs.values()
        )

    @property
    def needs_whole_records(self) -> bool:
        """Whether it says something of each experiment that would be untrue of the pieces between gaps."""
        initial = [state.initial for state in self.full_states.values()]
        unknowns = (each for each in (*self.parameters.values(), *initial) if isinstance(each, Unknown))
        stated = self.start is not None or any(isinstance(each, str) for each in initial)
        return stated or any(each.per_experiment for each in unknowns)


_TABLES: dict[str, Any] = {
    "parameters": float | Unknown,
    "states": State | str,
    "outputs": Output | str,
    "inputs": Input,
    "define": str | float,
}


def _converted(content: Any) -> ModelFile:
    try:
        return msgspec.convert(content, ModelFile)
    except msgspec.ValidationError as error:
        # msgspec's path has [...] for a table's key, so look for the entry that fails by itself.
        table = next((name for name in _TABLES if f"$.{name}[...]" in str(error)), None)
        for name, entry in content[table].items() if table else ():
            try:
                msgspec.convert(entry, _TABLES[str(table)])
            except msgspec.ValidationError:
                raise InputError(str(error).replace(f"$.{table}[...]", f"{table}.{name}")) from None
        raise InputError(str(error).replace("$.", "")) from None


def read_model(source: "str | os.PathLike[str] | Mapping[str, Any] | ModelFile") -> ModelFile:
    if isinstance(source, ModelFile):
        return source
    named = isinstance(source, str | os.PathLike)
    try:
        content = (
            tomllib.loads(read_file(source).decode("utf-8-sig"))
            if isinstance(source, str | os.PathLike)
            else source
        )
        return _converted(content)
    except (
        tomllib.TOMLDecodeError,
        UnicodeDecodeError,
        msgspec.ValidationError,
        RecursionError,
        InputError,
    ) as error:
        where = f"The model file {source}" if named else "The model"
        raise InputError(f"{where} cannot be read: {str(error).replace('`', '').rstrip('.')}.") from None
