"""The names of the pinhole faces that a 360 or fisheye photo is trained as, such as pano.jpg/left."""

from collections.abc import Iterable
from typing import Protocol

from splatapp.core.camera import Camera

FACE_NAMES = ("front", "right", "back", "left", "up", "down")


class Named(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def camera(self) -> Camera: ...


def photo_name(view_name: str) -> str:
    """The name of the photo that a view is of. An ordinary photo is its own view."""
    photo, _, face = view_name.rpartition("/")
    return photo if photo and face in FACE_NAMES else view_name


def looks_ahead(view_name: str) -> bool:
    """Whether a view looks the way that its photo's camera was pointed. Each photo has one such view."""
    return view_name in (photo := photo_name(view_name), f"{photo}/{FACE_NAMES[0]}")


def cameras_as_held(views: Iterable[Named]) -> list[Camera]:
    """One for each photo. Only these show which way is up, and what the photographer aimed at."""
    return [view.camera for view in views if looks_ahead(view.name)]
