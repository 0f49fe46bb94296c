import numpy as np
import pytest
import torch

from splatapp.core.densify_stats import SEEN_WEIGHT
from splatapp.core.params import LOG_SCALES, LOGIT_OPACITY, MEANS
from splatapp.render.conventions import WEIGHT
from splatapp.render.engine import Frame
from splatapp.runs.coverage import describe_run
from splatapp.train.step import take_step
from splatapp.train.survey import survey, survey_and_prune
from tests.render.scenes import REFERENCE
from tests.support import tiny_training, train
from tests.train.captures import moved_sample

FROZEN = {f"lr_{name}": 0 for name in ("means", "scales", "quats", "opacities", "colors", "sh")}


def reference_weights(training):  # [views, N]
    rows = []
    for view in training.plan.train_views:
        camera = training.scene.cameras[view]
        projection = REFERENCE.project(training.shard.params.double(), [camera], 0)
        frame, saved = REFERENCE.rasterise(
            projection.splats2d.values, projection.index.gather(training.shard.ids), camera
        )
        rows.append(projection.index.scatter(REFERENCE.rasterise_backward(saved, Frame(frame.color)))[:, WEIGHT])
    return torch.stack(rows)


def test_survey_and_training_both_count_each_view_once():
    training = tiny_training(batch_size=4, max_gaussians=300, downscale=14, **FROZEN)  # 42 views, so 2 repeat
    training.shard.params[::2, LOG_SCALES] -= 2
    for row, camera in enumerate(training.scene.cameras[:30]):  # so near a camera that few others see them
        training.shard.params[row, MEANS] = torch.tensor(camera.position + (0.1 + row / 150) * camera.viewmat[2, :3])
        training.shard.params[row, LOG_SCALES] = -5.0
    weights, found = reference_weights(training), survey(training)
    seen = weights >= SEEN_WEIGHT
    assert (found.degrees != seen.sum(0)).sum() <= 1 and (seen.sum(0) == 2).any()
    torch.testing.assert_close(found.visibilities.double(), weights.sum(0), rtol=1e-3, atol=0.02)
    ties = (weights * seen * (seen.sum(0) >= 3)).sum(1) / (weights * seen).sum(1)
    assert list(found.ties.values()) == pytest.approx(ties.tolist(), abs=2e-4)

    for _ in range(training.scene.queues.epoch_steps):
        take_step(training, [])
    assert torch.equal(training.shard.degrees, found.degrees.int())
    torch.testing.assert_close(training.shard.visibilities, found.visibilities, rtol=1e-3, atol=0.02)


def test_the_survey_prunes_what_is_hidden_or_faint():
    training = tiny_training(max_gaussians=200)
    params, centre = training.shard.params, torch.tensor(training.scene.coordinates.points(np.zeros(3)))
    params[:8, MEANS], params[:8, LOGIT_OPACITY] = centre.float(), 10.0
    params[:7, LOG_SCALES], params[7, LOG_SCALES] = (0.0, -5.0)  # the last is inside the others, and behind by its id
    params[8, LOGIT_OPACITY] = -9.0
    ids = training.shard.ids[[0, 7, 8]].tolist()
    survey_and_prune(training)
    assert [id_ in training.shard.ids for id_ in ids] == [True, False, False]


def test_seeds_that_no_camera_sees_are_dropped(tmp_path):
    capture = moved_sample(tmp_path, points=100)
    with (capture / "sparse" / "points3D.txt").open("a") as file:
        file.write("999 0 0 500 1 2 3 0.5\n")
    training = tiny_training(capture=capture)
    assert training.shard.params[:, MEANS].abs().max() < 100 and training.shard.degrees.min() >= 1


def test_a_photo_that_shares_nothing_is_reported(tmp_path):
    def look_up(number, viewmat):
        flipped = np.diag([1.0, -1, -1, 1]) @ viewmat
        flipped[2, 3] -= 30
        return flipped if number == 5 else viewmat

    train(tmp_path / "run", capture=moved_sample(tmp_path / "capture", edit_pose=look_up), steps=300)
    coverage = describe_run(tmp_path / "run", pytest.fail)["coverage"]
    assert coverage["weak_photos"][0]["name"] == "005.jpg" and coverage["weak_photos"][0]["tie"] < 0.5
    assert len(coverage["weak_photos"]) < 4 and 0 < coverage["weak_gaussians"] < 0.2
