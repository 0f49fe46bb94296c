"""The layout in which engines and the optimiser hold Gaussians: `params` [N, P], with one row each.

One tensor means one gather, one scatter, one Adam kernel and one message between ranks. Colour comes last, band
by band, so the bands in use are always a prefix of the row. Rows are padded with zeros to whole vectors.
"""

MEAN, LOG_SCALE, QUAT, LOGIT_OPACITY, SH = 0, 3, 6, 10, 11
MEANS, LOG_SCALES, QUATS = slice(MEAN, LOG_SCALE), slice(LOG_SCALE, QUAT), slice(QUAT, LOGIT_OPACITY)
# By field of `Gaussians`. The last includes the padding.
PARAMETER_COLUMNS = {
    "means": MEANS,
    "log_scales": LOG_SCALES,
    "quats": QUATS,
    "logit_opacities": slice(LOGIT_OPACITY, SH),
    "sh": slice(SH, None),
}
MAX_SH_DEGREE = 3
MAX_PARAMS_WIDTH = 64


def sh_count(sh_degree: int) -> int:
    return (sh_degree + 1) ** 2


def sh_columns(sh_degree: int) -> slice:
    return slice(SH, SH + 3 * sh_count(sh_degree))


def params_width(sh_degree: int) -> int:
    return -(-sh_columns(sh_degree).stop // 8) * 8


def params_sh_degree(width: int) -> int:
    return [params_width(degree) for degree in range(MAX_SH_DEGREE + 1)].index(width)
