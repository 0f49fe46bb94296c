"""Variations on the sample capture."""

import shutil

import numpy as np
from scipy.spatial.transform import Rotation

from splatapp.capture.capture import open_capture
from tests.support import SAMPLE


def moved_sample(root, scale=1.0, shift=(0, 0, 0), points=None, edit_pose=None):
    """The sample as a text model, with its world scaled and then shifted, and only the first `points`."""
    capture, model = open_capture(SAMPLE), root / "sparse"
    shutil.copytree(SAMPLE / "images", root / "images")
    model.mkdir()
    k = capture.views[0].camera
    (model / "cameras.txt").write_text(f"1 PINHOLE {k.width} {k.height} {k.fx} {k.fy} {k.cx} {k.cy}\n")
    lines = []
    for number, view in enumerate(capture.views):
        viewmat = edit_pose(number, view.camera.viewmat) if edit_pose else view.camera.viewmat
        x, y, z, w = Rotation.from_matrix(viewmat[:3, :3]).as_quat()
        translation = scale * viewmat[:3, 3] - viewmat[:3, :3] @ np.array(shift, float)
        lines.append(" ".join(map(str, [number + 1, w, x, y, z, *translation, 1, view.name])) + "\n\n")
    (model / "images.txt").write_text("".join(lines))
    rows = list(zip(capture.points * scale + shift, capture.colors, strict=True))[:points]
    lines = [" ".join(map(str, [number + 1, *point, *color, 0.5])) + "\n" for number, (point, color) in enumerate(rows)]
    (model / "points3D.txt").write_text("# points\n" + "".join(lines))
    return root
