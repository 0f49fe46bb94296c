"""Previews, pauses, curves and snapshots."""

import signal
import tempfile
import threading
from pathlib import Path

import pytest
import torch

from splatapp.core.control import ControlFlags
from splatapp.formats.curves import read_curves
from splatapp.formats.snapshots import list_snapshots, read_snapshot
from splatapp.runs.load import open_model
from splatapp.train.events import Paused, Previewed, Recorded, Saved, Stepped, Stopped
from splatapp.train.hooks import viewing
from splatapp.train.job import Job
from splatapp.train.run import run_job
from tests.parallel.ranks import on_ranks
from tests.support import metrics_of, tiny_config, train, train_until

OPTIONS = {"steps": 60, "batch_size": 2}


@pytest.fixture(scope="module")
def unwatched(tmp_path_factory):
    run = tmp_path_factory.mktemp("unwatched")
    return run, train(run, **OPTIONS, snapshots=0)


def watched_run(group):
    """Rank 0 pauses, and looks meanwhile."""
    flags, seen = ControlFlags(), []

    def watch(event):
        if isinstance(event, Stepped) and event.step == 30:
            flags.pause = True
        elif event == Paused(31, True):
            flags.preview = True
            threading.Timer(0.5, setattr, (flags, "pause", False)).start()
        elif isinstance(event, Previewed):
            seen.append((event.step, event.model.gaussians.means))

    with tempfile.TemporaryDirectory() as run:
        job = Job(config=tiny_config(**OPTIONS, score_every=0.3), out=Path(run))
        run_job(job, group, watch if group.rank == 0 else lambda _: None, flags)
        return seen, Path(run, "splats.ply").read_bytes() if group.rank == 0 else None


def test_ranks_pause_and_preview_together_and_the_result_is_the_same(unwatched):
    ([(step, means)], content), (elsewhere, _) = on_ranks(2, watched_run)
    count = next(event.gaussians for event in unwatched[1] if isinstance(event, Stepped) and event.step == 31)
    assert (step, len(means), elsewhere) == (31, count, [])
    assert content == (unwatched[0] / "splats.ply").read_bytes()


def test_a_paused_run_saves_and_stops_on_request(tmp_path):
    flags = ControlFlags(pause=True)

    def steer(event):
        if event == Paused(1, True):
            flags.save = True
        elif isinstance(event, Saved):
            flags.stop_signal = signal.SIGTERM

    assert train(tmp_path, steer, flags)[-1] == Stopped(tmp_path, 1)


def test_previews_and_snapshots_are_bounded_and_lie_where_the_model_does(tmp_path, monkeypatch):
    monkeypatch.setattr(viewing, "PREVIEW_GAUSSIANS", 300)
    monkeypatch.setattr(viewing, "SNAPSHOT_GAUSSIANS", 200)
    flags = ControlFlags()

    def ask(event):
        if isinstance(event, Stepped) and event.step == 58:
            flags.preview = True

    (preview,) = (x.model for x in train(tmp_path, ask, flags, **OPTIONS, snapshots=5) if isinstance(x, Previewed))
    final, snapshots = open_model(tmp_path, pytest.fail), list_snapshots(tmp_path / "snapshots")
    assert list(snapshots) == [0, 3, 10, 22, 39]
    assert len(preview.gaussians) == 300 and len(preview.views) == 48 and preview.up == final.up
    assert torch.cdist(preview.gaussians.means, final.gaussians.means).amin(1).median() < 0.01
    last = read_snapshot(snapshots[39])
    assert len(last.gaussians) == 200 and snapshots[39].stat().st_size < 200 * 36 + 1000
    assert torch.cdist(last.gaussians.means, final.gaussians.means).amin(1).median() < 0.1


def test_curves_end_at_the_metrics_and_a_resume_forgets_what_followed_its_checkpoint(tmp_path, unwatched):
    run, events = unwatched
    points = read_curves(run / "curves.jsonl")
    assert points == [event.point for event in events if isinstance(event, Recorded)]
    assert (points[-1].step, points[-1].psnr) == (60, metrics_of(run)["psnr"]) and not (run / "snapshots").exists()

    train_until(tmp_path, 40, **OPTIONS, save_every=25)
    (tmp_path / "checkpoints" / "step-0000040").rename(tmp_path / "lost")
    with (tmp_path / "curves.jsonl").open("a") as file:
        file.write('{"step": 41, "seco')
    train(tmp_path, **OPTIONS)
    assert [(x.step, x.loss) for x in read_curves(tmp_path / "curves.jsonl")] == [(x.step, x.loss) for x in points]
