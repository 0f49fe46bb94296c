"""Writes small COLMAP captures. Nothing is validated, so that tests can write wrong ones too."""

import struct
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from splatapp.capture.lens import LENS_MODELS

MODEL_IDS = {model.name: index for index, model in enumerate(LENS_MODELS)} | {"EQUIRECTANGULAR": 17}


@dataclass(frozen=True)
class CameraSpec:
    id: int = 1
    model: str = "PINHOLE"  # an unknown name is written as id 99
    width: int = 48
    height: int = 32
    params: tuple = (50.0, 52.0, 23.0, 17.0)


@dataclass(frozen=True)
class ImageSpec:
    id: int
    name: str
    camera_id: int = 1
    quaternion: tuple = (1.0, 0.0, 0.0, 0.0)
    translation: tuple = (0.0, 0.0, 4.0)


@dataclass(frozen=True)
class PointSpec:
    id: int
    xyz: tuple = (0.0, 0.0, 0.0)
    rgb: tuple = (128, 128, 128)


def random_images(names, camera_ids=(1,)):
    """Random poses, with ids that are unordered and have gaps."""
    rng = np.random.default_rng(0)
    images = []
    for index, name in enumerate(names):
        quaternion = rng.normal(size=4)
        quaternion = tuple((quaternion / np.linalg.norm(quaternion)).tolist())
        camera_id = camera_ids[index % len(camera_ids)]
        translation = tuple(rng.normal(size=3).tolist())
        images.append(ImageSpec(3 * (len(names) - index), name, camera_id, quaternion, translation))
    return images


def random_points(count):
    rng = np.random.default_rng(1)
    return [
        PointSpec(2 * (count - i), tuple(rng.normal(size=3).tolist()), tuple(rng.integers(0, 256, 3).tolist()))
        for i in range(count)
    ]


def changed(specs, index, **changes):
    """A copy of the list with one record altered."""
    return [replace(spec, **changes) if i == index else spec for i, spec in enumerate(specs)]


CAMERAS = [CameraSpec()]
IMAGES = random_images(["a.png", "b.png", "c.png", "d.png"])
POINTS = random_points(5)


def noise(width, height, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), dtype=np.uint8)


def write_capture(root, cameras=CAMERAS, images=IMAGES, points=POINTS, *, binary=True, model="sparse/0"):
    """Write a model, and a photo of noise in `images/` for each of its images. Returns `root`."""
    write_model(root / model, cameras, images, points, binary=binary)
    sizes = {camera.id: (camera.width, camera.height) for camera in cameras}
    for seed, image in enumerate(images):
        path = root / "images" / image.name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(*sizes[image.camera_id], seed)).save(path)
    return root


def write_model(folder, cameras=CAMERAS, images=IMAGES, points=POINTS, *, binary=True):
    """Write the three model files, in which every image observes every point. Returns `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    contents = (_binary_files if binary else _text_files)(cameras, images, points)
    for stem, data in zip(("cameras", "images", "points3D"), contents, strict=True):
        (folder / f"{stem}.{'bin' if binary else 'txt'}").write_bytes(data)
    return folder


def _counted(records):
    return struct.pack("<Q", len(records)) + b"".join(records)


def _binary_files(cameras, images, points):
    keypoints = _counted([struct.pack("<ddQ", 1.5, 2.5, point.id) for point in points])
    camera_records = [
        struct.pack(f"<IiQQ{len(c.params)}d", c.id, MODEL_IDS.get(c.model, 99), c.width, c.height, *c.params)
        for c in cameras
    ]
    image_records = [
        struct.pack("<I7dI", i.id, *i.quaternion, *i.translation, i.camera_id) + f"{i.name}\0".encode() + keypoints
        for i in images
    ]
    point_records = [
        struct.pack("<Q3d3Bd", p.id, *p.xyz, *p.rgb, 0.5)
        + _counted([struct.pack("<II", image.id, index) for image in images])
        for index, p in enumerate(points)
    ]
    return _counted(camera_records), _counted(image_records), _counted(point_records)


def _text_files(cameras, images, points):
    def line(*fields):
        return " ".join(map(str, fields)) + "\n"

    def file(what, records):
        return (f"# Number of {what}: {len(records)}\n" + "".join(records)).encode()

    keypoints = line(*(f"1.5 2.5 {point.id}" for point in points))
    camera_records = [line(c.id, c.model, c.width, c.height, *c.params) for c in cameras]
    image_records = [line(i.id, *i.quaternion, *i.translation, i.camera_id, i.name) + keypoints for i in images]
    point_records = [
        line(p.id, *p.xyz, *p.rgb, 0.5, *(f"{image.id} {index}" for image in images)) for index, p in enumerate(points)
    ]
    return file("cameras", camera_records), file("images", image_records), file("points", point_records)


# A plausible calibration of a 160x120 photo in every model, with no two coefficients alike.
_ONE, _TWO = (130.0, 83.0, 57.0), (130.0, 126.0, 83.0, 57.0)
_PARAMETERS = {
    "SIMPLE_PINHOLE": _ONE,
    "PINHOLE": _TWO,
    "SIMPLE_RADIAL": (*_ONE, 0.15),
    "RADIAL": (*_ONE, -0.12, 0.03),
    "OPENCV": (*_TWO, -0.12, 0.03, 0.004, -0.007),
    "OPENCV_FISHEYE": (*_TWO, 0.05, -0.02, 0.01, -0.003),
    "FULL_OPENCV": (*_TWO, -0.12, 0.03, 0.004, -0.007, 0.01, 0.05, -0.02, 0.006),
    "FOV": (*_TWO, 0.8),
    "SIMPLE_RADIAL_FISHEYE": (*_ONE, 0.05),
    "RADIAL_FISHEYE": (*_ONE, 0.05, -0.02),
    "THIN_PRISM_FISHEYE": (*_TWO, 0.05, -0.02, 0.004, -0.007, 0.01, -0.003, 0.002, -0.005),
    "RAD_TAN_THIN_PRISM_FISHEYE": (
        *_TWO,
        *(0.05, -0.02, 0.01, -0.003, 0.002, -0.001),
        *(0.004, -0.007, 0.006, -0.0015, -0.005, 0.0025),
    ),
    "SIMPLE_DIVISION": (*_ONE, -0.15),
    "DIVISION": (*_TWO, 0.1),
    "SIMPLE_FISHEYE": _ONE,
    "FISHEYE": _TWO,
    "EUCM": (*_TWO, 0.6, 1.1),
}
EVERY_MODEL = [CameraSpec(MODEL_IDS[name] + 1, name, 160, 120, params) for name, params in _PARAMETERS.items()]
