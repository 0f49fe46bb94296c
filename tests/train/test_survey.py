import numpy as np
import pytest
import torch

from splatapp.core.densify_stats import SEEN_WEIGHT
from splatapp.core.params import LOG_SCALES, LOGIT_OPACITY, MEANS
from splatapp.render.conventions import WEIGHT
from splatapp.render.engine import Frame
from splatapp.runs.coverage import describe_run
from splatapp.train.benchmark.timing import take_step
from splatapp.train.results.survey import survey, survey_and_prune
from tests.render.scenes import REFERENCE
from tests.support import tiny_trainer, train
from tests.train.captures import moved_sample

FROZEN = {f"lr_{name}": 0 for name in ("means", "scales", "quats", "opacities", "colors", "sh")}


def parts_of(trainer):
    return trainer.state, trainer.runtime, trainer.scene, trainer.sampler, trainer.plan.config


def reference_weights(trainer):  # [views, N]
    rows = []
    for view in trainer.plan.train_views:
        camera = trainer.scene.cameras[view]
        projection = REFERENCE.project(trainer.state.shard.params.double(), [camera], 0)
        frame, saved = REFERENCE.rasterise(
            projection.splats2d.values, projection.index.gather(trainer.state.shard.ids), camera
        )
        rows.append(projection.index.scatter(REFERENCE.rasterise_backward(saved, Frame(frame.color)))[:, WEIGHT])
    return torch.stack(rows)


def test_survey_and_training_both_count_each_view_once():
    trainer = tiny_trainer(batch_size=4, max_gaussians=300, downscale=14, **FROZEN)  # 42 views, so 2 repeat
    trainer.state.shard.params[::2, LOG_SCALES] -= 2
    for row, camera in enumerate(trainer.scene.cameras[:30]):  # so near a camera that few others see them
        trainer.state.shard.params[row, MEANS] = torch.tensor(
            camera.position + (0.1 + row / 150) * camera.viewmat[2, :3]
        )
        trainer.state.shard.params[row, LOG_SCALES] = -5.0
    weights, found = reference_weights(trainer), survey(*parts_of(trainer))
    seen = weights >= SEEN_WEIGHT
    assert (found.view_degrees != seen.sum(0)).sum() <= 1 and (seen.sum(0) == 2).any()
    torch.testing.assert_close(found.visibilities.double(), weights.sum(0), rtol=1e-3, atol=0.02)
    overlap = (weights * seen * (seen.sum(0) >= 3)).sum(1) / (weights * seen).sum(1)
    assert list(found.view_overlap.values()) == pytest.approx(overlap.tolist(), abs=2e-4)

    for _ in range(trainer.sampler.epoch_steps):
        take_step(trainer)
    assert torch.equal(trainer.state.shard.view_degrees, found.view_degrees.int())
    torch.testing.assert_close(trainer.state.shard.visibilities, found.visibilities, rtol=1e-3, atol=0.02)


def test_the_survey_prunes_what_is_hidden_or_faint():
    trainer = tiny_trainer(max_gaussians=200)
    params, centre = trainer.state.shard.params, torch.tensor(trainer.scene.coordinates.points(np.zeros(3)))
    params[:8, MEANS], params[:8, LOGIT_OPACITY] = centre.float(), 10.0
    params[:7, LOG_SCALES], params[7, LOG_SCALES] = (0.0, -5.0)  # the last is inside the others, and behind by its id
    params[8, LOGIT_OPACITY] = -9.0
    ids = trainer.state.shard.ids[[0, 7, 8]].tolist()
    survey_and_prune(*parts_of(trainer))
    assert [id_ in trainer.state.shard.ids for id_ in ids] == [True, False, False]


def test_seeds_that_no_camera_sees_are_dropped(tmp_path):
    capture = moved_sample(tmp_path, points=100)
    with (capture / "sparse" / "points3D.txt").open("a") as file:
        file.write("999 0 0 500 1 2 3 0.5\n")
    trainer = tiny_trainer(capture=capture)
    assert trainer.state.shard.params[:, MEANS].abs().max() < 100 and trainer.state.shard.view_degrees.min() >= 1


def test_a_photo_that_shares_nothing_is_reported(tmp_path):
    def look_up(number, viewmat):
        flipped = np.diag([1.0, -1, -1, 1]) @ viewmat
        flipped[2, 3] -= 30
        return flipped if number == 5 else viewmat

    train(tmp_path / "run", capture=moved_sample(tmp_path / "capture", edit_pose=look_up), steps=300)
    coverage = describe_run(tmp_path / "run", pytest.fail)["coverage"]
    assert coverage["weak_photos"][0]["name"] == "005.jpg" and coverage["weak_photos"][0]["tie"] < 0.5
    assert len(coverage["weak_photos"]) < 4 and 0 < coverage["weak_gaussians"] < 0.2
