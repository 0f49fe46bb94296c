"""SAM 2.1 (Ravi et al. 2024), which outlines the thing that a box and a few points mark in a photo."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from splatapp.core.errors import InputError, SplatError

HUB_MODEL = "facebook/sam2.1-hiera-tiny"
_SIDE = 512  # of the square that a picture is stretched to: half of what it was trained at, and five times as quick
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Prompt(NamedTuple):
    """From 0 to 1, across and down the photo."""

    points: np.ndarray  # [k, 2] on the thing
    box: np.ndarray | None = None  # [2, 2] its lowest and highest corners


class Segmenter:
    def __init__(self, folder: Path | None, device: torch.device) -> None:
        """With no `folder`, the weights come from the Hugging Face hub or its cache."""
        try:
            from transformers import Sam2Config, Sam2Model
            from transformers.utils import logging
        except ImportError:
            raise InputError(
                'isolating needs transformers, which is optional. In a checkout of splatapp: pip install ".[isolate]"'
            ) from None
        if folder and not (folder / "model.safetensors").is_file():
            raise InputError(f"{folder}: no model.safetensors is here. Give a folder with the files of {HUB_MODEL}.")
        logging.set_verbosity_error()  # the weights also hold a tracker for videos, which it would list as unused
        logging.disable_progress_bar()
        source = folder or HUB_MODEL
        try:
            config = Sam2Config.from_pretrained(source)
            config.prompt_encoder_config.image_size = _SIDE
            config.vision_config.backbone_feature_sizes = [[_SIDE // stride] * 2 for stride in (4, 8, 16)]
            model, report = Sam2Model.from_pretrained(
                source, config=config, use_safetensors=True, output_loading_info=True
            )
        except Exception as error:  # The hub's errors share no base class, and change between versions.
            raise SplatError(
                f"{source}: this segmentation model could not be loaded ({type(error).__name__}).\n"
                f"Check the connection, or put the files of {HUB_MODEL} in a folder and add --set segmenter=FOLDER."
            ) from None
        if report["missing_keys"]:
            raise InputError(f"{source}: these are not the weights of a SAM 2 model.")
        self._model: Any = torch.nn.Module.to(model, device).eval()
        self._device = device

    @torch.inference_mode()
    def describe(self, color: Tensor) -> list[Tensor]:  # [3, H, W] uint8
        """The photo's features, which take nearly all of the time and serve any number of prompts."""
        square = interpolate(color[None].to(self._device) / 255, (_SIDE, _SIDE), mode="bilinear", antialias=True)
        mean, deviation = (square.new_tensor(x)[:, None, None] for x in (_MEAN, _DEVIATION))
        return self._model.get_image_embeddings((square - mean) / deviation)

    @torch.inference_mode()
    def outline(self, features: list[Tensor], prompt: Prompt, size: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """The logits [3, h, w] of three readings of the prompt, such as a part and the whole, and their scores [3]."""

        def scaled(places: np.ndarray) -> Tensor:
            return torch.tensor(places * _SIDE, dtype=torch.float32, device=self._device)

        points = scaled(prompt.points)[None, None] if len(prompt.points) else None
        box = None if prompt.box is None else scaled(prompt.box).view(1, 1, 4)
        found = self._model(image_embeddings=features, input_points=points, input_boxes=box)
        logits = interpolate(found.pred_masks[0], (int(size[1]), int(size[0])), mode="bilinear")[0]
        return logits.cpu().numpy(), found.iou_scores[0, 0].cpu().numpy()
