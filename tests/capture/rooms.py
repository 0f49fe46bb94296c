"""Photos of a box that is papered with the sample, through any lens. They share no code with the product."""

import json
from functools import cache

import numpy as np
from PIL import Image
from scipy.ndimage import map_coordinates
from scipy.spatial.transform import Rotation

from tests.support import SAMPLE

HALF = np.array([3.0, 1.8, 3.0])
XMP = b'<x:xmpmeta><rdf:Description GPano:ProjectionType="equirectangular" %s/></x:xmpmeta>'


@cache
def _walls():
    return np.stack([np.asarray(Image.open(path)) for path in sorted((SAMPLE / "images").iterdir())[::8]])


def distances(place, rays):
    with np.errstate(divide="ignore"):
        return np.abs((np.where(rays < 0, -HALF, HALF) - place) / rays)


def seen(place, rays):
    """The colours [..., 3] along rays [..., 3] of the world."""
    reach, walls = distances(place, rays), _walls()
    axis = reach.argmin(-1)
    x, y, z = np.moveaxis((place + rays * reach.min(-1, keepdims=True)) / HALF / 2 + 0.5, -1, 0)
    wall = 2 * axis + (np.take_along_axis(rays, axis[..., None], -1)[..., 0] > 0)
    where = [wall, np.where(axis == 1, z, y) * (walls.shape[1] - 1), np.where(axis == 0, z, x) * (walls.shape[2] - 1)]
    return np.stack([map_coordinates(walls[..., c], where, order=1, mode="nearest") for c in range(3)], -1)


def _grid(width, height):
    return np.meshgrid(*((np.arange(2 * n) + 0.5) / 2 - n / 2 for n in (width, height)))


def sphere(width):
    """Each of these lenses gives two rays for each pixel's side, and NaN where it is dark."""
    east, south = (x * 2 * np.pi / width for x in _grid(width, width // 2))
    return np.stack([np.cos(south) * np.sin(east), np.sin(south), np.cos(south) * np.cos(east)], -1)


def fisheye(width, height, focal, degrees=190):
    x, y = _grid(width, height)
    angle = np.hypot(x, y) / focal
    rays = np.stack([np.sinc(angle / np.pi) * x / focal, np.sinc(angle / np.pi) * y / focal, np.cos(angle)], -1)
    return np.where(angle[..., None] < np.radians(degrees / 2), rays, np.nan)


def flat(width, height, fx, fy=None, cx=None, cy=None):
    x, y = _grid(width, height)
    x, y = (x if cx is None else x + width / 2 - cx) / fx, (y if cy is None else y + height / 2 - cy) / (fy or fx)
    return np.stack([x, y, np.ones_like(x)], -1)


def photo(lens, pose):
    """`pose` is camera to world, with y down."""
    colors = seen(pose[:3, 3], np.nan_to_num(lens, nan=1) @ pose[:3, :3].T) * np.isfinite(lens)
    return Image.fromarray(colors.astype(np.uint8)).reduce(2)


def walk(count, turn=0.5):
    poses = np.tile(np.eye(4), (count, 1, 1))
    angles = np.arange(count) * 2 * np.pi / count
    poses[:, :3, 3] = np.column_stack([np.cos(angles), 0.3 * np.sin(2 * angles), np.sin(angles)])
    poses[:, :3, :3] = Rotation.from_euler(
        "YX", np.column_stack([turn * angles, 0.15 * np.cos(3 * angles)])
    ).as_matrix()
    return poses


def write_photos(folder, lens, poses, **options):
    folder.mkdir(parents=True, exist_ok=True)
    for number, pose in enumerate(poses):
        photo(lens, pose).save(folder / f"{number:02}.jpg", quality=95, **options)
    return folder


def write_posed(root, lens, poses, axes=(1, -1, -1, 1), **keys):
    write_photos(root / "images", lens, poses)
    frames = [{"file_path": f"images/{n:02}.jpg", "transform_matrix": (x * axes).tolist()} for n, x in enumerate(poses)]
    (root / "transforms.json").write_text(json.dumps({"frames": frames, **keys}))
    return root


def psnr(ours, theirs):
    return -10 * np.log10(np.square(np.asarray(ours, float) - np.asarray(theirs)).mean() / 255**2)
