"""Light that changes and things that move: they are found, learnt, and kept out of the model."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from splatapp.capture.images.exposure import log_exposure
from splatapp.config.options import Config
from splatapp.experiments.report.page import write_report
from splatapp.render.look import VIGNETTING, with_look
from splatapp.runs.load import open_model
from splatapp.train.appearance.transients import transient_mask
from splatapp.train.conditions.findings import Conditions, settled
from splatapp.train.corrections.looks import camera_groups, views_with_looks
from splatapp.train.events import Planned
from tests.experiments.commands import command
from tests.support import gradients_of, metrics_of, tiny_trainer, train
from tests.train.planted import TRAINED, edited_sample, intruder_box, vignette, with_intruder

OPTIONS = {"steps": 840, "max_gaussians": 4000, "downscale": 5}
UNSET = {"exposure": None, "sky": None}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    run = tmp_path_factory.mktemp("clean")
    (plan,) = (event.plan for event in train(run, **OPTIONS, **UNSET) if isinstance(event, Planned))
    return plan, metrics_of(run)


def test_steady_photos_of_a_room_turn_nothing_on(clean):
    plan, metrics = clean
    assert not any(getattr(plan.config, name) for name in ("exposure", "vignetting", "sky", "remove_floaters"))
    assert metrics["psnr_as_exported"] is None and 0 <= metrics["psnr_color_fitted"] - metrics["psnr"] < 0.3


def test_changing_light_is_found_learnt_and_predicted_for_held_out_photos(tmp_path, clean):
    exposures = np.random.default_rng(0).normal(0, 0.15, 48)  # which only EXIF can predict
    gains = exposures[:, None] + 0.08 * np.sin(np.arange(48) / 5)[:, None] * [1, 0, -1]
    gains -= gains[TRAINED].mean(0)
    times = 0.01 * np.exp(2.2 * exposures)
    capture = edited_sample(tmp_path / "capture", lambda n, pixels: vignette(pixels * np.exp(gains[n]), 0.7), times)
    run, options = tmp_path / "run", OPTIONS | UNSET | {"capture": capture}
    train(run, **options)
    metrics, looks = metrics_of(run), np.array([view.look for view in open_model(run, pytest.fail).views])
    assert metrics["psnr"] > clean[1]["psnr"] - 0.5 and metrics["psnr"] > metrics["psnr_as_exported"] + 1
    grey = torch.full((3, 40, 50), 0.35)  # the tone curve takes a share of each gain, so they are judged together
    found = np.array([(with_look(grey, torch.from_numpy(look)) / grey).mean((1, 2)).log().numpy() for look in looks])
    assert np.linalg.norm(found - gains) < 0.25 * np.linalg.norm(gains)
    falloff = with_look(torch.ones(3, 40, 50), torch.tensor([0] * 5 + looks[0, VIGNETTING].tolist()))[0]
    # An orbit keeps the same things at its edges, so the scene takes on most of the vignetting.
    assert 0.65 < falloff[0, 0] / falloff[20, 25] < 0.97 and np.ptp(looks[:, VIGNETTING], axis=0).max() < 1e-9
    assert "finished already" in train(run, **options)[-2].text

    for source, key in ((run, "psnr"), (run / "splats.ply", "psnr_as_exported")):
        command("eval", source, "--out", tmp_path / key)
        assert json.loads((tmp_path / key / "scores.json").read_text())["psnr"] == pytest.approx(metrics[key], abs=0.01)


def test_intruders_are_masked_and_the_report_shows_where(tmp_path, clean):
    capture, run = edited_sample(tmp_path / "capture", with_intruder), tmp_path / "run"
    finished = train(run, capture=capture, mask_transients=True, **OPTIONS)[-1]
    assert finished.metrics.psnr > clean[1]["psnr"] - 1
    shares = np.array(list(finished.metrics.masked_shares.values()))
    has_one = np.array([intruder_box(number, 100, 100) is not None for number in TRAINED])
    assert 0.08 < np.median(shares[has_one]) < 0.2 and shares[~has_one].mean() < 0.02
    write_report(run, pytest.fail, finished.findings)
    assert (run / "report.html").read_text().count('alt="What is masked in') == 6


def test_detail_that_the_model_lacks_is_not_a_transient():
    render = torch.full((3, 131, 200), 0.5)
    photo = render.clone()
    photo[:, 10:60:2, 10:60], photo[:, 11:60:2, 10:60], photo[0, 80:120, 100:140] = 0.1, 0.9, 0.8
    mask = transient_mask(render, photo)
    assert mask[80:120, 100:140].all() and not mask[:70].any() and mask.mean() < 0.1


@pytest.mark.parametrize("is_smooth", [False, True])
def test_neighbours_predict_an_exposure_only_where_they_predict_each_other(is_smooth):
    trainer = tiny_trainer(exposure=True, max_gaussians=100, downscale=16, stereo_seeds=0)
    gains = 0.2 * (np.sin(np.arange(48) / 6) if is_smooth else np.random.default_rng(1).normal(size=48))
    trainer.state.corrections.values[TRAINED, :3] = gains[TRAINED, None]
    predicted = [view.look[0] for view in views_with_looks(trainer.state.corrections, trainer.scene)[8::8]]
    assert predicted == pytest.approx(gains[8::8] * is_smooth, abs=0.02)


def test_a_bilateral_grid_has_the_gradient_of_its_loss(engine):
    options = {"l1_weight": 0, "ssim_weight": 0, "max_gaussians": 100, "downscale": 10, "stereo_seeds": 0}
    trainer = tiny_trainer(engine, bilateral_grid=True, **options)
    gradient = gradients_of(trainer, [3], 0).grad_corrections[0].cpu().numpy()
    direction, losses = np.random.default_rng(0).random(len(gradient)) * np.sign(gradient), []
    for step in (0.01, -0.01):
        trainer.state.corrections.values[3] = step * direction
        losses.append(float(gradients_of(trainer, [3], 0).loss))
    assert (losses[0] - losses[1]) / 0.02 == pytest.approx(gradient @ direction, rel=0.01)


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ({}, (True, True, True, True)),
        ({"exposure": False}, (False, False, True, True)),
        ({"vignetting": False, "sky": False, "remove_floaters": False}, (True, False, False, False)),
        ({"strategy": "mcmc"}, (True, True, False, False)),
    ],
)
def test_options_that_are_given_win(given, wanted):
    config = settled(Config(**given), Conditions(stops=0.5, exif_response=0.45, sky_share=1))
    assert (config.exposure, config.vignetting, config.sky, config.remove_floaters) == wanted


def test_photos_share_vignetting_if_they_share_a_size_and_a_zoom():
    lenses = [(400, 300, 500), (300, 400, 505), (400, 300, 900), (640, 480, 500), (400, 300, 497)]
    cameras = [SimpleNamespace(width=width, height=height, fx=fx) for width, height, fx in lenses]
    assert camera_groups(cameras).tolist() == [0, 0, 1, 2, 0]


@pytest.mark.parametrize(
    ("tags", "wanted"),
    [
        ({"ExposureTime": 0.01, "FNumber": 4.0, "ISOSpeedRatings": 800}, 0.5),
        ({"ExposureTime": 0.02, "ISOSpeedRatings": (200, 0)}, 1.0),
        ({"ExposureTime": 0.0, "FNumber": 2.0}, np.nan),
        ({}, np.nan),
    ],
)
def test_exif_gives_an_exposure(tmp_path, tags, wanted):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif).update({ExifTags.Base[name]: value for name, value in tags.items()})
    Image.new("RGB", (8, 8)).save(tmp_path / "photo.jpg", exif=exif)
    assert np.exp(log_exposure(tmp_path / "photo.jpg")) == pytest.approx(wanted, nan_ok=True)
