"""What an earlier release stored must open, whole, and go on."""

import json
import shutil
import sys

import pytest
import torch
from typer.testing import CliRunner

from splatapp.cli import app
from splatapp.core.control import ControlFlags
from splatapp.core.errors import InputError
from splatapp.experiments.sweep import runner
from splatapp.formats.checkpoint import open_checkpoint
from splatapp.formats.curves import read_curves
from splatapp.formats.snapshots import list_snapshots, read_snapshot
from splatapp.parallel.group import Group
from splatapp.runs.checkpoint import write_checkpoint
from splatapp.runs.coverage import describe_run
from splatapp.runs.folder import RunFolder
from splatapp.runs.load import open_model
from splatapp.runs.manifest import Phase
from splatapp.train.events import Saved, Stepped
from splatapp.train.job import Job
from splatapp.train.run import run_job
from tests.experiments.commands import command
from tests.support import ROOT, SAMPLE, metrics_of, train, train_until


def test_a_version_1_run_opens_and_finishes(tmp_path):
    run = shutil.copytree(ROOT / "tests" / "fixtures" / "run-v1", tmp_path / "run")
    report = describe_run(run, pytest.fail)
    assert (report["step"], report["finished"], report["train_views"]) == (50, False, 42)
    (columns,) = RunFolder(run).newest_checkpoint(pytest.fail).read_parts()
    assert columns["params"].shape == (report["gaussians"], 24) and torch.all(columns["moments"][:, 1, :3] > 0)

    config, events = RunFolder(run).read_config().model_copy(update={"capture": SAMPLE}), []
    run_job(Job(config=config, out=run), Group(), events.append, ControlFlags())
    assert [event.step for event in events if isinstance(event, Stepped)] == list(range(51, 61))
    assert metrics_of(run)["psnr"] > 16 and metrics_of(run)["loop_seconds"] is None  # its first part's is not known


def test_the_command_that_began_a_version_1_run_continues_it_with_that_releases_defaults(tmp_path):
    run = shutil.copytree(ROOT / "tests" / "fixtures" / "run-v1", tmp_path / "run")
    stated = {"steps": 60, "max_gaussians": 300, "downscale": 10, "sh_degree": 1, "exposure": True}
    with pytest.raises(InputError, match=r"other options \(lr_colors 0.02 there, 0.012 here\)"):
        train(run, **stated, lr_colors=0.012)
    assert [event.step for event in train(run, **stated) if isinstance(event, Stepped)] == list(range(51, 61))
    kept = {"coarse_until": 0.5, "lr_means_axes": "world", "lr_schedule": "exponential", "momentum": 0.9}
    assert dict(RunFolder(run).read_config()).items() >= kept.items()
    assert RunFolder(run).newest_checkpoint(pytest.fail).manifest.options.items() >= kept.items()
    assert "finished already" in train(run, **stated)[-2].text
    assert "finished already" in train(run, **stated, **kept)[-2].text  # as configs/paper.yaml now states them


def test_a_version_1_run_or_sweep_keeps_the_length_and_budget_that_its_release_chose(tmp_path, monkeypatch):
    run, grid = tmp_path / "seed-0", tmp_path / "grid.yaml"
    run.mkdir()
    grid.write_text(f"capture: {SAMPLE}\npreset: fast\ndownscale: 16\nsweep: {{seed: [0]}}")
    sizes = {"preset": "fast", "downscale": 16, "steps": 420, "max_gaussians": 10_000, "sh_degree": 3}
    released = RunFolder(ROOT / "tests" / "fixtures" / "run-v1").read_config()
    RunFolder(run).write_config(released.model_copy(update=sizes | {"capture": SAMPLE, "exposure": False}))
    train_until(run, 2, preset="fast", downscale=16, steps=None, max_gaussians=None)
    assert RunFolder(run).newest_checkpoint(pytest.fail).manifest.options.items() >= sizes.items()

    monkeypatch.setattr(runner, "TRAIN", (sys.executable, "-S", "-c", ""))
    command("sweep", grid, "--out", tmp_path)
    assert "\ncoarse_until: 0.5\n" in (tmp_path / "logs" / "seed-0.yaml").read_text()


def test_a_finished_version_1_run_opens_whole(tmp_path):
    folder = RunFolder(ROOT / "tests" / "fixtures" / "run-v1-finished")
    metrics, model = folder.read_metrics(), open_model(folder.path, pytest.fail)
    assert (len(model.gaussians), len(model.views)) == (metrics.gaussians, 48)
    assert torch.equal(open_model(folder.splats, pytest.fail).gaussians.means, model.gaussians.means)
    assert folder.read_config().strategy.endswith("patient_growth.py:PatientGrowth")
    checkpoint = folder.newest_checkpoint(pytest.fail)
    assert next(checkpoint.read_parts())["state.pull"].any() and checkpoint.manifest.corrections
    assert [read_snapshot(path).gaussians.sh_degree for path in list_snapshots(folder.snapshots).values()] == [0, 0]
    assert read_curves(folder.curves)[-1].psnr == metrics.psnr
    assert CliRunner().invoke(app, ["eval", str(folder.path), "--out", str(tmp_path)]).exit_code == 0
    assert json.loads((tmp_path / "scores.json").read_text())["psnr"] == pytest.approx(metrics.psnr, abs=0.01)


def test_a_finished_version_1_run_writes_its_results_again_from_its_checkpoint(tmp_path):
    fixture = ROOT / "tests" / "fixtures" / "run-v1-finished"
    run, events = shutil.copytree(fixture, tmp_path / "run"), []
    (run / "splats.ply").unlink()
    moved = {"capture": SAMPLE, "strategy": f"{ROOT / 'configs' / 'plugins' / 'patient_growth.py'}:PatientGrowth"}
    job = Job(config=RunFolder(run).read_config().model_copy(update=moved), out=run, resuming=True)
    run_job(job, Group(), events.append, ControlFlags())
    assert not any(isinstance(event, Stepped | Saved) for event in events)
    again, released = (open_model(folder / "splats.ply", pytest.fail).gaussians for folder in (run, fixture))
    torch.testing.assert_close(vars(again), vars(released))


@pytest.mark.parametrize(("name", "phase"), [("run-v1", Phase.TRAINING), ("run-v1-finished", Phase.SURVEYED)])
def test_a_version_1_checkpoint_is_written_back_with_every_key_and_tensor(tmp_path, name, phase):
    checkpoint = RunFolder(ROOT / "tests" / "fixtures" / name).newest_checkpoint(pytest.fail)
    assert checkpoint.manifest.phase == phase
    old, new = map(
        open_checkpoint, (checkpoint.folder, write_checkpoint(tmp_path, checkpoint.manifest, checkpoint.read_parts()))
    )

    def holds(whole, part):
        return all(holds(whole[key], part[key]) for key in part) if isinstance(part, dict) else whole == part

    assert holds(new.state, old.state) and new.parts == old.parts
