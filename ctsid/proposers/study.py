"""The data and settings of one identification, and what follows from them alone."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from itertools import compress, groupby

import numpy as np
from msgspec import structs

from ctsid.data import survey
from ctsid.data.experiments import completed
from ctsid.data.holds import Hold, likely_holds
from ctsid.data.records import Dataset
from ctsid.engine.samples import Samples
from ctsid.errors import InputError, unknown_name
from ctsid.expr.printing import to_text
from ctsid.inference.objective import Objective
from ctsid.model.assembly import require_few_candidates
from ctsid.model.equations import (
    MAX_ORDER,
    Form,
    Rail,
    Shortlist,
    candidate_terms,
    equation_family,
    known_terms,
)
from ctsid.model.family import Family
from ctsid.model.knowledge import KnownTerms, Labelled
from ctsid.model.noise import NOISE_FLOOR, Observation, log_outputs, with_proportional_noise
from ctsid.model.physics import physical_family
from ctsid.model.signals import Signals
from ctsid.model.state_space import NoiseShape
from ctsid.numerics.scales import logged, spreads_of
from ctsid.proposers.readings import Reading
from ctsid.proposers.settings import Settings
from ctsid.selection.diagnostics import Diagnosis, diagnose
from ctsid.selection.splits import Split, split
from ctsid.work import keyed_rng

_DEFAULT_ORDERS = (1, 2, 3)
_AS_LOGGED = Reading()
_STATES_AT_ONCE = 3
"""Default orders with no more states in all are searched together, and the others one at a time."""


class Study:
    """Everything here is cheap and deterministic, so a resumed run works it out again."""

    def __init__(self, data: Dataset, settings: Settings, reading: Reading = _AS_LOGGED) -> None:
        self.logged, self.reading = data, reading
        self.settings, self.logarithmic = settings, settings.noise == "lognormal"
        distributions = settings.model.distributions if settings.model else {}
        self.log_outputs = log_outputs(data.output_names, distributions, self.logarithmic)
        self.as_stated = bool(settings.model and settings.model.complete)
        """Whether the model and the data are taken as they stand, so that no row is set aside."""
        given = settings.hold or {}
        self._stated_holds = settings.model.holds if settings.model else {}
        self._stated_holds |= given if isinstance(given, dict) else dict.fromkeys(data.input_names, given)
        self._impulses = [self._stated_holds.get(name) == "impulse" for name in data.input_names]
        self.completed = reading.applied(completed(data, self._impulses, self.log_outputs))
        self.proportional = False
        """Whether its equations have noise that grows in proportion to the outputs."""
        self._samples: dict[tuple[object, ...], Samples] = {}
        self._objectives: dict[tuple[Family, Samples], Objective] = {}

    def __getstate__(self) -> dict[str, object]:
        """These two are filed by addresses, which mean nothing in another process."""
        return self.__dict__ | {"_samples": {}, "_objectives": {}}

    def read_as(self, reading: Reading) -> "Study":
        return self if reading == self.reading else Study(self.logged, self.settings, reading)

    def under_proportional_noise(self) -> "Study":
        other = copy(self)
        other.proportional, other._samples, other._objectives = True, self._samples, self._objectives
        return other

    @cached_property
    def data(self) -> Dataset:
        model = self.settings.model
        return (
            self.completed
            if model and model.needs_whole_records
            else survey.split_at_gaps(self.completed, self._impulses)
        )

    @property
    def is_linear_look(self) -> bool:
        """With several outputs equations are dear, so a quick look is at linear plants only."""
        settings, data = self.settings, self.logged
        several = bool(data.input_names) and len(data.output_names) > 1
        return settings.effort == "quick" and settings.compares_forms and several

    @property
    def gaps(self) -> bool:
        return self.data is not self.completed

    @cached_property
    def _despiked(self) -> tuple[Dataset, int]:
        return (self.data, 0) if self.as_stated else survey.without_spikes(self.data)

    @property
    def clean(self) -> Dataset:
        """The data that the search sees: spikes count as missing."""
        return self._despiked[0]

    @property
    def spikes(self) -> int:
        return self._despiked[1]

    @cached_property
    def split(self) -> Split:
        return split(self.clean) if self.settings.method == "auto" and not self.as_stated else Split((), ())

    @cached_property
    def training(self) -> Dataset:
        return self.split.training(self._dithered)

    @cached_property
    def diagnosis(self) -> Diagnosis:
        return diagnose(self.comparison, self.reading.denoisers)

    @cached_property
    def time_scale(self) -> float:
        return survey.time_scale(self.training)

    @cached_property
    def _dithered(self) -> Dataset:
        """At the noise floor or that of a coarse converter, so that rounding never passes for signal."""
        if self.as_stated:
            return self.clean
        outputs, rng = self.clean.all_outputs, keyed_rng("dither")
        logs, spreads, records = np.array(self.log_outputs), spreads_of(logged(outputs, self.log_outputs)), []
        steps = np.array([survey.quantum(column) for column in outputs.T]) * ~logs
        for record in self.clean.records:
            dither = np.maximum(NOISE_FLOOR * spreads, steps / 12**0.5) * rng.standard_normal(
                record.outputs.shape
            )
            dithered = record.outputs * np.exp(dither * logs) + dither * ~logs
            records.append(structs.replace(record, outputs=dithered))
        return structs.replace(self.clean, records=tuple(records))

    @cached_property
    def comparison(self) -> Dataset:
        """The training rows on which all candidates are first compared."""
        return self.training if self.as_stated else survey.growing_excerpts(self.training, self.time_scale)[0]

    @property
    def is_long(self) -> bool:
        """Whether the candidates are compared on less than half of the rows."""
        return self.clean.rows > 2 * self.comparison.rows

    @cached_property
    def excerpts(self) -> list[Dataset]:
        """What the search for equations sees in turn, ending with all rows.

        Each output adds both terms and states, so the first is shorter with many.
        """
        if self.as_stated:
            return [self.training]
        outputs = 1 if self.settings.model else len(self.data.output_names)
        first, *later = survey.growing_excerpts(
            self.training, self.time_scale, survey.SEARCH_ROWS // outputs**2
        )
        first = self.comparison if first.rows == self.comparison.rows else first
        return [first, *later[:-1], *[self._dithered] * (first is not self._dithered)]

    @cached_property
    def known(self) -> KnownTerms:
        return known_terms(self.data, self.settings)

    @property
    def shape(self) -> NoiseShape:
        noise = self.settings.noise or ("student" if self.spikes else "gaussian")
        return "gaussian" if noise == "lognormal" else noise

    @cached_property
    def holds(self) -> list[tuple[Hold, ...]]:
        """The choices to compare, the likelier first."""
        names, stated = self.data.input_names, self._stated_holds
        for name in set(stated) - set(names):
            raise unknown_name("input", name, names)
        likely = likely_holds(self.data.records)
        if self.settings.method == "auto" and names and self.diagnosis.feedback:
            likely.append(tuple("zero" for _ in names))  # Most controllers are digital.
            # A spline would let the controller's next move, and so the next output, leak into this interval.
            controlled = self.diagnosis.controlled
            likely = [
                tuple("zero" if n in controlled else hold for n, hold in enumerate(own)) for own in likely
            ]
        choices = (tuple(map(stated.get, names, holds)) for holds in likely)
        return list(dict.fromkeys(choices))

    @cached_property
    def forms(self) -> list[Form]:
        """The orders asked for, or the default ones, that can hold every required term."""
        names, order = self.data.output_names, self.settings.order
        order = () if self.settings.has_hidden_states else order
        own, asked = (order, ()) if isinstance(order, dict) else ({}, sorted(set(order)))
        for name in set(own) - set(names):
            raise unknown_name("output", name, names)

        def of(orders: Sequence[int]) -> list[Form]:
            each = (tuple(own.get(name, order) for name in names) for order in orders)
            return [Form(orders, holds) for orders in dict.fromkeys(each) for holds in self.holds]

        forms = list(filter(self.allows, of(asked or _DEFAULT_ORDERS)))
        forms = forms or list(filter(self.allows, of(asked or range(1, MAX_ORDER + 1))))[:1]
        highest = Form((forms or of(asked or [MAX_ORDER]))[-1].orders, self.holds[0])
        for label, term in (*self.known.required, *self.known.offered):
            if not self._supplies(highest, (label, term)):
                own_order, holds = (
                    highest.orders[names.index(label)],
                    " or ".join(dict.fromkeys(highest.holds)),
                )
                raise InputError(
                    f"The term {to_text(term, self.known.vocabulary)} has a derivative that an equation of "
                    f"order {own_order} with a {holds or 'cubic'} hold cannot supply. "
                    "Raise the order, or change the hold."
                )
        return forms

    @cached_property
    def order_groups(self) -> list[list[Form]]:
        """The forms in the groups that are searched together, by rising order."""
        if self.settings.order and not (isinstance(self.settings.order, dict) or self.settings.states):
            return [self.forms]
        groups = groupby(self.forms, lambda form: max(sum(form.orders), _STATES_AT_ONCE))
        return [list(forms) for _, forms in groups]

    def allows(self, form: Form) -> bool:
        return all(self._supplies(form, labelled) for labelled in self.known.required)

    def _supplies(self, form: Form, labelled: Labelled) -> bool:
        return form.supplies(labelled[1], self.data.output_names.index(labelled[0]))

    def signals(self, form: Form, data: Dataset, least_rate: float = 0.0) -> Signals:
        return Signals.of(data, *form, self.time_scale, tuple(self.settings.parameters.values()), least_rate)

    def equations(
        self, signals: Signals, data: Dataset, rails: Sequence[Rail] = (), shortlist: Shortlist | None = None
    ) -> Family:
        observation, settings = Observation(data, self.time_scale, self.logarithmic), self.settings
        family = equation_family(
            observation, signals, self.known, settings.polynomial, settings.basis, rails, shortlist
        )
        return self._offered(with_proportional_noise(family) if self.proportional else family)

    def physics(self, holds: tuple[Hold, ...], sizes: Sequence[float] = ()) -> Family:
        assert self.settings.model is not None
        observation = Observation(self.excerpts[0], self.time_scale, self.logarithmic)
        return self._offered(physical_family(observation, self.settings.model, self.settings, holds, sizes))

    def _offered(self, family: Family) -> Family:
        return family.without("colour") if self.settings.white else family

    def objective(self, family: Family, data: Dataset) -> Objective:
        """`data` is the study's own, whole or an excerpt."""
        if (key := (id(data), family.holds, family.wiring)) not in self._samples:
            self._samples[key] = Samples.of(data.records, family.holds, family.wiring)
        return self._objectives.setdefault(
            (family, self._samples[key]), Objective(family, self._samples[key], self.settings.device)
        )

    def require_few_candidates(self) -> None:
        for form in self.forms[-len(self.holds) :]:
            equations = candidate_terms(self.data, form, self.known, self.settings.polynomial)
            require_few_candidates(sum(map(len, equations)) + len(self.settings.parameters))

    def require_positive_outputs(self) -> None:
        outputs = self.data.all_outputs.T
        for name, values in compress(zip(self.data.output_names, outputs, strict=True), self.log_outputs):
            if np.nanmin(values) <= 0:
                raise InputError(
                    f"Log-normal noise needs positive outputs; {name!r} reaches {np.nanmin(values):g}."
                )
