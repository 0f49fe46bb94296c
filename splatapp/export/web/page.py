"""The web page that shows an upright scene: PlayCanvas's viewer, with our opening view and camera path."""

import base64
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from splatapp.core.camera import Camera
from splatapp.core.errors import InputError
from splatapp.core.framing import frame_model, lone_object
from splatapp.core.model import Model
from splatapp.export.chunks import Chunks
from splatapp.export.paths.keyframes import through_keyframes
from splatapp.export.paths.orbit import orbit
from splatapp.export.paths.path import video_lens
from splatapp.export.saved.levelling import opening_camera
from splatapp.formats.sog.writer import encode_sog_chunks
from splatapp.runs.edits import Edits
from splatapp.system.templates import templates

_VIEWER = Path(__file__).parent / "supersplat-viewer"
_TURNED = np.array([-1.0, -1.0, 1.0])  # The viewer shows a file turned half a turn about z.
_LARGEST_SCENE = 350_000_000  # bytes: in base64, a larger one is past a browser's longest string
_POSES_PER_KEYFRAME = 10
_EFFECTS: dict[str, dict[str, Any]] = {
    "sharpness": {"amount": 0},
    "bloom": {"intensity": 0, "blurLevel": 2},
    "grading": {"brightness": 1, "contrast": 1, "saturation": 1, "tint": [1, 1, 1]},
    "vignette": {"intensity": 0, "inner": 0.3, "outer": 0.75, "curvature": 1},
    "fringing": {"intensity": 0},
}


@dataclass(frozen=True)
class Flight:
    cameras: list[Camera]  # at equal steps of time
    seconds: float
    loops: bool


@dataclass(frozen=True)
class Staging:
    title: str
    flight: Flight | None = None  # in the model's coordinates
    on_earth: np.ndarray | None = None  # [4, 4] where 3D Tiles are placed


def saved_flight(model: Model, edits: Edits) -> Flight | None:
    if len(edits.keyframes) < 2:
        return None
    path, lens = through_keyframes(model, edits), video_lens(model, 2, 2)
    return Flight(path.cameras(lens, _POSES_PER_KEYFRAME * len(edits.keyframes)), path.seconds, path.loops)


def encode_page(chunks: Chunks, staging: Staging) -> Iterator[bytes]:
    """One file, with the scene inside it."""
    scene = b"".join(encode_sog_chunks(chunks.sample, chunks.reported("Compressing"), chunks.count))
    if len(scene) > _LARGEST_SCENE:
        raise InputError(f"the scene is {len(scene) // 10**6} MB, and a browser opens 350 in one page. Use --max-size.")
    yield page(chunks.sample, staging, "scene.sog", base64.b64encode(scene).decode())


def page(model: Model, staging: Staging, name: str, content: str = "") -> bytes:
    """Without `content` in base64, the page fetches the scene called `name` from beside itself."""
    script, style, *notices = (
        (_VIEWER / file).read_text(encoding="utf-8")
        for file in ("index.js", "index.css", "LICENSE", "THIRD_PARTY_NOTICES.md")
    )
    options = {"contentFilename": name, "aa": model.antialiased, "settings": _settings(model, staging.flight)}
    parts = {"script": script, "style": style, "notices": "\n\n".join(notices), "content": content}
    return (
        templates(__package__)
        .get_template("page.html")
        .render(title=staging.title, options=options, **parts)
        .encode(errors="replace")
    )


def _settings(model: Model, flight: Flight | None) -> dict[str, Any]:
    framing = frame_model(model)
    opening = flight.cameras[0] if flight else None if lone_object(model) else opening_camera(model.views, framing)

    def pose(camera: Camera) -> dict[str, Any]:
        """`fov` is across the shorter side."""
        forward = camera.viewmat[2, :3]
        if abs(forward[1]) > 0.99:  # Straight down has no heading, so it leans a little towards the top of the photo.
            forward = forward - 0.05 * np.sign(forward[1]) * camera.viewmat[1, :3]
        target = camera.position + max((framing.centre - camera.position) @ forward, framing.radius / 4) * forward
        fov = math.degrees(2 * math.atan(min(camera.width / camera.fx, camera.height / camera.fy) / 2))
        return {"position": (camera.position * _TURNED).tolist(), "target": (target * _TURNED).tolist(), "fov": fov}

    tracks = []
    if flight:
        poses = [pose(camera) for camera in flight.cameras]
        times = np.linspace(0, flight.seconds, len(poses), endpoint=not flight.loops).tolist()
        values = {key: np.ravel([each[key] for each in poses]).tolist() for key in poses[0]}
        track = {"name": "path", "duration": flight.seconds, "frameRate": 1, "interpolation": "spline", "smoothness": 1}
        tracks = [
            track
            | {"loopMode": "repeat" if flight.loops else "pingpong", "keyframes": {"times": times, "values": values}}
        ]
    return {
        "version": 2,
        "tonemapping": "none",
        "highPrecisionRendering": False,
        "background": {"color": [0, 0, 0]},
        "postEffectSettings": {name: {"enabled": False, **values} for name, values in _EFFECTS.items()},
        "cameras": [{"initial": pose(opening or orbit(model).cameras(video_lens(model), 1)[0])}],
        "animTracks": tracks,
        "annotations": [],
        "startMode": "animTrack" if flight else "default",
    }
