"""The stage of the worker that finds each photo's features, and gives it a first camera."""

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pycolmap

from splatapp.capture.sfm.lenses import FISHEYE, SPHERE
from splatapp.capture.sfm.sphere import face_pictures, sphere_features

_CONTRAST_THRESHOLDS = (1 / 150, 1 / 300, 1 / 600)
_ENOUGH_FEATURES, _PIXELS_PER_FEATURE = 1500, 200

Job = dict[str, Any]


def find_features(job: Job, report: Callable[[int, int], None]) -> None:
    options = pycolmap.FeatureExtractionOptions(num_threads=job["feature_threads"])
    options.sift.peak_threshold = _contrast_threshold(job["photos"])
    groups = defaultdict(list)
    for photo in job["photos"]:
        groups[photo["camera"], _mask_of(photo["copy"]).is_file()].append(photo)
    done, batch_size = 0, 4 * job["feature_threads"]
    cameras: dict[str, int] = {}
    for (camera, masked), photos in groups.items():
        for start in range(0, len(photos), batch_size):
            batch = [photo["copy"] for photo in photos[start : start + batch_size]]
            reader = _reader(photos[0], cameras.get(camera, -1))
            if masked:
                reader.mask_path = Path("masks")
            if reader.camera_model == SPHERE:
                _add_panoramas(batch, reader, options)
            else:
                pycolmap.extract_features("database.db", "photos", batch, pycolmap.CameraMode.SINGLE, reader, options)
            with pycolmap.Database.open("database.db") as database:
                first = database.read_image_with_name(batch[0])
            assert first is not None
            cameras[camera] = first.camera_id
            done += len(batch)
            report(done, len(job["photos"]))


def _reader(photo: dict[str, Any], camera_id: int) -> pycolmap.ImageReaderOptions:
    reader, (width, height) = pycolmap.ImageReaderOptions(existing_camera_id=camera_id), photo["copy_size"]
    reader.camera_model = photo.get("model", reader.camera_model)
    if reader.camera_model != SPHERE and photo["focal"]:
        centre = photo.get("centre") or (width / 2, height / 2)
        reader.camera_params = ",".join(
            map(str, [photo["focal"], *centre, *[0] * (1 + (reader.camera_model == FISHEYE))])
        )
    return reader


def _add_panoramas(names: list[str], reader: pycolmap.ImageReaderOptions, options: Any) -> None:
    def found(name: str) -> tuple[np.ndarray, np.ndarray]:
        usable = _grey(_mask_of(name)) if _mask_of(name).is_file() else None
        return sphere_features(_grey(Path("photos", name)), usable, options.sift.peak_threshold)

    pycolmap.Database.open("database.db").close()
    pycolmap.import_images("database.db", "photos", pycolmap.CameraMode.SINGLE, names, reader)
    with pycolmap.Database.open("database.db") as database, ThreadPoolExecutor(options.num_threads) as pool:
        ids = {name: image.image_id for name in names if (image := database.read_image_with_name(name))}
        names = [name for name in names if not database.exists_descriptors(ids[name])]  # which an earlier try left
        for name, (pixels, descriptors) in zip(names, pool.map(found, names), strict=True):
            with pycolmap.DatabaseTransaction(database):
                database.write_keypoints(ids[name], pixels)
                database.write_descriptors(ids[name], pycolmap.FeatureDescriptors(options.type, descriptors))


def _contrast_threshold(photos: list[Any]) -> float:
    """SIFT's threshold, lowered from COLMAP's default until three photos yield enough features, as dim ones need."""
    bitmaps = []
    for third in range(3):
        path = Path("photos", (photo := photos[(2 * third + 1) * len(photos) // 6])["copy"])
        bitmaps.append(face_pictures(_grey(path))[third] if photo.get("model") == SPHERE else _bitmap(path))
    enough = min(_ENOUGH_FEATURES, bitmaps[0].width * bitmaps[0].height / _PIXELS_PER_FEATURE)
    for threshold in _CONTRAST_THRESHOLDS[:-1]:
        options = pycolmap.FeatureExtractionOptions(use_gpu=False)
        options.sift.peak_threshold = threshold
        extractor = pycolmap.FeatureExtractor.create(options)
        if np.median([len(extractor.extract(bitmap)[0]) for bitmap in bitmaps]) >= enough:
            return threshold
    return _CONTRAST_THRESHOLDS[-1]


def _mask_of(copy: str) -> Path:
    return Path("masks", f"{copy}.png")


def _bitmap(path: Path) -> pycolmap.Bitmap:
    bitmap = pycolmap.Bitmap.read(path, False)
    assert bitmap is not None
    return bitmap


def _grey(path: Path) -> np.ndarray:  # [H, W] uint8
    return np.asarray(_bitmap(path).to_array())
