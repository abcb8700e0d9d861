"""A grey-box model as the user writes it: a TOML file, or a mapping of the same shape."""

import os
import tomllib
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from ctsid.data.locations import read_file
from ctsid.errors import InputError


class Unknown(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A parameter or an initial state. A bare number in the file is a guess."""

    guess: float | None = None
    min: float | None = None
    max: float | None = None
    prior: str | None = None
    fixed: float | None = None


class State(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    rate: str | None = None
    """It may be left out where there are candidates."""
    initial: float | Unknown = Unknown()
    min: float | str | None = None
    max: float | str | None = None
    """Limits are numbers, or expressions of the parameters."""
    candidates: str | tuple[str, ...] = ()
    degree: Annotated[int, msgspec.Meta(ge=1, le=12)] | None = None
    """Adds every monomial of the states and inputs up to this degree to the candidates."""


class ModelFile(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    states: dict[str, State | str]
    """A bare text is the state's rate."""
    parameters: dict[str, float | Unknown] = {}
    outputs: dict[str, str] = {}
    """By output channel. An output that has a state's name measures that state unless it is listed."""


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
        return msgspec.convert(content, ModelFile)
    except (
        tomllib.TOMLDecodeError,
        UnicodeDecodeError,
        msgspec.ValidationError,
        RecursionError,
        InputError,
    ) as error:
        where = f"The model file {source}" if named else "The model"
        raise InputError(f"{where} cannot be read: {str(error).replace('`', '').rstrip('.')}.") from None
