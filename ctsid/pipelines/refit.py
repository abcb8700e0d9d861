"""Refit when a watched folder's data has changed, and report the drift."""

import logging
from typing import Any, cast

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ctsid.data.locations import Location
from ctsid.data.reading import read
from ctsid.data.records import Dataset
from ctsid.errors import InputError
from ctsid.pipelines import runner
from ctsid.pipelines.identity import recorded
from ctsid.pipelines.jobs import job_for, reading_for
from ctsid.pipelines.presenting import Presented
from ctsid.pipelines.store_kinds import FITS, REFIT
from ctsid.results.base import ModelResult, Result
from ctsid.results.drift import Drift, drift_between
from ctsid.results.refit_acceptance import why_worse
from ctsid.runtime.execution import Execution
from ctsid.runtime.files import Files, join
from ctsid.runtime.runs import Run, fingerprint
from ctsid.runtime.stages import RunStages
from ctsid.work import Work

log = logging.getLogger("ctsid")


class Watch(Struct, frozen=True, kw_only=True):
    """Which files to look at, and the job to run on them."""

    folder: str
    pattern: str
    all_files: bool
    """Fit every matching file, rather than those that are new or changed."""
    kind: str
    reading: dict[str, Any]
    settings: Any

    @property
    def job(self) -> tuple[str, dict[str, Any]]:
        return self.kind, recorded(self.kind, self.settings)


class Rejection(Struct, frozen=True, kw_only=True):
    """A fit that was plainly worse than the current model, and did not replace it."""

    run: str
    files: tuple[str, ...]
    reason: str

    def __str__(self) -> str:
        return (
            f"The fit to {', '.join(self.files)} did not replace the current model: {self.reason}. "
            f"Check the data. That fit is in {self.run}."
        )


class Refit(Presented, frozen=True, kw_only=True, eq=False):
    """What one look at the folder came to. `run` is the current model's, for `ctsid.load`."""

    refitted: bool
    """Whether a new model became the current one."""
    files: tuple[str, ...] = ()
    """The files behind the current model."""
    drift: Drift | None = None
    rejected: Rejection | None = None
    """The latest fit, for as long as no better one has followed it."""

    def current(self) -> Result:
        return runner.load(Run.open(self.run)) if self.run else self

    def summary(self) -> dict[str, Any]:
        findings = {"refitted": self.refitted, "files": self.files, "drift": self.drift}
        findings |= {"rejected": self.rejected, "warnings": list(self.warnings)}
        return {"kind": REFIT, "run": self.run, **msgspec.to_builtins(findings)}

    def __str__(self) -> str:
        if self.refitted:
            lines = [f"Fitted {', '.join(self.files)} in {self.run}."]
            lines.append(str(self.drift or "No earlier model to compare."))
        elif self.run:
            lines = [f"No {'good ' * bool(self.rejected)}new data. The model is still {self.run}."]
        else:
            lines = ["No data yet."]
        return "\n".join([*lines, *self.warning_lines()])


class _State(Struct, frozen=True, kw_only=True):
    """What the last look saw. It is replaced only after the fit, so an interrupted refit is resumed."""

    recipe: str = ""
    versions: dict[str, str] = {}
    contents: dict[str, str] = {}
    """Each file's fingerprint as it reads, which uploading it again does not change."""
    files: tuple[str, ...] = ()
    fit: str | None = None
    drift: Drift | None = None
    rejected: Rejection | None = None
    """Its run is relative to the store, as `fit` is."""


def refit(watch: Watch, location: Location, execution: Execution) -> Refit:
    if not issubclass(job_for(watch.kind).Outcome, ModelResult):
        raise InputError(f"A {watch.kind} job returns no model to follow. Refit with kind ode or narmax.")
    folder, store = Files(watch.folder), Run.collection(location, REFIT)

    def pipeline(stages: RunStages) -> Refit:
        last = store.commits.load(runner.RESULT, _State) or _State()
        state, files, data = stages.step("watch", lambda _: _look(watch, folder, last))
        if data is not None:
            name = f"{FITS}/{fingerprint((*watch.job, data))[:16]}"
            model = runner.start(watch.kind, data, watch.settings, join(store.location, name), execution)
            drift = stages.step("drift", lambda _: _compare(store, last, cast(ModelResult, model), data))
            if drift and (reason := why_worse(drift)):
                state = replace(state, rejected=Rejection(run=name, files=files, reason=reason))
            else:
                state = replace(state, files=files, fit=name, drift=drift, rejected=None)
        if state != last:
            store.commits.replace(runner.RESULT, _State, state)
        outcome = _outcome(store, state, refitted=data is not None and not state.rejected)
        if data is not None:
            stages.publish("ctsid-drift", outcome)
            if outcome.rejected:
                log.warning("%s", outcome.rejected)
        return outcome

    return execution.perform(REFIT, Work(), None, pipeline)


def load(store: Run) -> Refit:
    """The latest refit."""
    state = store.commits.load(runner.RESULT, _State) or _State()
    return _outcome(store, state, refitted=state.fit is not None and not state.rejected)


def _outcome(store: Run, state: _State, refitted: bool) -> Refit:
    run = join(store.location, state.fit) if state.fit else None
    rejected = state.rejected and replace(state.rejected, run=join(store.location, state.rejected.run))
    return Refit(
        refitted=refitted,
        files=state.files,
        run=run,
        drift=state.drift if refitted else None,
        rejected=rejected,
        warnings=(str(rejected),) * bool(rejected) + _warnings_of(run),
    )


def _warnings_of(location: str | None) -> tuple[str, ...]:
    run = Run.find(location) if location else None
    model = run.commits.load(runner.RESULT, job_for(run.header.kind).Outcome) if run else None
    return model.warnings if model else ()


def _look(watch: Watch, folder: Files, last: _State) -> tuple[_State, tuple[str, ...], Dataset | None]:
    """The folder's state now, and the files that are due, with their data if there are any."""

    def experiments(names: list[str]) -> Dataset:
        implied = reading_for(watch.kind, watch.settings, watch.reading.get("input"))
        return read([join(watch.folder, name) for name in names], **watch.reading, **implied)

    versions = folder.versions(watch.pattern)
    known = {name for name, version in versions.items() if last.versions.get(name) == version}
    recipe = fingerprint((*watch.job, repr(watch.reading), watch.all_files))
    contents = {
        name: last.contents[name] if name in known else fingerprint(experiments([name])) for name in versions
    }
    due = [name for name in versions if contents[name] != last.contents.get(name)]
    tried = last.rejected.files if last.rejected else last.files
    if watch.all_files and (due or recipe != last.recipe or tuple(versions) != tried):
        due = list(versions)
    elif recipe != last.recipe and not due:
        due = [name for name in last.files if name in versions] or list(versions)
    state = replace(last, recipe=recipe, versions=versions, contents=contents)
    return state, tuple(due), experiments(due) if due else None


def _compare(store: Run, last: _State, new: ModelResult, data: Dataset) -> Drift | None:
    """None where there is nothing to compare: the first fit, an old one deleted, or other channels."""
    run = Run.find(join(store.location, last.fit)) if last.fit else None
    if run is None:
        return None
    old = cast(ModelResult, runner.load(run))
    old_data = cast(Dataset, old.data)
    if (old_data.input_names, old_data.output_names) != (data.input_names, data.output_names):
        return None
    return drift_between(old, old_data, new, data)
