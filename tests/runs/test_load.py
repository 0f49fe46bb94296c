import shutil

import numpy as np
import pytest
import torch

from splatapp.core.errors import InputError
from splatapp.formats.checkpoint import open_checkpoint, write_checkpoint
from splatapp.runs.folder import RunFolder
from splatapp.runs.load import checkpoint_chunks, open_model, run_of
from splatapp.train.results import writer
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


def test_chunks_are_the_model_in_pieces_of_bounded_size(tmp_path, original, monkeypatch):
    monkeypatch.setattr(writer, "PART_ROWS", 500)
    train(tmp_path, steps=20, downscale=16, stereo_seeds=0)
    chunks = list(checkpoint_chunks(RunFolder(tmp_path).newest_checkpoint(pytest.fail)))
    whole = open_model(original, pytest.fail)
    assert [len(chunk.gaussians) for chunk in chunks] == [500, 500, len(whole.gaussians) - 1000]
    assert torch.equal(torch.cat([chunk.gaussians.sh for chunk in chunks]), whole.gaussians.sh)
    assert torch.equal(open_model(tmp_path, pytest.fail).degrees, whole.degrees)


def test_a_manifest_of_the_wrong_shape_is_a_damaged_checkpoint(run):
    files = open_checkpoint(run / "checkpoints" / "step-0000020")
    del files.state["counters"]["next_id"]
    write_checkpoint(run / "checkpoints", 20, files.state, list(files.read_parts()))
    warnings = []
    assert RunFolder(run).newest_checkpoint(warnings.append).manifest.counters.step == 15
    assert "manifest.json: state.counters.next_id is missing or damaged" in warnings[0]
