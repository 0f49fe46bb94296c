"""Before any timing: the builds, and the tests that need a GPU."""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import torch

from benchmarks.gpu.bench import Bench, Results
from splatapp.experiments.doctor.machine import installed_version, read_driver
from splatapp.render.checks.agreement import reference_errors
from splatapp.render.choose import choose_engine

ROOT = Path(__file__).parents[2]
_NEEDS_A_GPU = re.compile(r"mark\.cuda|^def test_\w+\([^)]*\bengine\b", re.MULTILINE)
_OUTCOME = re.compile(r"\S+\.py::(.+?) (PASSED|SKIPPED|FAILED|ERROR)\b")


def machine(bench: Bench) -> Results:
    """Compiles our kernels. Meanwhile a tiny run compiles the CPU's, which later stages use."""
    driver = read_driver()
    yield "cards", driver.cards
    versions = {package: installed_version(package) for package in ("torch", "triton", "gsplat")}
    yield "versions", versions | {"cuda": torch.version.cuda, "driver": driver.version}
    with subprocess.Popen(warming_command(bench), cwd=ROOT, stdout=subprocess.DEVNULL):
        yield "engine", bench.engine.name
        yield "errors_against_the_reference", reference_errors(bench.engine)


def gsplat(bench: Bench) -> Results:
    """Builds it, for the baseline."""
    yield "errors_against_the_reference", reference_errors(choose_engine("cuda", print, gpu_engine="gsplat"))


def warming_command(bench: Bench) -> list[str]:
    options = "--device=cpu", "--steps=20", "--batch-size=2", "--downscale=8", "--max-gaussians=1000", "--threads=2"
    return [sys.executable, "-m", "splatapp", "train", "data/sample", "--out", str(bench.work / "warming"), *options]


def gpu_test_files() -> list[str]:
    """Not the whole suite, whose other files import libraries that a rented machine may lack."""
    paths = sorted(ROOT.glob("tests/**/test_*.py"))
    return [path.relative_to(ROOT).as_posix() for path in paths if _NEEDS_A_GPU.search(path.read_text("utf-8"))]


def pytest_command(report: Path) -> list[str]:
    options = "-m", "cuda", "-v", "--color=no", "--tb=short", "--continue-on-collection-errors", f"--junitxml={report}"
    return [sys.executable, "-u", "-m", "pytest", *options, *gpu_test_files()]


def tests(bench: Bench) -> Results:
    """Counts as it goes, since pytest writes its report only if it gets to the end."""
    report, counts, failed = bench.work / "tests.xml", Counter[str](), {}
    with subprocess.Popen(pytest_command(report), cwd=ROOT, stdout=subprocess.PIPE, text=True) as child:
        for line in child.stdout or ():
            print(line, end="", flush=True)
            if found := _OUTCOME.match(line):
                counts[found[2]] += 1
                if found[2] in ("FAILED", "ERROR"):
                    failed[found[1]] = found[2]
                yield from {"passed": counts["PASSED"], "skipped": counts["SKIPPED"], "failed": failed}.items()
    yield "exit_status", child.returncode
    for case in ElementTree.parse(report).iter("testcase"):
        if faults := [*case.iter("failure"), *case.iter("error")]:
            failed[case.get("name", "")] = faults[0].get("message", "")[:500]
    yield "failed", failed
