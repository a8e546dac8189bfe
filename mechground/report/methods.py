"""A methods paragraph from the run's own records, with its references."""

from pathlib import PurePath
from typing import Any

from mechground.corpus.kinds import has_images
from mechground.report.analysis import Analysis
from mechground.stats.intervals import RESAMPLES
from mechground.stats.similarity import PERMUTATIONS

_ARCHITECTURES = {"gpt2": "GPT-2", "mamba2": "Mamba-2", "lstm": "LSTM"}
_CONTROLS = {
    "shuffle-env": " As a control, ENV tokens were shuffled across the training corpus.",
    "shuffle-within": " As a control, ENV segments were shuffled within each training transcript.",
}
_GROUNDING = (
    "Wu et al. (2025). Emergent symbol grounding in language models. Longer version: "
    "arXiv:2510.13796."
)
_LENS = (
    "Belrose et al. (2023). Eliciting latent predictions from transformers with the tuned lens. "
    "arXiv:2303.08112."
)
_SALIENCY = "Wang et al. (2023). Label words are anchors. EMNLP, 9840–9855."
_ROLES = "Bick, Xing and Gu (2025). Understanding the skill gap in recurrent models. ICML."
_MAMBA = "Dao and Gu (2024). Transformers are SSMs. ICML, 10041–10071."
_VISUAL_DIALOG = "Das et al. (2017). Visual dialog. CVPR, 326–335."
_COCO = "Lin et al. (2014). Microsoft COCO: Common objects in context. ECCV, 740–755."
_DINO = "Oquab et al. (2024). DINOv2: Learning robust visual features without supervision. TMLR."
_HOOKS = "Nanda and Bloom (2022). TransformerLens."
_CHILDES = (
    "If the transcripts are from CHILDES: MacWhinney (2000). The CHILDES project; and each "
    "corpus's own reference."
)


def architecture_name(a: Analysis) -> str:
    return _ARCHITECTURES.get(a.results.model["architecture"], a.results.model["architecture"])


def _versions(versions: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in versions.items())


def _corpus(a: Analysis, manifest: dict[str, Any]) -> str:
    recipe, data = manifest["recipe"], manifest["data"]
    unit = {"transcripts": "transcripts", "image-captions": "captioned pictures"}.get(
        data["kind"], "dialogs"
    )
    kept = (
        f"held {recipe['min_env_tokens']} to {int(recipe['max_env_share'] * recipe['window'])} "
        "environment tokens"
    )
    if encoder := data.get("encoder"):
        name = PurePath(encoder["name"]).name
        kept = (
            f"began with a picture's patch embeddings from the frozen encoder {name}, pooled to "
            f"{encoder['grid']} × {encoder['grid']}"
        )
    elif data["kind"] == "captions":
        kept = "began with the dialog's caption"
    return (
        f"The {'synthetic ' * a.synthetic}corpus had {data['episodes']:,} {unit}, "
        f"{data['held_out_episodes']:,} of them held out, with {data['lan_tokens']:,} linguistic "
        f"and {data['env_tokens']:,} environment tokens. Training drew on "
        f"{manifest['train_windows']:,} windows of {recipe['window']} tokens that {kept}, with a "
        f"vocabulary of {manifest['vocabulary']:,}."
    )


def _training(a: Analysis, manifest: dict[str, Any]) -> str:
    recipe, record = manifest["recipe"], a.records[a.last]
    scale = record.get("lr_scale", recipe["lr_scale"])
    scale = scale if isinstance(scale, float) else 1.0
    optimizer = f"AdamW at {recipe['lr'] * scale:g}"
    if recipe["optimizer"] == "muon":
        optimizer = (
            f"Muon at {recipe['muon_lr'] * scale:g} on the block matrices and {optimizer} on the "
            "rest"
        )
    control = _CONTROLS.get(recipe["control"], "")
    if control and has_images(a.results.run.kind):
        control = " As a control, the pictures were shuffled among the training texts."
    if words := recipe.get("withhold"):
        control += (
            f" Windows in which any of these words met its referent, in any form, were dropped: "
            f"{', '.join(words)}."
        )
    size = f", {record['parameters']:,} parameters" if "parameters" in record else ""
    hardware = f" on {record['device']} in {record['precision']}" if "device" in record else ""
    return (
        f"We trained a {recipe['layers']}-layer {architecture_name(a)} model (width "
        f"{recipe['width']}{size}) from scratch with seed {manifest['seed']}{hardware} "
        f"({_versions(manifest['versions'])}). {_corpus(a, manifest)} The schedule had "
        f"{recipe['steps']:,} steps of {recipe['batch']} windows, using {optimizer}, with "
        f"{recipe['warmup']:,} warm-up steps and linear "
        f"decay.{control}"
    )


def _probing(a: Analysis) -> list[str]:
    results, settings = a.results, a.results.settings
    origin = {
        "frames": "model-written ",
        "contexts": "model-written ",
        "playroom": "synthetic ",
        "shapes": "synthetic ",
    }.get(results.stimuli.name, "")
    sentences = [
        f"We probed {len(results.steps)} checkpoint{'s' * (len(results.steps) > 1)}, up to step "
        f"{a.last:,}, in float32 on {results.model['device']} "
        f"({_versions(results.model['versions'])}), with the {origin}stimuli "
        f"“{results.stimuli.name}”."
    ]
    if a.has("gain"):
        foils = "every other word as a foil"
        if results.stimuli.pictures:
            own = results.stimuli.names_own_pictures
            foils = (
                "given pairs of pictures"
                if own
                else "held-out pictures whose captions name the word against those that do not"
            )
        sentences.append(
            "Grounding gain (Wu et al., 2025) is mismatch minus match surprisal in bits, over "
            f"{a.words['word'].nunique()} words and {a.prompts('gain'):,} prompts, with {foils}."
        )
    if a.has("lens") and a.best_lens == "tuned":
        sentences.append(
            "A tuned lens (Belrose et al., 2023) was fitted to each checkpoint for "
            f"{settings.lens_steps} steps on held-out text."
        )
    if a.has("saliency"):
        sentences.append(
            "Saliency is gradient × mixing weight (Wang et al., 2023), on "
            f"{a.prompts('saliency'):,} prompts."
        )
    if a.has("ablation"):
        sentences.append(
            "A head counts as a gather or aggregate head (after Bick et al., 2025) when at least "
            f"{settings.threshold} of its saliency flows into the referent, or from it to the "
            "last position; this definition is mechground's own. Each set was compared with "
            f"{settings.control_draws} draws of other heads from the same layers, by a "
            "permutation test that flips signs word by word."
        )
    if a.has("patching"):
        sentences.append(f"Activation patching used {a.prompts('patching'):,} prompts.")
    if a.has("alignment"):
        sentences.append(
            "Alignment is Spearman's correlation between pairwise cosine distances (RSA), against "
            f"{PERMUTATIONS} shuffles of the items."
        )
    sentences.append(
        f"Intervals are 95% percentile intervals from {RESAMPLES:,} resamples of words and "
        "contexts together, for one seed."
    )
    return sentences


def methods(a: Analysis) -> str:
    manifest = a.results.run.manifest
    outside = (
        f"The {a.results.model['layers']}-layer {architecture_name(a)} model comes with no record "
        "of its training."
    )
    return " ".join([_training(a, manifest) if manifest else outside, *_probing(a)])


def references(a: Analysis) -> list[str]:
    real, kind = bool(a.results.run.manifest) and not a.synthetic, a.results.run.kind
    cited = {
        _GROUNDING: True,
        _LENS: a.has("lens"),
        _SALIENCY: a.has("saliency") or a.has("heads"),
        _ROLES: a.has("heads") or a.has("ablation"),
        _MAMBA: a.results.model["architecture"] == "mamba2",
        _HOOKS: True,
        _CHILDES: real and kind == "transcripts",
        _VISUAL_DIALOG: real and kind in ("captions", "image-dialogs"),
        _COCO: real and kind != "transcripts",
        _DINO: real and has_images(kind),
    }
    return [reference for reference, used in cited.items() if used]
