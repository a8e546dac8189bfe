"""Pretrained vision-language models, against plain transformers."""

import math
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers as hf
from helpers import missing, real_data
from PIL import Image
from tiny_vlms import FAMILIES, SQUARE, drawn, plain_bits, save_vlm, tiny_vlm, write_scenes

import mechground
from mechground import MechgroundError, ProbeSettings, probes
from mechground.models.architectures.vlm.family import family_of
from mechground.models.architectures.vlm.vision_input import VisionInput
from mechground.models.engine.edits import edits_at
from mechground.models.engine.scoring import Query, surprisal
from mechground.stimuli.album import Album
from mechground.stimuli.forms.chat import ChatStimuli
from mechground.vision.boxes import box_mask, covered

ASKED = "What do you see?", "I can see the"


@pytest.fixture(scope="module", params=[*FAMILIES, "idefics3-split"])
def case(request, tmp_path_factory):
    """Three pairs of pictures: of one size, of one area in another shape, and of two areas."""
    folder, (family, _, split) = tmp_path_factory.mktemp("vlm"), request.param.partition("-")
    model, processor = save_vlm(folder / "model", family)
    write_scenes(folder)
    rows = [
        ("giraffe", "square.png", "other.png", "16 8 8 16"),
        ("dog", "wide.png", "tall.png", "10 4 16 12"),
        ("cat", "tall.png", "square.png", "4 22 14 14"),
    ]
    lines = [f"{','.join(row)},{ASKED[0]},{ASKED[1]} {row[0]}." for row in rows]
    (folder / "s.csv").write_text("\n".join(["word,image,mismatch,box,question,utterance", *lines]))

    def plain(name, word, **options):
        image = name and Image.open(folder / "images" / name)
        return plain_bits(model, processor, image, *ASKED, word, bool(split), **options)

    return SimpleNamespace(
        model=model,
        plain=plain,
        rows=rows,
        subject=mechground.load_subject(folder / "model", device="cpu"),
        stimuli=ChatStimuli.load(
            folder / "s.csv", None, Album(folder / "images", bool(split)), 40, 0
        ),
    )


@contextmanager
def zeroed(model, layer, head, heads):
    def without(_, inputs):
        z = inputs[0].unflatten(-1, (heads, -1)).clone()
        z[..., head, :] = 0
        return z.flatten(-2)

    with model.get_decoder().layers[layer].self_attn.o_proj.register_forward_pre_hook(without):
        yield


@torch.no_grad()
def test_surprisal_is_that_of_plain_transformers(case):
    found = probes.grounding_gain(case.subject, case.stimuli)
    expected = [
        [case.plain(name, word)[0].item() for name in (image, mismatch, None)]
        for word, image, mismatch, _ in case.rows
    ]
    np.testing.assert_allclose(found[["match", "mismatch", "no_env"]], expected, atol=2e-4)
    assert found["gain"].abs().min() > 1e-3


@torch.no_grad()
def test_zeroing_a_head_is_as_in_plain_transformers(case):
    matches = [contrast.match for contrast in case.stimuli.render(case.subject)]
    edits = edits_at("head", ((0, 1),)), ()
    queries = [Query(e.prompt, (e.target,), each) for e in matches for each in edits]
    ablated, intact = surprisal(case.subject, queries).reshape(-1, 2).T
    with zeroed(case.model, 0, 1, 4):
        expected = [case.plain(image, word)[0].item() for word, image, *_ in case.rows]
    np.testing.assert_allclose(ablated, expected, atol=2e-4)
    assert np.abs(ablated - intact).min() > 1e-3


@torch.no_grad()
def test_transfer_from_a_picture_is_as_in_plain_transformers(case):
    row = probes.transfer_heads(case.subject, case.stimuli).iloc[2]
    word, image, mismatch, _ = case.rows[1]
    assert (row["word"], row["direction"]) == (word, "picture to text")
    described = case.stimuli.described(case.subject, case.stimuli.render(case.subject), 0)
    _, text = described[1]
    assert min(text) >= 0
    layers, bits = case.model.get_decoder().layers, []
    [target] = case.subject.encode(f" {word}")
    for name in (image, mismatch):
        seen = {}

        def copy(layer, head, _, inputs, seen=seen):
            z = inputs[0].unflatten(-1, (4, -1)).clone()
            z[0, -2, head] = seen.setdefault((layer, head), z[0, -2, head])
            return z.flatten(-2)

        with ExitStack() as hooks:
            for layer, head in (map(int, h.split(".")) for h in row["chosen"].split()):
                out = layers[layer].self_attn.o_proj
                hooks.enter_context(out.register_forward_pre_hook(partial(copy, layer, head)))
            case.plain(name, word)
            logits = case.model(input_ids=torch.tensor([[*text, target]])).logits
        bits.append(-logits[0, -2].log_softmax(-1)[target].item() / math.log(2))
    assert row["moved"] == pytest.approx(bits[1] - bits[0], abs=1e-3)
    assert abs(row["moved"]) > 2e-3


def test_a_heads_saliency_by_patch_is_that_of_plain_transformers(case):
    table = probes.head_boxes(case.subject, case.stimuli)
    word, image, *_ = case.rows[1]
    bits, out, inputs = case.plain(image, word, output_attentions=True)
    patches = inputs["input_ids"][0] == case.model.config.image_token_id
    gradients = torch.autograd.grad(bits * math.log(2), out.attentions)
    rows = table[table["word"] == word]
    assert len(rows) >= 4
    for layer, head, shares in rows[["layer", "head", "shares"]].to_numpy():
        flow = (out.attentions[layer] * gradients[layer])[0, head, -2, patches].abs().detach()
        np.testing.assert_allclose(shares, (flow / flow.sum()).nan_to_num(), atol=2e-4)


def test_patching_the_whole_picture_restores_the_whole_gain(case):
    settings = ProbeSettings(patching_prompts=1, foils=1)
    stimuli = case.stimuli
    stimuli = type(stimuli)(stimuli.name, stimuli.contexts[:1], stimuli.pictures)
    [contrast] = stimuli.render(case.subject, settings.foils)
    match, mismatch = contrast.match, contrast.mismatches[0]
    ground = tuple((0, position) for position in match.ground)
    queries = [Query(mismatch.prompt, (match.target,), edits_at("resid", ground, match.prompt))]
    expected = case.plain("square.png", "giraffe")[0].item()
    assert surprisal(case.subject, queries).item() == pytest.approx(expected, abs=2e-4)


def _brightness_by_token(processor, inputs):
    """Of the red in each token's pixels, as the processor hands them to the model."""
    steps, pixels = processor.image_processor, inputs["pixel_values"]
    if "image_grid_thw" in inputs:  # token, its 4 patches, colour, the rest
        red = pixels.reshape(len(pixels) // 4, 4, 3, -1)[:, :, 0].mean((1, 2))
    else:
        red = torch.nn.functional.avg_pool2d(pixels.reshape(-1, 3, 32, 32)[:, :1], 8).flatten()
    return (red * steps.image_std[0] + steps.image_mean[0]).numpy()


_LLAVAS = {
    "llava-padded": lambda: hf.LlavaImageProcessorPil(
        do_pad=True, size={"shortest_edge": 32}, crop_size=SQUARE, image_mean=[0.0] * 3
    ),
    "llava-zoomed": lambda: hf.CLIPImageProcessorPil(size={"shortest_edge": 44}, crop_size=SQUARE),
    "llava-stretched": lambda: hf.SiglipImageProcessorPil(size=SQUARE),
}


@pytest.mark.parametrize(
    "name", ["idefics3", "idefics3-split", "llava", *_LLAVAS, "gemma3", "qwen2_vl"]
)
def test_a_drawn_rectangle_lies_in_the_tokens_that_the_map_names(name):
    family, split = name.partition("-")[0], name.endswith("split")
    model, processor = tiny_vlm(family, **({"pixels": _LLAVAS[name]()} if name in _LLAVAS else {}))
    vision = VisionInput(model, family_of(model.config), lambda: processor)
    for size, box in [
        ((300, 120), (105, 12, 60, 48)),
        ((120, 300), (60, 150, 48, 51)),
        ((200, 200), (25, 100, 50, 75)),
    ]:
        image, (x, y, w, h) = drawn(size, box), box
        shown = vision.show(str(size), size, image.copy, split=split)
        mask = box_mask([np.divide((x, y, x + w, y + h), size * 2)], 1200)
        options = {"do_image_splitting": split} if family == "idefics3" else {}
        inputs = processor.image_processor(image, return_tensors="pt", **options)
        expected = _brightness_by_token(processor, inputs)
        assert expected.max() > 0.3
        np.testing.assert_allclose(covered(shown.cells, mask), expected, atol=0.08)


@pytest.mark.parametrize(
    ("config", "named"),
    [
        (hf.Qwen3VLConfig, "the family qwen3_vl"),
        (hf.LlavaNextConfig, "the family llava_next"),
        (lambda: hf.LlavaConfig(vision_config=hf.PixtralVisionConfig()), "the encoder pixtral"),
        (lambda: hf.LlavaConfig(vision_feature_select_strategy="full"), "one token for each"),
    ],
)
def test_a_family_that_does_not_work_is_refused_by_name_before_its_weights(tmp_path, config, named):
    config().save_pretrained(tmp_path)
    with pytest.raises(MechgroundError, match=f"{named}.*SmolVLM"):
        mechground.load_subject(tmp_path)


@pytest.mark.slow
@torch.no_grad()
def test_smolvlm_gives_the_numbers_of_plain_transformers():
    name, coco = "HuggingFaceTB/SmolVLM-256M-Instruct", real_data("coco")
    try:
        subject = mechground.load_subject(name, device="cpu")
    except MechgroundError as error:
        missing(str(error))
    stimuli = ChatStimuli.load(None, coco / "instances.json", Album(coco / "images"), 1, 0)
    stimuli = type(stimuli)(stimuli.name, stimuli.contexts[:1], stimuli.pictures)
    [contrast], context = stimuli.render(subject), stimuli.contexts[0]
    prompt, target, ground = contrast.match
    assert (len(prompt), len(ground)) == (84, 64) and subject.stages()
    found = surprisal(
        subject, [Query(prompt, (target,), edits_at("head", units)) for units in ((), ((21, 1),))]
    )
    del subject

    model = hf.AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32)
    image = Image.open(stimuli.pictures.files[context.image])
    given = model, hf.AutoProcessor.from_pretrained(name), image, *ASKED, context.word
    intact, out, _ = plain_bits(*given)
    model.model.get_image_features = lambda *_, **__: SimpleNamespace(
        pooler_output=out.image_hidden_states  # the encoder is most of the time
    )
    with zeroed(model, 21, 1, 9):
        ablated = plain_bits(*given)[0]
    assert found.ravel() == pytest.approx([intact.item(), ablated.item()], abs=1e-3)
    assert abs(ablated - intact) > 5e-3


def test_pictures_on_transposed_grids_are_not_patched_into_each_other(case):
    wide = next(c for c in case.stimuli.render(case.subject) if c.word == "dog")
    [tall] = wide.mismatches
    if case.model.config.model_type.startswith("qwen"):
        assert (len(tall.prompt), wide.aligned) == (len(wide.match.prompt), [])
        assert len(case.subject.encode_picture(Image.new("RGB", (4000, 3000)))) <= 1024
