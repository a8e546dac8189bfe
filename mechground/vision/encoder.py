"""A frozen encoder that turns a picture into one embedding, or a grid of patch embeddings."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from transformers import AutoConfig, AutoModel, CLIPVisionModelWithProjection
from transformers.image_processing_base import ImageProcessingMixin

from mechground.core.arithmetic import fast_products, full_precision
from mechground.core.devices import choose_device
from mechground.core.errors import MechgroundError, first_line
from mechground.core.quiet import quiet_transformers
from mechground.core.randomness import keeping_random_state
from mechground.vision.pictures import Crop, centre_crop, open_upright

PIXELS = "pixels"  # no network and no weights: a patch is its own pixels, at a quarter of the size

Pixels = Float[Tensor, "batch 3 y x"]  # normalised


@dataclass(frozen=True)
class Encoder:
    name: str
    fingerprint: str  # of its weights and its preprocessing
    width: int  # of a patch
    native_grid: int  # patches along a side; 0 if it gives none
    whole_width: int
    shortest_edge: int
    side: int
    normalise: Callable[[Tensor], Pixels]  # from colours between 0 and 1
    patches: Callable[[Pixels], Float[Tensor, "batch width row column"]]
    whole: Callable[[Pixels], Float[Tensor, "batch whole_width"]]

    def crop(self, path: Path) -> Crop:
        return centre_crop(open_upright(path), self.shortest_edge, self.side)

    @torch.no_grad()
    @full_precision()
    def encode(self, crops: Sequence[Image.Image], grid: int | None) -> NDArray[np.float16]:
        """(picture, patch, width), with the patches averaged into `grid` × `grid`, row by row.

        With no grid, the one patch is the embedding of the whole picture.
        """
        colours = torch.from_numpy(np.stack([np.asarray(crop) for crop in crops]))
        pixels = self.normalise(rearrange(colours, "b y x c -> b c y x") / 255)
        if grid is None:
            return rearrange(self.whole(pixels), "b d -> b 1 d").half().cpu().numpy()
        pooled = F.adaptive_avg_pool2d(self.patches(pixels), grid)
        return rearrange(pooled, "b d r c -> b (r c) d").half().cpu().numpy()


def _pixel_patches(pixels: Tensor) -> Tensor:
    return rearrange(F.avg_pool2d(pixels, 4), "b k (r y) (c x) -> b (y x k) r c", y=4, x=4)


def _load_model(name: str, kinds: Sequence[str]) -> Any:
    config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    if not config.model_type.startswith(tuple(kind.lower() for kind in kinds)):
        raise ValueError(f"it is a {config.model_type} model, not a {' or '.join(kinds)}")
    if config.model_type == "clip":  # the vision half's own copy of this size is often stale
        config.vision_config.projection_dim = config.projection_dim
        config = config.vision_config
    loader = CLIPVisionModelWithProjection if config.model_type.startswith("clip") else AutoModel
    model, info = loader.from_pretrained(
        name,
        config=config,
        dtype=torch.float32,
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
    )
    if missing := [key for key in info["missing_keys"] if "num_batches_tracked" not in key]:
        raise ValueError(f"it lacks the tensor {min(missing)}")
    return model.eval()


def _edge_and_side(settings: dict[str, Any]) -> tuple[int, int]:
    """The short edge to resize to and the side to crop, in each spelling that the hub has."""

    def length(size: int | dict[str, int]) -> int:
        return size if isinstance(size, int) else size.get("shortest_edge") or size["height"]

    size = length(settings["size"])
    if settings.get("crop_pct"):
        return int(size / settings["crop_pct"]), size
    return size, length(settings["crop_size"])


def load_encoder(name: str, device: str = "auto", *, patches: bool = True) -> Encoder:
    """A DINOv2 by hub name or folder, or `pixels`; where no patches are needed, CLIP or ResNet too.

    A whole picture is DINOv2's CLS token, CLIP's projected embedding or ResNet's pooled last stage.
    """
    if name == PIXELS:
        return Encoder(
            *(PIXELS, PIXELS, 48, 4, 768, 64, 64),
            normalise=lambda colours: colours - 0.5,
            patches=_pixel_patches,
            whole=lambda pixels: rearrange(_pixel_patches(pixels), "b d r c -> b (r c d)"),
        )
    chosen, kinds = choose_device(device), ["DINOv2"] if patches else ["DINOv2", "CLIP", "ResNet"]
    try:
        with quiet_transformers(), keeping_random_state(chosen):
            model = _load_model(name, kinds)
            settings, _ = ImageProcessingMixin.get_image_processor_dict(name)
        edge, side = _edge_and_side(settings)
        mean, std = (torch.tensor(settings[k]).view(3, 1, 1) for k in ("image_mean", "image_std"))
    except Exception as error:  # transformers raises a dozen types
        raise MechgroundError(
            f"Cannot load the encoder {name}: {first_line(error).rstrip('.')}. Give the hub name "
            f"or folder of a {' or '.join(kinds)}."
        ) from None
    total = hashlib.sha256(repr([edge, side, mean.tolist(), std.tolist()]).encode())
    for weight in model.state_dict().values():
        total.update(weight.contiguous().numpy().data)
    config = model.to(chosen).config
    is_clip, is_resnet = config.model_type.startswith("clip"), config.model_type == "resnet"
    grid = 0 if is_clip or is_resnet else side // config.patch_size
    width = config.hidden_sizes[-1] if is_resnet else config.hidden_size

    def run(pixels: Tensor) -> Any:
        with fast_products(chosen, width):
            return model(pixels.to(chosen))

    def patch_embeddings(pixels: Tensor) -> Tensor:
        tokens = run(pixels).last_hidden_state[:, -grid * grid :]  # no CLS or register
        return rearrange(tokens, "b (r c) d -> b d r c", r=grid)

    def whole(pixels: Tensor) -> Tensor:
        output = run(pixels)
        return output.image_embeds if is_clip else output.pooler_output.flatten(1)

    return Encoder(
        name=str(Path(name).resolve()) if Path(name).is_dir() else name,
        fingerprint=total.hexdigest()[:20],
        width=width,
        native_grid=grid,
        whole_width=config.projection_dim if is_clip else width,
        shortest_edge=edge,
        side=side,
        normalise=lambda colours: (colours - mean) / std,
        patches=patch_embeddings,
        whole=whole,
    )
