"""Which settings go with which method."""

from ctsid.errors import InputError
from ctsid.numerics.priors import Prior
from ctsid.proposers.settings import Settings

MAX_PARTICLES = 10_000
"""Algorithm 1's weights take time in the square of the population's size."""

_SAMPLING = ("one-stage", "two-stage")
_METHODS_WITH = {
    "schedule": _SAMPLING,
    "distance": _SAMPLING,
    "variance_limit": ("two-stage",),
    "particles": ("auto", *_SAMPLING),
    "generations": ("auto", *_SAMPLING),
    "noise": ("auto",),
    "process_noise": ("auto",),
}


def searches_freely(settings: Settings) -> bool:
    """Whether the BIC search may overrule the superset's verdict on any term."""
    return settings.method == "two-stage" and settings.schedule != "paper"


def check_options(settings: Settings) -> None:
    """Refuse a setting that the chosen method would have to ignore."""
    method = settings.method
    for name, methods in _METHODS_WITH.items():
        if getattr(settings, name) is not None and method not in methods:
            hint = " Here the distance stands for the noise's shape." * (name == "noise" and method != "dctm")
            raise InputError(
                f"The {name.replace('_', ' ')} setting is for the method {' or '.join(methods)}, "
                f"not {method}.{hint}"
            )
    if settings.variance_limit is not None and not settings.variance_limit > 0:
        raise InputError(f"The variance limit must be positive, not {settings.variance_limit:g}.")
    if method in _SAMPLING and (settings.particles or 0) > MAX_PARTICLES:
        raise InputError(f"The method {method} takes at most {MAX_PARTICLES:,} particles.")
    for name, law in settings.prior.items() if method != "auto" else ():
        if Prior.parse(law).family != "uniform":
            raise InputError(
                f"The method {method} knows only uniform priors. Write {name}=uniform(low, high)."
            )
