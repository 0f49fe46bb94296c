"""A printed command can be pasted, whatever the paths in it."""

import os
import re
import shlex
import shutil
import sys

import pytest

from splatapp.system import shell
from tests.experiments.commands import command
from tests.support import ROOT, posix_only, splat, tiny_arguments

NAME = "it's $my (run); 2"


@posix_only
def test_the_commands_in_messages_name_the_whole_path(tmp_path):
    run = shutil.copytree(ROOT / "tests" / "fixtures" / "run-v1", tmp_path / NAME)
    grid, plain = run / "grid.yaml", run / "plain.yaml"
    grid.write_text("sweep: {seed: [0, 1]}")
    plain.write_text("seed: 1")
    for arguments, wanted in [
        (["compare", run], ["train", "--resume", run]),
        (tiny_arguments(run), ["train", "--resume", run]),
        (["train", "--config", grid], ["sweep", grid]),
        (["sweep", plain], ["train", "--config", plain]),
    ]:
        assert shlex.split(re.search(r": splat (.*)", command(*arguments).err)[1]) == list(map(str, wanted))


def test_no_message_puts_a_bare_path_in_a_command():
    bare = re.compile(r"splat [a-z]+( --?[a-z-]+)* \{(?!quoted\()")
    assert [path.name for path in (ROOT / "splatapp").rglob("*.py") if bare.search(path.read_text("utf-8"))] == []


@pytest.mark.parametrize(
    ("windows", "path", "wanted"),
    [
        (True, r"C:\runs\a", r"C:\runs\a"),
        (True, r"C:\my runs", r'"C:\my runs"'),
        (True, "R&D(1)", '"R&D(1)"'),
        pytest.param(False, "-run", "./-run", marks=posix_only),
    ],
)
def test_each_shell_gets_its_own_quotes(monkeypatch, windows, path, wanted):
    monkeypatch.setattr(shell, "_WINDOWS", windows)
    assert shell.quoted(path) == wanted


@pytest.mark.skipif(sys.platform != "linux", reason="other systems' file names do not depend on the locale")
def test_a_path_that_the_locale_cannot_spell_is_named(tmp_path):
    (tmp_path / "a.yaml").write_text("capture: scènes/one", encoding="utf-8")
    in_ascii = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = splat("train", "--config", tmp_path / "a.yaml", env=in_ascii)
    assert result.returncode == 2 and "line 1: capture" in result.stderr and "PYTHONUTF8=1" in result.stderr
