"""Converts colour to sRGB: from a photo's profile, and from the HDR and wide-gamut signals of phones."""

import io
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
from PIL import Image, ImageCms

Conversion = Callable[[Image.Image], Image.Image]  # gives RGB

# Transfers and primaries are numbered as in ITU-T H.273, which has no number for Adobe RGB.
PQ, HLG, BT2020, DISPLAY_P3, ADOBE = 16, 18, 9, 12, -1
_SRGB_PRIMARIES = ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06))
_PRIMARIES = {
    BT2020: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),
    DISPLAY_P3: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),
    ADOBE: ((0.64, 0.33), (0.21, 0.71), (0.15, 0.06)),
}
_D65 = (0.3127, 0.3290)
_WHITE_NITS, _HLG_NITS, _HLG_GAMMA = 203.0, 1000.0, 1.2  # BT.2408's reference white, on BT.2100's reference screen
_KNEE = 0.75  # of white. All that is brighter is rolled off into the rest of the range.
_STEPS, _BAND_PIXELS = 16_383, 1 << 15
_MODES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}


def srgb_of_linear(light: np.ndarray) -> np.ndarray:
    return np.where(light > 0.0031308, 1.055 * light ** (1 / 2.4) - 0.055, 12.92 * light)


def differs_from_srgb(transfer: int, primaries: int) -> bool:
    return transfer in (PQ, HLG) or primaries in _PRIMARIES


def to_srgb(signal: np.ndarray, transfer: int, primaries: int) -> Image.Image:  # [H, W, 3] uint8 or uint16
    """HDR is tone-mapped by one fixed curve, so that a surface has the same colour in every frame."""
    is_hdr, peak = transfer in (PQ, HLG), int(np.iinfo(signal.dtype).max)
    to_xyz = _to_xyz(_PRIMARIES.get(primaries, _PRIMARIES[BT2020] if is_hdr and primaries != 1 else _SRGB_PRIMARIES))
    matrix = np.linalg.solve(_to_xyz(_SRGB_PRIMARIES), to_xyz).T.astype(np.float32)
    lights = _light(np.arange(peak + 1) / peak, transfer).astype(np.float32)
    levels = np.rint(255 * srgb_of_linear(np.arange(_STEPS + 1) / _STEPS)).astype(np.uint8)
    pixels, luminances = signal.reshape(-1, 3), to_xyz[1].astype(np.float32)
    result = np.empty(pixels.shape, np.uint8)
    for start in range(0, len(pixels), _BAND_PIXELS):
        light = lights[pixels[start : start + _BAND_PIXELS]]
        if transfer == HLG:
            light *= (_HLG_NITS / _WHITE_NITS * (light @ luminances) ** (_HLG_GAMMA - 1))[:, None]
        light = light @ matrix
        if is_hdr:  # All three channels are scaled alike, which keeps the hue.
            excess = (np.maximum(np.maximum(light[:, 0], light[:, 1]), light[:, 2]) - _KNEE).clip(min=0)
            light *= ((_KNEE + excess / (1 + excess / (1 - _KNEE))) / (_KNEE + excess))[:, None]
        result[start : start + _BAND_PIXELS] = levels[(light.clip(0, 1) * _STEPS + 0.5).astype(np.uint16)]
    return Image.fromarray(result.reshape(signal.shape))


def signal_conversion(transfer: int, primaries: int) -> Conversion | None:
    if not differs_from_srgb(transfer, primaries):
        return None
    return lambda image: to_srgb(np.asarray(image.convert("RGB")), transfer, primaries)


@lru_cache(16)
def profile_conversion(icc: bytes, mode: str) -> Conversion | None:
    """None if it changes nothing, or is not for pixels of this `mode`. A damaged profile is a ValueError."""
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(icc))
        own = _MODES.get(profile.profile.xcolor_space)
        if own is None or (own == "CMYK") != (mode == "CMYK") or (own == "L" and mode == "RGB"):
            return None
        transform = ImageCms.buildTransform(profile, ImageCms.createProfile("sRGB"), own, "RGB")
    except (OSError, ImageCms.PyCMSError) as error:
        raise ValueError(str(error)) from None
    convert = partial(_transformed, transform, own)
    probe = Image.fromarray((51 * np.indices((6, 6, 6)).reshape(3, 1, -1).T).astype(np.uint8)).convert(own)
    change = np.asarray(convert(probe), int) - np.asarray(probe.convert("RGB"))
    return convert if np.abs(change).mean() > 1 else None  # The many sRGB profiles differ by rounding.


def _transformed(transform: ImageCms.ImageCmsTransform, mode: str, image: Image.Image) -> Image.Image:
    result = transform.apply(image.convert(mode))
    result.info.pop("icc_profile", None)
    return result


def _light(signal: np.ndarray, transfer: int) -> np.ndarray:
    """Linear light, with white at 1. For HLG it is the scene's light, with the peak at 1."""
    if transfer == HLG:
        return np.where(signal > 0.5, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12, signal**2 / 3)
    if transfer == PQ:
        root = signal ** (32 / 2523)
        return (
            10_000 / _WHITE_NITS * ((root - 107 / 128).clip(min=0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)
        )
    if transfer == ADOBE:
        return signal ** (563 / 256)
    return np.where(signal > 0.04045, ((signal + 0.055) / 1.055) ** 2.4, signal / 12.92)


def _to_xyz(primaries: tuple[tuple[float, float], ...]) -> np.ndarray:  # [3, 3]
    *colors, white = ((x / y, 1.0, (1 - x - y) / y) for x, y in (*primaries, _D65))
    return np.transpose(colors) * np.linalg.solve(np.transpose(colors), white)
