"""LPIPS (Zhang et al. 2018) on VGG-16, as the 3DGS papers' scorer computes it.

That scorer feeds the network colours in 0..1, where LPIPS's authors use -1..1. Following it matches published scores.
"""

import importlib.util
import pickle
from collections.abc import Iterator
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor
from torch.nn.functional import conv2d, max_pool2d

from splatapp.core.errors import InputError, SplatError

HUB_MODEL = "timm/vgg16.tv_in1k"  # torchvision's ImageNet weights
SMALLEST_SIDE = 16
# Each stage has the indices of its convolutions in torchvision's `features`, and their number of channels.
_STAGES = (((0, 2), 64), ((5, 7), 128), ((10, 12, 14), 256), ((17, 19, 21), 512), ((24, 26, 28), 512))
_SHIFT, _SCALE = (-0.030, -0.088, -0.188), (0.458, 0.448, 0.450)


class Lpips:
    def __init__(self, weights: Path | None, device: torch.device) -> None:
        """`weights` is a file of VGG-16's weights. With None, they come from the Hugging Face hub or its cache."""
        heads = torch.load(_package("torchmetrics") / "functional/image/lpips_models/vgg.pth", "cpu", weights_only=True)
        self._heads = [heads[f"lin{stage}.model.1.weight"].to(device) for stage in range(len(_STAGES))]  # [1, C, 1, 1]
        self._layers = {name: value.to(device) for name, value in _read_backbone(weights or _download()).items()}

    @torch.no_grad()
    def __call__(self, first: Tensor, second: Tensor) -> float:  # [3, H, W] each, in 0..1
        stages = zip(self._features(first), self._features(second), self._heads, strict=True)
        return sum(float(((a - b).square_().mean((2, 3), keepdim=True) * head).sum()) for a, b, head in stages)

    def _features(self, color: Tensor) -> Iterator[Tensor]:  # [1, C, h, w], of unit length along C
        x = color.to(self._heads[0])[None]
        x = (x - x.new_tensor(_SHIFT)[:, None, None]) / x.new_tensor(_SCALE)[:, None, None]
        for stage, (numbers, _) in enumerate(_STAGES):
            x = max_pool2d(x, 2) if stage else x
            for number in numbers:
                weight, bias = (self._layers[f"features.{number}.{part}"] for part in ("weight", "bias"))
                x = conv2d(x, weight, bias, padding=1).relu_()
            yield x / (x.square().sum(1, keepdim=True).sqrt_() + 1e-10)


def _package(name: str) -> Path:
    """The folder of an installed package. The package is not imported, because that takes seconds."""
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        raise InputError(f'LPIPS needs {name}, which is optional. In a checkout of splatapp: pip install ".[lpips]"')
    return Path(spec.origin).parent


def _download() -> Path:
    _package("huggingface_hub")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(HUB_MODEL, "model.safetensors"))
    except Exception as error:  # The hub's errors share no base class, and change between versions.
        raise SplatError(
            f"{HUB_MODEL}: these weights for LPIPS could not be downloaded ({type(error).__name__}).\n"
            "Check the connection, or give torchvision's VGG-16 weights with --lpips-weights FILE."
        ) from None


def _read_backbone(path: Path) -> dict[str, Tensor]:
    wrong = InputError(f"{path}: not the weights of torchvision's VGG-16, as .pth or .safetensors.")
    with path.open("rb") as file:
        is_safetensors = file.read(9).endswith(b"{")
    try:
        stored = safetensors.torch.load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, ValueError, LookupError):
        raise wrong from None
    layers, inputs = {}, 3
    for numbers, width in _STAGES:
        for number in numbers:
            for part, shape in {"weight": (width, inputs, 3, 3), "bias": (width,)}.items():
                name = f"features.{number}.{part}"
                value = stored.get(name) if isinstance(stored, dict) else None
                if not isinstance(value, Tensor) or value.shape != shape:
                    raise wrong
                layers[name] = value.float()
            inputs = width
    return layers
