"""The child process that runs one stage of COLMAP: `python -m splatapp.capture.sfm.worker STAGE FOLDER`.

pycolmap takes over signals, can abort, and brings an OpenMP that clashes with torch's, so it gets a process of its
own. The folder holds job.json, and each stage leaves its results there.
"""

import json
import os
import shutil
import sys
import threading
import zlib  # noqa: F401  (if loaded after pycolmap, it binds to pycolmap's own copy and crashes)
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pycolmap

from splatapp.capture.sfm.pairs import choose_pairs
from splatapp.capture.sfm.vetting import unreliable_cameras

_PAIRS_PER_BLOCK = 100
_CONTRAST_THRESHOLDS = (1 / 150, 1 / 300, 1 / 600)
_ENOUGH_FEATURES, _PIXELS_PER_FEATURE = 1500, 200

Job = dict[str, Any]


def _report(done: int, total: int) -> None:
    print(f"\nprogress {done} {total}", flush=True)  # noqa: T201


def find_features(job: Job) -> None:
    options = pycolmap.FeatureExtractionOptions(num_threads=job["feature_threads"])
    options.sift.peak_threshold = _contrast_threshold(job["photos"])
    groups = defaultdict(list)
    for photo in job["photos"]:
        groups[photo["camera"], Path("masks", f"{photo['copy']}.png").is_file()].append(photo)
    done, batch_size = 0, 4 * job["feature_threads"]
    cameras: dict[str, int] = {}
    for (camera, masked), photos in groups.items():
        for start in range(0, len(photos), batch_size):
            batch = [photo["copy"] for photo in photos[start : start + batch_size]]
            reader = pycolmap.ImageReaderOptions(existing_camera_id=cameras.get(camera, -1))
            if masked:
                reader.mask_path = Path("masks")
            if focal := photos[0]["focal"]:
                width, height = photos[0]["copy_size"]
                reader.camera_params = f"{focal},{width / 2},{height / 2},0"
            pycolmap.extract_features("database.db", "photos", batch, pycolmap.CameraMode.SINGLE, reader, options)
            with pycolmap.Database.open("database.db") as database:
                first = database.read_image_with_name(batch[0])
            assert first is not None
            cameras[camera] = first.camera_id
            done += len(batch)
            _report(done, len(job["photos"]))


def _contrast_threshold(photos: list[Any]) -> float:
    """SIFT's threshold, lowered from COLMAP's default until three photos yield enough features, as dim ones need."""
    probes = [photos[(2 * third + 1) * len(photos) // 6] for third in range(3)]
    bitmaps = [pycolmap.Bitmap.read(Path("photos", photo["copy"]), False) for photo in probes]
    enough = min(_ENOUGH_FEATURES, np.prod(probes[0]["copy_size"]) / _PIXELS_PER_FEATURE)
    for threshold in _CONTRAST_THRESHOLDS[:-1]:
        options = pycolmap.FeatureExtractionOptions(use_gpu=False)
        options.sift.peak_threshold = threshold
        extractor = pycolmap.FeatureExtractor.create(options)
        if np.median([len(extractor.extract(bitmap)[0]) for bitmap in bitmaps if bitmap]) >= enough:
            return threshold
    return _CONTRAST_THRESHOLDS[-1]


def match_features(job: Job) -> None:
    names = [photo["copy"] for photo in job["photos"]]
    with pycolmap.Database.open("database.db") as database:
        ids = {image.name: image.image_id for image in database.read_all_images()}

        def descriptors(number: int) -> np.ndarray:
            return np.array(database.read_descriptors(ids[names[number]]).data).reshape(-1, 128)

        pairs = choose_pairs(job["matching"], len(names), job["similar_photos"], descriptors)
    Path("pairs.txt").write_text("".join(f"{names[first]} {names[second]}\n" for first, second in pairs))
    verification = pycolmap.TwoViewGeometryOptions()
    verification.ransac.random_seed = 0
    pycolmap.match_image_pairs(
        "database.db",
        pycolmap.FeatureMatchingOptions(num_threads=job["threads"]),
        pycolmap.ImportedPairingOptions(block_size=_PAIRS_PER_BLOCK, match_list_path=Path("pairs.txt")),
        verification,
    )


def map_globally(job: Job) -> None:
    shutil.copyfile("database.db", "calibrated.db")  # calibration rewrites the matches, which the fallback needs
    if not all(photo["focal"] for photo in job["photos"]):
        # By default this discards every pair with few or noisy matches, which a soft subject cannot spare. So a
        # pair is held only to what it was verified with.
        verified = pycolmap.TwoViewGeometryOptions()
        calibration = pycolmap.ViewGraphCalibrationOptions(random_seed=0, max_calibration_error=1e3)
        calibration.relpose_max_error = verified.ransac.max_error
        calibration.relpose_min_num_inliers = verified.min_num_inliers
        pycolmap.calibrate_view_graph("calibrated.db", calibration)
    options = pycolmap.GlobalPipelineOptions(num_threads=job["threads"], random_seed=0)
    _keep_largest(job, pycolmap.global_mapping("calibrated.db", "photos", _emptied("pieces"), options), "global")


def map_incrementally(job: Job) -> None:
    options = pycolmap.IncrementalPipelineOptions(num_threads=job["threads"], random_seed=0, min_model_size=3)
    models = pycolmap.incremental_mapping("database.db", "photos", _emptied("pieces"), options)
    _keep_largest(job, models, "incremental")


def _keep_largest(job: Job, models: dict[int, pycolmap.Reconstruction], stage: str) -> None:
    """Write the largest model with the photos' own names and sizes, and write why each other photo is not in it."""
    folder, photos = _emptied(stage), {photo["copy"]: photo for photo in job["photos"]}
    left_out = dict.fromkeys(photos, "it could not be matched to the others")
    pieces = sorted(models.values(), key=lambda model: -model.num_reg_images())
    for piece in pieces[1:]:
        reason = f"it is in a separate group of {piece.num_reg_images()} photos"
        left_out |= {piece.image(number).name: reason for number in piece.reg_image_ids()}
    if pieces:
        model = pieces[0]
        left_out |= _drop_unreliable(model)
        model.extract_colors_for_all_images("photos")
        for number in model.reg_image_ids():
            del left_out[model.image(number).name]
        _restore_names_and_sizes(model, photos)
        model.write_binary(folder)
    named = {photos[copy]["name"]: reason for copy, reason in left_out.items()}
    Path(f"{stage}.json").write_text(json.dumps(named))


def _drop_unreliable(model: pycolmap.Reconstruction) -> dict[str, str]:
    images = [model.image(number) for number in sorted(model.reg_image_ids())]
    positions = np.array([image.projection_center() for image in images])
    depths = np.zeros(len(images))
    for number, image in enumerate(images):
        if seen := [model.point3D(point.point3D_id).xyz for point in image.get_observation_points2D()[::4]]:
            depths[number] = np.median(np.linalg.norm(np.array(seen) - positions[number], axis=1))
    reasons = unreliable_cameras(positions, np.array([image.num_points3D for image in images]), depths)
    for number in reasons:
        model.deregister_frame(images[number].frame_id)
    return {images[number].name: reason for number, reason in reasons.items()}


def _restore_names_and_sizes(model: pycolmap.Reconstruction, photos: dict[str, Any]) -> None:
    for number in model.reg_image_ids():
        image = model.image(number)
        photo = photos[image.name]
        image.name = photo["name"]
        if photo["size"] != photo["copy_size"]:
            model.camera(image.camera_id).rescale(*photo["size"])
            scale = np.divide(photo["size"], photo["copy_size"])
            for point in image.points2D:
                point.xy = point.xy * scale


def _emptied(name: str) -> Path:
    shutil.rmtree(name, ignore_errors=True)
    Path(name).mkdir()
    return Path(name)


def _end_with_parent() -> None:
    os.read(0, 1)  # returns when the parent's end of the pipe closes, however it died
    os._exit(1)


STAGES = {
    "features": find_features,
    "matches": match_features,
    "global": map_globally,
    "incremental": map_incrementally,
}

if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.chdir(sys.argv[2])  # so that COLMAP sees only short ASCII paths
    STAGES[sys.argv[1]](json.loads(Path("job.json").read_text()))
