"""Chooses splatapp's dependencies for the machine that installs it.

Open3D publishes only wheels, and they need a recent glibc. No environment marker can test for that: the kernel's name
says nothing of a container's libraries. So the choice is made here, when pip builds the package.
"""

import re
import sys
from collections.abc import Iterable
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.tags import platform_tags


def is_too_old_for_open3d(python: tuple[int, int], platforms: Iterable[str]) -> bool:
    """`platforms` are the wheel tags that the machine accepts."""
    tags = [tag for name in platforms if (tag := re.fullmatch(r"manylinux_(\d+)_(\d+)_(\w+)", name))]
    if not tags:
        return False
    glibc = max((int(tag[1]), int(tag[2])) for tag in tags)
    has_version_0_19 = python <= (3, 12) and tags[0][3] == "x86_64"
    return glibc < ((2, 31) if has_version_0_19 else (2, 35))


class Dependencies(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        too_old = is_too_old_for_open3d(sys.version_info[:2], platform_tags())
        metadata["dependencies"] = self.config["dependencies"] + ([] if too_old else self.config["open3d"])
