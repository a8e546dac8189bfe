"""A frozen encoder that turns a picture into a grid of patch embeddings."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from transformers import AutoModel
from transformers.utils import cached_file

from mechground.devices import choose_device
from mechground.errors import MechgroundError
from mechground.quiet import first_line, quiet_transformers
from mechground.vision.pictures import Crop, centre_crop, open_upright

PIXELS = "pixels"  # no network and no weights: a patch is its own pixels, at a quarter of the size


@dataclass(frozen=True)
class Encoder:
    name: str
    fingerprint: str  # of its weights and its preprocessing
    width: int
    native_grid: int  # patches along a side
    shortest_edge: int
    side: int
    patches: Callable[[Float[Tensor, "batch 3 y x"]], Float[Tensor, "batch width row column"]]

    def crop(self, path: Path) -> Crop:
        return centre_crop(open_upright(path), self.shortest_edge, self.side)

    @torch.no_grad()
    def encode(self, crops: Sequence[Image.Image], grid: int) -> NDArray[np.float16]:
        """(picture, patch, width), with the patches averaged into `grid` × `grid`, row by row."""
        pixels = (
            rearrange(
                torch.from_numpy(np.stack([np.asarray(crop) for crop in crops])),
                "b y x c -> b c y x",
            )
            / 255
        )
        pooled = F.adaptive_avg_pool2d(self.patches(pixels), grid)
        return rearrange(pooled, "b d r c -> b (r c) d").half().cpu().numpy()


def _own_pixels(pixels: Tensor) -> Tensor:
    return rearrange(F.avg_pool2d(pixels, 4) - 0.5, "b k (r y) (c x) -> b (y x k) r c", y=4, x=4)


def load_encoder(name: str, device: str = "auto") -> Encoder:
    """A DINOv2 by hub name or folder, or `pixels`."""
    if name == PIXELS:
        return Encoder(PIXELS, PIXELS, 48, 4, 64, 64, _own_pixels)
    chosen = choose_device(device)
    try:
        with quiet_transformers():
            model, info = AutoModel.from_pretrained(
                name,
                dtype=torch.float32,
                use_safetensors=True,
                trust_remote_code=False,
                output_loading_info=True,
            )
        if not model.config.model_type.startswith("dinov2"):
            raise ValueError(f"it is a {model.config.model_type} model, not a DINOv2")
        if info["missing_keys"]:
            raise ValueError(f"it lacks the tensor {min(info['missing_keys'])}")
        settings = json.loads(Path(cached_file(name, "preprocessor_config.json")).read_text())
        edge, side = settings["size"]["shortest_edge"], settings["crop_size"]["height"]
        mean, std = (torch.tensor(settings[k]).view(3, 1, 1) for k in ("image_mean", "image_std"))
    except Exception as error:  # transformers raises a dozen types
        raise MechgroundError(
            f"Cannot load the encoder {name}: {first_line(error).rstrip('.')}. Give a DINOv2's "
            "hub name or folder."
        ) from None
    total = hashlib.sha256(repr([edge, side, mean.tolist(), std.tolist()]).encode())
    for weight in model.parameters():
        total.update(weight.detach().contiguous().numpy().data)
    model.eval().to(chosen)
    grid = side // model.config.patch_size

    def patches(pixels: Tensor) -> Tensor:
        tokens = model(((pixels - mean) / std).to(chosen)).last_hidden_state
        return rearrange(
            tokens[:, -grid * grid :], "b (r c) d -> b d r c", r=grid
        )  # no CLS or register

    stored_name = str(Path(name).resolve()) if Path(name).is_dir() else name
    return Encoder(
        stored_name, total.hexdigest()[:20], model.config.hidden_size, grid, edge, side, patches
    )
