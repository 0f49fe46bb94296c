"""Refining a run in its own folder."""

import os
import shutil
from itertools import groupby

import pytest

from splatapp.core.errors import InputError
from splatapp.runs.load import open_model
from splatapp.train.events import Stepped
from tests.support import BRIEF, contents, metrics_of, put, train, train_until

REFINING = BRIEF | {"steps": 2, "seed": 1, "snapshots": 0}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    run = tmp_path_factory.mktemp("first")
    train(run, **BRIEF | {"snapshots": 0, "keep_checkpoints": 1})
    return run


@pytest.fixture
def run(first, tmp_path):
    return shutil.copytree(first, tmp_path / "run")


def what_kills_would_leave(folder, work):
    """The folder's contents before each rename or removal that `work` makes."""
    states = []

    def watched(change):
        return lambda *arguments, **keywords: states.append(contents(folder)) or change(*arguments, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "rename", "unlink"):
            patch.setattr(os, name, watched(getattr(os, name)))
        work()
    return [next(same) for _, same in groupby(states, lambda x: {k: v for k, v in x.items() if ".partial" not in k})]


@pytest.mark.parametrize("source", ["splats.ply", "checkpoints/step-0000004"])
def test_after_a_kill_at_any_moment_the_model_is_there_and_the_command_works(first, run, source):
    def refine():
        train(run, overwrite=True, init=run / source, **REFINING)

    states, original = what_kills_would_leave(run, refine), (first / "splats.ply").read_bytes()
    refined, (kept,) = (run / "splats.ply").read_bytes(), run.glob("init-*")
    model = kept.read_bytes()
    assert len(states) > 8 and refined != original and (source != "splats.ply" or model == original)
    for state in states:
        shutil.rmtree(run)
        put(run, state)
        assert state["splats.ply"] == original or state[kept.name] == model
        assert len(open_model(run, pytest.fail).gaussians) > 100
        if state["splats.ply"] != refined:
            refine()
            assert (run / "splats.ply").read_bytes() == refined


def test_it_gives_what_refining_into_another_folder_does_even_if_it_is_stopped(run, tmp_path):
    options = REFINING | {"steps": 6, "init": run / "splats.ply"}
    train(tmp_path / "other", **options)
    train_until(run, 3, overwrite=True, **options)
    assert len(open_model(run, pytest.fail).views) == 48  # the new run's checkpoint, not the model that it began from
    assert [event.step for event in train(run, **options) if isinstance(event, Stepped)] == [4, 5, 6]
    assert (run / "splats.ply").read_bytes() == (tmp_path / "other" / "splats.ply").read_bytes()


def test_a_stopped_refinement_can_itself_be_refined(run):
    train_until(run, 3, overwrite=True, init=run, **REFINING | {"steps": 6})
    reached = open_model(run, pytest.fail).gaussians
    train(run, overwrite=True, init=run, **REFINING)
    (kept,) = run.glob("init-*")
    assert open_model(kept, pytest.fail).gaussians.sh.equal(reached.sh) and metrics_of(run)["steps"] == 2


def test_a_checkpoint_that_is_not_there_costs_nothing(first, run):
    with pytest.raises(InputError, match="step-0000009: no such file"):
        train(run, overwrite=True, init=run / "checkpoints" / "step-0000009", **REFINING)
    assert contents(run) == contents(first)
