import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from plyfile import PlyData
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from torch import nn

from splatapp.experiments.scoring import lpips
from tests.experiments.commands import command
from tests.support import SAMPLE, checkpoint_steps, metrics_of, train


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("eval") / "run"
    train(folder, holdout=16)
    return folder


def scores(*arguments):
    outcome = command("eval", *arguments, "--device", "cpu", "--threads", 1, "--json")
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out)


def assert_scores_as_in_training(found, run):
    expected = metrics_of(run)
    assert (found["psnr"], found["ssim"]) == pytest.approx((expected["psnr"], expected["ssim"]), abs=1e-4)
    for view, theirs in zip(found["views"], expected["views"], strict=True):
        assert view == pytest.approx(theirs | {"lpips": None}, abs=1e-4)


def pictures(folder, name):
    return [np.asarray(Image.open(folder / f"{name}.{kind}.png")) / 255 for kind in ("render", "photo")]


def test_a_run_scores_as_in_its_metrics_which_stay_untouched(run):
    before = (run / "metrics.json").read_bytes()
    status, out, err = command("eval", run, "--device", "cpu")
    assert (status, "warning" in err, (run / "metrics.json").read_bytes()) == (0, False, before)
    assert f"{metrics_of(run)['psnr']:.2f}  {metrics_of(run)['ssim']:.4f}" in out
    assert_scores_as_in_training(json.loads((run / "eval" / "scores.json").read_text()), run)


def test_scikit_image_gives_the_saved_pictures_the_same_scores(run, tmp_path):
    for view in scores(run, "--out", tmp_path)["views"]:
        render, photo = pictures(tmp_path, view["name"])
        # The papers' window reaches over the edge into zeros; scikit-image leaves out a border as wide as that reach.
        padded = (np.pad(x, ((5, 5), (5, 5), (0, 0))) for x in (render, photo))
        options = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False, "channel_axis": 2}
        assert view["ssim"] == pytest.approx(structural_similarity(*padded, data_range=1, **options), abs=5e-4)
        assert view["psnr"] == pytest.approx(peak_signal_noise_ratio(photo, render), abs=0.01)


def test_another_tools_file_is_scored_with_a_capture_and_its_origin_is_honoured(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    vertices = PlyData.read(run / "splats.ply", mmap=False)["vertex"]
    vertices["x"] -= 2
    PlyData([vertices], comments=["origin 2.0 0.0 0.0"]).write("theirs.ply")
    assert_scores_as_in_training(scores("theirs.ply", "--capture", SAMPLE, "--downscale", 7, "--holdout", 16), run)
    assert len(list(tmp_path.glob("eval/theirs-ply/*.png"))) == 6
    assert [view["width"] for view in scores("theirs.ply", "--capture", SAMPLE, "--holdout", 48)["views"]] == [448]
    assert len(list(tmp_path.glob("eval/theirs-ply/*.png"))) == 2
    assert "--capture" in command("eval", "theirs.ply").err


def test_transparent_photos_score_as_in_training(shared, tmp_path):
    train(tmp_path, capture=shared / "captures" / "lego", steps=20, downscale=5)
    found = scores(tmp_path)
    assert_scores_as_in_training(found, tmp_path)
    assert np.asarray(Image.open(next(tmp_path.glob("eval/*.photo.png"))))[0, 0].tolist() == [255, 255, 255]


def test_an_earlier_checkpoint_scores_lower_in_a_folder_of_its_own(run):
    name = f"step-{checkpoint_steps(run)[0]:07d}"
    assert scores(run / "checkpoints" / name)["psnr"] < metrics_of(run)["psnr"] - 0.01
    assert (run / f"eval-{name}" / "scores.json").is_file()


def test_photos_that_were_trained_on_are_pointed_out(run, tmp_path):
    assert "3 of these 6 photos were trained on" in command("eval", run, "--holdout", 8, "--out", tmp_path).err


def test_someone_elses_run_is_scored_and_compared_without_running_its_code(run, tmp_path):
    theirs = shutil.copytree(run, tmp_path / "theirs")
    (theirs / "mine.py").write_text("open(__file__ + '.ran', 'w')")
    config = (run / "config.yaml").read_text().replace("loss: null", "loss: mine.py:Mine")
    (theirs / "config.yaml").write_text(config.replace(str(SAMPLE), "gone"))
    assert "no longer here. Say where it is with --capture" in command("eval", theirs).err
    assert_scores_as_in_training(scores(theirs, "--capture", SAMPLE), run)
    assert "mine.py:Mine" in command("compare", run, theirs).out
    assert not (theirs / "mine.py.ran").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--holdout", 0], "no photo is held out"),
        (["--downscale", 100], "Lower --downscale"),
        (["--set", "steps=5"], "steps has no effect on scores"),
        (["--out", __file__], "Give --out a folder"),
        (["--lpips-weights", __file__], "not the weights of torchvision's VGG-16"),
        (["--lpips-weights", "absent.pth"], "absent.pth: No such file"),
    ],
)
def test_mistakes(run, arguments, message):
    status, _, err = command("eval", run, *arguments)
    assert (status, message in err) == (2, True)


def random_vgg():
    """torchvision's `vgg16().features`, with seeded weights."""
    layers, inputs, generator = [], 3, torch.Generator().manual_seed(0)
    for width, depth in [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]:
        for _ in range(depth):
            layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU()]
            nn.init.kaiming_normal_(layers[-2].weight, generator=generator)
            nn.init.normal_(layers[-2].bias, std=0.1, generator=generator)
            inputs = width
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers)


def test_lpips_agrees_with_torchmetrics_and_names_its_backbone(run, tmp_path, monkeypatch):
    from torchmetrics.functional.image import lpips as theirs

    features = random_vgg()
    weights = features.state_dict(prefix="features.")
    safetensors.torch.save_file(weights, tmp_path / "blob")
    torch.save(weights, tmp_path / "vgg16.pth")
    monkeypatch.setattr(theirs, "_get_tv_model_features", lambda *_: features)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: tmp_path / "blob")
    copy = shutil.copytree(run, tmp_path / "run")

    found = scores(copy, "--lpips")
    for view in found["views"]:
        render, photo = (torch.tensor(x).float().permute(2, 0, 1) for x in pictures(copy / "eval", view["name"]))
        expected = float(theirs.learned_perceptual_image_patch_similarity(render[None], photo[None], "vgg"))
        assert view["lpips"] == pytest.approx(expected, rel=0.01)  # the saved render is rounded to 8 bits
    assert lpips.Lpips(tmp_path / "vgg16.pth", torch.device("cpu"))(render, photo) == pytest.approx(expected, rel=1e-4)
    assert found["lpips_backbone"] == "vgg"
    assert "LPIPS (VGG)" in command("compare", copy).out
    assert "LPIPS (VGG)" in command("eval", copy, "--lpips", "--downscale", 14, "--device", "cpu").out
    assert "LPIPS" not in command("compare", copy).out


def test_lpips_says_what_it_lacks(run, monkeypatch):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    assert "--lpips-weights FILE" in command("eval", run, "--lpips").err
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    assert 'pip install ".[lpips]"' in command("eval", run, "--lpips", "--device", "cpu").err
