import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from splatapp.core.errors import InputError
from splatapp.export import edits
from splatapp.export.describe import describe_splat_file, splat_file_lines
from splatapp.export.splats import export_splats
from splatapp.formats.splat_files import read_splat_file
from tests.export.models import UTM, ball, pictures, psnr, random_model, ring


@pytest.mark.parametrize("up", [(0.0, 0.0, 1.0), (0.0, 1.0, 0.0), (0.0, -1.0, 0.0), (0.48, 0.6, -0.64)])
def test_upright_changes_no_view(up):
    model = random_model(up=up, views=ring(3), origin=UTM)
    stood = edits.stood_upright(model)
    assert psnr(pictures(stood), pictures(model)) > 70
    heights = (model.gaussians.means.double().numpy() + model.origin) @ up
    np.testing.assert_allclose(
        -(stood.gaussians.means.double().numpy() + stood.origin)[:, 1], heights, atol=1e-5, rtol=0
    )


def test_that_needs_the_harmonics_turned():
    model = random_model(up=(0.0, 0.0, 1.0), views=ring(3))
    stood = edits.stood_upright(model)
    assert (
        psnr(pictures(replace(stood, gaussians=replace(stood.gaussians, sh=model.gaussians.sh))), pictures(model)) < 35
    )


def test_a_box_is_in_the_captures_coordinates():
    model = random_model(origin=UTM)
    kept = edits.cropped(model, [*np.add(UTM, (0, -9, -9)), *np.add(UTM, (9, 9, 0))]).gaussians.means
    means = model.gaussians.means
    assert torch.equal(kept, means[(means[:, 0] >= 0) & (means[:, 2] <= 0)])


def test_named_regions():
    model = ball(views=ring(), up=(0.0, 0.0, 1.0))
    model.gaussians.means[:20, 2] -= 8  # background
    model.gaussians.means[20:23] *= 1e4
    assert len(edits.cropped(model, "scene").gaussians) == 1497
    assert len(edits.cropped(model, "subject").gaussians) == 1477


def test_most_visible():
    model = random_model(5, visibilities=torch.tensor([1.0, 9, 0, 7, 8]), degrees=torch.arange(5))
    assert edits.most_visible(model, 3).degrees.tolist() == [1, 3, 4]
    model.gaussians.log_scales[:] = torch.tensor([-3.0, -3, -3])
    model.gaussians.log_scales[2], model.gaussians.logit_opacities[:] = torch.tensor([0, 0, -20]), 0
    model.gaussians.logit_opacities[0] = 3
    assert edits.most_visible(replace(model, visibilities=None), 2).degrees.tolist() == [0, 2]


def test_filters_apply_before_the_count_is_capped(tmp_path):
    model = random_model(degrees=torch.arange(600) % 5, visibilities=torch.arange(600.0))
    options = {"min_opacity": 0.5, "min_degree": 3, "max_gaussians": 50, "sh_degree": 1}
    assert export_splats(model, str(tmp_path / "new" / "a.ply"), **options) == 50
    wanted = ((model.gaussians.logit_opacities >= 0) & (model.degrees >= 3)).nonzero()[-50:, 0]
    assert torch.equal(
        read_splat_file(tmp_path / "new" / "a.ply", pytest.fail).gaussians.sh, model.gaussians.sh[wanted, :4]
    )


def test_bare_gaussians_in_training_can_be_exported(tmp_path):
    g = random_model().gaussians
    assert export_splats(replace(g, means=g.means.double().requires_grad_()), tmp_path / "a.spz") == 600


def test_far_outliers_are_warned_of_and_described(tmp_path):
    model = random_model(origin=UTM)
    model.gaussians.means[:2, 0] = 1e4
    with pytest.warns(UserWarning, match="2 Gaussians lie far outside") as caught:
        export_splats(model, tmp_path / "a.ply")
    assert caught[0].filename == __file__
    report = json.loads(json.dumps(describe_splat_file(tmp_path / "a.ply", pytest.fail)))
    assert (report["kind"], report["format"], report["gaussians"], report["far_outliers"]) == ("splats", "PLY", 600, 2)
    assert report["bounds"][3] == UTM[0] + 1e4 and report["core_bounds"][3] < UTM[0] + 4
    assert "512300.25" in "\n".join(splat_file_lines(report))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"min_degree": 2}, "from a run"),
        ({"upright": True}, "which way is up"),
        ({"min_opacity": 1}, "nothing is left"),
        ({"min_opacity": float("nan")}, "from 0 to 1"),
        ({"max_gaussians": 0}, "at least 1"),
        ({"sh_degree": 4}, "from 0 to 3"),
        ({"crop": (50, 50, 50, 60, 60, 60)}, "inside the crop"),
        ({"crop": "1,1,1,0,2,2"}, "lowest corner"),
        ({"crop": "middle"}, "subject, scene, or a box"),
    ],
)
def test_what_cannot_be_done_writes_nothing(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        export_splats(random_model(), tmp_path / "a.ply", **options)
    assert not list(tmp_path.iterdir())
