"""The declared dependencies and version agree with what the README and the changelog say."""

import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def allowed(requirements, name, version, **platform):
    own = [each for each in map(Requirement, requirements) if each.name == name]
    return all(version in each.specifier for each in own if not each.marker or each.marker.evaluate(platform))


def test_the_cuda_extra_keeps_to_a_numpy_that_has_row_stack():
    extra = PROJECT["optional-dependencies"]["cuda"]
    assert allowed(extra, "numpy", "2.4.6") and not allowed(extra, "numpy", "2.5.0")


@pytest.mark.parametrize(
    ("system", "machine", "wheel"),
    [
        ("linux", "x86_64", "manylinux.*x86_64"),
        ("linux", "aarch64", "manylinux.*aarch64"),
        ("darwin", "arm64", "macosx.*(arm64|universal2)"),
        ("darwin", "x86_64", "macosx.*(x86_64|universal2)"),
        ("win32", "AMD64", "win_amd64"),
    ],
)
def test_the_hardest_packages_to_build_are_locked_with_wheels(system, machine, wheel):
    locked = tomllib.loads((ROOT / "uv.lock").read_text())["package"]
    for name in ("cryptography", "llvmlite", "numba", "pyarrow"):
        usable = [
            each
            for each in locked
            if each["name"] == name
            and allowed(
                PROJECT["dependencies"], name, each["version"], sys_platform=system, platform_machine=machine
            )
        ]
        newest = max(usable, key=lambda each: Version(each["version"]))
        assert any(re.search(wheel, each["url"]) for each in newest["wheels"]), name


def test_the_changelog_begins_with_this_version_and_its_upgrade_steps():
    version = Version(PROJECT["version"])
    _, latest, *earlier = re.split(r"^## ", (ROOT / "CHANGELOG.md").read_text(), flags=re.MULTILINE)
    assert latest.splitlines()[0] == version.base_version + ", not yet released" * version.is_devrelease
    assert "### Upgrading" in latest
    assert "0.2.0" in (released := [section.splitlines()[0] for section in earlier])
    assert all(Version(heading) < version for heading in released)
