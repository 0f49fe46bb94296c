"""Imports Open3D, whose Linux wheels link system libraries that a fresh machine lacks."""

import ctypes
import importlib
import sys
from contextlib import suppress
from types import ModuleType

from splatapp.core.errors import SplatError

_LIBUSB = "libusb-1.0.so.0"
_PACKAGES = {  # Debian's and Ubuntu's, then Fedora's
    "libudev.so.1": ("libudev1", "systemd-libs"),
    _LIBUSB: ("libusb-1.0-0", "libusb1"),
    "libEGL.so.1": ("libegl1", "libglvnd-egl"),
    "libGL.so.1": ("libgl1", "libglvnd-glx"),
    "libX11.so.6": ("libx11-6", "libX11"),
    "libidn2.so.0": ("libidn2-0", "libidn2"),
}


def import_open3d() -> ModuleType:
    """Call it late: only meshing and a few kinds of capture may depend on those libraries."""
    missing = _missing_libraries() if sys.platform == "linux" and "open3d" not in sys.modules else []
    try:
        return importlib.import_module("open3d")
    except (ImportError, OSError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "open3d":
            raise SplatError(
                "Open3D is not installed. Meshes, binary .pcd files and --init with a cloud need it.\n"
                "Run: pip install open3d libusb-package. If pip has none for this system, as on RHEL 8, "
                "use a conda environment: conda install -c conda-forge open3d"
            ) from None
        if not missing:
            raise SplatError(
                f"Open3D does not load: {error}\nReinstall it: pip install --force-reinstall open3d"
            ) from None
        debian, fedora = (" ".join(names) for names in zip(*(_PACKAGES[name] for name in missing), strict=True))
        raise SplatError(
            f"Open3D needs system libraries that this machine lacks: {', '.join(missing)}.\n"
            f"Debian or Ubuntu: sudo apt-get install {debian}\nFedora or RHEL: sudo dnf install {fedora}"
        ) from None


def _missing_libraries() -> list[str]:
    """The libraries that neither the system nor pip provides. It loads the others, so that Open3D finds them."""
    missing = [name for name in _PACKAGES if not _load(name)]
    if _LIBUSB in missing:
        with suppress(ImportError):
            import libusb_package

            if (bundled := libusb_package.get_library_path()) and _load(str(bundled)):
                missing.remove(_LIBUSB)
    return missing


def _load(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True
