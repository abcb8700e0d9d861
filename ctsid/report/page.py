"""A result as one HTML file that needs no network and no script."""

from collections.abc import Iterable
from functools import singledispatch
from importlib.metadata import version
from itertools import count

from ctsid.report.charts import drawn, page_style
from ctsid.report.overviews import overview
from ctsid.report.parts import Section
from ctsid.report.sections.design import design_sections
from ctsid.report.sections.models import narmax_sections, ode_sections
from ctsid.report.sections.rankings import campaign_sections, comparison_sections, sweep_sections
from ctsid.report.text import templates
from ctsid.results.base import Result


@singledispatch
def _sections(result: Result) -> Iterable[Section]:
    return ()


_sections.register(ode_sections)
_sections.register(narmax_sections)
_sections.register(sweep_sections)
_sections.register(campaign_sections)
_sections.register(comparison_sections)
_sections.register(design_sections)


def write_report(result: Result) -> str:
    """The page's text. The same result always gives the same page."""
    numbers = count()
    with page_style():
        return (
            templates()
            .get_template("page.html")
            .render(
                top=overview(result),
                warnings=result.warnings,
                sections=list(_sections(result)),
                drawn=lambda chart: drawn(chart, next(numbers)),
                version=version("ctsid"),
            )
        )
