"""Applies EXIF's eight orientations, and tests whether one size is a rescaling of another."""

from PIL import Image

Size = tuple[int, int]  # width, height
Box = tuple[float, float, float, float]  # left, top, right, bottom

_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_INVERSES = {6: 8, 8: 6}  # the others undo themselves


def apply_orientation(image: Image.Image, orientation: int) -> Image.Image:
    """Rotate or mirror stored pixels so that they are upright."""
    return image.transpose(_TRANSPOSES[orientation]) if orientation in _TRANSPOSES else image


def undo_orientation(image: Image.Image, orientation: int) -> Image.Image:
    """Rotate or mirror upright pixels back to how they were stored."""
    return apply_orientation(image, _INVERSES.get(orientation, orientation))


def oriented_size(size: Size, orientation: int) -> Size:
    return (size[1], size[0]) if orientation >= 5 else size


def oriented_box(box: Box, size: Size, orientation: int) -> Box:
    """Where a region of a stored image of `size` lies once the image is upright."""
    left, top, right, bottom = box
    if orientation in (2, 3, 7, 8):
        left, right = size[0] - right, size[0] - left
    if orientation in (3, 4, 6, 7):
        top, bottom = size[1] - bottom, size[1] - top
    return (top, left, bottom, right) if orientation >= 5 else (left, top, right, bottom)


def stored_box(box: Box, size: Size, orientation: int) -> Box:
    """The inverse of `oriented_box`. `size` is again that of the stored image."""
    return oriented_box(box, oriented_size(size, orientation), _INVERSES.get(orientation, orientation))


def is_rescale(original: Size, size: Size) -> bool:
    """Whether `size` is `original` times one factor, with each side rounded up or down."""
    lowest = max((side - 1) / whole for side, whole in zip(size, original, strict=True))
    highest = min((side + 1) / whole for side, whole in zip(size, original, strict=True))
    return lowest < highest


def is_two_to_one(size: Size) -> bool:
    """Whether a picture has the shape of a whole panorama."""
    return abs(size[0] / size[1] - 2) < 0.02


def orientation_to_apply(policy: str, tag: int, stored: Size, wanted: Size) -> int:
    """The orientation to use under the `exif_rotation` option, given the photo's EXIF `tag` and `stored` size.

    COLMAP poses the pixels as stored, so `auto` follows the tag only if the photo would otherwise not fit `wanted`.
    """
    if policy == "auto":
        return tag if not is_rescale(wanted, stored) and is_rescale(wanted, oriented_size(stored, tag)) else 1
    return tag if policy == "apply" else 1
