"""Small copies of a user's pictures. They may show a child's home, so a page holds none unasked."""

import base64
import io
from dataclasses import dataclass, field
from pathlib import Path

from PIL import ImageOps

from mechground.core.errors import MechgroundError
from mechground.core.files import write_bytes
from mechground.core.hashing import digest
from mechground.vision.collages import PictureSource, open_source

FOLDER = "pictures"  # beside index.html


@dataclass
class Thumbnails:
    wanted: bool = True
    embedded: bool = False
    _files: dict[str, bytes] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if self.embedded and not self.wanted:
            raise MechgroundError("--embed-images and --no-images disagree. Give one of them.")

    def url(self, source: PictureSource, side: int, savable: bool = False) -> str | None:
        """None if no thumbnail is wanted, or the picture cannot be read.

        A page on disk may show the files beside it, but not read them. So a picture that it must
        be able to save is also written as a script, under the same name and `.js`.
        """
        if not self.wanted:
            return None
        try:
            image = ImageOps.contain(open_source(source), (side, side))
        except MechgroundError:
            return None
        image.save(stream := io.BytesIO(), "JPEG", quality=82)
        inline = f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"
        if self.embedded:
            return inline
        name = f"{FOLDER}/{digest(stream.getbuffer())}.jpg"
        self._files[name] = stream.getvalue()
        if savable:
            self._files[f"{name}.js"] = f'document.currentScript.dataset.url = "{inline}";'.encode()
        return name

    def write(self, out: Path) -> None:
        for name, content in self._files.items():
            write_bytes(out / name, content)
