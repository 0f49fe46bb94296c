"""The GPU benchmark at a tiny size on the doubles, so that its first run on a card does not end on a typo."""

import json
import math
import sys
from dataclasses import replace
from functools import partial

import pytest
import torch

from benchmarks.gpu import __main__ as command
from benchmarks.gpu import baseline, checks, step
from benchmarks.gpu.bench import Bench
from benchmarks.pinhole_copy import write_pinhole_copy
from splatapp.capture.capture import open_capture
from splatapp.core.errors import InputError
from splatapp.render import choose
from splatapp.render.cuda.gsplat_engine import GsplatEngine
from tests.render.gsplat_doubles import doubled_engine

TINY = {"gaussians": 24, "size": (24, 14), "timed_steps": 1, "reduced_length": 100, "repeats": 1}
STEPS = {"growing_steps": 2, "quality_steps": 1, "baseline_steps": 3, "default_steps": 2}
JUNIT = """<testsuites><testsuite><testcase name="a"/><testcase name="b"><skipped/></testcase>
<testcase name="c"><failure message="off by 1"/></testcase></testsuite></testsuites>"""
PYTEST_LINES = "t.py::a PASSED  [ 33%]\nt.py::b SKIPPED (needs 2 GPUs)\nt.py::c FAILED\nFAILED t.py::c - off by 1"


def python(code):
    return [sys.executable, "-S", "-c", code]


def test_every_stage_runs(sample, tmp_path, monkeypatch):
    capture = open_capture(sample)
    few = slice(None, None, len(capture.points) // 12)
    write_pinhole_copy(
        replace(capture, points=capture.points[few], colors=capture.colors[few]), range(3), 16, tmp_path / "c"
    )
    config, profile = Bench.config, step._profile

    def pytest_command(report):
        report.write_text(JUNIT)
        return python(f"print({PYTEST_LINES!r}); raise SystemExit(1)")

    def in_this_process(name, bench, _):
        return "done" if command.main(command.stage_command(name, bench)[3:]) == 0 else "failed"

    monkeypatch.setattr(Bench, "config", lambda bench, **options: config(bench, stereo_seeds=0, **options))
    monkeypatch.setattr(command, "Bench", partial(Bench, **TINY, **STEPS))
    monkeypatch.setattr(command, "in_a_child", in_this_process)
    monkeypatch.setattr(checks, "pytest_command", pytest_command)
    monkeypatch.setattr(checks, "warming_command", lambda _: python(""))
    # The doubles make so many torch calls that profiling them would take longer than all the rest.
    monkeypatch.setattr(step, "_profile", lambda bench, take: (take(), profile(bench, lambda: torch.ones(1)))[1])
    eager = partial(baseline.gsplat.DefaultStrategy, refine_start_iter=1, refine_every=2, grow_grad2d=0.0)
    monkeypatch.setattr(baseline.gsplat, "DefaultStrategy", eager)
    with doubled_engine() as engine:
        monkeypatch.setattr(choose, "_working_cuda_engine", lambda *_: GsplatEngine(engine.device))
        assert command.main([str(tmp_path / "c"), "--out", str(tmp_path / "gpu.json"), "--minutes", "1000"]) == 1

    results = json.loads((tmp_path / "gpu.json").read_text())
    assert max(results["machine"]["errors_against_the_reference"].values()) < 1e-4
    assert results["quality"]["in_ten_seconds"]["steps"] > 1 and not results["quality"]["meets_target_for_garden"]
    assert [results["tests"][key] for key in ("passed", "skipped", "failed")] == [1, 1, {"c": "off by 1"}]
    assert results["step"]["times_faster"] > 0 and results["step"]["baseline_profile"]["longest"]
    runs = [results["race"][name] for name in ("baseline", "ours_in_a_third_of_the_time", "ours_with_no_options")]
    assert all(math.isfinite(run["psnr"]) and run["steps"] for run in runs) and runs[0]["gaussians"] > 13
    assert results["parts"]["indices"]["int64"]["bytes"] == 2 * results["parts"]["indices"]["int32"]["bytes"]
    assert set(results["parts"]["reduction_peak_bytes"]) == {"chunked", "single"}


def test_gpu_tests_are_found_by_their_mark_and_by_their_fixture():
    found = set(checks.gpu_test_files())
    assert {
        "tests/core/test_scatter.py",
        "tests/train/test_step.py",
    } <= found and "tests/cli/test_doctor.py" not in found


def test_tests_that_are_cut_short_leave_their_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "pytest_command", lambda _: python(f"print({PYTEST_LINES!r})"))
    results = {}
    with pytest.raises(FileNotFoundError):
        results.update(checks.tests(Bench(tmp_path, tmp_path)))
    assert [results[key] for key in ("passed", "skipped", "failed")] == [1, 1, {"c": "FAILED"}]


def test_a_stage_that_raises_says_why(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError):
        command.run_stage("parts", Bench(tmp_path, tmp_path))
    key, text = json.loads((tmp_path / "parts.jsonl").read_text())
    assert key == "error" and "--device cuda" in text


@pytest.mark.parametrize(
    ("then", "ended"), [("os._exit(7)", "failed with status 7"), ("time.sleep(600)", "out of time")]
)
def test_a_stage_that_dies_or_hangs_leaves_its_results_and_the_next_runs(tmp_path, monkeypatch, then, ended):
    def child(name, bench):
        (bench.work / f"{name}.jsonl").write_text('["first", 1]\n["sec')
        return python(f"import os, time; {then if name == 'step' else ''}")

    in_a_child, hangs = command.in_a_child, "sleep" in then
    monkeypatch.setattr(command, "stage_command", child)
    monkeypatch.setattr(
        command, "in_a_child", lambda name, b, s: in_a_child(name, b, 0.1 if hangs and name == "step" else s)
    )
    assert command.main([str(tmp_path), "--out", str(tmp_path / "gpu.json"), "--only", "step", "parts"]) == 1
    results = json.loads((tmp_path / "gpu.json").read_text())
    assert [(results[name]["ended"], results[name]["first"]) for name in ("step", "parts")] == [(ended, 1), ("done", 1)]
