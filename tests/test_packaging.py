"""What `pip install .` asks for on each system."""

import pytest
from hatchling.metadata.core import ProjectMetadata
from hatchling.plugin.manager import PluginManager
from packaging import tags

from hatch_build import is_too_old_for_open3d
from tests.support import ROOT


def linux(glibc_minor, machine="x86_64"):
    return [f"linux_{machine}", *(f"manylinux_2_{minor}_{machine}" for minor in range(glibc_minor, 16, -1))]


@pytest.mark.parametrize(
    ("platforms", "without"),
    [
        pytest.param(linux(28), [11, 12, 13, 14], id="RHEL 8"),
        pytest.param(linux(31), [13, 14], id="Ubuntu 20.04"),
        pytest.param(linux(34), [13, 14], id="RHEL 9"),
        pytest.param(linux(34, "aarch64"), [11, 12, 13, 14], id="RHEL 9 on Arm"),
        pytest.param(linux(35), [], id="Ubuntu 22.04"),
        pytest.param(linux(39, "aarch64"), [], id="Ubuntu 24.04 on Arm"),
        pytest.param(["win_amd64"], [], id="Windows"),
        pytest.param(["macosx_14_0_arm64"], [], id="macOS"),
    ],
)
def test_open3d_is_left_out_only_where_it_has_no_wheel(platforms, without):
    assert [minor for minor in range(11, 15) if is_too_old_for_open3d((3, minor), platforms)] == without


def test_the_package_for_an_old_linux_lacks_nothing_else(monkeypatch):
    def requirements(platforms):
        monkeypatch.setattr(tags, "platform_tags", lambda: platforms)
        return {x.name for x in ProjectMetadata(str(ROOT), PluginManager()).core.dependencies_complex.values()}

    old, new = requirements(linux(28)), requirements(linux(39))
    assert new - old == {"open3d", "libusb-package"} and {"torch", "pycolmap"} < old < new
