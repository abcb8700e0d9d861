"""The family of a model file: the user's state equations, and the candidates that may amend them."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import structs

from ctsid.data.holds import HOLD_DEGREE, Hold
from ctsid.data.records import Dataset
from ctsid.errors import InputError, unknown_name
from ctsid.expr.derivatives import derivative
from ctsid.expr.expressions import ZERO, Call, Expr, Number, Role, Variable, add, summands, variables, walk
from ctsid.expr.library import polynomial_terms
from ctsid.expr.printing import to_text
from ctsid.expr.vocabulary import Vocabulary
from ctsid.model.assembly import (
    EXTRA_COST,
    MAX_CANDIDATES,
    Assembly,
    right_hand_side,
)
from ctsid.model.domains import guarded, with_whole_powers
from ctsid.model.events import stated_events
from ctsid.model.experiments import per_experiment
from ctsid.model.family import Family, Parameter, Side
from ctsid.model.file_expressions import FileExpressions, at_key
from ctsid.model.groups import with_groups
from ctsid.model.implicit import implied_rates, sides_of, with_implied_states
from ctsid.model.knowledge import Knowledge, KnownTerms
from ctsid.model.model_file import ModelFile, Output, State, Unknown
from ctsid.model.noise import FULL_COVARIANCE_STATES, Observation, noise_fields
from ctsid.model.rest import StatedRest, notes_on_rest, with_guesses_stated
from ctsid.model.state_space import Event, Limit, StateSpace
from ctsid.model.stated_noises import StatedNoises
from ctsid.model.tables import grid_of, table_parameters
from ctsid.model.timing import require_followable
from ctsid.model.unknowns import first_samples, initial_expression, initial_parameters, named_parameters
from ctsid.model.wiring import Wiring
from ctsid.model.written import TablePoints, Written, tidied
from ctsid.numerics.priors import Prior
from ctsid.numerics.scales import spreads_of

MAX_STATES = 40
"""Of a model that ctsid builds itself."""
_MOST_STATES, _MOST_DEFINITIONS = 200, 4000

_AMENDMENT_COST = 2 * EXTRA_COST
"""An offset or a delay that the user's own equations lack needs firmer evidence."""
SMALL = 1e-2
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
    observation, groups = observation._replace(distributions=model.distributions), tuple(model.groups)
    grouped, model = model.grouped, with_groups(model, observation.data)
    data, unknowns = observation.data, {**model.parameters, **knowledge.parameters}
    model = with_implied_states(model, (*data.input_names, *unknowns))
    states, (grids, points) = model.full_states, _tables(model)
    vocabulary = _vocabulary(data, model, (*unknowns, *(point.name for point in points)))
    texts = FileExpressions(vocabulary, model.define, grids)
    for table, names, channels in (
        ("inputs", model.inputs, data.input_names),
        ("outputs", model.outputs, data.output_names),
    ):
        for name in set(names) - set(channels):
            raise unknown_name(f"{table[:-1]} channel in the model", name, channels)
    equations, implied = _equations(model, texts)
    events = list(stated_events(model, texts, holds))
    measurements = [_measurement(name, model, texts) for name in data.output_names]
    rest = StatedRest(model, texts)
    stated = StatedNoises(model, data, texts)
    vocabulary = texts.vocabulary

    known = KnownTerms(knowledge, vocabulary, vocabulary.states)
    named = [named_parameters(f"parameters.{name}", name, own, data) for name, own in unknowns.items()]
    assembly = Assembly(vocabulary, [*(each[0] for each in named), *points], len(states))
    sides = [
        _side(index, state.degree, *equation, assembly, known, holds)
        for index, (state, equation) in enumerate(zip(states.values(), equations, strict=True))
    ]
    sides = [
        structs.replace(
            s, known=stated.unbiased(s.known), terms=tuple((i, stated.unbiased(t)) for i, t in s.terms)
        )
        for s in sides
    ]
    for side in (sides[index] for index in implied if sides[index].terms):
        raise InputError(f"The rate of {side.label} is implicit, so no terms can be added to it.")
    drift = tuple(map(right_hand_side, sides))

    spreads = spreads_of(data.all_outputs).tolist()
    outputs = []
    for name, measurement, spread in zip(data.output_names, measurements, spreads, strict=True):
        offset = Parameter(f"offset({name})", "offset", Prior(0.0, spread), "optional", cost=_AMENDMENT_COST)
        outputs.append(add(stated.unbiased(measurement), assembly.add(offset)))

    chains = tuple(_chain(measurement, drift) for measurement in measurements)
    if model.starts_at_rest:
        states = with_guesses_stated(states, first_samples(data.records[0], chains))
    # A noise that the user states may reach any sensor, so the filter then tracks every covariance.
    blocks = () if model.states_process_noise else _blocks(chains, len(states))
    sizes = sizes or [max(spreads)] * len(states)
    # A state whose rate is just another state is a definition, which no disturbance can enter.
    disturbed = {
        index: (name, sizes[index])
        for index, name in enumerate(states)
        if not (isinstance(rate := drift[index], Variable) and rate.role is Role.STATE)
        and (len(states) <= FULL_COVARIANCE_STATES or any(index in block for block in blocks))
        and index not in stated.diffusion
        and not (events or model.steady_rows or model.complete)
    }
    delays = assembly.add_delays(data, observation.time_scale, _AMENDMENT_COST)
    noises = noise_fields(assembly, observation, outputs, disturbed, len(states), stated.sensors)
    shared, starts = (
        len(assembly.parameters),
        assembly.add_own(initial_parameters(data, states, chains, sizes)),
    )
    space = StateSpace(
        drift=drift,
        delays=(
            *delays,
            *(lag if isinstance(lag, Number) else Call("max", (lag, ZERO)) for _, lag in texts.derived),
        ),
        limits=_limits(states, texts),
        events=tuple(
            Event(stated.unbiased(e.condition), e.states, tuple(map(stated.unbiased, e.values)))
            for e in events
        ),
        **noises | stated.process_fields(noises["diffusion"], holds),
        blocks=blocks,
        shared=shared,
        initial=tuple(
            initial_expression(name, state, own, texts)
            for (name, state), own in zip(states.items(), starts, strict=True)
        ),
    )
    space = rest.applied(space, starts, stated.unbiased).transformed(guarded)
    wiring = _wiring(model, data, texts, stated.typical_error_bars, holds)
    wiring = structs.replace(wiring, units=data.labels, groups=groups)
    _require_simulable(space, vocabulary, wiring.holds(holds))
    for name in texts.unused_tables:
        raise InputError(f"The table {name!r} appears in no equation. Use it as {name}(...).")
    if not model.complete:  # In a generated file, a constant of zero may well switch a parameter off.
        assembly.require_used(space)
    family = Family(
        space=space,
        parameters=tuple(assembly.parameters),
        sides=tuple(sides),
        vocabulary=structs.replace(vocabulary, outputs=data.output_names),
        state_names=tuple(states),
        state_scales=tuple(SMALL * size for size in sizes),
        chains=chains,
        spreads=observation.spreads,
        time_scale=observation.time_scale,
        holds=holds,
        input_centres=(0.0,) * len(holds),
        wiring=wiring,
        written=_written(model, sides, implied, grids, data.output_names, grouped),
    )
    family = _with_knowledge(family.without("offset", "delay", "colour") if model.complete else family, known)
    own = {
        index: each if each[0] == family.parameters[index] else [family.parameters[index]] * len(each)
        for index, (each, given) in enumerate(zip(named, unknowns.values(), strict=True))
        if isinstance(given, Unknown) and given.per_experiment
    }
    family = with_whole_powers(per_experiment(family, own))
    for record in data.records:
        require_followable(family, wiring.clock(len(holds)), record.time[1:], np.diff(record.time))
    return family


def _wiring(
    model: ModelFile,
    data: Dataset,
    texts: FileExpressions,
    error_bars: tuple[float, ...],
    holds: Sequence[Hold],
) -> Wiring:
    start = None if isinstance(model.start, str) else model.start
    wiring = Wiring(
        tuple(source for source, _ in texts.derived), error_bars, start, whole=model.needs_whole_records
    )
    leads = [float(record.time[0]) - wiring.origin(record) for record in data.records]
    if model.starts_at_rest:
        first = data.records[0]
        inputs = (wiring.origin(first), *wiring.polynomials([first], holds)[0, : len(holds), 0].tolist())
        wiring = structs.replace(wiring, first_inputs=inputs)
        leads = [float(record.time[0]) - (start or 0.0) for record in data.records]
    return structs.replace(wiring, longest_lead=max(leads))


def _with_knowledge(family: Family, known: KnownTerms) -> Family:
    space, channels = family.space, len(family.holds)
    read = {variable.index for variable in space.used(Role.INPUT)}
    # A channel that acts only through paths with their own dead times needs no other.
    spare = np.zeros(len(family.parameters), dtype=bool)
    spare[family.of_kind("delay")] = [i not in read and i in family.wiring.derived for i in range(channels)]
    before = family.where(spare, lambda _: {"status": "fixed"})
    after = known.applied(before)
    # These parameters only stand in for what the file states as an expression, or are tied together.
    standing = family.of_kind("table")
    standing[family.of_kind("noise")] = family.stated_noises
    stated = [not isinstance(expr, Variable) for expr in space.initial]
    standing[space.shared :] = np.resize(stated, len(spare) - space.shared)
    for index in np.flatnonzero(standing | spare):
        if after.parameters[index] != before.parameters[index]:
            raise InputError(
                f"The model states {before.parameters[index].name} itself, so no option can set it."
            )
    return after


def _tables(model: ModelFile) -> tuple[list[TablePoints], list[Parameter]]:
    """With the parameters of those that are fitted."""
    grids, parameters = [], []
    for name, table in model.tables.items():
        with at_key(f"tables.{name}"):
            grids.append(grid_of(name, table))
            parameters += table_parameters(grids[-1], table)
    return grids, parameters


def _equations(
    model: ModelFile, texts: FileExpressions
) -> tuple[list[tuple[Expr, tuple[Expr, ...]]], list[int]]:
    """The known part of each rate, with the listed candidates; and the states whose rates are implicit."""
    rates, listed = {}, []
    for index, (name, state) in enumerate(model.full_states.items()):
        listed.append(texts.terms(f"states.{name}.candidates", state.candidates))
        if state.rate is not None:
            rates[index] = texts.expression(f"states.{name}.rate", state.rate or "0")
    implied = implied_rates(model, texts, rates)
    for index, (name, state) in enumerate(model.full_states.items()):
        if not (index in rates or index in implied or listed[index] or state.degree):
            raise InputError(f'The state {name} has no rate. Give it one; a constant has the rate "0".')
    return [((rates | implied).get(index, ZERO), own) for index, own in enumerate(listed)], list(implied)


def _written(
    model: ModelFile,
    sides: Sequence[Side],
    implied: Sequence[int],
    tables: Sequence[TablePoints],
    outputs: Sequence[str],
    grouped: Mapping[str, str],
) -> Written:
    equations = [
        (side.lhs, state.rate or "") for side, state in zip(sides, model.full_states.values(), strict=True)
    ]
    for index, text in zip(implied, model.equations, strict=True):
        equations[index] = sides_of(text)

    def assignments(values: Mapping[str, str | float | None]) -> tuple[tuple[str, str], ...]:
        return tuple(
            (name, tidied(text)) for name, text in values.items() if text is not None and text != name
        )

    return Written(
        tuple((tidied(left), tidied(right)) for left, right in equations),
        assignments({name: model.sensors.get(name, Output()).value for name in outputs}),
        assignments({name: text for name, text in model.define.items() if name not in grouped}),
        tuple((tidied(event.when), assignments(event.set)) for event in model.events),
        assignments({name: each.bias or None for name, each in model.inputs.items()}),
        tuple(tables),
        tuple(notes_on_rest(model)),
        tuple(grouped.items()),
    )


def _side(
    index: int,
    degree: int | None,
    rate: Expr,
    listed: Sequence[Expr],
    assembly: Assembly,
    known: KnownTerms,
    holds: Sequence[Hold],
) -> Side:
    vocabulary = assembly.vocabulary
    name, signals = vocabulary.states[index], [Variable(Role.STATE, i) for i in range(len(vocabulary.states))]
    signals += [Variable(Role.INPUT, i) for i, hold in enumerate(holds) if hold != "impulse"]
    library = polynomial_terms(signals, degree, MAX_CANDIDATES) if degree else ()
    offered = {*listed, *(term for _, term in known.offered)}
    lhs = to_text(Variable(Role.STATE, index, 1), vocabulary)
    return assembly.side(name, lhs, rate, known.candidates(name, [*listed, *library]), offered, lambda _: 1.0)


def _limits(states: Mapping[str, State], texts: FileExpressions) -> tuple[Limit, ...]:
    limits = []
    for index, (name, state) in enumerate(states.items()):
        if isinstance(state.min, float) and isinstance(state.max, float) and state.min >= state.max:
            raise InputError(f"The state {name} has a min of {state.min:g}, which is not below its max.")
        ends = [
            texts.constant(f"states.{name}.{key}", end)
            if isinstance(end, str) or (end is not None and math.isfinite(end))
            else None
            for key, end in (("min", state.min), ("max", state.max))
        ]
        if state.min is not None or state.max is not None:
            limits.append(Limit(index, *ends))
    return tuple(limits)


def _blocks(chains: Sequence[tuple[int, ...]], states: int) -> tuple[tuple[int, ...], ...]:
    """In a large model, the chains of measured states, with each state in one at most."""
    blocks: list[tuple[int, ...]] = []
    for chain in chains if states > FULL_COVARIANCE_STATES else ():
        blocks.append(tuple(sorted(set(chain).difference(*blocks))))
    return tuple(filter(None, blocks))


def _vocabulary(data: Dataset, model: ModelFile, parameters: tuple[str, ...]) -> Vocabulary:
    states = tuple(model.states)
    if not 0 < len(states) <= _MOST_STATES:
        raise InputError(f"A model needs 1 to {_MOST_STATES} states, not {len(states)}.")
    for kind, count, most in (
        ("parameters", len(parameters), MAX_CANDIDATES),
        ("definitions", len(model.define), _MOST_DEFINITIONS),
    ):
        if count > most:
            raise InputError(f"A model may have {most} {kind}, not {count}.")
    names = [*states, *parameters, *model.define, *model.tables, *data.input_names]
    for name, count in Counter(names).items():
        if not re.search(r"\S", name) or count > 1:
            raise InputError(
                f"The name {name!r} is empty, or is shared by two states, parameters, definitions, "
                "tables or inputs."
            )
    return Vocabulary(inputs=data.input_names, states=states, parameters=parameters)


def _measurement(name: str, model: ModelFile, texts: FileExpressions) -> Expr:
    if (value := model.sensors.get(name, Output()).value) is not None:
        return texts.expression(f"outputs.{name}", value)
    if name not in model.states:
        raise InputError(f"The model has no equation for the channel {name!r}: add one under [outputs].")
    return Variable(Role.STATE, list(model.states).index(name))


def _require_simulable(space: StateSpace, vocabulary: Vocabulary, holds: Sequence[Hold]) -> None:
    for variable in (v for v in (*space.used(Role.STATE), *space.used(Role.INPUT)) if v.shift):
        hold = holds[variable.index] if variable.role is Role.INPUT else None
        if variable.shift > (HOLD_DEGREE[hold] if hold else 0):
            remedy = f"a {hold} hold has no such derivative" if hold else "make it a state"
            raise InputError(f"The model cannot use {to_text(variable, vocabulary)}: {remedy}.")
    impulses = {Variable(Role.INPUT, index) for index, hold in enumerate(holds) if hold == "impulse"}
    for name, rate in zip(vocabulary.states, space.drift, strict=True):
        for impulse in impulses & variables(rate):
            calls = (node for node in walk(rate) if isinstance(node, Call))
            if impulses & variables(derivative(rate, impulse)) or any(impulse in variables(c) for c in calls):
                with at_key(f"states.{name}.rate"):
                    raise InputError(
                        f"{to_text(impulse, vocabulary)} is an impulse, so the rate must be linear in it."
                    )


def _chain(measurement: Expr, drift: Sequence[Expr]) -> tuple[int, ...]:
    """The state that an output measures directly, and the states that are its derivatives."""
    chain: list[int] = []
    direct = [part for part in summands(measurement) if any(v.role is Role.STATE for v in variables(part))]
    link = direct[0] if len(direct) == 1 else None
    while isinstance(link, Variable) and link.role is Role.STATE and link.index not in chain:
        chain.append(link.index)
        link = drift[link.index]
    return tuple(chain)
