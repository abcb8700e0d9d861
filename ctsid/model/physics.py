"""The family of a model file: the user's state equations, and the candidates that may amend them."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import structs

from ctsid.data.holds import HOLD_DEGREE, Hold
from ctsid.data.records import Dataset
from ctsid.errors import InputError, unknown_name
from ctsid.expr.expressions import Expr, Number, Role, Variable, add, summands, variables
from ctsid.expr.library import polynomial_terms
from ctsid.expr.parsing import parse, parse_terms
from ctsid.expr.printing import to_text
from ctsid.expr.vocabulary import Vocabulary
from ctsid.model.assembly import (
    EXTRA_COST,
    MAX_CANDIDATES,
    Assembly,
    guarded,
    named_parameter,
    right_hand_side,
)
from ctsid.model.family import Family, Parameter, Side, initial_name
from ctsid.model.knowledge import Knowledge, KnownTerms, bounded
from ctsid.model.model_file import ModelFile, State, Unknown
from ctsid.model.noise import FULL_COVARIANCE_STATES, Observation, noise_fields
from ctsid.model.state_space import Limit, StateSpace
from ctsid.numerics.priors import Prior

MAX_STATES = 40

_AMENDMENT_COST = 2 * EXTRA_COST
"""An offset or a delay that the user's own equations lack needs firmer evidence."""
_SMALL = 1e-2
"""The share of a state's size below which the solver need not resolve it."""


def physical_family(
    observation: Observation,
    model: ModelFile,
    knowledge: Knowledge,
    holds: tuple[Hold, ...],
    sizes: Sequence[float] = (),
) -> Family:
    """`sizes` are the changes of the states that move the outputs by their own spread, where those are known.

    Candidates get a unit prior scale, which the search replaces once the physics is fitted.
    """
    data = observation.data
    states = {name: State(state) if isinstance(state, str) else state for name, state in model.states.items()}
    unknowns = {**model.parameters, **knowledge.parameters}
    vocabulary = _vocabulary(data, tuple(states), tuple(unknowns))
    known = KnownTerms(knowledge, vocabulary, vocabulary.states)
    assembly = Assembly(
        vocabulary, [_parameter(name, own, None) for name, own in unknowns.items()], len(states)
    )
    sides = [_side(index, state, assembly, known) for index, state in enumerate(states.values())]
    drift = tuple(map(right_hand_side, sides))

    measurements = _measurements(model, data, vocabulary)
    spreads = np.nanstd(np.concatenate([record.outputs for record in data.records]), axis=0).tolist()
    outputs = []
    for name, measurement, spread in zip(data.output_names, measurements, spreads, strict=True):
        offset = Parameter(f"offset({name})", "offset", Prior(0.0, spread), "optional", cost=_AMENDMENT_COST)
        outputs.append(add(measurement, assembly.add(offset)))

    chains = tuple(_chain(measurement, drift) for measurement in measurements)
    sizes, blocks = sizes or [max(spreads)] * len(states), _blocks(chains, len(states))
    # A state whose rate is just another state is a definition, which no disturbance can enter.
    disturbed = {
        index: (name, sizes[index])
        for index, name in enumerate(states)
        if not (isinstance(rate := drift[index], Variable) and rate.role is Role.STATE)
        and (len(states) <= FULL_COVARIANCE_STATES or any(index in block for block in blocks))
    }
    space = StateSpace(
        drift=drift,
        delays=assembly.add_delays(data, observation.time_scale, _AMENDMENT_COST),
        limits=_limits(states, vocabulary),
        **noise_fields(assembly, observation, outputs, disturbed, len(states)),
        blocks=blocks,
        shared=len(assembly.parameters),
        initial=assembly.add_own(_initial_states(data, states, chains, sizes)),
    ).transformed(guarded)
    _require_simulable(space, vocabulary, holds)
    assembly.require_used(space)
    family = Family(
        space=space,
        parameters=tuple(assembly.parameters),
        sides=tuple(sides),
        vocabulary=structs.replace(vocabulary, outputs=data.output_names),
        state_names=tuple(states),
        state_scales=tuple(_SMALL * size for size in sizes),
        chains=chains,
        spreads=observation.spreads,
        time_scale=observation.time_scale,
        holds=holds,
        input_centres=(0.0,) * len(holds),
    )
    return known.applied(family)


def _side(index: int, state: State, assembly: Assembly, known: KnownTerms) -> Side:
    vocabulary = assembly.vocabulary
    name, listed = vocabulary.states[index], parse_terms(state.candidates, vocabulary)
    if state.rate is None and not (listed or state.degree):
        raise InputError(f'The state {name} has no rate. Give it one; a constant has the rate "0".')
    signals = [Variable(r, i) for r in (Role.STATE, Role.INPUT) for i in range(len(vocabulary.names(r)))]
    library = polynomial_terms(signals, state.degree, MAX_CANDIDATES) if state.degree else ()
    offered = {*listed, *(term for _, term in known.offered)}
    lhs, rate = to_text(Variable(Role.STATE, index, 1), vocabulary), parse(state.rate or "0", vocabulary)
    return assembly.side(name, lhs, rate, known.candidates(name, [*listed, *library]), offered, lambda _: 1.0)


def _limits(states: Mapping[str, State], vocabulary: Vocabulary) -> tuple[Limit, ...]:
    limits = []
    for index, (name, state) in enumerate(states.items()):
        if isinstance(state.min, float) and isinstance(state.max, float) and state.min >= state.max:
            raise InputError(f"The state {name} has a min of {state.min:g}, which is not below its max.")
        if state.min is not None or state.max is not None:
            limits.append(Limit(index, *(_limit(name, end, vocabulary) for end in (state.min, state.max))))
    return tuple(limits)


def _initial_states(
    data: Dataset, states: Mapping[str, State], chains: Sequence[tuple[int, ...]], sizes: Sequence[float]
) -> list[list[Parameter]]:
    measured_by = {chain[0]: output for output, chain in enumerate(chains) if chain}
    by_record: list[list[Parameter]] = [[] for _ in data.records]
    for number, record in enumerate(data.records):
        for index, (name, state) in enumerate(states.items()):
            seen = record.outputs[:, measured_by[index]] if index in measured_by else np.empty(0)
            first = next((float(value) for value in seen if not math.isnan(value)), None)
            own = _parameter(
                initial_name(name, number, len(data.records)), state.initial, first, sizes[index]
            )
            low, high = (bound if isinstance(bound, float) else None for bound in (state.min, state.max))
            by_record[number].append(own if own.status == "fixed" else bounded(own, low, high))
    return by_record


def _blocks(chains: Sequence[tuple[int, ...]], states: int) -> tuple[tuple[int, ...], ...]:
    """In a large model, the chains of measured states, with each state in one at most."""
    blocks: list[tuple[int, ...]] = []
    for chain in chains if states > FULL_COVARIANCE_STATES else ():
        blocks.append(tuple(sorted(set(chain).difference(*blocks))))
    return tuple(filter(None, blocks))


def _vocabulary(data: Dataset, states: tuple[str, ...], parameters: tuple[str, ...]) -> Vocabulary:
    if not 0 < len(states) <= MAX_STATES:
        raise InputError(f"A model needs 1 to {MAX_STATES} states, not {len(states)}.")
    if len(parameters) > MAX_CANDIDATES:
        raise InputError(f"A model may have {MAX_CANDIDATES} parameters, not {len(parameters)}.")
    names = [*states, *parameters, *data.input_names]
    for name in names:
        if not re.search(r"\S", name) or names.count(name) > 1:
            raise InputError(
                f"The name {name!r} is empty, or is shared by two of the states, parameters and inputs."
            )
    return Vocabulary(inputs=data.input_names, states=states, parameters=parameters)


def _parameter(name: str, given: float | Unknown, measured: float | None, size: float = 0.0) -> Parameter:
    """`measured` is the first guess where the user has none, and `size` the least prior scale."""
    unknown = given if isinstance(given, Unknown) else Unknown(given)
    if unknown.fixed is not None:
        return structs.replace(
            named_parameter(name, unknown.fixed), status="fixed", kind="initial" if size else "named"
        )
    prior = None if unknown.prior is None else Prior.parse(unknown.prior)
    middle = None if unknown.min is None or unknown.max is None else (unknown.min + unknown.max) / 2
    guesses = (unknown.guess, measured, prior.centre if prior else None, middle, 0.0 if size else 1.0)
    parameter = named_parameter(name, next(guess for guess in guesses if guess is not None))
    if prior is None and size:
        prior = Prior(parameter.value, 2 * max(abs(parameter.value), size))
    parameter = structs.replace(
        parameter, kind="initial" if size else "named", prior=prior or parameter.prior
    )
    return bounded(parameter, unknown.min, unknown.max)


def _limit(state: str, bound: float | str | None, vocabulary: Vocabulary) -> Expr | None:
    if not isinstance(bound, str):
        return None if bound is None or not math.isfinite(bound) else Number(bound)
    limit = parse(bound, vocabulary)
    if any(variable.role is not Role.PARAMETER for variable in variables(limit)):
        raise InputError(f"The limit {bound!r} of {state} may use parameters and numbers only.")
    return limit


def _measurements(model: ModelFile, data: Dataset, vocabulary: Vocabulary) -> list[Expr]:
    for name in set(model.outputs) - set(data.output_names):
        raise unknown_name("output channel in the model", name, data.output_names)
    measurements: list[Expr] = []
    for name in data.output_names:
        if name in model.outputs:
            measurements.append(parse(model.outputs[name], vocabulary))
        elif name in model.states:
            measurements.append(Variable(Role.STATE, vocabulary.states.index(name)))
        else:
            raise InputError(f"The model has no equation for the channel {name!r}: add one under [outputs].")
    return measurements


def _require_simulable(space: StateSpace, vocabulary: Vocabulary, holds: Sequence[Hold]) -> None:
    for variable in (*space.used(Role.STATE), *space.used(Role.INPUT)):
        hold = holds[variable.index] if variable.role is Role.INPUT else None
        if variable.shift > (HOLD_DEGREE[hold] if hold else 0):
            remedy = f"a {hold} hold has no such derivative" if hold else "make it a state"
            raise InputError(f"The model cannot use {to_text(variable, vocabulary)}: {remedy}.")


def _chain(measurement: Expr, drift: Sequence[Expr]) -> tuple[int, ...]:
    """The state that an output measures directly, and the states that are its derivatives."""
    chain: list[int] = []
    direct = [part for part in summands(measurement) if any(v.role is Role.STATE for v in variables(part))]
    link = direct[0] if len(direct) == 1 else None
    while isinstance(link, Variable) and link.role is Role.STATE and link.index not in chain:
        chain.append(link.index)
        link = drift[link.index]
    return tuple(chain)
