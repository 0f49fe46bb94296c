import shutil

import pytest

from splatapp.runs.load import open_model
from splatapp.train.events import Finished
from tests.support import train


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """A tiny finished run. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("viewed") / "still-life"
    assert isinstance(train(folder, snapshots=4)[-1], Finished)
    return folder


@pytest.fixture(scope="session")
def model(run):
    return open_model(run, pytest.fail)


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run, tmp_path / "copy")
