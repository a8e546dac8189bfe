"""Tiny random vision-language models, with their processors, and drawn pictures to show them."""

import json
import math

import torch
import transformers as hf
from PIL import Image, ImageDraw
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from mechground.models.architectures.vlm.qwen import FAMILY as QWEN

FAMILIES = ("idefics3", "llava", "gemma3", "qwen2_vl", "qwen2_5_vl")
HEAD_SIZE = 8
_SPECIAL = [
    *("<pad>", "<bos>", "<eos>", "<image>", "<boi>", "<eoi>", "<|image_pad|>", "<|video_pad|>"),
    *("<fake_token_around_image>", "<end_of_utterance>", "<global-img>"),
    *(f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)),
]
_TEXT = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
_TEXT |= {"num_attention_heads": 4, "num_key_value_heads": 2, "pad_token_id": 0}
_TEXT |= {"bos_token_id": 1, "eos_token_id": 2}
_VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
_VISION |= {"num_attention_heads": 2, "image_size": 32}
SQUARE = {"height": 32, "width": 32}


def _tokenizer(**named):
    """It adds a BOS by itself, and spells `giraffe` in several tokens."""
    inner = Tokenizer(models.BPE())
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    known = (
        "User: What do you see? is in this picture Describe Name one thing it stands out here "
        "notice Assistant: I can see the dog cat cup ball This The One What shows features"
    )
    inner.train_from_iterator(
        [known],
        trainers.BpeTrainer(
            special_tokens=_SPECIAL, initial_alphabet=alphabet, show_progress=False
        ),
    )
    inner.post_processor = processors.TemplateProcessing("<bos> $A", special_tokens=[("<bos>", 1)])
    ends = {"bos_token": "<bos>", "eos_token": "<eos>", "pad_token": "<pad>"}
    return hf.TokenizersBackend(tokenizer_object=inner, extra_special_tokens=named, **ends)


def _template(picture, start=""):
    return (
        start + "User:{% for part in messages[0].content %}{% if part.type == 'image' %}"
        f"{picture}"
        "{% else %} {{ part.text }}{% endif %}{% endfor %}"
        "{% if add_generation_prompt %} Assistant:{% endif %}"
    )


def _idefics3(text):
    pixels = hf.Idefics3ImageProcessorPil(
        size={"longest_edge": 64}, max_image_size={"longest_edge": 32}
    )
    config = hf.Idefics3Config(
        vision_config=_VISION | {"patch_size": 4},
        text_config=text | {"model_type": "llama"},
        image_token_id=3,
        scale_factor=2,
        pad_token_id=0,
    )
    return config, hf.Idefics3Processor(pixels, _tokenizer(), 16, _template("<image>", "<bos>"))


def _llava(text, pixels=None):
    pixels = pixels or hf.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=SQUARE)
    config = hf.LlavaConfig(
        vision_config=_VISION | {"patch_size": 8, "model_type": "clip_vision_model"},
        text_config=text | {"model_type": "llama"},
        image_token_index=3,
    )
    return config, hf.LlavaProcessor(
        pixels, _tokenizer(), 8, "default", _template("<image>"), num_additional_image_tokens=1
    )


def _gemma3(text):
    layers = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 12}
    config = hf.Gemma3Config(
        vision_config=_VISION | {"patch_size": 4},
        text_config=text | layers | {"head_dim": HEAD_SIZE, "query_pre_attn_scalar": HEAD_SIZE},
        mm_tokens_per_image=16,
        image_token_index=3,
    )
    tokenizer = _tokenizer(boi_token="<boi>", eoi_token="<eoi>", image_token="<image>")
    pixels = hf.Gemma3ImageProcessorPil(size=SQUARE)
    return config, hf.Gemma3Processor(pixels, tokenizer, _template("<boi>", "<bos>"), 16)


def _qwen(family, text):
    vision = {"depth": 1, "num_heads": 2, "patch_size": 4, "hidden_size": 32, "embed_dim": 16}
    if family == "qwen2_5_vl":
        vision |= {"out_hidden_size": 32, "intermediate_size": 16, "window_size": 16}
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}
    config = hf.AutoConfig.for_model(
        family,
        vision_config=vision,
        text_config=text | {"rope_parameters": rope},
        image_token_id=6,
        video_token_id=7,
    )
    pixels = hf.Qwen2VLImageProcessorPil(patch_size=4, min_pixels=64, max_pixels=1600)
    return config, QWEN.processor(pixels, _tokenizer(), _template("<|image_pad|>"))


def tiny_vlm(family, seed=0, **options):
    """The plain model, with every weight random and large enough to matter, and its processor."""
    text = _TEXT | {"vocab_size": len(_tokenizer())}
    makers = {"idefics3": _idefics3, "llava": _llava, "gemma3": _gemma3}
    config, processor = makers[family](text, **options) if family in makers else _qwen(family, text)
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(seed)
        model = hf.AutoModelForImageTextToText.from_config(config, attn_implementation="eager")
        for weight in model.parameters():
            weight += 0.2 * torch.randn_like(weight)
    return model.eval(), processor


def save_vlm(folder, family, seed=0, **options):
    model, processor = tiny_vlm(family, seed, **options)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


def plain_bits(model, processor, image, question, utterance, word, split=False, **options):
    """The word's surprisal in one pass of plain transformers, the output, and the model's input."""
    picture = [{"type": "image", "image": image}] if image else []
    turn = [{"role": "user", "content": [*picture, {"type": "text", "text": question}]}]
    text = f"{processor.apply_chat_template(turn, add_generation_prompt=True)} {utterance}"
    given = {"images": [image] if image else None, "return_tensors": "pt"}
    given["add_special_tokens"] = not text.startswith(processor.tokenizer.bos_token)
    if isinstance(processor, hf.Idefics3Processor):
        given["do_image_splitting"] = split
    inputs = processor(text=f"{text} {word}", **given)
    ids, length = inputs["input_ids"][0], len(processor.tokenizer.tokenize(f" {word}"))
    out = model(**inputs, **options)
    log_probs = out.logits[0, -length - 1 : -1].log_softmax(-1)[range(length), ids[-length:]]
    return -log_probs.sum() / math.log(2), out, inputs


def drawn(size, box, colour="red"):
    """A rectangle, given as x, y, width and height, on black."""
    image, (x, y, width, height) = Image.new("RGB", size), box
    ImageDraw.Draw(image).rectangle((x, y, x + width - 1, y + height - 1), colour)
    return image


# name, size, category, box
SCENES = [
    ("wide.png", (48, 32), "dog", (10, 4, 16, 12)),
    ("tall.png", (32, 48), "cat", (4, 22, 14, 14)),
    ("square.png", (32, 32), "giraffe", (16, 8, 8, 16)),
    ("other.png", (32, 32), "cup", (2, 2, 12, 10)),
]


def write_scenes(folder, scenes=SCENES):
    """Synthetic pictures under `folder`/images. Gives their COCO instances file."""
    (folder / "images").mkdir(parents=True)
    words = list(dict.fromkeys(word for _, _, word, _ in scenes))
    content = {"categories": [{"id": n, "name": word} for n, word in enumerate(words)]}
    content |= {"images": [], "annotations": []}
    for n, (name, size, word, box) in enumerate(scenes):
        drawn(size, box, ("red", "lime", "blue", "yellow")[n % 4]).save(folder / "images" / name)
        content["images"].append({"id": n, "file_name": name, "width": size[0], "height": size[1]})
        content["annotations"].append(
            {"image_id": n, "category_id": words.index(word), "bbox": box}
        )
    (folder / "instances.json").write_text(json.dumps(content))
    return folder / "instances.json"
