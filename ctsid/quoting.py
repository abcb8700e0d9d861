"""Commands that ctsid suggests, quoted for this system's shell."""

import re
import shlex
from sys import platform


def command_line(*words: str) -> str:
    return " ".join(map(_for_windows, words)) if platform == "win32" else shlex.join(words)


def _for_windows(word: str) -> str:
    """cmd.exe knows only double quotes. `subprocess.list2cmdline` would leave its & and < outside them."""
    if re.fullmatch(r"[\w./\\:=-]+", word):
        return word
    # Backslashes are special only before a quote, the closing one included.
    return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""') + '"'
