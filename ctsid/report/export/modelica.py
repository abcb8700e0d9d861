"""Names that a Modelica tool can take from an FMU. FMI allows any, but OpenModelica pastes them into code."""

import re
from collections.abc import Sequence

from ctsid.report.export.parameters import distinct, identifiers

_KEYWORDS = (
    "algorithm and annotation block break class connect connector constant constrainedby der discrete each "
    "else elseif elsewhen encapsulated end enumeration equation expandable extends external false final flow "
    "for function if import impure in initial inner input loop model not operator or outer output package "
    "parameter partial protected public pure record redeclare replaceable return stream then true type when "
    "while within"
)
_IN_THE_WRAPPER = (
    "Boolean Integer Modelica Real String change noEvent pre size terminal time FMI2ModelExchange "
    "callEventUpdate debugLogging flowEnterInitialization flowInitInputs flowInitialized flowParamsStart "
    "flowStartTime flowStatesInputs flowTime fmi2Functions fmi2me fmi_x fmi_x_new fmi_z fmi_z_positive "
    "fmuWorkingDir logLevel newStatesAvailable nextEventTime numberOfContinuousStates "
    "numberOfEventIndicators realEventInputVariables realInputVariables triggerDSSEvent"
)
"""What the model that OpenModelica wraps round an FMU declares or calls."""
_RESERVED = frozenset(f"{_KEYWORDS} {_IN_THE_WRAPPER}".split())


def modelica_names(names: Sequence[str]) -> list[str]:
    """A name that will do is kept, and is never given to another. A reserved word gets an underscore."""
    kept = {name for name in names if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)} - _RESERVED
    spelt = (identifiers([name])[0] for name in names if name not in kept)
    others = iter(distinct((word + "_" * (word in _RESERVED) for word in spelt), kept))
    return [name if name in kept else next(others) for name in names]
