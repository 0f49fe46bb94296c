import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from splatapp.simd.threads import using_threads
from tests.support import named_engine

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

ENGINES = ["cpu", "doubles", *(pytest.param(name, marks=pytest.mark.cuda) for name in ("cuda", "gsplat"))]
if os.environ.get("SPLATAPP_INTERPRET"):  # our GPU kernels in Triton's interpreter, which is too slow to be the default
    ENGINES = ["interpreted"]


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


@pytest.fixture(scope="module", params=ENGINES)
def engine(request):
    """Each engine that users train with. `doubles` is the gsplat engine on stand-ins for gsplat's kernels."""
    with named_engine(request.param) as chosen:
        yield chosen


@pytest.fixture(scope="session", autouse=True)
def _torch_on_one_thread():
    with using_threads(2):
        yield


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPLATAPP_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
