"""A job's settings as a run's header and name record them.

A run's name is a digest of these, so a new setting must leave them as they were for those who do not use it.
"""

from typing import Any

from msgspec import Struct, structs

from ctsid.runtime.runs import fingerprint

_CANDIDATES = (
    "lags input_lags noise_lags degree constant terms also basis require forbid fix bound budget seed"
)
ALWAYS_RECORDED = {
    "ode": "terms also require forbid fix bound prior parameters method order degree basis model hold noise "
    "white particles generations schedule distance variance_limit seed",
    "narmax": f"{_CANDIDATES} criterion search preprocessing swarm_size iterations limit tests",
    "sweep": f"{_CANDIDATES} preset search criterion preprocessing swarm_size iterations limit seeds",
    "design": "rows dt bound goal focus initial candidates seed codes searched model",
}
"""The settings that each kind had when it was first released, in their order then. Never add to a list."""
STORED_APART = {"design": "model"}
"""A setting that holds arrays. The header has its digest, and the run commits the settings whole."""


def recorded(kind: str, settings: Struct) -> dict[str, Any]:
    """The settings that are always recorded, then by name those others that are not at their defaults."""
    values, defaults = structs.asdict(settings), structs.asdict(type(settings)())
    if kind in STORED_APART:
        values[STORED_APART[kind]] = fingerprint(values[STORED_APART[kind]])
    first = ALWAYS_RECORDED[kind].split() if kind in ALWAYS_RECORDED else list(values)
    later = sorted(name for name in values if name not in first and values[name] != defaults[name])
    return {name: values[name] for name in (*first, *later)}
