import csv
import json
import shutil
import signal
import sys

import psutil
import pytest

from splatapp.capture.capture import open_capture
from splatapp.config.files import to_yaml
from splatapp.config.options import Config
from splatapp.experiments.sweep import devices, runner
from splatapp.runs.folder import RunFolder
from splatapp.train.plan import make_plan
from tests.experiments.commands import command
from tests.support import SAMPLE, checkpoint_steps, metrics_of, posix_only, started, train, wait_until

BASE = f"capture: {SAMPLE}\nmax_gaussians: 1500\ndownscale: 7\nstereo_seeds: 0\n"
CELLS = [f"steps-{steps}_seed-{seed}" for steps in (40, 300) for seed in (0, 1)]
# Stands in for training where only the processes matter. It records what it was given, and then does as it is told.
STAND_IN = """
import json, os, pathlib, signal, sys, time
run = pathlib.Path(sys.argv[-1])
given = {"gpus": os.environ["CUDA_VISIBLE_DEVICES"], "config": pathlib.Path(sys.argv[-3]).read_text()}
run.with_suffix(".json").write_text(json.dumps(given))
"""


def sweep_file(tmp_path, text):
    (tmp_path / "grid.yaml").write_text(BASE + text)
    return tmp_path / "grid.yaml"


def stand_in(monkeypatch, then):
    monkeypatch.setattr(runner, "TRAIN", (sys.executable, "-S", "-c", STAND_IN + then))


@pytest.fixture(scope="module")
def revived(tmp_path_factory):
    """A 2 x 2 sweep that was killed in its third run, and started again."""
    folder = tmp_path_factory.mktemp("sweep")
    file = sweep_file(folder, "device: cpu\nthreads: 1\nsweep: {steps: [40, 300], seed: [0, 1]}")
    out = folder / "out"
    for seed in (0, 1):  # in this process, which spares two starts of torch
        train(out / CELLS[seed], steps=40, seed=seed, stereo_seeds=0, threads=1)
    with started("sweep", file, "--out", out) as process:
        wait_until(lambda: checkpoint_steps(out / CELLS[2]) or process.poll() is not None)
        (cell,) = process.children()
        cell.suspend()  # or it might finish first
        process.kill()
        process.wait()
        cell.resume()
        wait_until(lambda: has_ended(cell))
    written = [(out / name / "splats.ply").stat().st_mtime_ns for name in CELLS[:2]]
    return file, out, written, command("sweep", file, "--out", out)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_killed_sweep_ends_with_four_runs_and_one_table(revived):
    _, out, written, (status, said, _) = revived
    assert status == 0
    assert [line.split()[1] for line in said.splitlines()[1:5]] == ["finished", "finished", "unfinished", "new"]
    assert [(out / name / "splats.ply").stat().st_mtime_ns for name in CELLS[:2]] == written
    assert "Resuming from step" in (out / "logs" / f"{CELLS[2]}.log").read_text(encoding="utf-8")
    rows = csv.DictReader((out / "results.csv").read_text().splitlines())
    assert {row["run"]: float(row["psnr"]) for row in rows} == {name: metrics_of(out / name)["psnr"] for name in CELLS}
    mean = sum(metrics_of(out / name)["psnr"] for name in CELLS[2:]) / 2
    assert said.count("PSNR") == 1
    assert f"{mean:.2f} ±" in said
    assert f"{mean:.2f} ±" in (out / "results.md").read_text(encoding="utf-8")
    assert (out / "results.png").is_file()
    assert command("compare", out).out in said
    assert command("compare", *out.iterdir()).status == 0


def test_a_runs_config_repeats_it_byte_for_byte(revived, tmp_path):
    run = revived[1] / CELLS[2]
    assert command("train", "--config", run / "config.yaml", "--out", tmp_path / "again").status == 0
    for name in ("splats.ply", "config.yaml"):
        assert (tmp_path / "again" / name).read_bytes() == (run / name).read_bytes()


def test_runs_with_other_options_are_not_taken_for_finished(revived):
    file, out, _, _ = revived
    status, _, err = command("sweep", file, "--out", out, "--set", "sh_degree=1")
    assert (status, "sh_degree 3 there, 1 here" in err) == (2, True)


def test_a_failure_spares_the_rest(revived, monkeypatch, tmp_path):
    file, done, _, _ = revived
    copy = f"import shutil; shutil.copytree(pathlib.Path({str(done)!r}, run.name), run)"
    stand_in(monkeypatch, f"if run.name == {CELLS[0]!r}: sys.exit('error: it broke.')\n{copy}")
    status, out, err = command("sweep", file, "--out", tmp_path)
    assert (status, out.count("Finished")) == (1, 3)
    assert f"{CELLS[0]} failed: it broke." in err
    assert len((tmp_path / "results.csv").read_text().splitlines()) == 1 + 3


def test_an_index_trains_one_cell(revived, monkeypatch, tmp_path):
    stand_in(monkeypatch, "")
    command("sweep", revived[0], "--out", tmp_path, "--index", 2)
    assert [path.stem for path in tmp_path.glob("*.json")] == [CELLS[2]]
    assert "0 to 3" in command("sweep", revived[0], "--index", 4).err


def test_threads_reach_each_run(monkeypatch, tmp_path):
    stand_in(monkeypatch, "")
    command("sweep", sweep_file(tmp_path, "threads: 5\nsweep: {seed: [0]}"), "--out", tmp_path / "out", "--threads", 3)
    assert "\nthreads: 3\n" in json.loads((tmp_path / "out" / "seed-0.json").read_text())["config"]
    assert "--threads cannot fix" in command("sweep", sweep_file(tmp_path, "sweep: {threads: [1]}"), "--threads", 3).err


def test_cells_run_side_by_side_on_the_allotted_gpus(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-abc")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr(devices, "build_for_ranks", lambda *_: True)
    monkeypatch.setattr(devices, "available_cores", lambda: 12)
    stand_in(
        monkeypatch, "signal.alarm(60) if os.name == 'posix' else 0\nwhile len([*run.parent.glob('*.json')]) < 2: 0"
    )
    command("sweep", sweep_file(tmp_path, "sweep: {seed: [0, 1, 2]}"), "--out", tmp_path / "out")
    given = [json.loads((tmp_path / "out" / f"seed-{seed}.json").read_text()) for seed in range(3)]
    assert [cell["gpus"] for cell in given] in (["5", "GPU-abc", "5"], ["5", "GPU-abc", "GPU-abc"])
    assert all("\nthreads: 6\n" in cell["config"] for cell in given)
    # One that starts later, alone, gets the same threads, or the table would not take it for another seed of these.
    command("sweep", tmp_path / "grid.yaml", "--out", tmp_path / "out", "--index", 2)
    assert "\nthreads: 6\n" in (tmp_path / "out" / "logs" / "seed-2.yaml").read_text()


@pytest.mark.parametrize(
    ("device", "given", "accepted"), [("auto", None, True), ("auto", 1500, False), ("cpu", None, False)]
)
def test_only_a_budget_that_a_gpu_chose_counts_as_left_open(tmp_path, device, given, accepted):
    file, out = tmp_path / "grid.yaml", tmp_path / "out"
    file.write_text(f"capture: {SAMPLE}\nsweep: {{seed: [0]}}")
    cut = Config(capture=SAMPLE, device=device, max_gaussians=1500)
    for folder in ("seed-0", "logs"):
        (out / folder).mkdir(parents=True)
    RunFolder(out / "seed-0").write_config(make_plan(cut, open_capture(SAMPLE), "cuda", 1).config)
    (out / "logs" / "seed-0.yaml").write_text(to_yaml(Config(max_gaussians=given)))
    status, said, err = command("sweep", file, "--out", out, "--dry-run")
    assert (status, "unfinished" in said, "max_gaussians 1500 there" in err) == (
        2 * (not accepted),
        accepted,
        not accepted,
    )


@posix_only
def test_a_stop_is_passed_on_and_starts_no_more(monkeypatch, tmp_path):
    saving = "signal.signal(15, lambda *_: (run.with_suffix('.saved').touch(), sys.exit(143)))"
    stand_in(monkeypatch, f"{saving}\nos.kill(os.getppid(), 15)\ntime.sleep(60)")
    status, _, err = command("sweep", sweep_file(tmp_path, "sweep: {seed: [0, 1]}"), "--out", tmp_path / "out")
    assert (status, "failed" in err) == (128 + signal.SIGTERM, False)
    assert sorted(path.name for path in (tmp_path / "out").glob("seed-*")) == ["seed-0.json", "seed-0.saved"]


@pytest.mark.parametrize(
    ("axis", "message"),
    [
        (f"capture: [{SAMPLE}, absent]", "absent"),
        ("downscale: [4, 400]", "pixels are left"),
        ("init: [null, absent.ply]", "absent.ply: no such file"),
        ("loss: [null, mine.py:Absent]", "there is no class Absent"),
    ],
)
def test_the_last_cell_is_checked_before_the_first_starts(tmp_path, axis, message):
    (tmp_path / "mine.py").touch()
    status, _, err = command("sweep", sweep_file(tmp_path, f"sweep:\n  {axis}"), "--out", tmp_path / "out")
    assert (status, message in err, (tmp_path / "out").exists()) == (2, True, False)


def test_a_dry_run_lists_the_cells_says_what_code_it_runs_and_writes_nothing(tmp_path):
    (tmp_path / "mine.py").write_text("class Mine:\n    def __call__(self, *_): ...")
    file = sweep_file(tmp_path, "loss: mine.py:Mine\nsweep: {seed: [3, 4]}")
    status, out, _ = command("sweep", file, "--out", tmp_path / "out", "--dry-run")
    assert (status, out.count("mine.py"), (tmp_path / "out").exists()) == (0, 1, False)
    assert [line.split() for line in out.splitlines()[-2:]] == [["0", "new", "seed-3"], ["1", "new", "seed-4"]]


def test_a_dry_run_recovers_no_poses(tmp_path, monkeypatch):
    monkeypatch.setenv("SPLATAPP_CACHE", str(tmp_path / "cache"))
    photos = shutil.copytree(SAMPLE / "images", tmp_path / "photos")
    status, out, _ = command("sweep", sweep_file(tmp_path, f"sweep:\n  capture: {photos}"), "--dry-run")
    assert (status, out.split()[-2:], (tmp_path / "cache").exists()) == (0, ["new", "photos"], False)
