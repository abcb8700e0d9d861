"""Runs that a release stored still open, and give what they gave. `make_runs.py` made the archives."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import ctsid
from ctsid.expr.printing import to_text
from ctsid.runtime import codec
from ctsid.runtime.runs import FORMAT, fingerprint

FIRST, SECOND = RELEASES = "0.1.0", "0.2.0"
SAMPLED = ["delay", "two-outputs", "zero-hold", "model-file", "two-stage"]
ONLY_IN_SECOND = ["linear", "blocks", "disturbed", "rivals"]
EQUATIONS = [*SAMPLED, *ONLY_IN_SECOND, "unstable", "dctm"]
MODELS = [*EQUATIONS, "narmax"]
JOBS = [*MODELS, "sweep"]
UNFINISHED = ["unfinished-ode", "unfinished-narmax"]


def runs(names):
    """Each of these runs, in every archive that holds it."""
    later = (*ONLY_IN_SECOND, "design")
    pairs = [(each, name) for each in RELEASES for name in names if each != FIRST or name not in later]
    return pytest.mark.parametrize(("release", "name"), pairs)


def releases(*chosen):
    return pytest.mark.parametrize("release", chosen or RELEASES)


@pytest.fixture
def released(release, tmp_path, monkeypatch):
    """What the release gave, by run. The current folder is a fresh copy of its archive."""
    with tarfile.open(Path(__file__).with_name(f"{release}.tar.xz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    return json.loads(Path("expected.json").read_text())


def differences(found, expected, at="summary"):
    """Where `found` lacks or changes something. It may have more keys."""
    if isinstance(expected, dict) and isinstance(found, dict):
        for key, value in expected.items():
            yield from differences(found.get(key, "(missing)"), value, f"{at}.{key}")
    elif isinstance(expected, list) and isinstance(found, list | tuple) and len(found) == len(expected):
        for number, pair in enumerate(zip(found, expected, strict=True)):
            yield from differences(*pair, f"{at}[{number}]")
    elif found != (pytest.approx(expected, rel=1e-9) if isinstance(expected, float) else expected):
        yield f"{at} is {found!r}, and was {expected!r}"


def simulation_error(result, expected, warmup=50):
    """The largest difference from the release's free run, in deviations of the measured output."""
    now, then = result.simulate(**expected["fresh"], warmup=warmup), expected["simulated"][str(warmup)]
    [record] = result.read(**expected["fresh"]).records
    assert now.shape == np.shape(then)
    return np.max(np.abs(now - then) / record.outputs.std(axis=0))


def assert_same_model(result, expected):
    assert not list(differences(result.summary(), expected["summary"]))
    assert simulation_error(result, expected) < 1e-3


def terms_of(summary):
    return [{term["name"] for term in equation["terms"]} for equation in summary["equations"]]


def repeat(job):
    return getattr(ctsid, job["function"])(**job["arguments"], workers=0)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@releases()
def test_every_run_of_an_archive_is_tested(released):
    assert {path.name for path in Path("runs").iterdir()} == set(released)
    assert set(released) <= {*JOBS, *UNFINISHED, "design", "campaign", "refit"}


@runs([*JOBS, "design"])
def test_a_run_opens_whole_and_is_left_as_it_is(released, name, caplog):
    before = contents(f"runs/{name}")
    result = ctsid.load(f"runs/{name}")
    assert not list(differences(result.summary(), released[name]["summary"]))
    assert result.data.rows == 300 and str(result)
    assert contents(f"runs/{name}") == before and "damaged" not in caplog.text


@runs(JOBS)
def test_repeating_or_resuming_a_finished_job_gives_its_stored_result(released, name):
    for result in (repeat(released[name]), ctsid.resume(f"runs/{name}", workers=0)):
        assert not list(differences(result.summary(), released[name]["summary"]))


@runs(MODELS)
@pytest.mark.parametrize("warmup", [50, 0])
@pytest.mark.filterwarnings("ignore:The warm-up is shorter")
def test_a_model_simulates_a_fresh_record_as_it_did(released, name, warmup):
    # The unstable plant magnifies 250 times what the release's fixed steps got wrong in the warm-up.
    limit = 3e-3 if name == "unstable" else 1e-3
    assert simulation_error(ctsid.load(f"runs/{name}"), released[name], warmup) < limit


@pytest.mark.parametrize(("release", "name"), [(FIRST, "two-stage"), (SECOND, "delay")])
def test_the_comparisons_would_notice_another_model(released, name):
    other = ctsid.load(f"runs/{name}")
    assert simulation_error(other, released["dctm"]) > 1e-2
    assert list(differences(other.summary()["equations"], released["dctm"]["summary"]["equations"]))


@runs([*JOBS, "design", "campaign"])
def test_a_run_reports(released, name):
    page = Path(ctsid.load(f"runs/{name}").report()).read_text()
    assert "<html" in page and "<table" in page


@runs(MODELS)
def test_a_model_exports(released, name):
    result = ctsid.load(f"runs/{name}")
    texts = {to: result.export(to) for to in ("latex", "sympy", "json", "python", "matlab", "c")}
    assert all(texts.values()) and json.loads(texts["json"])
    compile(texts["python"], "model.py", "exec")
    assert len(result.to_sympy()) >= len(result.equations)


@runs([*SAMPLED, *ONLY_IN_SECOND])
def test_a_posterior_is_whole_and_gives_bands(released, name):
    result, expected = ctsid.load(f"runs/{name}"), released[name]
    assert 64 in result.to_xarray().sizes.values()
    bands, simulated = result.bands(**expected["fresh"]), np.array(expected["simulated"]["50"])
    assert np.all(bands.credible_low[0] <= bands.credible_high[0])
    assert np.all((bands.predictive_low[0] < simulated) & (simulated < bands.predictive_high[0]))


@runs(UNFINISHED)
@pytest.mark.parametrize("way", ["resume", "repeat"])
def test_an_unfinished_run_is_finished(released, name, way):
    """A later method may differ in its draws, but finds the same terms and much the same response."""
    expected = released[name]
    with pytest.raises(ctsid.InputError, match="no result yet"):
        ctsid.load(f"runs/{name}")
    result = ctsid.resume(f"runs/{name}", workers=0) if way == "resume" else repeat(expected)
    assert terms_of(result.summary()) == terms_of(expected["summary"])
    assert simulation_error(result, expected) < 0.05
    assert ctsid.load(f"runs/{name}").summary() == result.summary()


@runs(UNFINISHED)
def test_an_unfinished_run_leaves_its_old_checkpoints_alone(released, name, caplog):
    """They are spoilt here, so reading one would be logged, and would replace it."""
    for marker in (markers := list(Path(f"runs/{name}/commits").glob("st*/**/*.json"))):
        marker.write_text("spoilt")
    ctsid.resume(f"runs/{name}", workers=0)
    assert {marker.read_text() for marker in markers} == {"spoilt"} and "damaged" not in caplog.text
    assert list(Path(f"runs/{name}/commits/format-{FORMAT}/stages").iterdir())


@releases(FIRST)
@pytest.mark.parametrize(
    ("name", "codes", "tone"),
    [
        ("delay", ("free_run", "fits"), "good"),
        ("dctm", ("free_run", "fits"), "good"),
        ("unstable", ("short_range", "fits", "unstable"), "fair"),
        ("two-stage", ("free_run", "approximation", "unconverged", "unconverged"), "fair"),
    ],
)
def test_an_old_verdict_gets_its_codes(released, name, codes, tone):
    result = ctsid.load(f"runs/{name}")
    assert result.codes == codes and f'class="verdict {tone}"' in result._repr_html_()


@runs(["narmax"])
def test_an_old_narmax_model_gets_a_verdict(released, name):
    result = ctsid.load(f"runs/{name}")
    assert result.codes == ("free_run", "fits") and 'class="verdict good"' in result._repr_html_()
    assert result.verdict and result.verdict in str(result)


@releases(SECOND)
@pytest.mark.parametrize(("name", "tone"), [("blocks", "good"), ("rivals", "fair"), ("unstable", "poor")])
def test_stored_codes_keep_their_tone(released, name, tone):
    assert f'class="verdict {tone}"' in ctsid.load(f"runs/{name}")._repr_html_()


@runs(EQUATIONS)
def test_a_model_prints_its_verdict_and_warnings(released, name):
    text, summary = " ".join(str(ctsid.load(f"runs/{name}")).split()), released[name]["summary"]
    assert [each for each in (summary["verdict"], *summary["warnings"]) if each not in text] == []


@releases(SECOND)
def test_repeating_or_resuming_a_design_gives_its_stored_result(released):
    expected = released["design"]
    for result in (ctsid.design(**expected["arguments"], workers=0), ctsid.resume("runs/design", workers=0)):
        assert not list(differences(result.summary(), expected["summary"]))


@releases(SECOND)
def test_a_stored_model_guides_a_new_design(released):
    arguments, expected = released["design"]["arguments"] | {"run": None}, released["design"]["summary"]
    found = ctsid.design(**arguments, workers=0).summary()
    assert [row["name"] for row in found["rivals"]] == [row["name"] for row in expected["rivals"]]
    assert found["gain"]["of_present"] == pytest.approx(expected["gain"]["of_present"], abs=0.1)


@releases(FIRST)
def test_an_old_noise_model_becomes_parameters_that_were_not_estimated(released):
    result = ctsid.load("runs/delay")
    [noise], parameters = result.noise, result.document.parameters
    [size], colour = ([p.estimate for p in parameters if p.kind == kind] for kind in ("noise", "colour"))
    assert colour[-1] == pytest.approx(noise.autoregression[-1]) and colour[0] > 0.5
    assert size / np.sqrt(np.prod(1 - np.square(colour))) == pytest.approx(noise.deviation)
    assert not any(name.startswith(("noise", "colour")) for name in result.posterior_names)
    assert len(result.posterior_names) == result.model.draws.shape[1]


@runs(EQUATIONS)
def test_an_old_model_is_stored_again_without_loss(released, name):
    result = ctsid.load(f"runs/{name}")
    again = codec.decode(*codec.encode(result), type(result))
    assert fingerprint(again) == fingerprint(result)
    terms = [
        tuple(to_text(term, result.model.vocabulary) for term in tree.terms) for tree in again.model.trees
    ]
    assert terms[: len(result.equations)] == [tuple(t.name for t in e.terms) for e in result.equations]


@releases()
def test_a_campaign_and_its_cells_open(released):
    expected = released["campaign"]
    assert not list(differences(ctsid.load("runs/campaign").summary(), expected["summary"]))
    assert {cell["summary"]["kind"] for cell in expected["cells"].values()} == {"ode", "narmax"}
    for folder, cell in expected["cells"].items():
        assert_same_model(ctsid.load(f"runs/campaign/{folder}"), cell)


@releases()
def test_a_campaign_is_extended_without_fitting_its_cells_again(released):
    expected, study = released["campaign"], Path("data/study.toml")
    before = contents("runs/campaign/cells")
    study.write_text(study.read_text().replace("[2, 3]", "[2, 3, 4]"))
    result = ctsid.campaign(study, run="runs/campaign", workers=0)
    rows = {row["cell"]: row for row in result.summary()["cells"]}
    assert len(rows) == 4 and not any(row["failure"] for row in rows.values())
    for old in expected["summary"]["cells"]:
        assert rows[old["cell"]]["model"] == old["model"]
        assert rows[old["cell"]]["relative_error"] == pytest.approx(old["relative_error"], abs=1e-3)
    assert before.items() <= contents("runs/campaign/cells").items()
    assert ctsid.resume("runs/campaign", workers=0).summary() == result.summary()


@releases()
def test_a_refit_and_its_model_open(released):
    latest = ctsid.load("runs/refit")
    assert not list(differences(latest.summary(), released["refit"]["summary"]))
    assert_same_model(ctsid.load(latest.run), released["refit"]["fit"])


@releases()
def test_a_refit_goes_on_from_its_model(released):
    arguments, model = released["refit"]["arguments"], released["refit"]["summary"]["run"]
    unchanged = ctsid.refit(**arguments, workers=0)
    assert not unchanged.refitted and unchanged.run == model
    shutil.copy("data/plain-fresh.csv", "incoming/wednesday.csv")
    latest = ctsid.refit(**arguments, workers=0)
    assert latest.refitted and latest.files == ("wednesday.csv",)
    assert latest.drift.previous_run == model != latest.run
    assert latest.drift.old_model_on_new_data[0].r2 > 0.99
