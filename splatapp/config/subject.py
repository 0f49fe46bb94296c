"""The spellings of the `subject` option."""

import math
from typing import NamedTuple


class Choice(NamedTuple):
    photo: str | None  # None for a box in the capture's coordinates
    numbers: tuple[float, ...]  # a pixel, or the lowest corner and then the highest


def parse_subject(text: str) -> Choice:
    """Raises ValueError, as pydantic expects."""
    photo, colon, listed = text.rpartition(":")
    try:
        numbers = tuple(map(float, listed.split(",")))
    except ValueError:
        numbers = ()
    if len(numbers) not in ((2, 4) if colon else (6,)) or not all(map(math.isfinite, numbers)) or (colon and not photo):
        raise ValueError("it should be PHOTO:X,Y or PHOTO:X0,Y0,X1,Y1 in pixels, or a box X0,Y0,Z0,X1,Y1,Z1")
    half = len(numbers) // 2
    if half > 1 and any(low >= high for low, high in zip(numbers[:half], numbers[half:], strict=True)):
        raise ValueError("the box is empty. Give its lowest corner, then its highest")
    return Choice(photo or None, numbers)


def check_subject(text: str) -> str:
    parse_subject(text)
    return text
