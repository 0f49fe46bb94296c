"""The options that say which photos a run has, and how it uses them."""

from pathlib import Path
from typing import Literal

from pydantic import field_validator

from splatapp.config.groups.base import OnResume, OptionGroup, option
from splatapp.config.value_types import Number, Whole


class CaptureOptions(OptionGroup):
    """These say where the photos and their poses come from, and how they are read."""

    heading = "The capture"

    capture: Path | None = option(
        None,
        "The path of the capture to train on: a folder of photos, with or without poses, a video, a folder of videos, "
        "or a zip of one of these.",
        on_resume=OnResume.FREE,  # a fingerprint of its content is checked instead
    )
    images: str | None = option(
        None,
        "The folder inside the capture that holds the photos, such as `images_4`. If unset, it is `images`, or "
        "failing that another usual place, such as the `images_N` with the largest photos.",
        min_length=1,
    )
    masks: Literal["ignore", "empty", "off"] = option(
        "ignore",
        "What the black pixels of a photo's mask mean: `ignore` leaves them out of training and scores, `empty` "
        "trains them as empty space, and `off` reads no masks.",
    )
    common_mask: Path | None = option(
        None,
        "One mask for every photo or frame, as well as any of its own: for an operator or a mount that is always in "
        "the same part of the picture.",
        on_resume=OnResume.FREE,  # it is in the capture's fingerprint
    )
    tripod: Number = option(
        0.0, "The angle from straight down, in degrees, within which a 360 photo is left out.", ge=0, le=80
    )
    lens: Literal["auto", "ordinary", "fisheye", "360"] = option(
        "auto",
        "The kind of lens, for photos or video without poses: `ordinary`, `fisheye`, or `360` for equirectangular "
        "panoramas. `auto` goes by their tags and pixels, and tries a fisheye if an ordinary lens fits badly.",
    )
    exif_rotation: Literal["auto", "apply", "ignore"] = option(
        "auto",
        "Whether to turn a photo by its EXIF orientation tag: `apply` does, `ignore` does not, and `auto` does if "
        "the photo has no pose yet or fits its camera's width and height only when turned.",
    )
    frames: Whole | None = option(
        None,
        "The number of frames to take from a video, or from several in all. If unset, it is three for each "
        "second, from 60 to 300 in all.",
        ge=3,
        le=100_000,
    )
    matching: Literal["auto", "exhaustive", "sequential"] = option(
        "auto",
        "Which pairs of photos are matched to recover poses: `exhaustive` matches every pair, `sequential` matches "
        "each photo with those that follow it by name and those that look most like it, and `auto` is exhaustive "
        "for up to 60 photos and sequential for more or for a video.",
    )
    capture_rules: Whole = option(
        2,
        "How a capture is read. A run of the first release has 1, and so keeps its photos and cameras: fisheyes are "
        "cropped, colour is not converted, and only COLMAP's and transforms.json's poses are read.",
        ge=1,
        le=2,
    )

    @field_validator("lens", mode="before")
    @classmethod
    def _as_word(cls, value: object) -> object:
        return "360" if value == 360 else value  # YAML reads it as a number


class PhotoOptions(OptionGroup):
    """These set the size of the photos, and how the model is scored on those that are held out of training."""

    heading = "Photo size and scoring"

    downscale: Number | None = option(
        None,
        "The factor by which each photo's width and height are divided. If unset, it brings the median photo to at "
        "most 0.6 megapixels on a CPU or 2.1 on a GPU, a limit that `preset` scales.",
        ge=1,
        on_resume=OnResume.HIGHER,
    )
    holdout: Whole | None = option(
        None,
        "With a value of K, every K-th photo by name is held out of training and used for scores; 0 trains on all. "
        "If unset, the capture's own split is used, or else the lowest multiple of 8 that holds out at most 50 photos.",
        ge=0,
    )
    background: Literal["white", "black"] = option(
        "white", "The colour, `white` or `black`, put behind a transparent photo and its render when they are scored."
    )
