"""The page of a designed experiment."""

from collections.abc import Iterator
from functools import partial

from ctsid.report.charts import Chart
from ctsid.report.parts import Section, first_of
from ctsid.report.plots.design import MOST_GAINS, designed_signal, expected_gains
from ctsid.report.sections.models import rows_height
from ctsid.results.design import DesignResult

_MOST_SIGNALS = 12


def design_sections(result: DesignResult) -> Iterator[Section]:
    captions = [f"The input {name}." for name in result.input_names]
    captions += [f"What {name} should do." for name in result.output_names]
    charts = [
        Chart(caption, partial(designed_signal, result=result, name=column), wide=True, height=120)
        for column, caption in enumerate(captions[:_MOST_SIGNALS])
    ]
    text = (
        "An output's band holds the posterior's draws, the rival structures, each start and any disturbance."
    )
    yield Section("The experiment", text + first_of(len(captions), _MOST_SIGNALS, "signals"), charts)
    count = len(result.parameters)
    yield Section(
        "The gain",
        "After a fit to the old and the new data together." + first_of(count, MOST_GAINS, "parameters"),
        [
            Chart(
                "The 90% intervals' expected widths.",
                partial(expected_gains, result=result),
                height=rows_height(min(count, MOST_GAINS)),
            )
        ],
    )
