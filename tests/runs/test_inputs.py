"""A run notices that its plugin or `init` has changed, whether a file names it or Python passes an object."""

import json
import os
import shutil

import pytest
import torch

import splatapp
from splatapp.core.errors import InputError
from tests.experiments.commands import command
from tests.support import BRIEF, ROOT, SAMPLE, TINY, contents, put, train, train_until

SOURCE = b"""from weights_of_mine import WEIGHT
class Mine:
    def __call__(self, rendering, target):
        return WEIGHT * target.standard_loss(rendering.color)
"""
CODE = {"mine.py": SOURCE, "weights_of_mine.py": b"WEIGHT = 1.0\n"}
EDITS = {"mine.py": SOURCE.replace(b"WEIGHT *", b"2 * WEIGHT *"), "weights_of_mine.py": b"WEIGHT = 0.25\n"}
OPTIONS = TINY | BRIEF | {"device": "cpu"}


@pytest.fixture
def loss(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    put(tmp_path, CODE)
    return f"{tmp_path / 'mine.py'}:Mine"


@pytest.fixture
def sweep(tmp_path, loss):
    """The command for a sweep whose two runs are finished."""
    options = OPTIONS | {"capture": str(SAMPLE), "loss": loss}
    (tmp_path / "grid.yaml").write_text(json.dumps(options | {"sweep": {"seed": [0, 1]}}))
    for seed in (0, 1):
        train(tmp_path / "out" / f"seed-{seed}", seed=seed, loss=loss, **BRIEF)
    return "sweep", tmp_path / "grid.yaml", "--out", tmp_path / "out", "--dry-run"


def versions(run):
    return json.loads((run / "inputs.json").read_text())["inputs"]["loss"]


@pytest.mark.parametrize("name", EDITS)
def test_a_sweep_refuses_runs_of_a_plugin_that_has_been_edited(tmp_path, sweep, name):
    put(tmp_path, {name: CODE[name].replace(b"\n", b"\r\n")})
    assert "0 of 2 runs to train" in command(*sweep).out
    put(tmp_path, {name: EDITS[name]})
    status, _, err = command(*sweep)
    assert status == 2 and "mine.py changed after 2 of these runs" in err and "seed-0" in err and "seed-1" in err
    run = tmp_path / "out" / "seed-0"
    assert contents(run / versions(run)[0]["copy_in"]) == CODE


def test_a_run_without_a_digest_is_doubted_only_if_the_plugin_is_newer(tmp_path, sweep):
    for record in tmp_path.rglob("inputs.json"):
        record.unlink()
    assert command(*sweep).err == ""
    os.utime(tmp_path / "mine.py", (2**32, 2**32))
    assert command(*sweep).err.count("may be of other code") == 2


def test_only_resume_goes_on_with_edited_code_and_the_run_keeps_both_versions(tmp_path, loss):
    train_until(run := tmp_path / "run", 2, loss=loss, **BRIEF)
    train(tmp_path / "unedited", loss=loss, **BRIEF)
    put(tmp_path, EDITS)
    with pytest.raises(InputError, match=r"(?s)mine\.py changed after this run began.*--resume"):
        train(run, loss=loss, **BRIEF)
    status, _, err = command("train", "--resume", run)
    assert status == 0 and "It goes on with the new code" in err
    assert [(x["from_step"], contents(run / x["copy_in"])) for x in versions(run)] == [(0, CODE), (2, EDITS)]
    assert "mine.py:Mine changed between" in command("compare", run, tmp_path / "unedited").err

    train(run, overwrite=True, **BRIEF)
    assert not contents(run / "plugins") and not (run / "inputs.json").exists()


def test_a_changed_init_is_noticed(tmp_path):
    init = shutil.copy(ROOT / "tests" / "fixtures" / "run-v1-finished" / "splats.ply", tmp_path / "start.ply")
    train(tmp_path / "run", init=init, **BRIEF)
    shutil.copy(tmp_path / "run" / "splats.ply", init)
    with pytest.raises(InputError, match=r"start\.ply changed"):
        train(tmp_path / "run", init=init, **BRIEF)


class Weighted:
    def __init__(self, weights):
        self.weights, self.seen = weights, []

    def __call__(self, rendering, target):
        self.seen.append(target.name)
        return self.weights[0] * target.standard_loss(rendering.color)


class KeepHalf:
    def refine(self, population):
        population.edit(population.highest(population.gaussians.logit_opacities.sigmoid(), 50), population.seen * 0)


def train_with(out, **objects):
    return splatapp.train_scene(SAMPLE, out=out, **OPTIONS | objects)


def test_an_object_or_a_function_trains_as_the_same_code_in_a_file_does(tmp_path, loss):
    forms = {"file": loss, "object": Weighted([1.0]), "function": lambda x, target: target.standard_loss(x.color)}
    for name, form in forms.items():
        train_with(tmp_path / name, loss=form)
    assert len({(tmp_path / name / "splats.ply").read_bytes() for name in forms}) == 1
    assert len(forms["object"].seen) == 4 and len(splatapp.load_model(tmp_path / "object").views) == 48


def test_a_strategy_object_is_used(tmp_path):
    assert train_with(tmp_path, strategy=KeepHalf())["gaussians"] <= 50


@pytest.mark.parametrize("kind", [list, torch.tensor])
def test_an_object_resumes_its_run_and_one_with_other_settings_does_not(tmp_path, kind):
    loss = Weighted(kind([1.0]))
    assert train_with(tmp_path, loss=loss, callback=lambda step: step.stop()) is None
    with pytest.raises(InputError, match="other options"):
        train_with(tmp_path, loss=Weighted(kind([0.5])))
    assert "Only train_scene can be given it again" in command("train", "--resume", tmp_path).err
    assert train_with(tmp_path, loss=loss)["steps"] == len(loss.seen) == 4


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ({"loss": Weighted}, "Pass an instance"),
        ({"strategy": Weighted([1])}, "no refine method"),
        ({"loss": Weighted([1]), "loss_options": {"a": 1}}, "made already"),
    ],
)
def test_a_wrong_object_is_explained(tmp_path, objects, message):
    with pytest.raises(InputError, match=message):
        train_with(tmp_path, **objects)
