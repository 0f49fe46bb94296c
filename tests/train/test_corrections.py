"""Each option recovers a fault that is planted in the sample."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from benchmarks.scorer import score_ply
from splatapp.capture.capture import open_capture
from splatapp.render.reference.engine import ReferenceEngine
from splatapp.runs.folder import RunFolder
from splatapp.runs.load import open_model
from tests.support import SAMPLE, gradients_of, metrics_of, tiny_trainer, train, train_until
from tests.train.captures import moved_sample

GAINS, POSE, ROTATION = slice(0, 3), slice(3, 9), slice(3, 6)  # as checkpoints store them
OPTIONS = {"steps": 840, "max_gaussians": 4000, "downscale": 5}
TRAINED = [number for number in range(48) if number % 8]


def with_and_without(folder, capture, option):
    """The gain in held-out PSNR, and the corrections learnt."""
    for enabled in (False, True):
        train(folder / str(enabled), capture=capture, **OPTIONS, **{option: enabled})
    learnt = np.array(RunFolder(folder / "True").newest_checkpoint(pytest.fail).manifest.corrections.values)
    assert not learnt[::8].any(), "held-out photos must not be fitted"
    score = score_ply(folder / "True" / "splats.ply", open_capture(SAMPLE).views[::8], 5, torch.float32)
    return score.psnr - metrics_of(folder / "False")["psnr"], learnt[TRAINED]


def test_exposure_and_white_balance(tmp_path):
    rng, capture = np.random.default_rng(0), shutil.copytree(SAMPLE, tmp_path / "capture")
    planted = rng.normal(0, 0.15, (42, 1)) + rng.normal(0, 0.07, (42, 3))
    planted -= planted.mean(0)
    for number, log_gains in zip(TRAINED, planted, strict=True):
        path = capture / "images" / f"{number:03d}.jpg"
        pixels = np.asarray(Image.open(path)) * np.exp(log_gains)
        Image.fromarray(pixels.clip(0, 255).round().astype(np.uint8)).save(path, quality=95)
    gain, learnt = with_and_without(tmp_path, capture, "exposure")
    assert gain > 1 and np.linalg.norm(learnt[:, GAINS] - planted) < 0.25 * np.linalg.norm(planted)


def test_poses(tmp_path):
    planted = np.random.default_rng(0).normal(0, 0.008, (48, 3))
    planted[TRAINED] -= planted[TRAINED].mean(0)
    planted[::8] = 0

    def turn(number, viewmat):
        in_camera = np.eye(4)
        in_camera[:3, :3] = Rotation.from_rotvec(-viewmat[:3, :3] @ planted[number]).as_matrix()
        return in_camera @ viewmat

    gain, learnt = with_and_without(tmp_path, moved_sample(tmp_path / "capture", edit_pose=turn), "refine_poses")
    metrics = metrics_of(tmp_path / "True")
    assert metrics["psnr_pose_aligned"] > metrics["psnr"] - 0.05
    opened, true = open_model(tmp_path / "True", pytest.fail).views, open_capture(SAMPLE).views
    left = [Rotation.from_matrix(opened[i].camera.viewmat[:3, :3] @ true[i].camera.viewmat[:3, :3].T) for i in TRAINED]
    assert np.linalg.norm([each.magnitude() for each in left]) < 0.5 * np.linalg.norm(planted)
    assert gain > 1 and np.linalg.norm(learnt[:, ROTATION] + planted[TRAINED]) < 0.5 * np.linalg.norm(planted)


def test_a_held_out_pose_is_aligned_to_the_model_for_a_score_of_its_own(tmp_path):
    def turn(number, viewmat):
        in_camera = np.eye(4)
        in_camera[:3, :3] = Rotation.from_rotvec([0, 0.012 * (number % 8 == 0), 0]).as_matrix()
        return in_camera @ viewmat

    train(tmp_path / "run", capture=moved_sample(tmp_path / "capture", edit_pose=turn), refine_poses=True, steps=250)
    metrics = metrics_of(tmp_path / "run")
    assert metrics["psnr_pose_aligned"] > metrics["psnr"] + 0.5


def test_antialiasing_keeps_the_picture_right_at_a_third_of_the_size(tmp_path):
    scores = []
    for enabled in (False, True):
        train(tmp_path / str(enabled), antialiased=enabled, **OPTIONS)
        path = tmp_path / str(enabled) / "splats.ply"
        assert (b"SplatRenderMode: mip" in path.read_bytes()[:200]) == enabled
        scores.append(score_ply(path, open_capture(SAMPLE).views[::8], 15, torch.float32).psnr)
    assert scores[1] > scores[0] + 2


def test_gradients_match_finite_differences(engine):
    """The differences are taken in float64, over a step too short to cross a threshold."""
    options = {"l1_weight": 0, "ssim_weight": 0, "max_gaussians": 100, "downscale": 10, "sparse_adam": False}
    trainer, exact = (tiny_trainer(x, exposure=True, refine_poses=True, **options) for x in (engine, ReferenceEngine()))
    params = trainer.state.shard.params
    params[:, 3:10] += 0.4 * torch.randn(len(params), 7, generator=torch.manual_seed(0)).to(engine.device)
    exact.state.shard.columns["params"] = params.cpu().double()
    gradient, numeric = gradients_of(trainer, [3], 0).grad_corrections[0].cpu().numpy(), np.zeros(9)
    for column in range(9):
        for sign in (1, -1):
            exact.state.corrections.values[3, :9] = sign * 1e-7 * np.eye(9)[column]
            numeric[column] += sign * float(gradients_of(exact, [3], 0).loss) / 2e-7
    for part in (GAINS, POSE):
        assert np.linalg.norm(gradient[part] - numeric[part]) < 5e-3 * np.linalg.norm(numeric[part])


def test_corrections_and_mcmc_survive_a_resume(tmp_path):
    options = {"exposure": True, "refine_poses": True, "strategy": "mcmc"}
    train(tmp_path / "whole", **options)
    train_until(tmp_path / "parts", 55, **options)
    train(tmp_path / "parts", **options)
    assert (tmp_path / "parts" / "splats.ply").read_bytes() == (tmp_path / "whole" / "splats.ply").read_bytes()
