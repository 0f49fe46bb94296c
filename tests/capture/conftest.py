import signal
import uuid
import zlib  # noqa: F401  (if pycolmap loads before zlib, Pillow's next PNG write aborts the process)

import pytest


@pytest.fixture(scope="session")
def pycolmap():
    """The oracle. Importing it replaces the SIGTERM handler, which other tests rely on."""
    handler = signal.getsignal(signal.SIGTERM)
    module = pytest.importorskip("pycolmap")
    signal.signal(signal.SIGTERM, handler)
    return module


@pytest.fixture(params=[True, False], ids=["bin", "txt"])
def binary(request):
    return request.param


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Keeps tests out of the user's own cache."""
    folder = tmp_path_factory.getbasetemp() / f"cache-{uuid.uuid4()}"
    monkeypatch.setenv("SPLATAPP_CACHE", str(folder))
    return folder
