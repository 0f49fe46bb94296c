import shutil

import pytest

from tests.metres.truth import noisy_gps, sample_with_gps
from tests.support import train


@pytest.fixture(scope="session")
def surveyed(tmp_path_factory):
    """A small run of the sample with GPS in its EXIF."""
    folder = tmp_path_factory.mktemp("surveyed")
    capture = sample_with_gps(folder / "photos", noisy_gps())
    train(folder / "run", capture=capture, steps=300, max_gaussians=12_000, downscale=3, surfaces=True)
    return folder / "run"


@pytest.fixture
def run(surveyed, tmp_path):
    return shutil.copytree(surveyed, tmp_path / "run")
