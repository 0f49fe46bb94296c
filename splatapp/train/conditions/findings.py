"""What was found in a capture's photos, and the options that follow from it."""

from typing import NamedTuple

from splatapp.config.options import Config
from splatapp.config.resolved import ResolvedConfig

_LEAST_STOPS = 0.17  # gloss and stereo's mistakes give photos with a fixed exposure up to about 0.12
_LEAST_SKY_SHARE = 0.15


class Conditions(NamedTuple):
    stops: float  # by how much, typically, two photos of one surface differ in a channel's exposure
    exif_response: float  # the logarithm of a photo's gain for each unit of that of its EXIF exposure
    sky_share: float  # of the photos that show sky

    @property
    def light_varies(self) -> bool:
        return self.stops >= _LEAST_STOPS

    @property
    def has_sky(self) -> bool:
        return self.sky_share >= _LEAST_SKY_SHARE


def depends_on_photos(config: Config) -> bool:
    """Whether a new run needs its `Conditions`. One that learns exposure does, to know how far to trust EXIF."""
    return config.exposure is not False or (config.sky is None and config.strategy == "default")


def settled(config: ResolvedConfig, found: Conditions | None, has_faces: bool = False) -> ResolvedConfig:
    """With a value for each `AUTOMATIC` option. Other strategies are left as their authors meant them."""

    def given(value: bool | None, otherwise: bool) -> bool:
        return otherwise if value is None else value

    is_ours = config.strategy == "default"
    exposure = given(config.exposure, found is not None and found.light_varies)
    sky = given(config.sky, found is not None and found.has_sky and is_ours and not config.isolate)
    following = {
        "vignetting": given(config.vignetting, exposure and not has_faces),  # a face does not darken at its own edges
        "remove_floaters": given(config.remove_floaters, is_ours and (sky or exposure)),
        "opaque": given(config.opaque, is_ours and config.loss is None),
    }
    return config.model_copy(update={"exposure": exposure, "sky": sky} | following)
