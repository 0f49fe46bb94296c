import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of real captures and other tools' splat files, which may not be redistributed."""
    folder = os.environ.get("SPLATAPP_SHARED")
    if not folder:
        pytest.skip("set SPLATAPP_SHARED to the folder that holds captures/ and splat-files/")
    return Path(folder)


@pytest.fixture(scope="session")
def sample():
    return Path(__file__).parents[1] / "data" / "sample"
