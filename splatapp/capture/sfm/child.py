"""Runs a stage of COLMAP in a child process, and follows its progress."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

from splatapp.core.errors import InputError, SplatError
from splatapp.core.progress import Progress

# Progress shows in the worker's own reports, and in what COLMAP logs as it starts a block of pairs.
_OWN_REPORT, _BLOCK_STARTED = re.compile(rb"^progress (\d+) (\d+)"), re.compile(rb"Processing block \[(\d+)/(\d+)\]")


class ColmapError(SplatError):
    pass


def require_pycolmap(path: Path) -> None:
    if importlib.util.find_spec("pycolmap") is None:
        raise InputError(
            f"{path}: recovering poses needs pycolmap, which is not installed.\n"
            "Install it with pip, or run `splat prepare` on a machine that has it and copy the result here."
        )


def run_stage(stage: str, work: Path, threads: int, label: str, progress: Progress) -> None:
    command = [sys.executable, "-P", "-m", "splatapp.capture.sfm.worker", stage, str(work.resolve())]
    search_path = os.pathsep.join(str(entry) for entry in sys.path)  # so that the child imports this same splatapp
    environment = {**os.environ, "PYTHONPATH": search_path, "OMP_NUM_THREADS": str(threads)}
    log, total, pipe = work / "colmap.log", 0, subprocess.PIPE
    progress(label, 0, 0)
    with (
        log.open("ab", buffering=0) as file,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, env=environment) as child,
    ):
        assert child.stdout is not None
        try:
            for line in child.stdout:
                file.write(line)
                if found := _OWN_REPORT.match(line) or _BLOCK_STARTED.search(line):
                    total = int(found[2])
                    progress(label, int(found[1]) - (found.re is _BLOCK_STARTED), total)
            status = child.wait()
        finally:
            child.kill()
    if status:
        raise ColmapError(
            f"{label.lower()} failed: COLMAP ended with status {status}; {log} has its messages.\n"
            "The same command continues from this stage. If memory ran out, give it fewer --threads."
        )
    progress(label, total or 1, total or 1)
