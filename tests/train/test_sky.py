"""The sky is found, put far away and kept in exports, and nothing is left hanging in the air."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from splatapp.core.camera import Camera
from splatapp.core.errors import InputError
from splatapp.core.gaussians import round_gaussians
from splatapp.core.model import Model, Viewpoint, selected
from splatapp.export.edits import without_floaters
from splatapp.export.splats import export_splats
from splatapp.render.cpu.engine import CpuEngine
from splatapp.render.renderer import Renderer
from splatapp.runs.load import open_model
from splatapp.train.init.thumbnails import SOLID
from splatapp.train.sky.masks import sky_mask
from tests.support import metrics_of, splat, train, train_until

LEVEL = Camera(viewmat=np.eye(4), fx=80, fy=80, cx=50, cy=40, width=100, height=80)
EVERYTHING = {"steps": 140, "max_gaussians": 4000, "downscale": 8, "batch_size": 2, "mask_transients": True}


@pytest.mark.parametrize(
    ("color", "rows", "is_sky"),
    [
        ((90, 140, 230), slice(0, 30), True),
        ((240, 240, 245), slice(0, 30), True),  # overcast
        ((240, 240, 245), slice(0, 55), False),  # a wall, which goes on below the horizon
        ((235, 220, 195), slice(0, 30), False),  # a ceiling in lamplight
        ((90, 140, 230), slice(20, 35), False),  # a blue sign
    ],
)
def test_sky_is_told_from_what_resembles_it(color, rows, is_sky):
    thumbnail = np.random.default_rng(0).integers(40, 120, (4, 80, 100), np.uint8)
    thumbnail[:3, rows], thumbnail[3] = np.array(color)[:, None, None], SOLID
    thumbnail[:3, 8:14, 40:60] = 250  # a cloud
    mask = sky_mask(thumbnail, LEVEL, np.array([0, -1.0, 0]))
    assert (mask[:28].all() and not mask[30:].any()) if is_sky else not mask.any()


@pytest.fixture(scope="module")
def street(shared, tmp_path_factory):
    run, options = tmp_path_factory.mktemp("street"), EVERYTHING | {"capture": shared / "captures" / "lund"}
    train(run, **options, exposure=None, sky=None)
    return run, options


def test_the_sky_is_distant_and_whole_in_every_export(street, tmp_path):
    model, engine = open_model(street[0], pytest.fail), CpuEngine()
    camera = model.views[12].camera
    near = Renderer(selected(model, ~model.sky), engine).draw(camera).alpha
    assert near[:12, 45:60].mean() < 0.1 and near[50:].mean() > 0.9

    up, right = np.array(model.up), camera.viewmat[0, :3]
    rotation = np.array([right, np.cross(up, right), up])
    overhead = replace(camera, viewmat=np.column_stack([rotation, -rotation @ camera.position]))
    for name, edits in {"a.spz": {}, "b.ply": {"crop": "scene", "min_views": 3, "max_gaussians": 1000}}.items():
        export_splats(model, tmp_path / name, remove_floaters=True, warn=pytest.fail, **edits)
        frame = Renderer(open_model(tmp_path / name, pytest.fail), engine).draw(overhead)
        red, _, blue = frame.color.flatten(1).median(1).values
        assert frame.alpha.min() > 0.9 and blue > red + 0.1, "no photo looks straight up"


def test_it_all_survives_a_resume_on_other_ranks(street, tmp_path):
    whole, options = street
    train_until(tmp_path / "run", 35, **options, exposure=True, sky=True)
    done = splat("train", "--resume", tmp_path / "run", "--ranks", 2)
    assert "Sky       learning a dome" in done.stdout + done.stderr
    assert (tmp_path / "run" / "splats.ply").read_bytes() == (whole / "splats.ply").read_bytes()
    for key in ("views", "masked_shares"):
        assert metrics_of(tmp_path / "run")[key] == metrics_of(whole)[key]


def test_a_run_refines_one_with_a_sky_and_has_one_backdrop(street, tmp_path):
    train(tmp_path, **street[1] | {"steps": 2}, sky=True, init=street[0])
    before, after = (open_model(run, pytest.fail) for run in (street[0], tmp_path))
    assert 0.8 * before.sky.sum() < after.sky.sum() <= before.sky.sum()


def test_asking_for_a_sky_that_is_not_there_gets_a_warning(tmp_path):
    notes = [x.text for x in train(tmp_path, steps=1, sky=True) if getattr(x, "warning", False)]
    assert len(notes) == 1 and "no open sky" in notes[0] and open_model(tmp_path, pytest.fail).sky is None


def test_haze_that_photos_see_through_is_removed_and_solid_things_are_not():
    wall = np.stack(np.meshgrid(np.linspace(-4, 4, 60), np.linspace(-3, 3, 45), [4.0]), -1).reshape(-1, 3)
    means, scales = np.concatenate([[[-0.4, 0, 2], [0.4, 0, 2]], wall]), np.full(len(wall) + 2, 0.12)
    gaussians = round_gaussians(means, scales, np.full_like(means, 0.5), 0.95, 0)
    gaussians.logit_opacities[0] = -1
    cameras = [replace(LEVEL, viewmat=np.column_stack([np.eye(3), [x, 0, 0]])) for x in (-0.3, 0, 0.3)]
    model = Model(gaussians=gaussians, views=tuple(Viewpoint(name="", camera=k, held_out=False) for k in cameras))
    assert torch.equal(without_floaters(model).gaussians.means, gaussians.means[1:])
    with pytest.raises(InputError, match="from a run"):
        without_floaters(Model(gaussians=gaussians))
