"""Reports are opened in headless Chromium, as on a desktop and on a phone."""

import html
import json
import os
import re
import subprocess
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from msgspec.structs import replace

import ctsid
from ctsid.data.records import Record
from ctsid.pipelines.demo import paper_record
from ctsid.report.page import write_report

RESULTS = [
    "ode",
    "two_stage",
    "tanks",
    "cell",
    "growth",
    "disturbed",
    "awkward_ode",
    "narmax",
    "awkward_narmax",
    "sweep",
    "campaign",
]
WIDTHS = [1280, 360]
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--dump-dom"),
]


def opened(pages, chromium, folder):
    """What inspect_pages.js finds on each page, by the page's name and width."""
    frames = "".join(
        f'<iframe title="{name} {width}" width="{width}" height="800" srcdoc="{html.escape(page)}"></iframe>'
        for name, page in pages.items()
        for width in WIDTHS
    )
    script = Path(__file__).with_name("inspect_pages.js").read_text("utf-8")
    harness = folder / "harness.html"
    harness.write_text(f'<!doctype html><meta charset="utf-8"><script>{script}</script>{frames}', "utf-8")
    as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [chromium, *FLAGS, *as_root, f"--user-data-dir={folder / 'profile'}", harness.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, check=True).stdout
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))


@pytest.fixture(scope="module")
def pages(request, ode, narmax):
    results = {name: request.getfixturevalue(name) for name in RESULTS}
    results["comparison"] = ctsid.compare({"<b>x</b>": ode, "$a$": narmax}, paper_record(4))
    return {name: write_report(result) for name, result in results.items()}


@pytest.fixture(scope="module")
def seen(program, pages, tmp_path_factory):
    spoilt = re.sub("% of runs|fitness above the best", "", pages["sweep"])
    spoilt = spoilt.replace('viewBox="0 0', 'viewBox="30 0').replace("<h1>", "<h1 style='width:2000px'><b>")
    return opened(pages | {"spoilt": spoilt}, program("chromium"), tmp_path_factory.mktemp("browser"))


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("name", [*RESULTS, "comparison"])
def test_nothing_is_clipped_unlabelled_or_fetched(seen, name, width):
    assert seen[f"{name} {width}"]["figures"]
    assert seen[f"{name} {width}"]["faults"] == []


def test_a_spoilt_page_is_caught(seen):
    faults = " ".join(seen["spoilt 360"]["faults"])
    assert all(
        fault in faults
        for fault in ("scrolls sideways", "holds <b>", "is clipped", "no label below", "no label on the left")
    )


@pytest.mark.parametrize("name", ["awkward_ode", "awkward_narmax"])
def test_names_stay_text(seen, name):
    names = {"<b>x</b>", "$a$ */ a_b%", "=1+1", "line\\nbreak \"'\\"}
    assert names <= set(seen[f"{name} 1280"]["plotted"])
    assert names <= set(seen[f"{name} 1280"]["typeset"])
    assert "<b>x</b>" in seen["campaign 360"]["cells"] and "<b>x</b>" in seen["comparison 360"]["cells"]


def test_the_system_comes_before_the_method(seen):
    page = seen["ode 1280"]
    assert page["headings"][:5] == [
        "Free run",
        "Frequency response",
        "Dynamics",
        "Hidden states",
        "Parameters",
    ]
    assert (
        page["headings"][-4:]
        == page["folded"]
        == ["Correlation tests", "Choice of model", "Choice of terms", "Prior and posterior"]
    )
    assert "The state upper." in seen["tanks 360"]["figures"]
    assert "Frequency response" not in seen["growth 360"]["headings"]


def test_the_equation_verdict_and_intervals_come_first(pages, ode):
    top = html.unescape(pages["ode"].partition("<svg")[0])
    [term] = [term for term in ode.equations[0].terms if term.name == "u^3"]
    places = [top.index(text) for text in ("<math", ode.verdict, f"{term.q05:.4g} to {term.q95:.4g}")]
    assert places == sorted(places)


@pytest.mark.parametrize(
    ("codes", "tone"),
    [
        (("free_run", "fits"), "good"),
        (("short_range", "fits"), "good"),
        (("short_range", "fits", "unstable"), "fair"),
        (("free_run", "approximation"), "fair"),
        (("free_run", "untested"), "fair"),
        (("diverges", "fits"), "poor"),
        (("no_better_than_mean", "fits"), "poor"),
    ],
)
def test_the_codes_alone_set_the_tone(ode, codes, tone):
    lost = replace(ode.free_run, fits=tuple(replace(fit, rmse=None, r2=None) for fit in ode.free_run.fits))
    assert f'class="verdict {tone}"' in replace(ode, codes=codes, free_run=lost)._repr_html_()


def test_process_noise_is_shown_and_leaves_one_step_errors(pages, disturbed):
    page, data = pages["disturbed"], disturbed.data
    assert "process noise" in page and "process noise" not in pages["ode"]
    assert all(row.name in page for row in disturbed.disturbances) and "The one-step error of y" in page
    [ahead], [free] = disturbed.model.residuals(data), disturbed.model.training_run(data)
    assert ahead.std() < 0.7 * (data.records[0].outputs - free).std()


def test_a_long_name_gives_way_to_a_free_symbol(narmax):
    names = {"outputs": ("Outlet temperature (°C)",), "inputs": ("y",)}
    model = replace(narmax.model, vocabulary=replace(narmax.model.vocabulary, **names))
    shown = replace(narmax, model=model)._repr_html_()
    assert "<p>where y1 is Outlet temperature (°C)</p>" in shown and "<mtext>Outlet" not in shown


def test_a_campaign_shows_its_failures(pages, campaign):
    assert campaign.failures == 2
    assert campaign.rows[-1].failure in html.unescape(pages["campaign"])


def test_a_page_is_the_same_whatever_matplotlib_is_set_to(pages, sweep):
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert write_report(sweep) == pages["sweep"]
        assert matplotlib.rcParams["font.size"] == 30


def test_a_million_samples_stay_light(narmax):
    [record] = narmax.data.records
    long = Record(
        0.01 * np.arange(1e6), *(np.tile(part, (1000, 1)) for part in (record.inputs, record.outputs))
    )
    page = write_report(replace(narmax, data=replace(narmax.data, records=(long,))))
    assert "1,000,000 samples" in page and len(page) < 700_000


def test_a_model_that_diverges_still_has_a_page(narmax):
    unstable = replace(narmax.model, coefficients=narmax.model.coefficients * 3)
    fits = tuple(replace(fit, rmse=None, r2=None) for fit in narmax.free_run)
    assert 'class="verdict poor">The model diverges' in write_report(
        replace(
            narmax, model=unstable, free_run=fits, verdict="The model diverges.", codes=("diverges", "fits")
        )
    )


@pytest.mark.parametrize("name", RESULTS)
def test_a_notebook_shows_the_top_of_the_page(name, pages, request):
    shown = request.getfixturevalue(name)._repr_html_()
    assert "<table>" in shown and "<b>" not in shown
    assert re.search(r'<p class="verdict.*?</p>', shown, re.DOTALL)[0] in pages[name]
