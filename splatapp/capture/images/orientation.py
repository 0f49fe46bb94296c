"""EXIF's eight orientations, and whether two sizes are one picture at two scales."""

from PIL import Image

Size = tuple[int, int]  # width, height
Box = tuple[float, float, float, float]  # left, top, right, bottom

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_INVERSES = {6: 8, 8: 6}  # the others undo themselves


def turned(image: Image.Image, orientation: int) -> Image.Image:
    """From stored to upright."""
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def unturned(image: Image.Image, orientation: int) -> Image.Image:
    return turned(image, _INVERSES.get(orientation, orientation))


def turned_size(size: Size, orientation: int) -> Size:
    return (size[1], size[0]) if orientation >= 5 else size


def turned_box(box: Box, size: Size, orientation: int) -> Box:
    """Where a region of a stored image of `size` lies once the image is upright."""
    left, top, right, bottom = box
    if orientation in (2, 3, 7, 8):
        left, right = size[0] - right, size[0] - left
    if orientation in (3, 4, 6, 7):
        top, bottom = size[1] - bottom, size[1] - top
    return (top, left, bottom, right) if orientation >= 5 else (left, top, right, bottom)


def is_rescale(original: Size, size: Size) -> bool:
    """Whether one factor gives both sides, each rounded up or down."""
    lowest = max((side - 1) / whole for side, whole in zip(size, original, strict=True))
    highest = min((side + 1) / whole for side, whole in zip(size, original, strict=True))
    return lowest < highest


def orientation_to_apply(policy: str, tag: int, stored: Size, wanted: Size) -> int:
    """`auto` follows the tag only if that alone gives the wanted shape: COLMAP poses the pixels as stored."""
    if policy == "auto":
        return tag if not is_rescale(wanted, stored) and is_rescale(wanted, turned_size(stored, tag)) else 1
    return tag if policy == "apply" else 1
