"""A result as one HTML file that needs no network and no script."""

from collections.abc import Callable, Iterable
from importlib.metadata import version
from itertools import count
from typing import Any

from ctsid.pipelines.campaign.table import CampaignResult
from ctsid.report.charts import drawn, page_style
from ctsid.report.comparison import Comparison
from ctsid.report.overviews import overview
from ctsid.report.sections.models import narmax_sections, ode_sections
from ctsid.report.sections.parts import Section
from ctsid.report.sections.rankings import campaign_sections, comparison_sections, sweep_sections
from ctsid.report.text import templates
from ctsid.results.base import Result
from ctsid.results.narmax import Outcome as NarmaxResult
from ctsid.results.ode import OdeResult
from ctsid.results.sweep import Outcome as SweepResult

_SECTIONS: dict[type, Callable[[Any], Iterable[Section]]] = {
    OdeResult: ode_sections,
    NarmaxResult: narmax_sections,
    SweepResult: sweep_sections,
    CampaignResult: campaign_sections,
    Comparison: comparison_sections,
}


def write_report(result: Result) -> str:
    """The page's text. The same result always gives the same page."""
    sections = _SECTIONS[type(result)](result) if type(result) in _SECTIONS else ()
    numbers = count()
    with page_style():
        return (
            templates()
            .get_template("page.html")
            .render(
                top=overview(result),
                warnings=result.warnings,
                sections=list(sections),
                drawn=lambda chart: drawn(chart, next(numbers)),
                version=version("ctsid"),
            )
        )
