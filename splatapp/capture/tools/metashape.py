"""Metashape's cameras.xml."""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser

import numpy as np

from splatapp.capture.images.matching import UnusablePosesError
from splatapp.capture.lens import Lens
from splatapp.capture.pose_formats import PoseFormat
from splatapp.capture.posed import PosedCapture
from splatapp.capture.reconstruction import brown_lens, damaged, sphere_lens
from splatapp.capture.tools.common import (
    Shot,
    capture_of_shots,
    checked_bytes,
    numbers,
    only_file,
    photo_folders,
    start_of,
    with_points_beside,
)
from splatapp.config.options import Config

_FISHEYES = ("fisheye", "equidistant_fisheye")
_EARTH_RADII = (6.3e6, 6.5e6)  # A chunk that is placed this far out is georeferenced, and so in metres.
_EXPORT = "In Metashape, align the photos and choose File, Export, Export Cameras."


class _WithoutEntities(TreeBuilder):
    def doctype(self, name: str, public: str | None, system: str | None) -> None:
        """Entities can be declared only here, and they could expand without limit or read other files."""
        raise ParseError("it has a DOCTYPE, which Metashape does not write")


def _recognises(file: Path) -> bool:
    return file.suffix.lower() == ".xml" and all(tag in start_of(file) for tag in (b"<document", b"<chunk", b"<sensor"))


def read_metashape(root: Path, file: Path, config: Config) -> PosedCapture:
    try:
        (parser := XMLParser(target=_WithoutEntities())).feed(checked_bytes(file))
        chunks = parser.close().findall("chunk")
    except (ParseError, LookupError, ValueError) as error:
        raise damaged(file, f"the XML cannot be read: {error}") from None
    chunk = max(chunks, key=lambda each: len(_aligned(each)), default=Element("chunk"))
    if not (cameras := _aligned(chunk)):
        raise UnusablePosesError(f"{file}: it holds no aligned cameras of Metashape's.\n{_EXPORT}")
    # Each component has coordinates of its own.
    component = Counter(camera.get("component_id") for camera, _ in cameras).most_common(1)[0][0]
    own = (each.find("transform") for each in chunk.iterfind("components/component") if each.get("id") == component)
    to_world, placing = _similarity(file, next((x for x in own if x is not None), chunk.find("transform")))
    sensors, shots = {sensor.get("id"): sensor for sensor in chunk.iterfind("sensors/sensor")}, []
    for camera, label in cameras:
        where = f"{file}, camera {camera.get('id')}"
        if camera.get("component_id") != component:
            continue
        if (sensor := sensors.get(camera.get("sensor_id"))) is None:
            raise damaged(where, f"it uses sensor {camera.get('sensor_id')}, which the file lacks")
        pose = numbers(where, "its transform", camera.findtext("transform", "").split(), 16)
        lens, calibration = _lens(f"{file}, sensor {sensor.get('id')}", sensor)
        matrix = (to_world @ np.reshape(pose, (4, 4)))[:3]
        shots.append(Shot(where, label, matrix, partial(_as_given, lens), [*pose, *placing, *calibration]))
    posed = with_points_beside(capture_of_shots(file, shots, photo_folders(root, config), config), file)
    if others := sum(len(_aligned(each)) for each in chunks) - len(shots):
        text = f"{file}: {others} cameras are in other components or chunks, and are left out. Merge them to use all."
        posed = replace(posed, warnings=(*posed.warnings, text))
    if riding := sum(x.find("transform") is None for x in chunk.iterfind("cameras//camera[@master_id]")):
        text = f"{file}: {riding} cameras of a rig have no pose of their own, and are left out. Export it as COLMAP."
        posed = replace(posed, warnings=(*posed.warnings, text))
    return replace(posed, in_metres=bool(_EARTH_RADII[0] < np.linalg.norm(to_world[:3, 3]) < _EARTH_RADII[1]))


METASHAPE = PoseFormat(
    name="metashape",
    title="Metashape's XML",
    find=partial(only_file, recognises=_recognises),
    read=read_metashape,
    accepts_file=lambda file: file.suffix.lower() == ".xml",
    recognises=_recognises,
    needs_images_folder=True,
    since=2,
)


def _aligned(chunk: Element) -> list[tuple[Element, str]]:
    """With their labels. A group is often named after its photos' folder, which tells equal labels apart."""
    return [
        (camera, f"{parent.get('label', '')}/{camera.get('label', '')}".lstrip("/"))
        for parent in (*chunk.iterfind("cameras"), *chunk.iterfind("cameras/group"))
        for camera in parent.iterfind("camera")
        if camera.find("transform") is not None and camera.get("enabled") not in ("false", "0")
    ]


def _similarity(file: Path, transform: Element | None) -> tuple[np.ndarray, list[float]]:  # [4, 4]
    """From the chunk's coordinates to those that Metashape exports points in, and the numbers that say so."""

    def part(name: str, default: list[float]) -> list[float]:
        text = None if transform is None else transform.findtext(name)
        return numbers(str(file), f"the chunk's {name}", text.split(), len(default)) if text else default

    turn, shift, scale = part("rotation", np.eye(3).ravel().tolist()), part("translation", [0] * 3), part("scale", [1])
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([scale[0] * np.reshape(turn, (3, 3)), shift])
    return matrix, turn + shift + scale


def _lens(where: str, sensor: Element) -> tuple[Lens, list[float]]:
    kind, calibrations = sensor.get("type", "frame"), sensor.findall("calibration")
    calibration = max(calibrations, key=lambda each: each.get("class") == "adjusted", default=Element("calibration"))
    resolution = next((x for x in (calibration.find("resolution"), sensor.find("resolution")) if x is not None), sensor)
    read = numbers(where, "its resolution", [resolution.get("width"), resolution.get("height")], 2)
    width, height = round(read[0]), round(read[1])

    def value(name: str) -> float:
        read.extend(numbers(where, name, [calibration.findtext(name, "0")], 1))
        return read[-1]

    if kind == "spherical":
        return sphere_lens(where, width, height), read
    if kind not in ("frame", *_FISHEYES) or value("p3") or value("p4"):
        what = "the terms p3 and p4 are" if kind in ("frame", *_FISHEYES) else f"the camera type {kind[:40]} is"
        raise UnusablePosesError(
            f"{where}: {what} not supported.\nIn Metashape, export the cameras in COLMAP's format."
        )
    radial, tangential = [value(f"k{order}") for order in range(1, 5)], (value("p1"), value("p2"))
    if calibration.find("fx") is not None:  # Early versions of PhotoScan wrote OpenCV's model.
        k, skew = [value("fx"), value("fy"), value("cx"), value("cy")], value("skew")
    else:
        k = [value("f") + value("b1"), value("f"), width / 2 + value("cx"), height / 2 + value("cy")]
        skew, tangential = value("b2"), tangential[::-1]
    return brown_lens(where, (width, height), k, radial, tangential, skew=skew, fisheye=kind in _FISHEYES), read


def _as_given(lens: Lens, photo: Path) -> Lens:
    return lens
