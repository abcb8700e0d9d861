import numpy as np
import pytest

import ctsid
from tests.design.plants import LAG, lag, measured, random_steps


@pytest.fixture(scope="session")
def first():
    rng = np.random.default_rng(0)
    inputs = 0.5 * random_steps(rng)
    return measured(inputs, lag(inputs), rng)


@pytest.fixture(scope="session")
def fitted(first, tmp_path_factory):
    return ctsid.identify(first, run=tmp_path_factory.mktemp("design") / "first", **LAG)


@pytest.fixture(scope="session")
def designed(fitted):
    return ctsid.design(fitted, bound={"u": (-1, 1)}, candidates=768, workers=0)
