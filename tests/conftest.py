"""Fixtures for the whole suite."""

from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


def pytest_addoption(parser):
    parser.addoption("--data", type=Path, default=SHARED_DATA, help="the folder of public benchmark files")


@pytest.fixture(scope="session", autouse=True)
def own_state_folder(tmp_path_factory):
    """So that the tests' outputs are not recorded among the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def shared_data(request):
    """The folder of measured benchmark files, which are not part of the project."""
    folder = request.config.getoption("--data")
    if not folder.is_dir():
        pytest.skip(f"the public benchmark files are not in {folder}; name their folder with --data=FOLDER")
    return folder.resolve()
