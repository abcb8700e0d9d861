"""A run's name and header stay what they were when a job gains a setting."""

import pytest

from ctsid.errors import InputError
from ctsid.pipelines.identity import ALWAYS_RECORDED, recorded
from ctsid.pipelines.jobs import MODULES, job_for, settings_for
from ctsid.runtime.runs import Run, fingerprint, new_header


@pytest.mark.parametrize(
    ("kind", "values", "released"),
    [
        ("ode", {"order": 2, "fix": {"y": 1.0}}, "2aca507590a50e73"),
        ("narmax", {"lags": 3}, "abccebc72b36083b"),
        ("sweep", {"preset": "paper"}, "f9826487235ee706"),
    ],
)
def test_settings_keep_the_digest_of_the_first_release(kind, values, released):
    assert fingerprint(recorded(kind, settings_for(kind, values))).startswith(released)


def test_every_job_lists_what_it_always_records():
    assert {kind for kind, module in MODULES.items() if module.startswith("ctsid.")} == set(ALWAYS_RECORDED)


def test_a_new_setting_counts_only_when_it_is_used():
    class Later(job_for("narmax").Settings, frozen=True, kw_only=True):
        novelty: int = 3

    digests = [
        fingerprint(recorded("narmax", s)) for s in (settings_for("narmax", {}), Later(), Later(novelty=4))
    ]
    assert digests[0] == digests[1] != digests[2]


def test_a_run_refuses_a_new_setting_that_it_was_not_started_with(tmp_path):
    plain, disturbed = (
        new_header("ode", recorded("ode", settings_for("ode", values)), "")
        for values in ({}, {"process_noise": True})
    )
    with pytest.raises(InputError, match="process_noise was the default, now True"):
        Run.claim(tmp_path, plain).require(disturbed)
