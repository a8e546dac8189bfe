"""The methods of a run, from its own records, with their references."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import NamedTuple

from mechground.core.progress import counted
from mechground.corpus.kinds import has_images
from mechground.models.architectures.registry import title_of
from mechground.report.command import training_command
from mechground.report.group import Group
from mechground.stats.judgement import LEAST_WORDS
from mechground.stimuli.reference_frames import TESTS

_ORIGINS = dict.fromkeys(
    ["frames", "contexts", "described", "named", *TESTS, "aside"], "model-written "
)
_ORIGINS |= dict.fromkeys(["playroom", "selection", "shapes"], "synthetic ")
_CONTROLS = {
    "shuffle-env": " As a control, ENV tokens were shuffled across the training corpus.",
    "shuffle-within": " As a control, ENV segments were shuffled within each training transcript.",
}
GROUNDING_TITLE = "The Mechanistic Emergence of Symbol Grounding in Language Models"
GROUNDING_PAPER = (
    "Shuyu Wu, Ziqiao Ma, Xiaoxi Luo, Yidong Huang, Josue Torres-Fonseca, Freda Shi and Joyce Chai "
    f"(2026). {GROUNDING_TITLE}. ICML, PMLR 306, 136502–136521. Preprint: arXiv:2510.13796."
)
_MAMBA = "Dao and Gu (2024). Transformers are SSMs. ICML, 10041–10071."
_VISUAL_DIALOG = "Das et al. (2017). Visual dialog. CVPR, 326–335."
_COCO = "Lin et al. (2014). Microsoft COCO: Common objects in context. ECCV, 740–755."
_DINO = "Oquab et al. (2024). DINOv2: Learning robust visual features without supervision. TMLR."
_HOOKS = "Nanda and Bloom (2022). TransformerLens."
_CHILDES = (
    "MacWhinney (2000). The CHILDES project. Cite it if the transcripts are from CHILDES, with "
    "each corpus's own reference."
)


class Methods(NamedTuple):
    paragraphs: Mapping[str, Sequence[str]]  # by subheading
    commands: Sequence[str]  # that repeat the work
    references: Sequence[str]


def _versions(versions: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in versions.items())


def corpus_said(group: Group) -> str:
    manifest = group.run.manifest
    recipe, data = manifest["recipe"], manifest["data"]
    unit = {"transcripts": "transcripts", "image-captions": "captioned pictures"}.get(
        data["kind"], "dialogs"
    )
    window_rule = (
        f"held {recipe['min_env_tokens']} to {int(recipe['max_env_share'] * recipe['window'])} "
        "environment tokens"
    )
    if encoder := data.get("encoder"):
        name = PurePath(encoder["name"]).name
        window_rule = (
            f"began with a picture's patch embeddings from the frozen encoder {name}, pooled to "
            f"{encoder['grid']} × {encoder['grid']}"
        )
    elif data["kind"] == "captions":
        window_rule = "began with the dialog's caption"
    filters = data.get("filter", {})
    limits = [f"speakers {', '.join(filters['speakers'])}"] if "speakers" in filters else []
    limits += [f"ages {filters['ages']}"] if "ages" in filters else []
    unit += f" ({'; '.join(limits)})" if limits else ""
    return (
        f"The {'synthetic ' if group.synthetic else ''}corpus had {data['episodes']:,} {unit}, "
        f"{data['held_out_episodes']:,} of them held out, with {data['lan_tokens']:,} linguistic "
        f"and {data['env_tokens']:,} environment tokens. Training drew on "
        f"{manifest['train_windows']:,} windows of {recipe['window']} tokens that {window_rule}, "
        f"with a vocabulary of {manifest['vocabulary']:,}."
    )


def training_said(group: Group) -> str:
    manifest = group.run.manifest
    recipe, record = manifest["recipe"], group.records[group.last]
    scale = record.get("lr_scale", recipe["lr_scale"])
    scale = scale if isinstance(scale, float) else 1.0
    optimizer = f"AdamW at {recipe['lr'] * scale:g}"
    if recipe["optimizer"] == "muon":
        optimizer = (
            f"Muon at {recipe['muon_lr'] * scale:g} on the block matrices and {optimizer} on the "
            "rest"
        )
    control = _CONTROLS.get(recipe["control"], "")
    if control and has_images(group.run.kind):
        control = " As a control, the pictures were shuffled among the training texts."
    if words := recipe.get("withhold"):
        control += (
            f" Windows in which any of these words met its referent, in any form, were dropped: "
            f"{', '.join(words)}."
        )
    size = f", {group.parameters:,} parameters" if group.parameters else ""
    hardware = f" on {record['device']} in {record['precision']}" if "device" in record else ""
    return (
        f"We trained a {recipe['layers']}-layer {title_of(group.model['architecture'])} model "
        f"(width {recipe['width']}{size}) from scratch with seed {manifest['seed']}{hardware} "
        f"({_versions(manifest['versions'])}). The schedule had "
        f"{recipe['steps']:,} steps of {recipe['batch']} windows, using {optimizer}, with "
        f"{recipe['warmup']:,} warm-up steps and linear decay.{control}"
    )


def _pictures(group: Group) -> str:
    if (pictures := group.stimuli.pictures) is None:
        return ""
    source = "a folder of the user's" if pictures.source else "the run's held-out data"
    return f" They held {counted(len(set(pictures.names)), 'picture')} from {source}."


def _probing(group: Group) -> str:
    stimuli = group.stimuli
    what = f"{counted(len(group.steps), 'checkpoint')}, up to {group.spelled(group.last)},"
    return (
        f"We probed {'it' if group.is_single_model else what} on {group.model['device']} "
        f"({_versions(group.model['versions'])}), with the {_ORIGINS.get(stimuli.name, '')}"
        f"{stimuli.wording.collection} “{stimuli.name}”.{_pictures(group)}"
    )


def model_shape(group: Group) -> list[str]:
    """Name the architecture and its size, which leave out any encoder of pictures."""
    part = "language model: " if group.stimuli.pictures else ""
    shape = [part + title_of(group.model["architecture"]), counted(group.model["layers"], "layer")]
    return [*shape, f"{group.parameters:,} parameters"] if group.parameters else shape


def methods(group: Group, commands: Sequence[str] = ()) -> Methods:
    shape = ", ".join(model_shape(group))
    model = [f"We studied {group.stimuli.wording.studied.format(group.label)} ({shape})."]
    if group.run.manifest:
        model = [training_said(group), corpus_said(group)]
    paragraphs = {"The model": model, "The stimuli": [_probing(group)]}
    for view in sorted(group.ranked_views(), key=lambda view: view.placement.topic.top.place):
        if text := group.resolved(view.methods):
            paragraphs.setdefault(view.placement.topic.top.question or "Overview", []).append(text)
    paragraphs["Statistics"] = [
        "Intervals are 95% t intervals that treat words and contexts as crossed samples, with "
        "Satterthwaite's degrees of freedom. They hold for this one model. A finding needs "
        f"{LEAST_WORDS} words or "
        f"more{'' if group.is_single_model else ', and is for the last checkpoint'}."
    ]
    paragraphs["The record"] = [group.first.record.methods(), "summary.json lists every setting."]
    return Methods(paragraphs, commands, references(group))


def training_commands(groups: Sequence[Group]) -> list[str]:
    return [training_command(g.run.manifest, g.run.public_name) for g in groups if g.run.manifest]


def references(group: Group) -> list[str]:
    real, kind = bool(group.run.manifest) and not group.synthetic, group.run.kind
    given = [group.resolved(view.references) for view in group.filled_views()]
    cited = {
        GROUNDING_PAPER: True,
        **{reference: True for listed in given for reference in listed},
        _MAMBA: group.model["architecture"] == "mamba2",
        _HOOKS: True,
        _CHILDES: real and kind == "transcripts",
        _VISUAL_DIALOG: real and kind in ("captions", "image-dialogs"),
        _COCO: (real and kind != "transcripts")
        or (
            group.run.is_pretrained and bool(group.stimuli.boxed) and group.stimuli.name == "frames"
        ),
        _DINO: real and has_images(kind),
    }
    return [reference for reference, used in cited.items() if used]
