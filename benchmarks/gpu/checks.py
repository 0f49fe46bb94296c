"""Before any timing: the build, and the tests that need a GPU."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import torch

from benchmarks.gpu.bench import Bench, Results
from splatapp.experiments.machine import installed_version, read_driver
from splatapp.render.agreement import reference_errors

ROOT = Path(__file__).parents[2]
# Not the whole suite, whose other files import libraries that a rented machine may lack.
TESTS = ("tests/render", "tests/core/test_scatter.py", "tests/parallel")


def machine(bench: Bench) -> Results:
    """Builds gsplat and compiles our kernels."""
    driver = read_driver()
    yield "cards", driver.cards
    versions = {package: installed_version(package) for package in ("torch", "triton", "gsplat")}
    yield "versions", versions | {"cuda": torch.version.cuda, "driver": driver.version}
    yield "kernels", list(bench.engine.kernels)
    yield "errors_against_the_reference", reference_errors(bench.engine)


def tests(bench: Bench) -> Results:
    report = bench.work / "tests.xml"
    options = "-m", "cuda", "-v", "--tb=short", "--continue-on-collection-errors", f"--junitxml={report}"
    yield (
        "exit_status",
        subprocess.run([sys.executable, "-m", "pytest", *options, *TESTS], cwd=ROOT, check=False).returncode,
    )
    passed, skipped, failed = 0, 0, {}
    for case in ElementTree.parse(report).iter("testcase"):
        if faults := [*case.iter("failure"), *case.iter("error")]:
            failed[case.get("name")] = faults[0].get("message", "")[:500]
        elif case.find("skipped") is None:
            passed += 1
        else:
            skipped += 1
    yield from {"passed": passed, "skipped": skipped, "failed": failed}.items()
