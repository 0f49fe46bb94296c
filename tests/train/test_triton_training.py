"""Training on our GPU kernels: in Triton's interpreter with a stand-in for CUDA graphs, and on a card."""

import math
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.pinhole_copy import write_colmap
from splatapp.capture.capture import open_capture
from splatapp.capture.images.loader import load_photos
from splatapp.core.camera import downscaled, locate
from splatapp.core.control import ControlFlags
from splatapp.core.params import LOGIT_OPACITY
from splatapp.core.photo import Photo
from splatapp.train.benchmark.timing import take_step
from splatapp.train.events import Note, Stepped, Stopped
from splatapp.train.images.cache import ImageCache
from splatapp.train.losses.photometric import PhotometricLoss
from splatapp.train.step.bounded.capacity import CapacityPlanner
from tests.render.bounded_doubles import Tape
from tests.support import named_engine, tiny_trainer, train

WIDTH, HEIGHT, POINTS = 16, 8, 14


@pytest.fixture(params=["interpreted", pytest.param("cuda", marks=pytest.mark.cuda)])
def fused(request):
    with named_engine(request.param) as engine:
        if request.param == "interpreted":
            engine.recorder = Tape
        yield engine


@pytest.fixture(scope="module")
def crop(shared, tmp_path_factory):
    """The options that train on one spot of a real capture, cut out of three photos."""
    capture, folder = open_capture(shared / "captures" / "garden-648"), tmp_path_factory.mktemp("crop")
    views = capture.views[:3]
    cameras = [downscaled(view.camera, 16) for view in views]
    seen = np.all([locate(cropped(camera), capture.points)[2] for camera in cameras], 0)
    chosen = np.random.default_rng(0).choice(np.flatnonzero(seen), POINTS, replace=False)
    photos = []
    for camera, photo in zip(cameras, load_photos(views, cameras, 1), strict=True):
        left, top = (camera.width - WIDTH) // 2, (camera.height - HEIGHT) // 2
        photos.append(photo.color[:, top : top + HEIGHT, left : left + WIDTH])
    write_colmap(
        folder,
        [view.name for view in views],
        list(map(cropped, cameras)),
        photos,
        capture.points[chosen],
        capture.colors[chosen],
    )
    return {"capture": folder, "downscale": 1, "max_gaussians": 3 * POINTS, "stereo_seeds": 0, "holdout": 0}


def cropped(camera):
    left, top = (camera.width - WIDTH) // 2, (camera.height - HEIGHT) // 2
    return replace(camera, cx=camera.cx - left, cy=camera.cy - top, width=WIDTH, height=HEIGHT)


def losses_of(trainer, steps):
    results = [result for _ in range(steps) for result in take_step(trainer)] + trainer.runner.flush(trainer.state)
    return [result.loss for result in results]


def bits_of(trainer):
    return [column.cpu().numpy().tobytes() for column in trainer.state.shard.columns.values()]


def trainer_of(engine, crop, **options):
    return tiny_trainer(engine, warn=pytest.fail if engine else print, **crop | {"sh_until": 0} | options)


def test_a_crop_of_a_real_capture_trains_to_the_cpus_loss(fused, crop):
    ours, cpus = (losses_of(trainer_of(engine, crop), 18) for engine in (fused, None))
    assert sum(ours[-3:]) < 0.75 * sum(ours[:3])
    assert ours == pytest.approx(cpus, rel=1e-3)


def test_a_replay_gives_the_bits_of_the_step_itself(fused, crop, monkeypatch):
    """With every part that can be replayed, on photos with alpha and masks."""
    opaque = ImageCache.on_host
    monkeypatch.setattr(ImageCache, "on_host", lambda *x: Photo(color := opaque(*x).color, color.amax(0), color[0]))
    options = {"exposure": True, "refine_poses": True, "strategy": "mcmc", "sparse_adam": False}
    replayed, plain = (trainer_of(fused, crop, cuda_graph=graph, **options) for graph in (True, False))
    wanted, calls = losses_of(plain, 4), []
    right = PhotometricLoss.loss_and_gradient
    monkeypatch.setattr(PhotometricLoss, "loss_and_gradient", lambda *x: (calls.append(1), right(*x))[1])
    assert losses_of(replayed, 4) == wanted and bits_of(replayed) == bits_of(plain)
    assert len(calls) == 3  # the first step, the recording, and the step that the first replay is compared with


@pytest.mark.parametrize("short", [{"splats": 5}, {"pairs": 5}])
def test_a_step_that_overflows_changes_nothing_and_is_taken_again(fused, crop, short, monkeypatch):
    roomy, cramped = (trainer_of(fused, crop, cuda_graph=False) for _ in range(2))
    wanted, before, for_step = losses_of(roomy, 1), bits_of(cramped), CapacityPlanner.for_step
    with monkeypatch.context() as patch:
        patch.setattr(CapacityPlanner, "for_step", lambda *x: for_step(*x)._replace(**short))
        assert take_step(cramped) == [] and bits_of(cramped) == before
    assert losses_of(cramped, 0) == wanted and bits_of(cramped) == bits_of(roomy) != before


def test_an_empty_view_has_the_loss_of_its_background(fused, crop):
    ours, cpus = trainer_of(fused, crop), trainer_of(None, crop)
    for trainer in (ours, cpus):
        trainer.state.shard.params[:, LOGIT_OPACITY] = -20
    before = bits_of(ours)
    assert losses_of(ours, 2) == pytest.approx(losses_of(cpus, 2), rel=1e-5) and bits_of(ours) == before


def test_a_step_with_one_gradient_that_is_not_finite_is_skipped(fused, crop, monkeypatch):
    right, trainer = PhotometricLoss.loss_and_gradient, trainer_of(fused, crop, cuda_graph=False)
    before = bits_of(trainer)

    def spoilt(*arguments):
        loss, gradient = right(*arguments)
        gradient.color[1, HEIGHT // 2, WIDTH // 2] = torch.inf
        return loss, gradient

    with monkeypatch.context() as patch:
        patch.setattr(PhotometricLoss, "loss_and_gradient", spoilt)
        assert math.isnan(*losses_of(trainer, 1)) and bits_of(trainer) == before
    assert math.isfinite(*losses_of(trainer, 1)) and trainer.state.counters.skipped_steps == 1


@pytest.mark.cuda
@pytest.mark.parametrize("options", [{}, {"exposure": True, "refine_poses": True, "batch_size": 2, "strategy": "mcmc"}])
def test_one_seed_gives_one_file_with_or_without_graphs_and_resumes(options, tmp_path):
    options, flags = options | {"device": "cuda", "gpu_engine": "triton", "steps": 400, "downscale": 2}, ControlFlags()

    def stop(event):
        if isinstance(event, Stepped) and event.step >= 170:
            flags.stop_signal = signal.SIGTERM

    events = train(tmp_path / "graph", **options) + train(tmp_path / "plain", **options, cuda_graph=False)
    assert isinstance(train(tmp_path / "resumed", stop, flags, **options)[-1], Stopped)
    events += train(tmp_path / "resumed", **options)
    assert not [event.text for event in events if isinstance(event, Note) and "graph" in event.text and event.warning]
    assert len({(tmp_path / name / "splats.ply").read_bytes() for name in ("graph", "plain", "resumed")}) == 1


@pytest.mark.cuda
def test_the_card_works_after_a_capture_that_cuda_refuses():
    with named_engine("cuda") as engine:
        values = torch.ones(3, device=engine.device)
        with pytest.raises(RuntimeError):
            engine.recorder().capture(lambda: values * float(values.sum()))
        replay = engine.recorder().capture(lambda: values.add_(1))
    assert values.tolist() == [1] * 3 and replay().tolist() == [2] * 3
    torch.cuda.empty_cache()
    assert torch.rand(3, device=engine.device).isfinite().all()
