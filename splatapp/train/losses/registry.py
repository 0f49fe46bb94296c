"""Every loss term. A run uses those that its options enable."""

from splatapp.train.losses.mcmc_regulariser import McmcRegulariser
from splatapp.train.losses.photometric import PhotometricLoss
from splatapp.train.losses.plugin import PluginLoss
from splatapp.train.losses.term import ImageLoss, Regulariser

LOSS_TERMS: list[type[ImageLoss | Regulariser]] = [
    PhotometricLoss,
    PluginLoss,
    McmcRegulariser,
]
