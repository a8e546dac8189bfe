"""Small encoders with random weights, against transformers' own preprocessing and outputs."""

import json

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image

from mechground import MechgroundError
from mechground.vision.encoder import load_encoder
from mechground.vision.features import cache_features, cache_noise

TOWER = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
VISION = TOWER | {"image_size": 32, "patch_size": 8}
SIZES = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}


def clip():
    config = hf.CLIPConfig(text_config=TOWER, vision_config=VISION, projection_dim=12)
    model = hf.CLIPModel(config)
    return (
        model,
        hf.CLIPImageProcessorPil(**SIZES),
        lambda x: model.get_image_features(x).pooler_output,
    )


def resnet():
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    model = hf.ResNetForImageClassification(config)
    processor = hf.ConvNextImageProcessorPil(size={"shortest_edge": 56}, resample=3)
    return model, processor, lambda x: model.resnet(x).pooler_output.flatten(1)


def dinov2():
    model = hf.Dinov2Model(hf.Dinov2Config(**VISION))
    return model, hf.BitImageProcessorPil(**SIZES), lambda x: model(x).last_hidden_state[:, 0]


def clip_with_processor_config():
    model, images, embed = clip()
    words = hf.CLIPTokenizer(vocab={"<|startoftext|>": 0, "<|endoftext|>": 1}, merges=[])
    return model, hf.CLIPProcessor(images, words), embed


@pytest.mark.parametrize("build", [clip, clip_with_processor_config, resnet, dinov2])
def test_a_whole_picture_equals_transformers_own(build, shapes, tmp_path):
    torch.manual_seed(0)
    model, processor, embed = build()
    model.eval().save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    assert (tmp_path / "preprocessor_config.json").exists() != (build is clip_with_processor_config)
    if build is clip:  # as the hub's older files spell it
        file = tmp_path / "preprocessor_config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | {"size": 32, "crop_size": 32}))
    encoder, file = (
        load_encoder(str(tmp_path), "cpu", patches=False),
        shapes / "images/synthetic_0000.png",
    )
    noise = np.random.default_rng(0).standard_normal((3, 3, encoder.side, encoder.side), np.float32)
    with torch.no_grad():
        expected = embed(processor(images=Image.open(file), return_tensors="pt")["pixel_values"])
        assert np.allclose(
            np.load(cache_noise(3, encoder, tmp_path)), embed(torch.tensor(noise)), atol=1e-5
        )
    assert expected.shape == (1, encoder.whole_width)
    assert np.allclose(encoder.encode([encoder.crop(file).image], None)[:, 0], expected, atol=3e-3)
    if build is not dinov2:
        with pytest.raises(MechgroundError, match="not a DINOv2"):
            load_encoder(str(tmp_path), "cpu")


@pytest.mark.parametrize("pattern", ["noise-*.npy", "[!n]*.npy", "*.json"])
def test_cached_features_that_are_cut_short_are_made_again(shapes, tmp_path, pattern):
    encoder, paths = load_encoder("pixels"), sorted(shapes.glob("images/*"))[:3]

    def cached():
        files = cache_features(paths, encoder, None, tmp_path)[0], cache_noise(3, encoder, tmp_path)
        return [file.read_bytes() for file in files]

    whole, [file] = cached(), tmp_path.glob(pattern)
    file.write_bytes(file.read_bytes()[:-10])
    assert cached() == whole
