import numpy as np
import pytest

from ctsid.data.reading import read, read_like
from ctsid.errors import InputError

CHANNELS = {"time": "t", "input": "u", "output": "y"}


@pytest.fixture
def table(tmp_path):
    def write(top):
        path = tmp_path / f"{len([*tmp_path.iterdir()])}.csv"
        path.write_text(f"{top}\n0,1,2\n1,3,5\n2,2,4\n", encoding="utf-8")
        return path

    return write


@pytest.mark.parametrize(
    ("top", "cause"),
    [
        ("t (s),u (mV),y (mm)", "'y' is in mm, but in .* it is in m\\."),
        ("t [ms],u,y", "'t' is in ms, but in .* it is in s\\."),
        ("t,u,y\ns,MV,m", "'u' is in MV, but in .* it is in mV"),
        ("t,u,y\nSensor,A7,B2\nUnit,[V],[m]", "'u' is in V, but in .* it is in mV"),
    ],
)
def test_conflicting_units_are_refused_naming_both(table, top, cause):
    first, second = table("t (s),u (mV),y (m)"), table(top)
    fitted = read(first, **CHANNELS)
    for sources in ([first, second], [fitted, read(second, **CHANNELS)]):
        with pytest.raises(InputError, match=cause):
            read(sources, **CHANNELS)
    for source in (second, read(second, **CHANNELS)):
        with pytest.raises(InputError, match=cause):
            read_like(source, read(fitted, rows="1:"))


@pytest.mark.parametrize("top", ["t,u,y", "t,u,y\nSeconds,microvolts,deg C", "t [sec],u (uV),y (run 2)"])
def test_other_spellings_and_unstated_units_agree(table, top):
    data = read([table("t (s),u (µV),y (°C)"), table(top)], **CHANNELS)
    assert data.units == {"t": "s", "u": "µV", "y": "°C"}


def test_units_follow_a_channel_to_its_new_name():
    fitted = read({"y (m)": np.arange(3.0)}, output="y")
    with pytest.raises(InputError, match="'level' is in cm, but in the model's data it is in m"):
        read_like({"level (cm)": np.arange(3.0)}, fitted, output="level")


def test_time_stamps_are_in_seconds(table):
    fitted = read(table("t (min),u,y"), **CHANNELS)
    with pytest.raises(InputError, match=r"'t' is in s, but .* in min"):
        read_like({"t": ["10:00:00", "10:01:00"], "u": [1, 2], "y": [3, 4]}, fitted)
