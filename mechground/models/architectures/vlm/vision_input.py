"""The pictures that a vision-language model is shown, as negative ids and as their embeddings.

A picture gets its ids from its size alone. It is encoded when a prompt with it is first run.
"""

from bisect import bisect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from transformers import PreTrainedModel

from mechground import __version__
from mechground.core.arithmetic import fast_products, full_precision
from mechground.core.errors import MechgroundError, NotApplicable, first_line, is_out_of_memory
from mechground.core.files import write_array
from mechground.core.hashing import digest
from mechground.core.quiet import quiet_transformers
from mechground.models.architectures.vlm.family import Family, Tokens
from mechground.models.chat_template import until_answer
from mechground.models.engine.examples import Prompt
from mechground.vision.boxes import Cells

_PIXELS = ("pixel_values", "pixel_attention_mask", "image_grid_thw")


@dataclass(eq=False)
class ShownPicture:
    """A picture that the model was shown, with the ids that stand for its tokens."""

    ids: Prompt
    cells: Cells
    size: tuple[int, int]
    split: bool
    open: Callable[[], Image.Image]
    file: Path | None  # where its embeddings are kept, or else they stay in `embeddings`
    embeddings: NDArray[np.float32] | None = field(default=None, repr=False)


class VisionInput:
    def __init__(
        self, whole: PreTrainedModel, family: Family, processor: Callable[[], Any]
    ) -> None:
        self.family, self._whole, self._load_processor = family, whole, processor
        self._decoder = whole.get_decoder()
        text_weights = {*self._decoder.parameters(), *whole.get_output_embeddings().parameters()}
        self._weights = [weight for weight in whole.parameters() if weight not in text_weights]
        # Otherwise the patches leave their convolution transposed, and every layer copies them.
        for patching in (part for part in whole.modules() if isinstance(part, torch.nn.Conv2d)):
            patching.weight.data = patching.weight.contiguous(memory_format=torch.channels_last)
        self._shown: dict[str, ShownPicture] = {}
        self._in_order: list[ShownPicture] = []
        self._cells: dict[tuple[tuple[int, int], bool], Cells] = {}
        self._prompts: dict[tuple[str, bytes], NDArray[np.int64]] = {}

    @cached_property
    def processor(self) -> Any:
        return self._load_processor()

    @cached_property
    def _fingerprint(self) -> str:
        """Hash all that turns pixels into embeddings, so that other reports can share them."""
        parts = self._whole.config, self.processor.image_processor
        weights = (weight.detach().cpu().numpy() for weight in self._weights)
        code = __version__, type(self.processor.image_processor).__name__
        settings = tuple(part.to_json_string() for part in parts)  # with transformers' version
        return digest(code, settings, self.family.most_pixels, *weights)

    def chat(self, question: str, utterance: str = "", *, picture: bool = True) -> str:
        """Return the text of one turn of the user's, and of the answer up to `utterance`'s end."""
        content = [{"type": "image"}] * picture + [{"type": "text", "text": question}]
        template = self.processor.chat_template
        return until_answer(self.processor.tokenizer, template, content) + utterance

    def inputs(self, text: str, image: Image.Image | None, split: bool = False) -> Any:
        options = self.family.split if split else self.family.whole
        if options is None:
            raise NotApplicable(f"pictures cannot be split for {self._whole.config.model_type}")
        # As in transformers, a BOS is added unless the template has one. LLaVA relies on that.
        bos = self.processor.tokenizer.bos_token
        try:
            with quiet_transformers():
                return self.processor(
                    text=text,
                    images=None if image is None else [self.family.within_limit(image)],
                    add_special_tokens=not (bos and text.startswith(bos)),
                    return_tensors="pt",
                    **options,
                )
        except Exception as error:  # each processor raises types of its own
            if is_out_of_memory(error):
                raise
            raise MechgroundError(
                f"The model's processor cannot take {text!r}: {first_line(error)}"
            ) from None

    def show(
        self,
        key: str,
        size: tuple[int, int],
        picture: Callable[[], Image.Image],
        *,
        split: bool = False,
        cache: Path | None = None,
    ) -> ShownPicture:
        """Give ids to a picture. `key` must identify the pixels that `picture` returns."""
        if (key := digest(key, split)) not in self._shown:
            if (size, split) not in self._cells:
                inputs = self.inputs(self.chat("?"), Image.new("RGB", size), split)
                count = int((inputs["input_ids"] == self._whole.config.image_token_id).sum())
                self._cells[size, split] = self.family.cells(self.processor, size, inputs, count)
            cells = self._cells[size, split]
            first = self._in_order[-1].ids[-1] - 1 if self._in_order else -1
            file = cache and cache / f"picture-{digest(key, self._fingerprint)}.npy"
            ids = tuple(range(first, first - len(cells), -1))
            self._shown[key] = ShownPicture(ids, cells, size, split, picture, file)
            self._in_order.append(self._shown[key])
        return self._shown[key]

    def ids(self, picture: Any) -> Prompt:
        if not isinstance(picture, Image.Image):
            raise MechgroundError("This model takes a picture as a PIL image.")
        image = picture.convert("RGB")
        return self.show(digest(image, image.size), image.size, lambda: image).ids

    def prompt(self, text: str, shown: ShownPicture | None) -> Prompt:
        """Return the tokens of a `chat`. They depend on the picture only through its cells."""
        if shown is None:
            return tuple(self.inputs(text, None)["input_ids"][0].tolist())
        if (key := (text, shown.cells.tobytes())) not in self._prompts:
            inputs = self.inputs(text, Image.new("RGB", shown.size), shown.split)
            self._prompts[key] = inputs["input_ids"][0].numpy()
        ids = self._prompts[key].copy()
        if (slots := ids == self._whole.config.image_token_id).sum() != len(shown.ids):
            raise MechgroundError(
                f"The model's processor gives {slots.sum()} tokens to the picture in {text!r}, "
                f"and not {len(shown.ids)}."
            )
        ids[slots] = shown.ids
        return tuple(ids.tolist())

    @torch.no_grad()
    @full_precision()
    def _encode(self, shown: ShownPicture) -> NDArray[np.float32]:
        inputs = self.inputs(self.chat("?"), shown.open(), shown.split).to(self._whole.device)
        pixels = {name: inputs[name] for name in _PIXELS if name in inputs}
        # Scoring in bfloat16 must not reach the encoder, since every report shares its output.
        with torch._C.DisableTorchFunction(), fast_products(self._whole.device):
            found = self._whole.base_model.get_image_features(**pixels, return_dict=True)
        embeddings = torch.cat(tuple(found.pooler_output)).cpu().numpy()  # it may come tile by tile
        if len(embeddings) != len(shown.ids):
            raise MechgroundError(
                f"The model gives {len(embeddings)} tokens to a picture, and its processor "
                f"{len(shown.ids)}. Save the model's own processor beside it."
            )
        return embeddings

    def _embeddings(self, shown: ShownPicture) -> NDArray[np.float32]:
        if shown.embeddings is not None:
            return shown.embeddings
        if shown.file:
            with suppress(OSError, ValueError, EOFError):
                return np.load(shown.file)
        embeddings = self._encode(shown)
        if shown.file:
            with suppress(OSError):  # A cluster's home folder may be full long before --out is.
                write_array(shown.file, embeddings)
                return embeddings
        shown.embeddings = embeddings
        return embeddings

    def _with_id(self, token: int) -> ShownPicture:
        if not self._in_order or token < self._in_order[-1].ids[-1]:
            raise MechgroundError(f"There is no token {token}, since no picture was given it.")
        return self._in_order[bisect(self._in_order, -token, key=lambda s: -s.ids[0]) - 1]

    def embed(
        self, tokens: Int[Tensor, "..."], words: Float[Tensor, "... width"]
    ) -> Float[Tensor, "... width"]:
        """Return the word embeddings `words`, with patches wherever `tokens` is negative."""
        if not (is_patch := tokens < 0).any():
            return words
        distinct, which = tokens[is_patch].unique(return_inverse=True)
        pictures = {token: self._with_id(token) for token in distinct.tolist()}
        embeddings = {shown: self._embeddings(shown) for shown in set(pictures.values())}
        patches = np.stack([embeddings[s][s.ids[0] - token] for token, s in pictures.items()])
        return words.index_put((is_patch,), torch.from_numpy(patches).to(words)[which])

    @contextmanager
    def arranged(self, tokens: Tokens) -> Iterator[None]:
        """While it is open, the language model uses the family's masks or positions."""
        more = {}
        if self.family.arguments:
            config = self._whole.config.get_text_config()
            more = self.family.arguments(config, tokens, lambda id: self._with_id(id).cells)
        with self._decoder.register_forward_pre_hook(
            lambda _, given, named: (given, named | more), with_kwargs=True
        ):
            yield
