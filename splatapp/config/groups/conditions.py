"""The options for what goes wrong outside a studio: changing light, sky, things that move, and floaters."""

from splatapp.config.groups.base import OptionGroup, option

# A new run settles those that are unset.
AUTOMATIC = ("exposure", "vignetting", "sky", "remove_floaters", "opaque", "depth_from")


class ConditionOptions(OptionGroup):
    """A new run looks at a few photos to settle those that are unset, and says what it found in its plan."""

    heading = "Light, sky and moving things"

    exposure: bool | None = option(
        None,
        "Learn each training photo's exposure, white balance and tone curve, and predict those of held-out photos. "
        "If unset, it is on when photos of the same surfaces differ in brightness or colour.",
    )
    vignetting: bool | None = option(
        None, "Learn how each camera's pictures darken towards their corners. If unset, it follows `exposure`."
    )
    bilateral_grid: bool = option(
        False,
        "Learn gains that vary over each training photo and with brightness, for the local tone mapping of phones.",
    )
    sky: bool | None = option(
        None,
        "Put the sky on a dome of distant Gaussians, and remove what hangs in front of it. If unset, it is on when "
        "the photos show sky and `strategy` is `default`.",
    )
    mask_transients: bool = option(
        False, "Keep what only some photos show, such as passers-by, out of the loss and out of densification."
    )
    remove_floaters: bool | None = option(
        None,
        "Fade the Gaussians that hang in space which the photos see through. If unset, it is on when `sky` or "
        "`exposure` is, and `strategy` is `default`.",
    )
