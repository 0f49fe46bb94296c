"""Checkpoints and snapshots are written while training goes on, and the run's time is divided among its stages."""

import errno
import shutil
import signal
import threading
from types import SimpleNamespace

import pytest
import torch

from splatapp.core.control import ControlFlags
from splatapp.runs.checkpoint import read_checkpoint
from splatapp.train import run as running
from splatapp.train.control import clock
from splatapp.train.events import Began, Note, Planned, Saved, Stepped, Stopped
from splatapp.train.hooks import checkpoints, viewing
from splatapp.train.job import Job
from splatapp.train.plan import make_plan
from splatapp.train.results import background, writer
from tests.support import checkpoint_steps, metrics_of, train

SMALL = {"steps": 40, "downscale": 16, "stereo_seeds": 0, "keep_checkpoints": 9}


def stored_in(run):
    """All that a run's checkpoints and snapshots hold, apart from times and memory."""
    counters = [read_checkpoint(path).manifest.counters for path in sorted((run / "checkpoints").iterdir())]
    files = {path.relative_to(run): path.read_bytes() for path in run.rglob("*.safetensors")}
    return files, [(x.step, x.progress, x.gaussians, x.next_id) for x in counters], (run / "splats.ply").read_bytes()


@pytest.fixture(scope="module")
def wanted(tmp_path_factory):
    """Of a run that has no room for a copy, and so waits for each checkpoint."""
    run = tmp_path_factory.mktemp("direct")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "has_room_for_copy", lambda *_: False)
        train(
            run,
            lambda x: isinstance(x, Stepped) and x.step == 11 and (run / "checkpoints/step-0000010").stat(),
            **SMALL,
        )
    return stored_in(run)


class SlowDisk:
    """Holds back the checkpoint of step 10 until training has reached a later step, or has begun to wait for it."""

    def __init__(self, monkeypatch, until=None, error=None):
        self.until, self.released, self.threads, self.step = until, threading.Event(), set(), 0
        write, collect = writer.write_checkpoint, background.BackgroundWriter.collect

        def slow_write(root, manifest, *arguments):
            if manifest.counters.step == 10:
                assert self.released.wait(60)
                if error:
                    raise error
            return write(root, manifest, *arguments)

        def releasing(own, *, wait):
            if wait and self.step > 10:
                self.released.set()
            return collect(own, wait=wait)

        monkeypatch.setattr(writer, "write_checkpoint", slow_write)
        monkeypatch.setattr(background.BackgroundWriter, "collect", releasing)
        monkeypatch.setattr(background, "_MOST_SNAPSHOTS_WAITING", 99)

    def __call__(self, event):
        self.threads.add(threading.current_thread())
        if isinstance(event, Stepped):
            self.step = event.step
            if event.step == self.until:
                self.released.set()


@pytest.mark.parametrize("until", [17, None])
def test_a_late_write_holds_the_state_of_its_own_step(tmp_path, monkeypatch, wanted, until):
    disk, writers, write = SlowDisk(monkeypatch, until), set(), viewing.write_snapshot
    monkeypatch.setattr(viewing, "write_snapshot", lambda *x: writers.add(threading.current_thread()) or write(*x))
    events = train(tmp_path, disk, **SMALL)
    assert stored_in(tmp_path) == wanted
    assert [event.checkpoint.name[-2:] for event in events if isinstance(event, Saved)] == ["10", "20", "30", "40"]
    assert disk.threads == {threading.current_thread()} and len(writers - disk.threads) == len(writers) == 1
    assert not any(thread.is_alive() for thread in writers)


def test_a_late_failure_is_reported_and_costs_only_that_checkpoint(tmp_path, monkeypatch, wanted):
    disk = SlowDisk(monkeypatch, 15, OSError(errno.ENOSPC, "No space left on device"))
    (warning,) = (x.text for x in train(tmp_path, disk, **SMALL) if isinstance(x, Note) and x.warning)
    assert "No space left on device. Training goes on" in warning and disk.threads == {threading.current_thread()}
    assert checkpoint_steps(tmp_path) == [20, 30, 40] and (tmp_path / "splats.ply").read_bytes() == wanted[2]


@pytest.mark.parametrize(("ending", "kept"), [("stop", [10, 13]), (ZeroDivisionError, [10]), (KeyboardInterrupt, [])])
def test_a_stop_or_an_error_waits_for_the_write_and_quitting_drops_it(tmp_path, monkeypatch, wanted, ending, kept):
    flags = ControlFlags()
    with monkeypatch.context() as patch:
        disk, shutdown = SlowDisk(patch), background.ThreadPoolExecutor.shutdown

        def end(event):
            disk(event)
            if isinstance(event, Stepped) and event.step == 12:
                patch.setattr(
                    background.ThreadPoolExecutor, "shutdown", lambda *x, **y: disk.released.set() or shutdown(*x, **y)
                )
                if ending != "stop":
                    raise ending
                flags.stop_signal = signal.SIGTERM

        if ending == "stop":
            assert train(tmp_path, end, flags, **SMALL)[-1] == Stopped(tmp_path, 13)
        else:
            with pytest.raises(ending):
                train(tmp_path, end, **SMALL)
    assert checkpoint_steps(tmp_path) == kept and not list(tmp_path.rglob("*.partial"))
    train(tmp_path, **SMALL)
    assert (tmp_path / "splats.ply").read_bytes() == wanted[2]


def test_a_copy_must_fit_well_within_free_memory(monkeypatch):
    cpu, gpu = torch.device("cpu"), torch.device("cuda")
    monkeypatch.setattr(background, "total_memory_bytes", lambda: 1e12)
    for free, fits in {1e11: [True, False, True, False], 6e9: [True, False, False, False]}.items():
        monkeypatch.setattr(background.psutil, "virtual_memory", lambda free=free: SimpleNamespace(available=free))
        sizes = [(5e7, cpu), (2e9, cpu), (2e9, gpu), (2e10, gpu)]
        assert [background.has_room_for_copy(*size) for size in sizes] == fits


def test_a_gpu_too_full_to_sort_the_ids_still_saves(tmp_path, monkeypatch, wanted):
    groups, positions = [], writer.global_positions

    def full(group, *arguments):
        groups.append(group)
        if group is groups[0]:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return positions(group, *arguments)

    monkeypatch.setattr(writer, "global_positions", full)
    train(tmp_path, **SMALL)
    assert stored_in(tmp_path) == wanted


@pytest.fixture
def timed(monkeypatch):
    """A listener under which each start-up takes 7 s, each step 1 s, the survey 3 s and the PLY 2 s."""
    now, job = SimpleNamespace(seconds=0.0), Job.__init__
    monkeypatch.setattr(clock, "time", SimpleNamespace(monotonic=lambda: now.seconds))
    monkeypatch.setattr(Job, "__init__", lambda self, **fields: job(self, **{"started": now.seconds} | fields))
    monkeypatch.setattr(running, "LONG_SURVEY_SECONDS", float("inf"))

    def passing(seconds, function=lambda *_: None):
        def call(*arguments):
            now.seconds += seconds
            return function(*arguments)

        return call

    monkeypatch.setattr(running, "survey_and_prune", passing(3, running.survey_and_prune))
    monkeypatch.setattr(writer, "write_ply", passing(2, writer.write_ply))
    return lambda event: passing({Planned: 6, Began: 1, Stepped: 1}.get(type(event), 0))()


def times_of(run):
    return [metrics_of(run)[f"{stage}seconds"] for stage in ("startup_", "loop_", "finish_", "")]


def test_stages_add_up_across_resumes(tmp_path, timed):
    finished = train(tmp_path, timed, **SMALL)[-1]
    assert times_of(tmp_path) == [7, 40, 5, 50] and finished.metrics.model_dump() == metrics_of(tmp_path)
    (tmp_path / "splats.ply").unlink()
    train(tmp_path, timed, **SMALL)
    assert times_of(tmp_path) == [14, 40, 5, 57]
    (tmp_path / "splats.ply").unlink()
    for step in (30, 40):
        shutil.rmtree(tmp_path / "checkpoints" / f"step-00000{step}")
    train(tmp_path, timed, **SMALL)
    assert times_of(tmp_path) == [14, 40, 5, 57]


@pytest.mark.parametrize(
    ("step_seconds", "save_every", "saved"),
    [(0.25, None, [40]), (2, None, [20, 40]), (4, None, [10, 20, 30, 40]), (0.25, 10, [10, 20, 30, 40])],
)
def test_a_gpu_saves_a_quarter_only_if_it_is_worth_it(tmp_path, monkeypatch, wanted, step_seconds, save_every, saved):
    steps = []
    monkeypatch.setattr(checkpoints, "time", SimpleNamespace(monotonic=lambda: len(steps) * step_seconds))
    monkeypatch.setattr("splatapp.train.setup.start.make_plan", lambda x, y, _, *rest: make_plan(x, y, "cuda", *rest))
    train(tmp_path, lambda x: isinstance(x, Stepped) and steps.append(x), **SMALL, save_every=save_every)
    assert checkpoint_steps(tmp_path) == saved and (tmp_path / "splats.ply").read_bytes() == wanted[2]
