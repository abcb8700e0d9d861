"""An ODE's posterior in xarray and ArviZ."""

from typing import TYPE_CHECKING, Any

from ctsid.errors import InputError
from ctsid.extras import extra
from ctsid.numerics.population import Sample
from ctsid.results.ode import OdeResult

if TYPE_CHECKING:
    import xarray


def sample_of(result: OdeResult) -> Sample:
    sample: Sample | None = getattr(result, "posterior", None)
    if sample is None:
        raise InputError("This result has no posterior: its method gives a point estimate only.")
    return sample


def to_xarray(result: OdeResult) -> "xarray.Dataset":
    """The names label one `parameter` dimension, because a term such as `u/y` cannot name a variable."""
    import xarray

    sample, model = sample_of(result), result.model
    population = sample.population
    history = {
        name: ("generation", [getattr(generation, name) for generation in sample.generations])
        for name in ("threshold", "acceptance", "effective_size", "simulations")
    }
    return xarray.Dataset(
        {
            "theta": (("draw", "parameter"), model.draws.copy()),
            "particles": (("particle", "parameter"), population.particles.copy()),
            "weight": ("particle", population.weights),
            "estimate": ("parameter", model.fit.theta[model.fit.free]),
            **history,
        },
        {"parameter": list(result.posterior_names)},
        {"method": result.method, "stop_reason": sample.stop_reason},
    )


def to_arviz(result: OdeResult) -> Any:
    """ArviZ knows no weights, so it gets the draws that were resampled by them, as one chain."""
    theta = to_xarray(result)["theta"]
    arviz = extra("arviz")
    groups = {"posterior": {"theta": theta.to_numpy()[None]}}
    labels = {"coords": {"parameter": list(result.posterior_names)}, "dims": {"theta": ["parameter"]}}
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(**groups, **labels)
    return arviz.from_dict(groups, **labels)
