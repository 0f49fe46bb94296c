import numpy as np
import pytest
import torch

import splatapp
from tests.support import ROOT


@pytest.fixture(scope="module")
def model():
    return splatapp.load_model(ROOT / "tests" / "fixtures" / "run-v1-finished")


@pytest.mark.parametrize("rows", [3, 4])
def test_a_camera_of_tensors_draws_what_one_of_numbers_draws(model, rows):
    plain = model.views[1].camera
    fields = {name: torch.tensor(np.array(value)) for name, value in vars(plain).items()}
    camera = splatapp.Camera(**fields | {"viewmat": fields["viewmat"][:rows]})
    fields["viewmat"].zero_()  # the camera has a copy
    assert (type(camera.fx), type(camera.width)) == (float, int) and np.array_equal(camera.position, plain.position)
    assert torch.equal(*(splatapp.render_view(model.gaussians, each).color for each in (camera, plain)))


def test_a_camera_says_what_it_cannot_take(model):
    fields = vars(model.views[1].camera)
    with pytest.warns(UserWarning, match="viewmat gets no gradient"):
        assert splatapp.Camera(**fields | {"viewmat": torch.eye(4, requires_grad=True)}).viewmat.dtype == np.float64
    with pytest.raises(splatapp.InputError, match=r"shape \[1, 4, 4\]"):
        splatapp.Camera(**fields | {"viewmat": torch.eye(4)[None]})
    with pytest.raises(splatapp.InputError, match=r"fx has the shape \[2\]"):
        splatapp.Camera(**fields | {"fx": torch.ones(2)})
