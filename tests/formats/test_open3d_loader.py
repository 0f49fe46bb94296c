import sys
from types import SimpleNamespace

import pytest

from splatapp.core.errors import SplatError
from splatapp.system import open3d_loader

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only the Linux wheels link system libraries")


@pytest.fixture
def lacking(monkeypatch):
    """Pretends that the system lacks some libraries. Others are really loaded, and their names collected."""
    load, loaded = open3d_loader._load, []

    def fail(name):
        raise ImportError("libSomething.so: cannot open shared object file")

    def lack(*names):
        monkeypatch.setattr(open3d_loader, "_load", lambda x: x not in names and not loaded.append(x) and load(x))
        monkeypatch.setattr(open3d_loader, "importlib", SimpleNamespace(import_module=fail))
        monkeypatch.setattr(open3d_loader, "sys", SimpleNamespace(platform="linux", modules={}))
        return loaded

    return lack


def test_libusb_comes_from_pip_and_the_rest_are_named(lacking):
    loaded = lacking("libusb-1.0.so.0", "libEGL.so.1", "libGL.so.1")
    with pytest.raises(SplatError, match=r"apt-get install libegl1 libgl1\n.*dnf install libglvnd-egl libglvnd-glx$"):
        open3d_loader.import_open3d()
    assert "libusb_package" in loaded[-1]


def test_without_the_wheel_libusb_is_named_too(lacking, monkeypatch):
    lacking("libusb-1.0.so.0")
    monkeypatch.setitem(sys.modules, "libusb_package", None)
    with pytest.raises(SplatError, match=r"apt-get install libusb-1\.0-0\n"):
        open3d_loader.import_open3d()


def test_another_failure_is_passed_on(lacking):
    lacking()
    with pytest.raises(SplatError, match="libSomething"):
        open3d_loader.import_open3d()


def test_without_open3d_the_error_says_where_an_old_linux_gets_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "open3d", None)
    with pytest.raises(SplatError, match=r"not installed.*\n.*RHEL 8.*conda-forge open3d$"):
        open3d_loader.import_open3d()
