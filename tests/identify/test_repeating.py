import os
import subprocess
import sys

SCRIPT = """
import sys, ctsid
from ctsid.pipelines.demo import paper_record
from ctsid.tracing import machine

compiles, compile_ = [], machine.machine_code
machine.machine_code = lambda *given: compiles.append(1) or compile_(*given)
data = paper_record(samples=300)
result = ctsid.identify(data, order=2, degree=2, particles=100, workers=1)
result.simulate(data), result.bands(data), ctsid.narmax(data, lags=2, degree=2, workers=1)
print(len(compiles), int("numba" in sys.modules))
"""


def test_a_repeated_job_compiles_nothing_and_a_first_needs_no_numba(tmp_path):
    environment = os.environ | {"CTSID_CACHE_DIR": str(tmp_path)}
    first, repeat = (
        [*map(int, subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment).split())]
        for _ in range(2)
    )
    assert first[0] > 0
    assert (first[1], *repeat) == (0, 0, 0)


def test_a_job_does_not_wait_for_scipys_slowest_import():
    script = "import sys, ctsid.pipelines.identify, ctsid.pipelines.narmax; print(*sys.modules)"
    assert b"scipy.stats" not in subprocess.check_output([sys.executable, "-c", script]).split()
