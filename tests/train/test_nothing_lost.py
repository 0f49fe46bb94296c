"""Stopping, resuming, damage and full disks."""

import errno
import os
import shutil

import pytest

from splatapp.core.errors import InputError, SplatError
from splatapp.train import run as running
from splatapp.train.events import Finished, Note, Saved, Stepped
from splatapp.train.results import ending
from tests.support import SAMPLE, checkpoint_steps, metrics_of, train, train_until


@pytest.fixture(scope="module")
def wanted(tmp_path_factory):
    run = tmp_path_factory.mktemp("uninterrupted")
    train(run)
    return (run / "splats.ply").read_bytes()


def warnings_in(events):
    return [event.text for event in events if isinstance(event, Note) and event.warning]


def test_stopping_often_changes_nothing(tmp_path, wanted):
    for step in (2, 6, 42, 44, 73, 119):
        train_until(tmp_path, step)
    events = train(tmp_path)
    assert [event.step for event in events if isinstance(event, Stepped)] == [120]
    assert (tmp_path / "splats.ply").read_bytes() == wanted


def test_the_capture_may_move(tmp_path, wanted):
    train_until(tmp_path / "run", 50)
    train(tmp_path / "run", capture=shutil.copytree(SAMPLE, tmp_path / "elsewhere"))
    assert (tmp_path / "run" / "splats.ply").read_bytes() == wanted
    assert "elsewhere" in (tmp_path / "run" / "config.yaml").read_text()


def test_lost_results_are_written_again_without_training(tmp_path, wanted):
    train(tmp_path)
    (tmp_path / "splats.ply").unlink()
    assert not any(isinstance(event, Stepped) for event in train(tmp_path))
    assert (tmp_path / "splats.ply").read_bytes() == wanted


def test_a_long_survey_comes_after_a_checkpoint(tmp_path, wanted, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(running, "LONG_SURVEY_SECONDS", 0)
        patch.setattr(running, "survey_and_prune", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train(tmp_path)
    assert not any(isinstance(event, Stepped) for event in train(tmp_path))
    assert (tmp_path / "splats.ply").read_bytes() == wanted


def test_a_damaged_checkpoint_falls_back_with_a_warning(tmp_path, wanted):
    train_until(tmp_path, 70)
    (tmp_path / "checkpoints/step-0000070/part-00000.safetensors").write_bytes(b"x")
    events = train(tmp_path, keep_checkpoints=3)
    assert "step-0000070" in warnings_in(events)[0] and "using step-0000060" in warnings_in(events)[0]
    assert (tmp_path / "splats.ply").read_bytes() == wanted and checkpoint_steps(tmp_path) == [60, 90, 120]


def test_with_no_intact_checkpoint_nothing_is_touched(tmp_path):
    train_until(tmp_path, 10)
    (tmp_path / "checkpoints/step-0000010/manifest.json").write_text("{")
    with pytest.raises(InputError, match=r"manifest\.json.*No checkpoint of this run is intact"):
        train(tmp_path)
    assert checkpoint_steps(tmp_path) == [10]


def test_the_clock_saves_too_and_the_number_kept_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(running, "LONG_SURVEY_SECONDS", float("inf"))  # or a slow machine would save once more
    events = train(tmp_path, steps=10, save_every=1000, save_minutes=1e-9, keep_checkpoints=3)
    assert sum(isinstance(event, Saved) for event in events) == 10 and checkpoint_steps(tmp_path) == [8, 9, 10]


class Disk:
    """Fills up at a given step, and is cleared after a number of failed writes."""

    def __init__(self, monkeypatch, full_from, failures, only=""):
        self.full_from, self.failures, self.step, replace = full_from, failures, 0, os.replace

        def maybe_replace(source, target):
            if self.step >= full_from and self.failures and only in str(target):
                self.failures -= 1
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            replace(source, target)

        monkeypatch.setattr(os, "replace", maybe_replace)
        monkeypatch.setattr(ending, "RETRY_SECONDS", 0.01)

    def __call__(self, event):
        if isinstance(event, Stepped):
            self.step = event.step


def test_a_full_disk_keeps_the_last_checkpoint_and_waits_at_the_end(tmp_path, monkeypatch, wanted):
    disk, kept = Disk(monkeypatch, full_from=40, failures=60), []

    def watch(event):
        disk(event)
        if isinstance(event, Note) and event.warning:
            kept.append([path.name for path in (tmp_path / "checkpoints").iterdir()])

    events = train(tmp_path, watch)
    assert "No space left" in warnings_in(events)[0] and "Retrying" in warnings_in(events)[-1]
    assert all(names == ["step-0000030"] for names in kept)
    assert isinstance(events[-1], Finished) and (tmp_path / "splats.ply").read_bytes() == wanted


def test_with_no_room_for_the_results_the_checkpoint_finishes_the_job(tmp_path, monkeypatch, wanted):
    with pytest.raises(SplatError, match=r"(?s)safe in its checkpoint.*--resume"):
        train(tmp_path, Disk(monkeypatch, full_from=1, failures=3, only="splats.ply"))
    assert not list(tmp_path.glob("splats*"))
    assert not any(isinstance(event, Stepped) for event in train(tmp_path))
    assert (tmp_path / "splats.ply").read_bytes() == wanted


def failing_loss(folder, condition):
    (folder / "loss.py").write_text(
        "class Loss:\n"
        "    calls = 0\n"
        "    def __call__(self, rendering, *_):\n"
        "        self.calls += 1\n"
        f"        return rendering.color.mean() * float('nan' if {condition} else 0)\n"
    )
    return {"loss": f"{folder / 'loss.py'}:Loss", "downscale": 16, "stereo_seeds": 0}


def test_skipped_steps_reach_the_metrics_and_endless_ones_stop_the_run(tmp_path):
    options = failing_loss(tmp_path, "self.calls > 1")
    events = train(tmp_path / "few", steps=5, **options)
    assert metrics_of(tmp_path / "few")["skipped_steps"] == 4 and "not finite" in warnings_in(events)[0]
    with pytest.raises(SplatError, match="diverged"):
        train(tmp_path / "many", **options)
    assert checkpoint_steps(tmp_path / "many") == [60, 90]


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(("steps", "taken"), [(1, 1), (12, 12), (120, 100)])
def test_a_run_that_skips_every_step_fails_and_names_the_suspects(tmp_path, steps, taken):
    for _ in range(2):  # and does not count as finished the second time
        with pytest.raises(SplatError, match=rf"(?s)nothing was trained.*{taken} of {taken}.*Check l2_weight=1e\+60\."):
            train(tmp_path, steps=steps, l2_weight=1e60, downscale=16, stereo_seeds=0)
    assert not any((tmp_path / name).exists() for name in ("splats.ply", "metrics.json", "checkpoints"))
