"""A model in other languages and formats."""

from ctsid.errors import InputError, unknown_name
from ctsid.report.export.code import source
from ctsid.report.export.documents import json_text, latex_text
from ctsid.report.export.symbolic import sympy_text
from ctsid.results.base import ModelResult, Result

SUFFIXES = {"latex": ".tex", "sympy": ".py", "json": ".json", "python": ".py", "matlab": ".m", "c": ".c"}
_ALIASES = {"octave": "matlab"}


def export_format(to: str) -> str:
    name = _ALIASES.get(to.lower(), to.lower())
    if name not in SUFFIXES:
        raise unknown_name("format", to, [*SUFFIXES, *_ALIASES])
    return name


def export(result: Result, to: str, name: str | None = None) -> str:
    """`name` is the MATLAB function's, and the prefix of the C functions'."""
    to = export_format(to)
    if to == "json":
        return json_text(result)
    if not isinstance(result, ModelResult):
        raise InputError("This result holds no single model, so it can only be exported to json.")
    if to in ("latex", "sympy"):
        return (latex_text if to == "latex" else sympy_text)(result)
    return source(result, to, name)
