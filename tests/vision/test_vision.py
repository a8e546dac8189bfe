import json
import shutil

import numpy as np
import pytest
import torch
from helpers import missing, real_data
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from transformers import AutoModel, BitImageProcessorPil

import mechground
from mechground import MechgroundError
from mechground.corpus.dataset import open_dataset
from mechground.vision.boxes import box_mask, control_mask, within_view
from mechground.vision.encoder import Encoder, load_encoder
from mechground.vision.pictures import PictureFolder, centre_crop, open_upright

DINO = "facebook/dinov2-small"


def test_patches_equal_transformers_own_preprocessing_and_model():
    try:
        encoder = load_encoder(DINO, "cpu")
    except MechgroundError as error:
        missing(str(error))
    file = real_data("coco/images/000000000139.jpg")
    inputs = BitImageProcessorPil.from_pretrained(DINO)(Image.open(file), return_tensors="pt")
    with torch.no_grad():
        expected = AutoModel.from_pretrained(DINO)(**inputs).last_hidden_state[0, 1:].numpy()
    crop = encoder.crop(file).image
    assert np.allclose(encoder.encode([crop], 16)[0], expected, atol=0.01, rtol=1e-3)
    second_patch = expected.reshape(16, 16, -1)[:4, 4:8].mean((0, 1))
    assert np.allclose(encoder.encode([crop], 4)[0, 1], second_patch, atol=0.01, rtol=1e-3)


def test_odd_pictures_open_as_a_person_sees_them(tmp_path):
    grey = Image.fromarray(np.tile(np.arange(0, 240, 8, dtype=np.uint8), (20, 1)))
    exif = Image.Exif()
    exif[0x0112] = 6
    grey.save(tmp_path / "grey.png")
    grey.convert("CMYK").save(tmp_path / "cmyk.jpg", quality=100)
    grey.rotate(90, expand=True).save(tmp_path / "turned.jpg", exif=exif, quality=100)
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(tmp_path / "deep.png")
    clear = Image.new("RGBA", grey.size, "black")
    clear.putalpha(grey.point(lambda value: 255 - value))
    clear.save(tmp_path / "clear.png")
    for file in tmp_path.iterdir():
        assert (
            np.abs(np.asarray(open_upright(file), int) - np.asarray(grey)[..., None]).max() <= 3
        ), file


def test_pictures_are_found_under_each_official_name(tmp_path):
    names = [
        "train2014/COCO_train2014_000000000001.jpg",
        "000000000002.JPG",
        "VisualDialog_val2018_000000000003.jpg",
        "a/x.png",
        "b/x.png",
    ]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    folder = PictureFolder(tmp_path)
    asked = [
        "000000000001.jpg",
        "COCO_val2014_000000000002.jpg",
        "000000000003.jpg",
        "a/x.png",
        "b\\X.png",
    ]
    assert [folder.find(name) for name in asked] == [tmp_path / name for name in names]
    with pytest.raises(MechgroundError, match="several"):
        folder.find("x.png")


@given(st.integers(60, 300), st.integers(60, 300), st.integers(0, 40), st.integers(0, 40))
def test_a_box_follows_the_resize_and_the_crop(width, height, x, y):
    left, top, right, bottom = (
        width // 2 - 45 + x,
        height // 2 - 30 + y // 2,
        width // 2 + 9,
        height // 2 + 20,
    )
    left = max(left, 0)
    image = Image.new("L", (width, height))
    ImageDraw.Draw(image).rectangle((left, top, right - 1, bottom - 1), 255)
    crop = centre_crop(image, 256, 224)
    mask = box_mask(
        within_view([(left / width, top / height, right / width, bottom / height)], crop.view), 224
    )
    ours, seen = np.argwhere(mask), np.argwhere(np.asarray(crop.image) > 127)
    assert np.abs(np.r_[ours.min(0) - seen.min(0), ours.max(0) - seen.max(0)]).max() <= 1
    if mask.mean() <= 0.5:
        control = control_mask(mask, np.random.default_rng(x))
        assert (control.sum(), (control & mask).sum()) == (mask.sum(), 0)


def test_encoding_resumes_and_names_missing_and_broken_pictures(
    shapes, tmp_path, monkeypatch, caplog
):
    images = shutil.copytree(shapes / "images", tmp_path / "images")
    (images / "synthetic_0003.png").unlink()
    (images / "synthetic_0005.png").write_bytes((images / "synthetic_0005.png").read_bytes()[:200])
    encoded, encode = [], Encoder.encode

    def prepare(out):
        return mechground.prepare(
            shapes / "captions.json", tmp_path / out, images=images, encoder="pixels"
        )

    def counting(self, crops, grid):
        encoded.append(len(crops))
        if len(encoded) == 4:
            raise KeyboardInterrupt
        return encode(self, crops, grid)

    monkeypatch.setattr(Encoder, "encode", counting)
    with caplog.at_level("INFO", "mechground"), pytest.raises(KeyboardInterrupt):
        prepare("d")
    assert "399 images × 16 patches × 48 take 0.6 MB" in caplog.text
    prepare("d")
    prepared = prepare("d")
    assert sum(encoded) == 398 + 16
    assert [skip.file[-18:] for skip in prepared.skipped] == [
        "synthetic_0003.png",
        "synthetic_0005.png",
    ]
    assert (prepared.episodes, prepared.held_out_episodes) == (398, 80)
    resumed, whole = open_dataset(prepared.path), open_dataset(prepare("whole").path)
    assert np.array_equal(resumed.features, whole.features)
    assert resumed.manifest == whole.manifest


def test_dialogs_with_pictures_never_show_the_caption(shapes, tmp_path):
    (tmp_path / "images").mkdir()
    dialogs = []
    for number in range(20):
        shutil.copy(
            shapes / f"images/synthetic_{number:04}.png",
            tmp_path / f"images/COCO_train2014_{number:012}.jpg",
        )
        dialogs.append(
            {
                "image_id": number,
                "caption": ["a dog", "a cat"][number % 2],
                "dialog": [{"question": number % 2, "answer": 0}] * 8,
            }
        )
    data = {
        "questions": ["what color is the dog", "what color is the cat"],
        "answers": ["red"],
        "dialogs": dialogs,
    }
    (tmp_path / "d.json").write_text(json.dumps({"data": data}))
    prepared = mechground.prepare(
        tmp_path / "d.json",
        tmp_path / "d",
        images=tmp_path / "images",
        encoder="pixels",
        validation=0.4,
    )
    run = mechground.train(prepared.path, tmp_path / "r", recipe="tiny", overrides={"steps": 2})
    subject, stimuli = run.subject(), run.stimuli()
    assert (prepared.kind, stimuli.words) == ("image-dialogs", ["dog", "cat"])
    assert not [token for token in subject.vocabulary if "ENV" in token]
    assert stimuli.contexts[0].prompt()[:3] == ["<IMG>", "<Q>", "what:<LAN>"]
    assert len(mechground.probes.grounding_gain(subject, stimuli)) == 20
