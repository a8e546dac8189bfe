"""What the game's page may hold, since it is sent to other people."""

import pytest
from PIL import Image

import mechground


@pytest.mark.parametrize("embed_images", [False, True])
def test_the_page_holds_no_pictures_file_name(tmp_path, no_drawing, embed_images):
    for number in range(30):
        folder = tmp_path / "in" / "ab"[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (32, 32), (8 * number, 99, 0)).save(folder / f"private_name_{number}.png")
    page = mechground.play_game(
        tmp_path / "in",
        tmp_path / "out",
        encoders="pixels",
        seeds=1,
        overrides={"hidden": 8, "embedding": 4, "epochs": 1, "noise": 8},
        embed_images=embed_images,
    ).page
    html, thumbnails = page.read_text(), [*page.with_name("pictures").glob("*")]
    assert '<div class="tiles"><div><img src=' in html
    assert bool(thumbnails) != embed_images
    assert "private_name" not in html + " ".join(file.name for file in thumbnails)
