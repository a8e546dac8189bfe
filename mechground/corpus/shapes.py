"""Synthetic scenes with known boxes, written as COCO's captions and instances."""

import random
from pathlib import Path

from PIL import Image, ImageDraw

from mechground.core.files import write_json

# Each noun is one coloured shape: its number of corners (0 is round), its turn and its colour.
OBJECTS = {
    "ball": (0, 0, "#d62728"),
    "box": (4, 0, "#8c564b"),
    "kite": (4, 45, "#17becf"),
    "boat": (3, 0, "#1f3fb4"),
    "apple": (0, 0, "#2ca02c"),
    "cheese": (3, 90, "#ffdd22"),
    "clock": (8, 0, "#f5f5f5"),
    "cake": (6, 0, "#e377c2"),
}
OPENINGS = (
    "a picture of a",
    "a close up of a",
    "this is a photo of a",
    "there is a small",
    "an image of a",
    "a view of a large",
    "here we can see a",
    "a picture that shows a",
    "this is a very big",
    "a scene with a",
)
_WIDTH, _HEIGHT = 160, 128  # not square, so that boxes have to follow a crop


def write_shapes(folder: Path, pictures: int = 1000, seed: int = 0) -> None:
    """Write `images/`, `captions.json` and `instances.json`, with one object in each scene."""
    rng, nouns = random.Random(seed), list(OBJECTS)
    (folder / "images").mkdir(parents=True)
    images, captions, boxes = [], [], []
    for number in range(pictures):
        noun, radius = rng.choice(nouns), rng.randint(16, 26)
        x, y = rng.randint(16 + radius, _WIDTH - 16 - radius), rng.randint(radius, _HEIGHT - radius)
        image = Image.new("RGB", (_WIDTH, _HEIGHT), (124, 116, 104))
        draw = ImageDraw.Draw(image)
        for _ in range(6):
            ends = [rng.randrange(size) for size in (_WIDTH, _HEIGHT) * 2]
            draw.line(ends, (rng.randint(80, 160),) * 3, width=3)
        corners, turn, colour = OBJECTS[noun]
        draw.regular_polygon((x, y, radius), corners or 32, turn, colour)
        name = f"synthetic_{number:04}.png"
        image.save(folder / "images" / name)
        images.append({"id": number, "file_name": name, "width": _WIDTH, "height": _HEIGHT})
        captions += [
            {"image_id": number, "caption": f"{o} {noun}"} for o in rng.sample(OPENINGS, 3)
        ]
        box = [x - radius, y - radius, 2 * radius + 1, 2 * radius + 1]
        boxes.append({"image_id": number, "category_id": nouns.index(noun), "bbox": box})
    shared = {"info": {"synthetic": True}, "images": images}
    categories = [{"id": i, "name": noun} for i, noun in enumerate(nouns)]
    write_json(folder / "captions.json", shared | {"annotations": captions})
    write_json(folder / "instances.json", shared | {"annotations": boxes, "categories": categories})
