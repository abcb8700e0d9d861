"""A suggested command can be pasted into the system's own shell."""

import shlex

import pytest

from ctsid import quoting


@pytest.mark.parametrize(
    ("word", "written"),
    [
        (r"C:\runs\first", r"C:\runs\first"),
        ("u=zero", "u=zero"),
        ("Time (s)", '"Time (s)"'),
        ("R&D", '"R&D"'),
        ("y'", '"y\'"'),
        ("", '""'),
        ("my runs\\", r'"my runs\\"'),
        ('2" & up', '"2"" & up"'),
    ],
)
def test_windows_gets_double_quotes(word, written, monkeypatch):
    assert shlex.split(quoting.command_line("ctsid", word)) == ["ctsid", word]
    monkeypatch.setattr(quoting, "platform", "win32")
    assert quoting.command_line("ctsid", word) == f"ctsid {written}"


def test_commands_give_their_advice_for_windows(ctsid, job, monkeypatch):
    monkeypatch.setattr(quoting, "platform", "win32")
    assert 'ctsid report "my run"' in ctsid(*job, "--workers=0", "--run", "my run").stdout
    assert '--model "my rig/motor.toml"' in ctsid("demo", "motor", "--copy", "my rig").stdout
