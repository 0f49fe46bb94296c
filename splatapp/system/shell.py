"""Quotes the paths in commands that are printed for the user to paste."""

import os
import re
import shlex

_WINDOWS = os.name == "nt"


def quoted(path: str | os.PathLike[str]) -> str:
    """`path` as one argument: for a POSIX shell, or on Windows for both cmd and PowerShell."""
    text = os.fspath(path)
    if text.startswith("-"):  # it would be taken for a flag
        text = os.path.join(os.curdir, text)  # noqa: PTH118
    if not _WINDOWS:
        return shlex.quote(text)
    # `subprocess.list2cmdline` is for programs and not for shells, so it leaves `&`, `;` and brackets bare.
    return text if re.fullmatch(r"[\w.:/\\+-]+", text) else f'"{text}"'
