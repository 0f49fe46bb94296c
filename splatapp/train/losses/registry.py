"""Every loss term. A run uses those that its options enable."""

from splatapp.train.losses.depth import DepthLoss
from splatapp.train.losses.mcmc_regulariser import McmcRegulariser
from splatapp.train.losses.photometric import PhotometricLoss
from splatapp.train.losses.plugin import PluginLoss
from splatapp.train.losses.surfaces import SurfaceLoss
from splatapp.train.losses.term import ImageLoss, Regulariser

LOSS_TERMS: list[type[ImageLoss | Regulariser]] = [
    PhotometricLoss,
    PluginLoss,
    SurfaceLoss,
    DepthLoss,
    McmcRegulariser,
]
