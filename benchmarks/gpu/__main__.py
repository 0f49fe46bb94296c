"""Runs the GPU tests, builds gsplat, benchmarks against its usual loop, and writes JSON.

Each stage is a process of its own with a deadline, so a crash or a slow build costs only what it has to.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks.gpu import checks, parts, quality, race, step
from benchmarks.gpu.bench import Bench
from splatapp.simd.threads import using_threads
from splatapp.system.atomic import prepare_output, write_atomically
from splatapp.system.cores import available_cores

# Each stage, and the seconds that the stages before it must leave for it.
STAGES = {
    "machine": (checks.machine, 0),
    "tests": (checks.tests, 0),
    "quality": (quality.quality, 60),
    "gsplat": (checks.gsplat, 120),
    "step": (step.step, 80),
    "parts": (parts.parts, 15),
    "race": (race.race, 120),
}
_MEMORY_PER_COMPILER = 4e9


def run_stage(name: str, bench: Bench) -> None:
    with (bench.work / f"{name}.jsonl").open("w") as lines, using_threads(available_cores()):
        try:
            for result in STAGES[name][0](bench):
                print(json.dumps(result), file=lines, flush=True)
        except Exception as error:
            print(json.dumps(["error", repr(error)[:2000]]), file=lines)
            raise


def stage_command(name: str, bench: Bench) -> list[str]:
    return [sys.executable, "-m", "benchmarks.gpu", str(bench.capture), "--only", name, "--inside", str(bench.work)]


def in_a_child(name: str, bench: Bench, seconds: float) -> str:
    """Returns how it ended."""
    compilers = max(1, min(available_cores(), int(psutil.virtual_memory().available / _MEMORY_PER_COMPILER)))
    child = psutil.Popen(stage_command(name, bench), cwd=checks.ROOT, env={"MAX_JOBS": str(compilers), **os.environ})
    try:
        return f"failed with status {status}" if (status := child.wait(seconds)) else "done"
    except (subprocess.TimeoutExpired, psutil.TimeoutExpired):
        return "out of time"
    finally:
        if child.poll() is None:
            for process in [*child.children(recursive=True), child]:
                with suppress(psutil.Error):
                    process.kill()
            child.wait()


def run_stages(names: Sequence[str], bench: Bench, out: Path, deadline: float) -> dict[str, Any]:
    results: dict[str, Any] = {"capture": bench.capture.name, "date": time.strftime("%Y-%m-%d")}
    for place, name in enumerate(names):
        started, path = time.monotonic(), bench.work / f"{name}.jsonl"
        # Nothing can run without an engine, so it may take all the time there is.
        reserved = 0 if name == "machine" else sum(STAGES[later][1] for later in names[place + 1 :])
        left = deadline - started
        seconds = max(left - reserved, left / (len(names) - place))
        ending = in_a_child(name, bench, seconds) if seconds > 0 else "out of time"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []  # all that are whole
        results[name] = {"ended": ending, "seconds": time.monotonic() - started, **dict(map(json.loads, lines))}
        write_atomically(out, json.dumps(results, indent=2).encode())
        print(f"{name}: {ending}", flush=True)
        if name == "machine" and ending != "done":
            break
    return results


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("capture", type=Path, help="the targets are for garden")
    parser.add_argument("--out", type=Path, default=Path("gpu.json"))
    parser.add_argument("--minutes", type=float, default=9.5, help="for everything, the build included")
    parser.add_argument("--only", nargs="+", choices=STAGES, default=list(STAGES))
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if options.inside:
        run_stage(options.only[0], Bench(options.capture, options.inside))
        return 0
    if not options.capture.is_dir():
        parser.error(f"{options.capture}: no such folder")
    prepare_output(options.out)
    with tempfile.TemporaryDirectory() as work:
        bench = Bench(options.capture.resolve(), Path(work))
        results = run_stages(options.only, bench, options.out, time.monotonic() + 60 * options.minutes)
    print(json.dumps(results, indent=2))
    stages = [results[name] for name in options.only if name in results]
    return int(any(stage["ended"] != "done" or stage.get("exit_status") for stage in stages))


if __name__ == "__main__":
    sys.exit(main())
