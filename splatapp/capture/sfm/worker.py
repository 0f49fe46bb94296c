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
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pycolmap

from splatapp.capture.sfm.features import Job, find_features
from splatapp.capture.sfm.lenses import FISHEYE, SPHERE, Fit
from splatapp.capture.sfm.pairs import choose_pairs
from splatapp.capture.sfm.vetting import unreliable_cameras

_PAIRS_PER_BLOCK = 100

Models = dict[int, pycolmap.Reconstruction]


def _report(done: int, total: int) -> None:
    print(f"\nprogress {done} {total}", flush=True)  # noqa: T201


def match_features(job: Job) -> None:
    names = [photo["copy"] for photo in job["photos"]]
    with pycolmap.Database.open("database.db") as database:
        ids = {image.name: image.image_id for image in database.read_all_images()}

        def descriptors(number: int) -> np.ndarray:
            return np.array(database.read_descriptors(ids[names[number]]).data).reshape(-1, 128)

        pairs = choose_pairs(job["matching"], len(names), job["similar_photos"], descriptors)
    Path("pairs.txt").write_text("".join(f"{names[first]} {names[second]}\n" for first, second in pairs))
    _match("database.db", job)


def change_lenses(job: Job) -> None:
    """Makes a second database, with the cameras of lenses.json. The matches are kept, and only checked again."""
    shutil.copyfile("database.db", "changing.db")
    with pycolmap.Database.open("changing.db") as database:
        for key, (model, width, height, params) in json.loads(Path("lenses.json").read_text()).items():
            camera = pycolmap.Camera(camera_id=int(key), model=model, width=width, height=height, params=params)
            camera.has_prior_focal_length = model == FISHEYE
            database.update_camera(camera)
        database.clear_two_view_geometries()
    _match("changing.db", job)
    Path("changing.db").replace("again.db")


def _match(database: str, job: Job) -> None:
    verification = pycolmap.TwoViewGeometryOptions()
    verification.ransac.random_seed = 0
    pycolmap.match_image_pairs(
        database,
        pycolmap.FeatureMatchingOptions(num_threads=job["threads"]),
        pycolmap.ImportedPairingOptions(block_size=_PAIRS_PER_BLOCK, match_list_path=Path("pairs.txt")),
        verification,
    )


def map_globally(job: Job, database: str) -> Models:
    shutil.copyfile(database, "calibrated.db")  # calibration rewrites the matches, which the fallback needs
    if not all(x.has_prior_focal_length or x.model.name == SPHERE for x in _cameras_in(database)):
        # By default this discards every pair with few or noisy matches, which a soft subject cannot spare. So a
        # pair is held only to what it was verified with.
        verified = pycolmap.TwoViewGeometryOptions()
        calibration = pycolmap.ViewGraphCalibrationOptions(random_seed=0, max_calibration_error=1e3)
        calibration.relpose_max_error = verified.ransac.max_error
        calibration.relpose_min_num_inliers = verified.min_num_inliers
        pycolmap.calibrate_view_graph("calibrated.db", calibration)
    options = pycolmap.GlobalPipelineOptions(num_threads=job["threads"], random_seed=0)
    return pycolmap.global_mapping("calibrated.db", "photos", _emptied("pieces"), options)


def map_incrementally(job: Job, database: str) -> Models:
    options = pycolmap.IncrementalPipelineOptions(num_threads=job["threads"], random_seed=0, min_model_size=3)
    return pycolmap.incremental_mapping(database, "photos", _emptied("pieces"), options)


def _cameras_in(path: str) -> list[pycolmap.Camera]:
    with pycolmap.Database.open(path) as database:
        return database.read_all_cameras()


def _fits(cameras: Iterable[pycolmap.Camera]) -> dict[int, Fit]:
    return {x.camera_id: Fit(x.model.name, x.width, x.height, x.params.tolist()) for x in cameras}


def _keep_largest(stage: str, mapper: Callable[[Job, str], Models], database: str, job: Job) -> None:
    """Writes the largest model with the photos' own names and sizes, how it fits, and why the others are not in it."""
    models, observations, fitted = mapper(job, database), 0, {}
    folder, photos = _emptied(stage), {photo["copy"]: photo for photo in job["photos"]}
    left_out = dict.fromkeys(photos, "it could not be matched to the others")
    pieces = sorted(models.values(), key=lambda model: -model.num_reg_images())
    for piece in pieces[1:]:
        reason = f"it is in a separate group of {piece.num_reg_images()} photos"
        left_out |= {piece.image(number).name: reason for number in piece.reg_image_ids()}
    if pieces:
        model = pieces[0]
        left_out |= _drop_unreliable(model)
        observations, fitted = model.compute_num_observations(), _fits(model.cameras.values())
        model.extract_colors_for_all_images("photos")
        for number in model.reg_image_ids():
            del left_out[model.image(number).name]
        _restore_names_and_sizes(model, photos)
        model.write_binary(folder)
    named = {photos[copy]["name"]: reason for copy, reason in left_out.items()}
    Path(f"{stage}.fit").write_text(json.dumps([observations, _fits(_cameras_in(database)), fitted]))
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


STAGES: dict[str, Callable[[Job], None]] = {
    "features": partial(find_features, report=_report),
    "matches": match_features,
    "lenses": change_lenses,
}
for attempt, file in (("", "database.db"), ("again-", "again.db")):
    for stage, run in ((f"{attempt}global", map_globally), (f"{attempt}incremental", map_incrementally)):
        STAGES[stage] = partial(_keep_largest, stage, run, file)

if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.chdir(sys.argv[2])  # so that COLMAP sees only short ASCII paths
    STAGES[sys.argv[1]](json.loads(Path("job.json").read_text()))
