"""Writes a capture again with undistorted photos, so that every trainer gets the same pixels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pycolmap
from PIL import Image
from torch import Tensor

from splatapp.capture.capture import Capture
from splatapp.capture.images.loader import load_photos
from splatapp.core.camera import Camera, downscaled


def write_pinhole_copy(capture: Capture, numbers: Sequence[int], width: int, folder: Path) -> None:
    """The views with these `numbers`, at most `width` pixels wide, as PNG, with all of the points."""
    views = [capture.views[number] for number in numbers]
    cameras = [downscaled(view.camera, max(1, view.camera.width / width)) for view in views]
    photos = [photo.color for photo in load_photos(views, cameras, 2)]
    write_colmap(folder, [view.name for view in views], cameras, photos, capture.points, capture.colors)


def write_colmap(
    folder: Path,
    names: Sequence[str],
    cameras: Sequence[Camera],
    photos: Sequence[Tensor],  # each [3, H, W] uint8
    points: np.ndarray,  # [P, 3]
    colors: np.ndarray,  # [P, 3] uint8
) -> None:
    model = pycolmap.Reconstruction()
    for number, (given, k, photo) in enumerate(zip(names, cameras, photos, strict=True), 1):
        name = Path(given).with_suffix(".png").as_posix()
        (folder / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(photo.permute(1, 2, 0).numpy()).save(folder / "images" / name, compress_level=1)
        lens = {"model": "PINHOLE", "width": k.width, "height": k.height, "params": [k.fx, k.fy, k.cx, k.cy]}
        model.add_camera_with_trivial_rig(pycolmap.Camera(camera_id=number, **lens))
        image = pycolmap.Image(name=name, camera_id=number, image_id=number)
        model.add_image_with_trivial_frame(image, pycolmap.Rigid3d(np.ascontiguousarray(k.viewmat[:3])))
    for point, color in zip(points, colors, strict=True):
        model.add_point3D(point, pycolmap.Track(), color)
    (folder / "sparse" / "0").mkdir(parents=True, exist_ok=True)
    model.write_binary(str(folder / "sparse" / "0"))
