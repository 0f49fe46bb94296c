"""The options for the shape of the result: solid surfaces, known depths, and the subject alone."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator

from splatapp.config.groups.base import OnResume, OptionGroup, option
from splatapp.config.subject import check_subject
from splatapp.config.value_types import Number


class GeometryOptions(OptionGroup):
    """These give a shape that can be meshed and measured."""

    heading = "Surfaces and the subject"

    opaque: bool | None = option(
        None,
        "Train opaque photos against random backgrounds, so that the model cannot leave them see-through. If unset, it "
        "is on when `strategy` is `default` and there is no `loss` of your own.",
    )
    surfaces: bool = option(False, "Train thin, solid surfaces whose normals agree with their depth.")
    spread_weight: Number = option(0.005, "With `surfaces`, the weight of the spread of depth along each ray.", ge=0)
    normal_weight: Number = option(
        0.1, "With `surfaces`, the weight of the angle between the Gaussians' normals and those of the depth.", ge=0
    )
    depth_from: Literal["maps", "init", "points", "off"] | None = option(
        None,
        "The known depths that training follows: the capture's depth `maps`, the point cloud given as `init`, or the "
        "capture's SfM `points`. If unset, it is maps if there are any, and with `surfaces` the first there is.",
    )
    depth_weight: Number = option(0.6, "The weight of the relative error against those depths.", ge=0)
    isolate: bool = option(False, "Find the subject, make masks of it, and train it alone, in empty space.")
    subject: Annotated[str, AfterValidator(check_subject)] | None = option(
        None,
        "With `isolate`, which thing is meant: `PHOTO:X,Y` is a pixel on it, `PHOTO:X0,Y0,X1,Y1` a rectangle round it, "
        "and `X0,Y0,Z0,X1,Y1,Z1` a box in the capture's coordinates. If unset, it is what the photos aim at.",
    )
    segmenter: Path | None = option(
        None,
        "A folder with the files of the SAM 2 model that `isolate` uses. If unset, `facebook/sam2.1-hiera-tiny` is "
        "downloaded on first use.",
        on_resume=OnResume.FREE,
    )
