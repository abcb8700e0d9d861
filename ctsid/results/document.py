"""The stored form of a fitted differential equation: plain names, numbers and expressions.

It describes the chosen model alone, and nothing in it follows the layout of the code. Changing it takes a
new `version` and a migration.
"""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from msgspec import UNSET, Struct, UnsetType

from ctsid.analysis.ode_model import OdeModel
from ctsid.data.holds import Hold
from ctsid.engine.simulator import Solver
from ctsid.expr.expressions import ZERO, Call, Expr, Number, Power, Product, Role, Sum, Variable, children
from ctsid.expr.vocabulary import Vocabulary
from ctsid.inference.objective import Fit
from ctsid.model.family import Family, Kind, Parameter, Side, parameter_names
from ctsid.model.state_space import (
    Distribution,
    Event,
    InputNoise,
    Limit,
    Load,
    NoiseShape,
    Rest,
    Sensor,
    StateSpace,
)
from ctsid.model.wiring import Wiring
from ctsid.model.written import Written
from ctsid.numerics.priors import Law, Prior

Formula = Any
"""A number; a variable such as "p0", "x1" or "u0'"; or a list: an operator or function, and its parts."""

_LETTERS = {Role.PARAMETER: "p", Role.STATE: "x", Role.INPUT: "u", Role.OUTPUT: "y"}
_OPERATORS = {Sum: "+", Product: "*", Power: "^"}


class StoredParameter(Struct, frozen=True):
    name: str
    kind: Kind
    estimate: float
    estimated: bool
    prior: tuple[Law, float, float, float, float]
    """Its family, centre, scale and bounds."""
    ties: tuple[tuple[int, float], ...] | UnsetType = UNSET
    """A table's value follows earlier ones: each by its place back from this one, with its weight."""


class StoredState(Struct, frozen=True, omit_defaults=True):
    name: str
    rate: Formula
    initial: Formula
    scale: float
    low: Formula = None
    high: Formula = None
    disturbance: Formula = 0.0
    load: tuple[Formula, Formula] | None = None
    """Its size and memory."""


class StoredInput(Struct, frozen=True):
    name: str
    hold: Hold
    delay: Formula
    centre: float


class StoredSignal(Struct, frozen=True):
    """An input that is derived from the data."""

    name: str
    channel: int | None
    """The one that it delays. None is the time."""
    delay: Formula


class StoredOutput(Struct, frozen=True):
    name: str
    value: Formula
    noise: Formula
    colour: tuple[Formula, ...]
    spread: float
    chain: tuple[int, ...]
    distribution: Distribution | UnsetType = UNSET


class StoredEquation(Struct, frozen=True):
    label: str
    lhs: str
    known: Formula
    terms: tuple[tuple[int, Formula], ...]
    """Each with its coefficient's place among the parameters."""


class StoredEvent(Struct, frozen=True):
    condition: Formula
    states: tuple[int, ...]
    values: tuple[Formula, ...]


class StoredRest(Struct, frozen=True):
    """Before the start. In a state's `initial`, a state then stands for its value at rest."""

    rates: tuple[Formula, ...]
    guess: tuple[Formula, ...]
    first_inputs: tuple[float, ...]
    """The time and the channels at the first training record's first row."""


class ModelDocument(Struct, frozen=True, kw_only=True, eq=False):
    version: Literal[2, 3]
    parameters: tuple[StoredParameter, ...]
    shared: int
    """How many of them come before the experiments' own."""
    states: tuple[StoredState, ...]
    inputs: tuple[StoredInput, ...]
    outputs: tuple[StoredOutput, ...]
    equations: tuple[StoredEquation, ...]
    orders: tuple[int, ...]
    shape: NoiseShape
    freedom: Formula
    logarithmic: bool
    blocks: tuple[tuple[int, ...], ...]
    time_scale: float
    tolerance: float
    least_steps: int
    stiff: bool
    draws: np.ndarray
    residual_quantiles: np.ndarray
    stationary: bool = False
    rivals: "tuple[tuple[float, ModelDocument], ...]" = ()
    """Other structures that the bands allow for, each with its probability."""
    signals: tuple[StoredSignal, ...] = ()
    error_bars: tuple[float, ...] = ()
    """Each column's median. In formulas, the signals follow the inputs, and these follow the signals."""
    input_noises: tuple[tuple[int, Formula], ...] = ()
    start: float | None = None
    longest_lead: float = 0.0
    whole_records: bool = False
    leads: tuple[int, ...] | UnsetType = UNSET
    """Unset rather than empty, so that a document without any keeps the digest that names a design."""
    events: tuple[StoredEvent, ...] | UnsetType = UNSET
    written: Written | UnsetType = UNSET
    units: tuple[str, ...] | UnsetType = UNSET
    """The experiments' names."""
    rest: StoredRest | UnsetType = UNSET
    steady_rows: Formula | UnsetType = UNSET
    groups: tuple[str, ...] | UnsetType = UNSET
    """The parameters that only label an experiment's group."""


def document_of(family: Family, fit: Fit, draws: np.ndarray, residual_quantiles: np.ndarray) -> ModelDocument:
    """Without the parameters that the structure leaves out."""
    absent = family.absent(fit.free)
    kept = np.flatnonzero(
        ~absent & ~(family.idle(fit.free) & (family.inner | ~family.of_kind("named")))
    ).tolist()
    places, space, names = (
        {old: new for new, old in enumerate(kept)},
        family.space_without(absent),
        family.vocabulary,
    )

    def stored(expr: Expr | None) -> Formula:
        return None if expr is None else to_formula(expr, places)

    limits, loads = {limit.state: limit for limit in space.limits}, {load.state: load for load in space.loads}
    states = tuple(
        StoredState(
            name,
            stored(space.drift[i]),
            stored(space.initial[i]),
            family.state_scales[i],
            low=stored(limits.get(i, Limit(i)).low),
            high=stored(limits.get(i, Limit(i)).high),
            disturbance=stored(space.diffusion[i] if space.diffusion else ZERO),
            load=(stored(loads[i].size), stored(loads[i].memory)) if i in loads else None,
        )
        for i, name in enumerate(family.state_names)
    )
    wiring, channels, delays = family.wiring, len(names.inputs), list(map(stored, space.delays))
    inputs = zip(names.inputs, family.holds, delays[:channels], family.input_centres, strict=True)
    outputs = zip(names.outputs, space.sensors, family.spreads, family.chains, strict=True)
    return ModelDocument(
        version=3,
        parameters=tuple(
            _stored_parameter(family.parameters[i], float(fit.theta[i]), bool(fit.free[i])) for i in kept
        ),
        shared=sum(index < space.shared for index in kept),
        states=states,
        inputs=tuple(StoredInput(*fields) for fields in inputs),
        outputs=tuple(
            StoredOutput(
                name,
                stored(s.value),
                stored(s.noise),
                tuple(map(stored, s.colour)),
                spread,
                chain,
                s.distribution or UNSET,
            )
            for name, s, spread, chain in outputs
        ),
        equations=tuple(
            StoredEquation(
                s.label,
                s.lhs,
                stored(s.known),
                tuple((places[i], stored(t)) for i, t in s.terms if i in places),
            )
            for s in family.sides
        ),
        orders=family.orders,
        stationary=family.stationary,
        shape=space.shape,
        freedom=stored(space.freedom),
        logarithmic=space.logarithmic,
        blocks=space.blocks,
        time_scale=family.time_scale,
        tolerance=fit.solver.tolerance,
        least_steps=fit.solver.least_steps,
        stiff=fit.solver.methods == ("stiff",),
        draws=draws,
        residual_quantiles=residual_quantiles,
        signals=tuple(map(StoredSignal, names.derived, wiring.derived, delays[channels:])),
        error_bars=wiring.error_bars,
        input_noises=tuple((noise.input, stored(noise.size)) for noise in space.input_noises),
        start=wiring.start,
        longest_lead=wiring.longest_lead,
        whole_records=wiring.whole,
        units=wiring.units or UNSET,
        leads=wiring.leads or UNSET,
        events=tuple(
            StoredEvent(stored(e.condition), e.states, tuple(map(stored, e.values))) for e in space.events
        )
        or UNSET,
        written=family.written or UNSET,
        rest=StoredRest(tuple(map(stored, rest.drift)), tuple(map(stored, rest.guess)), wiring.first_inputs)
        if (rest := space.rest)
        else UNSET,
        steady_rows=UNSET if space.steady_rows is None else stored(space.steady_rows),
        groups=wiring.groups or UNSET,
    )


def model_of(document: ModelDocument) -> OdeModel:
    parameters = tuple(
        Parameter(
            p.name,
            p.kind,
            Prior(*p.prior[1:3], p.prior[0], *p.prior[3:], p.ties or ()),
            "free" if p.estimated else "fixed",
            p.estimate,
        )
        for p in document.parameters
    )
    state_names = tuple(state.name for state in document.states)
    family = Family(
        space=_state_space(document),
        parameters=parameters,
        sides=tuple(
            Side(e.label, e.lhs, from_formula(e.known), tuple((i, from_formula(term)) for i, term in e.terms))
            for e in document.equations
        ),
        vocabulary=Vocabulary(
            tuple(output.name for output in document.outputs),
            tuple(each.name for each in document.inputs),
            () if document.orders else state_names,
            parameter_names(parameters, document.shared, document.units or ()),
            derived=tuple(signal.name for signal in document.signals),
        ),
        state_names=state_names,
        state_scales=tuple(state.scale for state in document.states),
        chains=tuple(output.chain for output in document.outputs),
        spreads=tuple(output.spread for output in document.outputs),
        time_scale=document.time_scale,
        holds=tuple(each.hold for each in document.inputs),
        input_centres=tuple(each.centre for each in document.inputs),
        orders=document.orders,
        wiring=Wiring(
            tuple(signal.channel for signal in document.signals),
            document.error_bars,
            document.start,
            document.longest_lead,
            document.whole_records,
            document.leads or (),
            units=document.units or (),
            first_inputs=document.rest.first_inputs if document.rest else (),
            groups=document.groups or (),
            cut_in_rests=document.version == 2,
        ),
        stationary=document.stationary,
        written=document.written or None,
    )
    solver = Solver(
        document.tolerance, document.least_steps, ("stiff",) if document.stiff else Solver().methods
    )
    return OdeModel(
        family,
        Fit(family.values(), family.having("free"), solver),
        document.draws,
        document.residual_quantiles,
        tuple((probability, model_of(rival)) for probability, rival in document.rivals),
    )


def _state_space(document: ModelDocument) -> StateSpace:
    def expressions(formulas: Iterable[Formula]) -> tuple[Expr, ...]:
        return tuple(map(from_formula, formulas))

    states = list(enumerate(document.states))
    diffusion = expressions(state.disturbance for _, state in states)
    return StateSpace(
        drift=expressions(state.rate for _, state in states),
        sensors=tuple(
            Sensor(
                from_formula(o.value), from_formula(o.noise), expressions(o.colour), o.distribution or None
            )
            for o in document.outputs
        ),
        initial=expressions(state.initial for _, state in states),
        rest=Rest(expressions(rest.rates), expressions(rest.guess)) if (rest := document.rest) else None,
        steady_rows=None if document.steady_rows is UNSET else from_formula(document.steady_rows),
        delays=expressions(
            [*(each.delay for each in document.inputs), *(each.delay for each in document.signals)]
        ),
        input_noises=tuple(InputNoise(index, from_formula(size)) for index, size in document.input_noises),
        limits=tuple(
            Limit(index, *(None if end is None else from_formula(end) for end in (state.low, state.high)))
            for index, state in states
            if state.low is not None or state.high is not None
        ),
        events=tuple(
            Event(from_formula(e.condition), e.states, expressions(e.values)) for e in document.events or ()
        ),
        diffusion=diffusion if set(diffusion) != {ZERO} else (),
        loads=tuple(Load(index, *expressions(state.load)) for index, state in states if state.load),
        blocks=document.blocks,
        shape=document.shape,
        freedom=from_formula(document.freedom),
        logarithmic=document.logarithmic,
        shared=document.shared,
    )


def _stored_parameter(parameter: Parameter, estimate: float, estimated: bool) -> StoredParameter:
    prior = parameter.prior
    law = (prior.family, float(prior.centre), float(prior.scale), float(prior.low), float(prior.high))
    return StoredParameter(parameter.name, parameter.kind, estimate, estimated, law, prior.ties or UNSET)


def to_formula(expr: Expr, places: dict[int, int]) -> Formula:
    """`places` gives each parameter's new index."""
    match expr:
        case Number(value):
            return float(value)
        case Variable(role, index, shift):
            return f"{_LETTERS[role]}{places[index] if role is Role.PARAMETER else index}" + "'" * shift
    head = expr.function if isinstance(expr, Call) else _OPERATORS[type(expr)]
    return [head, *(to_formula(child, places) for child in children(expr))]


def from_formula(formula: Formula) -> Expr:
    if isinstance(formula, int | float):
        return Number(float(formula))
    if isinstance(formula, str):
        [role] = (role for role, letter in _LETTERS.items() if letter == formula[0])
        return Variable(role, int(formula[1:].rstrip("'")), formula.count("'"))
    head, parts = formula[0], tuple(map(from_formula, formula[1:]))
    match head:
        case "+":
            return Sum(parts)
        case "*":
            return Product(parts)
        case "^":
            return Power(*parts)
    return Call(head, parts)
