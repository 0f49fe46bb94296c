"""Opaque and thin surfaces, known depths, and where seeds may not go."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from splatapp import train_scene
from splatapp.capture.capture import open_capture
from splatapp.core.camera import unproject
from splatapp.core.errors import InputError
from splatapp.render.surfaces import depth_spread, plane_depth
from splatapp.runs.folder import RunFolder
from splatapp.runs.load import open_model
from splatapp.train.depth.samples import from_map
from splatapp.train.depth.sources import depth_source, map_scale
from splatapp.train.init.ground import ground_inverse_depth
from tests.export.models import looking_at, pixel_centres, renderer_of
from tests.support import BRIEF, SAMPLE, TINY, tiny_config, train, train_until
from tests.train.captures import moved_sample
from tests.train.vase import traced

LONGER = {"steps": 300, "max_gaussians": 4000, "downscale": 5}
VIEWS = range(48)


@pytest.fixture(scope="module")
def true_depths():
    return {view.name: traced(view.camera.resized(48, 36))[1] for view in open_capture(SAMPLE).views}


def with_maps(root, true_depths, convert=lambda depth: 1000 * depth, **moves):
    moved_sample(root, **moves)
    (root / "depth").mkdir()
    for name, depth in true_depths.items():
        Image.fromarray(convert(depth).round().astype(np.uint16)).save(root / "depth" / f"{name[:-4]}.png")
    return root


def shape_of(run, true_depths):
    """In the held-out views: the median error and spread of depth, and the alpha that nine in ten pixels have."""
    renderer, found = renderer_of(open_model(run, pytest.fail)), []
    for view in (view for view in renderer.model.views if view.held_out):
        frame = renderer.draw_surface(camera := view.camera.resized(48, 36))[0]
        error = (plane_depth(frame, camera) / torch.from_numpy(true_depths[view.name]) - 1).abs()
        found.append(torch.stack([error, depth_spread(frame), frame.alpha]).flatten(1))
    error, spread, alpha = torch.cat(found, 1)
    return float(error.median()), float(spread.median()), float(alpha.quantile(0.1))


def test_each_option_improves_the_shape(tmp_path, true_depths):
    options = {
        "clear": {"opaque": False},
        "default": {},
        "surfaces": {"surfaces": True, "depth_from": "off"},
        "points": {"surfaces": True},
        "maps": {"capture": with_maps(tmp_path / "capture", true_depths)},
    }
    for name, own in options.items():
        train(tmp_path / name, **LONGER, **own)
    clear, default, surfaces, points, maps = (shape_of(tmp_path / name, true_depths) for name in options)
    assert 1 - default[2] < 0.3 * (1 - clear[2])
    assert surfaces[1] < 0.8 * default[1] and surfaces[0] < 0.9 * default[0]
    assert points[0] < 0.95 * surfaces[0] and maps[0] < 0.9 * default[0]
    assert [RunFolder(tmp_path / name).read_config().depth_from for name in options] == [*["off"] * 3, "points", "maps"]


def test_a_run_with_surfaces_resumes_to_the_same_bytes(tmp_path):
    options = {"surfaces": True, "steps": 40}
    train(tmp_path / "whole", **options)
    train_until(tmp_path / "halves", 21, **options)
    train(tmp_path / "halves", **options)
    assert (tmp_path / "whole/splats.ply").read_bytes() == (tmp_path / "halves/splats.ply").read_bytes()


@pytest.mark.parametrize(("moves", "wanted"), [({}, 1), ({"scale": 7.0}, 7), ({"points": 0}, 1)])
def test_depth_maps_get_the_scale_of_the_poses(tmp_path, true_depths, moves, wanted):
    assert map_scale(open_capture(with_maps(tmp_path, true_depths, **moves)), VIEWS) == pytest.approx(wanted, rel=0.01)


@pytest.mark.parametrize(
    ("convert", "moves"),
    [(lambda depth: 9000 / depth, {}), (lambda depth: 1000 * depth, {"scale": 3.0, "points": 0})],
    ids=["inverse depth", "another unit, and no points"],
)
def test_maps_that_do_not_fit_are_never_used(tmp_path, true_depths, convert, moves):
    capture, warnings = open_capture(with_maps(tmp_path, true_depths, convert, **moves)), []
    assert depth_source(tiny_config(), capture, VIEWS, warnings.append) == "off" and "do not agree" in warnings[0]
    with pytest.raises(InputError, match="do not agree"):
        depth_source(tiny_config(depth_from="maps"), capture, VIEWS, pytest.fail)


def test_distances_along_rays_do_not_pass_for_depths(tmp_path, true_depths):
    k = open_capture(SAMPLE).views[0].camera.resized(48, 36)
    lengths = np.linalg.norm(unproject(k, pixel_centres(k), np.ones(48 * 36)) - k.position, axis=1).reshape(36, 48)
    with pytest.raises(InputError, match="along each ray"):
        map_scale(open_capture(with_maps(tmp_path, true_depths, lambda depth: 1000 * depth * lengths)), VIEWS)


def test_a_damaged_map_is_named_before_training_and_left_out(tmp_path, true_depths):
    capture = with_maps(tmp_path / "capture", true_depths)
    (capture / "depth/002.png").write_bytes((capture / "depth/002.png").read_bytes()[:200])
    events = train(tmp_path / "run", **BRIEF | {"steps": 45}, capture=capture)
    assert sum("1 of 42 depth maps" in getattr(event, "text", "") for event in events) == 1
    assert RunFolder(tmp_path / "run").read_config().depth_from == "maps" and (tmp_path / "run/splats.ply").exists()


@pytest.mark.parametrize("source", ["maps", "init", "points"])
def test_a_source_that_is_not_there_is_refused(tmp_path, source):
    with pytest.raises(InputError, match=f"depth_from is {source}, but"):
        depth_source(tiny_config(depth_from=source), open_capture(moved_sample(tmp_path, points=0)), VIEWS, pytest.fail)


def test_a_scan_is_followed_before_the_points(tmp_path):
    np.savetxt(tmp_path / "scan.xyz", open_capture(SAMPLE).points)
    train(tmp_path / "run", **BRIEF, init=tmp_path / "scan.xyz", surfaces=True)
    assert RunFolder(tmp_path / "run").read_config().depth_from == "init"


def test_the_forms_of_depth_in_transforms_json(tmp_path):
    depth, sure = np.full((36, 48), 2.5, np.float32), np.full((36, 48), 2, np.uint8)
    depth[:18, :24], sure[18:, :24] = 0, 1
    Image.fromarray((1000 * depth).astype(np.uint16)).save(tmp_path / "0.png")
    np.save(tmp_path / "1.npy", depth[..., None])
    Image.fromarray(depth).save(tmp_path / "2.tiff")
    Image.fromarray(depth.astype(np.uint8)).save(tmp_path / "3.png")
    Image.fromarray((1000 * depth[:, :20]).astype(np.uint16)).save(tmp_path / "4.png")
    (tmp_path / "5.npy").write_bytes((tmp_path / "1.npy").read_bytes()[:300])
    Image.fromarray(sure).save(tmp_path / "sure.png")
    (tmp_path / "images").mkdir()
    frames = []
    for number, file in enumerate(["0.png", "1.npy", "2.tiff", "3.png", "4.png", "5.npy", "gone.png"]):
        shutil.copy(SAMPLE / "images/000.jpg", tmp_path / f"images/{number}.jpg")
        pose = np.eye(4) + np.eye(4, k=3) * number
        frames.append({"file_path": f"images/{number}.jpg", "transform_matrix": pose.tolist(), "depth_file_path": file})
        frames[-1]["confidence_file_path"] = "sure.png"
    (tmp_path / "transforms.json").write_text(json.dumps({"fl_x": 400, "frames": frames}))
    capture = open_capture(tmp_path)
    for view in capture.views[:3]:
        places, depths = from_map(view)
        assert np.allclose(depths, 2.5) and places[:, 0].min() == pytest.approx(0.5, abs=0.02) and len(depths) > 4000
    for view, cause in zip(capture.views[3:6], ["8 bits", "another shape", "not a whole NumPy array"], strict=True):
        with pytest.raises(InputError, match=cause):
            from_map(view)
    assert capture.views[6].depth is None and "gone.png" in capture.warnings[0]


def test_nothing_is_seeded_under_the_ground():
    rng, up = np.random.default_rng(0), np.array([0.0, 0, 1])
    ground = np.column_stack([rng.uniform(-9, 9, (3000, 2)), np.zeros(3000)])
    drone, walker = looking_at((0, 0.01, 5)), looking_at((0, -3, 1), (0, 0, 1))
    assert np.allclose(ground_inverse_depth(drone, np.concatenate([ground, [[0, 0, -90]]]), up), 1 / 5, rtol=0.02)
    bounds = ground_inverse_depth(walker, ground, up)
    assert not bounds[:25].any() and bounds[-1, 32] == pytest.approx(23.5 / 64, rel=0.05)
    valley = np.concatenate([ground, ground * (1, 1, 0) + (0, 30, -8)])
    assert ground_inverse_depth(walker, valley, up)[-1, 32] < 0.2 * bounds[-1, 32]
    assert not ground_inverse_depth(replace(walker), ground[:5], up).any()


def test_a_loss_plugin_can_ask_for_surfaces(tmp_path):
    class Level:
        surfaces = True

        def __init__(self, weight):
            self.weight = weight

        def __call__(self, rendering, target):
            self._errors = rendering.median_depth.mean(), (rendering.normal[..., 2] + 1).mean()
            return target.standard_loss(rendering.color) + self.weight * sum(self._errors)

    for name, loss in {"without": (without := Level(0.0)), "with": (pulled := Level(10.0))}.items():
        train_scene(SAMPLE, out=tmp_path / name, loss=loss, **TINY, device="cpu")
    assert pulled._errors[0] < 0.9 * without._errors[0] and pulled._errors[1] < 0.8 * without._errors[1]
