"""Results of earlier store formats, brought to the present one.

Format 1 held an ODE as the fitting code's own structures, which become a model document. Old and
new are plain trees here, so that this module stays right however the code around it changes.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

Tree = dict[str, Any]

_LETTERS = "pxyu"
"""By a variable's stored role."""
_STUDENT_FREEDOM = 4.0
_NARMAX_SIGNIFICANCE = 0.05
_TOLERANCE, _LEAST_STEPS = 1e-6, 4
"""Format 1 knew a fixed step and no tolerance. These are at least as accurate as its fits were."""
_SMALL = 0.1
"""The share of a state's typical size that counts as a small change."""

_VERDICT_CODES = (
    {
        "In short-range prediction": "short_range",
        "diverges in free run": "diverges",
        "no better than": "no_better_than_mean",
        "": "free_run",
    },
    {
        "could not be tested": "untested",
        "No candidate model fits fully": "approximation",
        "whose size varies": "noise_varies",
        "": "fits",
    },
)
_WARNING_CODES = {
    "The inputs are unknown across long gaps": "gaps",
    "faster than the sampling can show": "too_fast",
    "so the intervals are rough": "unconverged",
    "its population is wider than planned": "unconverged",
    "modelled with heavy tails": "outliers",
    "No free run follows": "unstable",
    "The intervals were widened": "widened",
    "nearly every draw from the prior diverged": "narrowed_pilot",
    "piles up at the prior's bound": "at_bound",
    "was not compared": "order_diverged",
    "BIC chose the order": "order_by_bic",
    "": "other",
}


def upgraded(result: Tree) -> Tree:
    """A stored ODE result in the present format.

    Its shape tells its format. The header cannot, since a later version may have finished the run.
    """
    if "model" not in result:
        return result
    codes = [_code(result["verdict"], phrases) for phrases in _VERDICT_CODES]
    codes += [_code(warning, _WARNING_CODES) for warning in result["warnings"]]
    unchanged = {name: value for name, value in result.items() if name != "model"}
    return unchanged | {"document": _document(result["model"], result["noise"]), "codes": codes}


def _code(text: str, phrases: dict[str, str]) -> str:
    return next(code for phrase, code in phrases.items() if phrase in text)


class _Parameters:
    """The chosen structure's parameters, with the noise's put before the experiments' own."""

    def __init__(self, model: Tree, output_names: list[str]) -> None:
        old = list(
            zip(model["template"]["parameters"], model["theta"].tolist(), model["free"].tolist(), strict=True)
        )
        self.stored: list[Tree] = []
        self.places: dict[int, str] = {}
        self.delays = [index for index, (p, _, _) in enumerate(old) if p["kind"] == "delay"]
        self.starts = [index for index, (p, _, _) in enumerate(old) if p["kind"] == "initial"]
        for index, (parameter, value, free) in enumerate(old[: self.starts[0]]):
            if free or value or parameter["kind"] == "named":
                self.places[index] = self._add(parameter, value, free)
        self.sensors = [
            [self._add(parameter, value, False) for parameter, value in _noise_model(name, taps)]
            for name, taps in zip(output_names, model["noise"]["taps"], strict=True)
        ]
        """For each output, its noise and then its colour."""
        self.shared = len(self.stored)
        self.places |= {index: self._add(*old[index]) for index in self.starts}

    def _add(self, parameter: Tree, estimate: float, estimated: bool) -> str:
        prior = {"family": "broad", "low": -math.inf, "high": math.inf} | parameter["prior"]
        self.stored.append(
            {
                "name": parameter["name"],
                "kind": parameter["kind"],
                "estimate": estimate,
                "estimated": estimated,
                "prior": [prior[field] for field in ("family", "centre", "scale", "low", "high")],
            }
        )
        return f"p{len(self.stored) - 1}"

    def formula(self, expr: Tree | None) -> Any:
        """A parameter that the structure leaves out is zero, and takes its products with it."""
        match expr:
            case None:
                return None
            case {"type": "Number", "value": value}:
                return float(value)
            case {"type": "Variable", "role": 0, "index": index}:
                return self.places.get(index, 0.0)
            case {"type": "Variable", "role": role, "index": index, "shift": shift}:
                return f"{_LETTERS[role]}{index}" + "'" * shift
            case {"type": "Sum", "terms": terms}:
                parts = [part for part in map(self.formula, terms) if part != 0.0] or [0.0]
                return ["+", *parts] if len(parts) > 1 else parts[0]
            case {"type": "Product", "factors": factors}:
                parts = list(map(self.formula, factors))
                return 0.0 if 0.0 in parts else ["*", *parts]
            case {"type": "Power", "base": base, "exponent": exponent}:
                return ["^", self.formula(base), self.formula(exponent)]
        return [expr["function"], *map(self.formula, expr["arguments"])]


def _noise_model(output: str, taps: np.ndarray) -> Iterator[tuple[Tree, float]]:
    """Row k of `taps` whitens an error by its k predecessors, so it ends in the partial autocorrelation."""
    size = float(1 / taps[-1, 0])
    prior = {"family": "lognormal", "centre": size, "scale": 3.0}
    yield {"name": f"noise({output})", "kind": "noise", "prior": prior}, size
    for lag, correlation in enumerate(np.trim_zeros(-taps.diagonal()[1:] / taps[1:, 0], "b").tolist(), 1):
        prior = {"centre": 0.0, "scale": 0.5, "low": -1.0, "high": 1.0}
        yield {"name": f"colour({output}, {lag})", "kind": "colour", "prior": prior}, correlation


def _document(model: Tree, noise: list[Tree]) -> Tree:
    template, system = model["template"], model["template"]["system"]
    names, shape = [each["output"] for each in noise], noise[0]["shape"]
    parameters = _Parameters(model, names)
    formula, places = parameters.formula, parameters.places
    limits = {limit["state"]: limit for limit in system["limits"]}
    units = [_unit(parameter["prior"]) for parameter in template["parameters"]]
    states = zip(template["state_names"], system["rates"], parameters.starts, strict=False)
    inputs = zip(template["vocabulary"]["inputs"], parameters.delays, template["input_centres"], strict=True)
    outputs = zip(
        names,
        system["outputs"],
        parameters.sensors,
        model["spreads"].tolist(),
        template["chains"],
        strict=True,
    )
    return {
        "version": 2,
        "parameters": parameters.stored,
        "shared": parameters.shared,
        "states": [
            {"name": name, "rate": formula(rate), "initial": places[start], "scale": _SMALL * units[start]}
            | {end: formula(limits.get(state, {}).get(end)) for end in ("low", "high")}
            for state, (name, rate, start) in enumerate(states)
        ],
        "inputs": [
            {"name": name, "hold": model["hold"], "delay": places.get(delay, 0.0), "centre": centre}
            for name, delay, centre in inputs
        ],
        "outputs": [
            {
                "name": name,
                "value": formula(value),
                "noise": size,
                "colour": colour,
                "spread": spread,
                "chain": chain,
            }
            for name, value, (size, *colour), spread, chain in outputs
        ],
        "equations": [
            {
                "label": side["label"],
                "lhs": side["lhs"],
                "known": formula(side["known"]),
                "terms": [[int(places[i][1:]), formula(term)] for i, term in side["terms"] if i in places],
            }
            for side in template["sides"]
        ],
        "orders": [template["order"]] * len(names) if template["order"] else [],
        "shape": "gaussian" if shape == "lognormal" else shape,
        "freedom": _STUDENT_FREEDOM if shape == "student" else 0.0,
        "logarithmic": model["logarithmic"],
        "blocks": [],
        # Format 1 kept the time scale only as the width of a dead time's prior.
        "time_scale": next((units[delay] for delay in parameters.delays), model["longest_step"]),
        "tolerance": _TOLERANCE,
        "least_steps": _LEAST_STEPS,
        "stiff": False,
        "draws": model["samples"],
        "residual_quantiles": model["residual_quantiles"],
    }


def _unit(prior: Tree) -> float:
    return float(prior["scale"] * (prior["centre"] if prior.get("family") == "lognormal" else 1))


def with_verdict(result: Tree) -> Tree:
    """A NARMAX result of format 1 or 2, with the verdict and codes that its figures and warnings imply."""
    if "codes" in result:
        return result
    shares = [fit["r2"] for fit in result["held_out"] or result["free_run"] if fit["rows"]]
    if None in shares or not shares:
        accuracy = "diverges", "The model diverges in free run."
    elif min(shares) <= 0:
        accuracy = "no_better_than_mean", "In free run the model does no better than the output's mean."
    else:
        accuracy = "free_run", f"In free run the model explains {min(shares):.1%} of the output's variance."
    if not result["correlations"]["tests"]:
        left = "untested", "The residuals could not be tested: there are too few, or they vanish."
    elif result["correlations"]["p_value"] < _NARMAX_SIGNIFICANCE:
        left = "approximation", "Its one-step errors still hold a pattern, so it is an approximation."
    else:
        left = "fits", "Its one-step errors look like white noise."
    codes = [accuracy[0], left[0], *["other"] * len(result["warnings"])]
    return result | {"codes": codes, "verdict": f"{accuracy[1]} {left[1]}"}
