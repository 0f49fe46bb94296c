"""The penalties on mean opacity and mean scale of Kheradmand et al. 2024, which free Gaussians to be relocated."""

from torch import Tensor

from splatapp.config.options import Config
from splatapp.core.params import LOG_SCALES, LOGIT_OPACITY
from splatapp.train.losses.term import Regulariser

_WEIGHT = 0.01  # of each penalty


class McmcRegulariser(Regulariser):
    is_replayable = True

    @staticmethod
    def is_enabled(config: Config) -> bool:
        return config.strategy == "mcmc"

    def add_gradients(self, params: Tensor, rows: Tensor, grad_params: Tensor, total_count: int) -> None:
        geometry = params[:, : LOGIT_OPACITY + 1].index_select(0, rows).double()
        opacities, each = geometry[:, LOGIT_OPACITY].sigmoid(), _WEIGHT / total_count
        grad_params[:, LOGIT_OPACITY] += (each * opacities * (1 - opacities)).to(grad_params.dtype)
        grad_params[:, LOG_SCALES] += (each / 3 * geometry[:, LOG_SCALES].exp()).to(grad_params.dtype)
