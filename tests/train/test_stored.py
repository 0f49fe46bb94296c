import shutil

import numpy as np
import pytest
import torch

from splatapp.core.errors import InputError
from splatapp.runs.load import open_model, run_of
from tests.support import train


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    train(run, steps=20, downscale=16, stereo_seeds=0)
    return run


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def test_a_run_its_checkpoint_and_its_ply_are_one_model(run):
    paths = run, run / "checkpoints" / "step-0000020", run / "splats.ply"
    whole, checkpoint, ply = (open_model(path, pytest.fail) for path in paths)
    for other in (checkpoint, ply):
        assert torch.equal(other.gaussians.means, whole.gaussians.means)
        assert np.allclose(other.up, (0, 0, 1), atol=0.05)
    assert (len(whole.views), len(ply.views), ply.degrees) == (48, 0, None) and whole.degrees.min() > 0
    assert {run_of(path).path for path in paths} == {run.resolve()}


def test_a_finished_run_never_opens_as_an_earlier_state(run):
    final, warnings = open_model(run, pytest.fail).gaussians.means, []
    shutil.rmtree(run / "checkpoints" / "step-0000020")
    model = open_model(run, pytest.fail)
    assert torch.equal(model.gaussians.means, final) and len(model.views) == 48
    (run / "checkpoints" / "step-0000015" / "manifest.json").write_text("{")
    assert torch.equal(open_model(run, warnings.append).gaussians.means, final) and "splats.ply instead" in warnings[0]


def test_what_is_no_model_is_explained(run, tmp_path):
    snapshot = run / "snapshots" / "step-0000000.safetensors"
    snapshot.write_bytes(snapshot.read_bytes()[:-5])
    shutil.rmtree(run / "checkpoints")
    (run / "splats.ply").unlink()
    cases = {tmp_path / "absent": "no such", tmp_path: "not a run", run: "no checkpoint yet", snapshot: "cut short"}
    for path, message in cases.items():
        with pytest.raises(InputError, match=message):
            open_model(path, pytest.fail)
