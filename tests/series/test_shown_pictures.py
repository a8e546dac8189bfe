"""A report on a vision-language model, from COCO's annotations or from a CSV."""

import json
import os
import shutil

import pandas as pd
import pytest
from agreement import check_agreement
from helpers import CASES
from PIL import Image, ImageOps
from safetensors.torch import load_file, save_file
from tiny_vlms import SCENES, drawn, save_vlm, write_scenes

import mechground
from mechground import MechgroundError
from mechground.core.arithmetic import scoring_products
from mechground.models.architectures.vlm.vision_input import VisionInput
from mechground.probes.catalogue import BUILT_IN
from mechground.stimuli import album
from mechground.stimuli.album import Album
from mechground.stimuli.forms.chat import ChatStimuli
from mechground.vision.boxes import read_annotated
from mechground.vision.pictures import open_upright

SMALL = {"control_draws": 1, "role_prompts": 2, "head_prompts": 1, "patching_prompts": 1}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    save_vlm(folder := tmp_path_factory.mktemp("vlm"), "idefics3")
    return folder


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(album, "user_cache_path", lambda _: tmp_path / "cache")
    return tmp_path / "cache/pictures"


def test_reports_share_encoded_pictures_until_the_encoder_or_a_picture_changes(
    model, tmp_path, cache, monkeypatch
):
    file, encoded, encode = write_scenes(tmp_path), [], VisionInput._encode
    monkeypatch.setattr(VisionInput, "_encode", lambda *on: encoded.append(1) or encode(*on))

    def gains(folder, out):
        encoded.clear()
        pictures = Album(tmp_path / "images", cache=tmp_path / out)
        stimuli = ChatStimuli.load(None, file, pictures, 40, 0)
        table = mechground.probes.grounding_gain(mechground.load_subject(folder), stimuli)
        return table["gain"].tolist(), len(encoded)

    first, count = gains(model, "a")
    assert count == len(SCENES) == len(list(cache.iterdir()))
    assert cache.stat().st_mode & 0o777 == 0o700
    assert gains(shutil.copytree(model, tmp_path / "copy"), "b") == (first, 0)
    picture = tmp_path / "images" / SCENES[0][0]
    ImageOps.invert(Image.open(picture).convert("RGB")).save(picture)
    assert gains(model, "b")[1] == 1
    weights = load_file(tmp_path / "copy/model.safetensors")
    weights[next(name for name in weights if "vision" in name)] += 1
    save_file(weights, tmp_path / "copy/model.safetensors")
    assert gains(tmp_path / "copy", "b")[1] == count


def test_scoring_in_bfloat16_leaves_the_encoder_in_float32(model):
    vision = mechground.load_subject(model).pictures
    picture = Image.effect_noise((32, 32), 50).convert("RGB")
    shown = vision.show("noise", picture.size, lambda: picture)
    with scoring_products("bfloat16", vocabulary=0):
        found = vision._encode(shown)
    assert (found == vision._encode(shown)).all()


def test_the_shared_cache_drops_its_oldest_pictures_and_nothing_else(tmp_path, cache, monkeypatch):
    cache.mkdir(parents=True)
    for age, name in enumerate(["picture-b.npy", "picture-a.npy", "picture-c.npy", "mine.npy"]):
        (cache / name).write_bytes(bytes(10))
        os.utime(cache / name, (0, 100 - age))
    monkeypatch.setattr(album, "_CACHE_BYTES", 25)
    assert Album(tmp_path, cache=tmp_path / "out").cache == cache
    assert {file.stem for file in cache.iterdir()} == {"picture-a", "picture-b", "mine"}
    monkeypatch.setattr(album, "user_cache_path", lambda _: cache / "mine.npy")  # not a folder
    assert Album(tmp_path, cache=tmp_path / "out").cache == tmp_path / "out"


@pytest.mark.slow
def test_every_probe_runs_and_each_picture_is_encoded_once(
    model, tmp_path, no_drawing, monkeypatch
):
    options = {"annotations": write_scenes(tmp_path), "images": tmp_path / "images"}
    options |= {"model": model, "out": tmp_path / "out", "overrides": SMALL}
    options["probes"] = [name for name, probe in BUILT_IN.items() if "tagged" not in probe.needs]
    encoded, encode, stops = [], VisionInput._encode, [KeyboardInterrupt]

    def counted(vision, shown):
        if len(encoded) == 5 and stops:
            raise stops.pop()
        encoded.append(shown.file)
        return encode(vision, shown)

    monkeypatch.setattr(VisionInput, "_encode", counted)
    with pytest.raises(KeyboardInterrupt):
        mechground.make_report(**options)
    report = mechground.make_report(**options)
    assert check_agreement(report)
    collages = 2 * report.summary["prompts"]["reference"]
    # Each scene is encoded whole, with its object blanked, and with a control blanked.
    assert 3 * len(SCENES) < len(encoded) == len(set(encoded)) <= 3 * len(SCENES) + collages
    [found] = report.summary["checkpoints"]
    filled = ("gain", "logit_lens", "saliency", "aggregate_scores", "ablation", "head_sets")
    for key in (*filled, "patching", "knockout", "blanking", "head_boxes", "attribution"):
        assert found[key] is not None, key
    assert found["faithfulness"]
    assert list(report.page.parent.glob("pictures/*.jpg"))
    areas = pd.read_parquet(tmp_path / "out/results/patch_saliency.parquet").set_index("word")
    for _, (width, height), word, (*_, w, h) in SCENES:
        assert areas["area"][word] == pytest.approx(w * h / width / height, abs=0.005)


def test_a_faulty_picture_box_or_noun_costs_only_itself_and_is_named(tmp_path, caplog):
    more = [(f"{word}.png", (32, 32), word, (2, 2, 9, 9)) for word in ("gone", "cut", "far")]
    file = write_scenes(tmp_path, [*SCENES, *more])
    (tmp_path / "images/gone.png").unlink()
    (tmp_path / "images/cut.png").write_bytes(b"\x89PNG")
    content = json.loads(file.read_text())
    content["annotations"][-1]["bbox"] = [40, 40, 9, 9]
    file.write_text(json.dumps(content))
    stimuli = ChatStimuli.load(None, file, Album(tmp_path / "images"), 40, 0)
    assert stimuli.words == [word for _, _, word, _ in SCENES]
    notes = " ".join(stimuli.notes)
    for part in ("gone.png", "1 picture that cannot be read: cut.png", "far in far.png", "3 words"):
        assert part in caplog.text
    assert "1 picture that cannot be read" in notes and ".png" not in notes
    names = stimuli.pictures.names
    for context in stimuli.contexts:
        assert context.image not in context.foil_images
        assert (names[context.image], context.word) in {(n, word) for n, _, word, _ in SCENES}


def test_grey_transparent_and_rotated_pictures_keep_their_boxes(tmp_path):
    upright, turned = drawn((48, 32), (0, 0, 12, 8), "white"), Image.Exif()
    turned[0x0112] = 6
    upright.convert("L").save(tmp_path / "grey.png")
    upright.convert("RGBA").save(tmp_path / "clear.png")
    upright.rotate(90, expand=True).save(tmp_path / "turned.png", exif=turned)
    rows = [f"{w};{w}.png;What?;A {w}.;0 0 12 8" for w in ("grey", "clear", "turned")]
    (file := tmp_path / "s.csv").write_text("\n".join(["Word;Image;Question;Utterance;Box", *rows]))
    stimuli = ChatStimuli.load(file, None, Album(tmp_path), 40, 0)
    assert [c.boxes for c in stimuli.contexts] == [((0, 0, 0.25, 0.25),)] * 3
    for picture in stimuli.pictures.files:
        assert open_upright(picture).tobytes() == upright.tobytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"images": "images"}, "needs either --annotations"),
        ({"annotations": "instances.json"}, "needs --images"),
        ({"images": "images", "annotations": "instances.json", "bos": True}, "Leave out --bos"),
        ({"images": "images", "stimuli": "s.csv"}, "line 2: the box 'left' is not"),
    ],
)
def test_a_wrong_call_gets_one_message(model, options, message, tmp_path, monkeypatch):
    write_scenes(tmp_path)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s.csv").write_text("word,image,question,utterance,box\na,wide.png,Hm?,So a.,left")
    with pytest.raises(MechgroundError, match=message):
        mechground.make_report(model=model, out="out", **options)


def edited_scenes(folder, edit):
    file = write_scenes(folder)
    edit(content := json.loads(file.read_text()))
    file.write_text(json.dumps(content))
    stimuli = ChatStimuli.load(None, file, Album(folder / "images"), 40, 0)
    names = stimuli.pictures.names
    return {(c.word, names[c.image]): {names[n] for n in c.foil_images} for c in stimuli.contexts}


def test_a_crowd_is_neither_the_object_nor_a_foil(tmp_path):
    (first, _, word, _), (second, *_), *others = SCENES

    def add_crowd(content):
        crowd = {"image_id": content["images"][1]["id"], "iscrowd": 1}
        content["annotations"].append(content["annotations"][0] | crowd)

    foils = edited_scenes(tmp_path, add_crowd)
    assert (word, second) not in foils and foils[word, first] == {name for name, *_ in others}


def test_lvis_has_glosses_addresses_and_verified_absences(tmp_path):
    assert read_annotated(CASES / "glossed_categories.json")[0] == ["circle", "square"]

    def as_lvis(content):
        content["categories"][0]["name"] = "ice_cream_(food)"
        for image in content["images"]:
            image["coco_url"] = f"http://example.org/val2017/{image.pop('file_name')}"
            image["neg_category_ids"] = []
        content["images"][2]["neg_category_ids"] = [content["categories"][0]["id"]]

    assert edited_scenes(tmp_path, as_lvis) == {("ice cream", SCENES[0][0]): {SCENES[2][0]}}
