"""On a pretend clock, which moves only when a step is taken."""

import itertools
import time
from types import SimpleNamespace

import pytest

from splatapp.train.control import clock
from splatapp.train.control.limits import TimeLimit
from splatapp.train.events import Stepped
from splatapp.train.hooks import checkpoints
from splatapp.train.job import Job
from splatapp.train.step import runner
from tests.support import metrics_of, train, train_until

OPTIONS = {"steps": None, "time_limit": "5m"}


@pytest.fixture
def pretend(monkeypatch):
    now, step, job = SimpleNamespace(seconds=0.0, per_step=1.0), runner.train_step, Job.__init__
    for module in (clock, checkpoints):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: now.seconds, sleep=time.sleep))
    monkeypatch.setattr(Job, "__init__", lambda self, **fields: job(self, **{"started": now.seconds} | fields))

    def slow_step(runtime, objective, state, *arguments):
        now.seconds += now.per_step * (1 + state.counters.progress)  # steps slow down as the model grows
        return step(runtime, objective, state, *arguments)

    monkeypatch.setattr(runner, "train_step", slow_step)
    return now


@pytest.mark.parametrize("per_step", [0.3, 1.0])
def test_the_whole_schedule_fits_and_leaves_time_for_the_ending(tmp_path, pretend, per_step):
    pretend.per_step = per_step
    steps = [event for event in train(tmp_path, **OPTIONS) if isinstance(event, Stepped)]
    ending = 2 * per_step * 48  # a step's time for each photo, at most
    assert 300 - ending - 3 < pretend.seconds < 300 - ending / 2
    assert steps[-1].progress == 1 and max(step.gaussians for step in steps) == 1500
    assert max(b.progress - a.progress for a, b in itertools.pairwise(steps)) < 0.05
    assert metrics_of(tmp_path)["psnr"] > 19


def test_time_counts_across_a_resume_but_not_during_the_pause(tmp_path, pretend):
    train(tmp_path / "whole", **OPTIONS)
    train_until(tmp_path / "parts", 80, **OPTIONS)
    pretend.seconds += 10_000
    train(tmp_path / "parts", **OPTIONS)
    for name in ("seconds", "steps"):
        assert metrics_of(tmp_path / "parts")[name] == pytest.approx(metrics_of(tmp_path / "whole")[name], rel=0.03)


def test_a_limit_shorter_than_a_step_still_gives_a_model(tmp_path, pretend):
    train(tmp_path, steps=None, time_limit=0.01)
    assert metrics_of(tmp_path)["steps"] == 1


def test_a_pause_and_a_save_in_it_do_not_count_as_a_steps_time(pretend):
    run_clock, plan = clock.RunClock(), SimpleNamespace(train_views=(), test_views=(), batch_size=1)
    limit = TimeLimit(103.0, plan, run_clock, rank=0)
    limit.next_share(gaussians=0)
    pretend.seconds += 1
    with run_clock.paused():
        pretend.seconds += 500
        limit.note_stall(7.0)
    assert run_clock.seconds == 1 and limit.next_share(gaussians=0) == 1 / 100  # two seconds are kept for the ending
