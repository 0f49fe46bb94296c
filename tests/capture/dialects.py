"""Writes what comes without a COLMAP model: transforms.json, point clouds, videos and tagged photos."""

import json
import shutil

import av
import numpy as np
from PIL import ExifTags, Image
from plyfile import PlyData, PlyElement
from scipy.spatial.transform import Rotation

from splatapp.capture.capture import open_capture
from splatapp.capture.images.loader import load_photos
from splatapp.config.options import Config
from splatapp.core.camera import downscaled
from tests.capture.builders import IMAGES, write_capture

INTRINSICS = {"fl_x": 50.0, "fl_y": 52.0, "cx": 23.0, "cy": 17.0, "w": 48, "h": 32}


def opened(root, **options):
    return open_capture(root, Config(**options), prepare=False)


def photos_of(capture, factor=1):
    return load_photos(capture.views, [downscaled(view.camera, factor) for view in capture.views], 1)


def files_in(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def tagged(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def camera_to_world(image):
    """In Blender's axes."""
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_quat([*image.quaternion[1:], image.quaternion[0]]).as_matrix()
    matrix[:3, 3] = image.translation
    return np.linalg.inv(matrix) @ np.diag([1, -1, -1, 1])


def frames_of(images=IMAGES, path="images/{}".format, **values):
    return [{"file_path": path(i.name), "transform_matrix": camera_to_world(i).tolist(), **values} for i in images]


def write_transforms(root, document=None, name="transforms.json"):
    """The builders' photos, posed by `document` alone. Returns `root`."""
    if not root.exists() or not any(root.iterdir()):
        shutil.rmtree(write_capture(root) / "sparse")
    document = {**INTRINSICS, "frames": frames_of()} if document is None else document
    (root / name).write_text(json.dumps(document, indent=1, ensure_ascii=False), encoding="utf-8")
    return root


def write_ply_cloud(path, points, colors=None, color_type="u1", **options):
    columns = [(name, "f8") for name in "xyz"]
    columns += [] if colors is None else [(name, color_type) for name in ("red", "green", "blue")]
    rows = np.rec.fromarrays([*np.transpose(points), *([] if colors is None else np.transpose(colors))], columns)
    PlyData([PlyElement.describe(np.asarray(rows), "vertex")], **options).write(path)
    return path


def write_video(path, frames, rotation=0, codec="mjpeg", title=None, **options):
    """From [H, W, 3] arrays. A player turns it anticlockwise by `rotation` degrees."""
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate=10, options={"qmin": "1", "qmax": "2"})
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = "yuvj444p" if codec == "mjpeg" else "yuv420p"
        if title:
            container.metadata["title"] = stream.metadata["title"] = stream.metadata["handler_name"] = title
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), format="rgb24")))
        container.mux(stream.encode())
    return path
