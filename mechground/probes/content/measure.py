"""What one head raises when it alone is patched. Whatever later layers make of it counts too."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch

from mechground.models.engine.edits import Edit, Part
from mechground.models.engine.network import as_bits
from mechground.models.engine.scoring import Bits, log_probs
from mechground.models.subject import Subject
from mechground.probes.content import FOILS, REFERENTS
from mechground.probes.probe import Sample
from mechground.probes.shared.controls import with_controls
from mechground.probes.shared.ranking import head_sample, leading_heads
from mechground.probes.shared.scoring import DEFAULTS, Case, contrasts_of, mean_bits
from mechground.stimuli import Stimuli
from mechground.stimuli.contrasts import Contrast, shuffled, with_aligned

_TOKENS, _LIKELY = 8, 1000  # So many tokens are listed, from so many of the likeliest.
_MEASURES = [p + name for p in ("", "control_") for name in ("raised", "own_word", "category")]


def _mean(values: Bits) -> float:
    return float(values.mean()) if len(values) else np.nan


def _split(rise: Bits, contrast: Contrast, categories: Mapping[int, str]) -> tuple[float, ...]:
    """Give `raised`, `own_word` and `category`, from the `rise` of each token in `categories`.

    The patch also takes the foil out, which lowers its word and its category. So those are left
    out of each comparison.
    """
    tokens, groups = np.array(list(categories)), np.array(list(categories.values()))
    target, foil = contrast.match.target[0], contrast.rival[0] if contrast.rival else -1
    group, foil_group = categories[target], categories.get(foil, "")
    others, word = (tokens != target) & (tokens != foil), rise[tokens == target].item()
    same_category = _mean(rise[others & (groups == group)]) if group else np.nan
    other_categories = _mean(rise[others & ~np.isin(groups, [group, foil_group, ""])])
    category = np.nan if group == foil_group else same_category - other_categories
    return word - _mean(rise[others]), word - same_category, category


def head_content(subject: Subject, stimuli: Stimuli, settings: Sample = DEFAULTS) -> pd.DataFrame:
    """Each leading head is patched from the match into the mismatch. In bits, on first tokens:

    `raised`: how much more the word rises than the other test words.
    `own_word`: how much more it rises than the other words of its category.
    `category`: how much more those rise than the words of other categories.

    Each has a `control_`, for a random head of the same layer that is not a leading one.
    """
    leading = leading_heads(subject, stimuli, settings)
    contrasts = with_aligned(head_sample(subject, stimuli, settings))
    every = contrasts_of(subject, stimuli, settings)
    categories = {c.match.target[0]: c.columns.get("category", "") for c in every}

    def each_alone(contrast: Contrast) -> Case:
        test = with_controls(contrast, leading, subject.n_heads, settings.seed, draws=1)
        partners = [
            control[test.heads.index(head)] for control in test.controls for head in leading
        ]
        words = (contrast.aligned[0]._replace(target=(token,)) for token in categories)
        sets = [(), *((head,) for head in (*leading, *partners))]
        return Case(sets, [[(word, contrast.match)] for word in words])

    rows, surprisals = [], mean_bits(subject, "head", map(each_alone, contrasts))
    for contrast, bits in zip(contrasts, surprisals, strict=True):
        rises = [_split(rise, contrast, categories) for rise in bits[0] - bits[1:]]
        controls = rises[len(leading) :] or [(np.nan,) * 3] * len(leading)
        for n, (layer, head) in enumerate(leading):
            measures = dict(zip(_MEASURES, (*rises[n], *controls[n]), strict=True))
            rows.append(
                contrast.table_labels() | {"rank": n + 1, "layer": layer, "head": head} | measures
            )
    return pd.DataFrame(rows)


@torch.no_grad()
def raised_tokens(subject: Subject, stimuli: Stimuli, settings: Sample = DEFAULTS) -> pd.DataFrame:
    """For a few referents, list the `tokens` that each leading head raises most, in `bits`.

    That is how far each falls when, at the last position, the head gets its mean output on some
    mismatches. Only likely tokens are ranked, since rare ones move far for no reason.
    """
    leading, rows = leading_heads(subject, stimuli, settings), []
    firsts = {c.word: c for c in reversed(contrasts_of(subject, stimuli, settings))}
    for contrast in sorted(firsts.values(), key=lambda c: c.index)[:REFERENTS]:
        foils = shuffled(contrast.foils, settings.seed, contrast.index)[:FOILS]
        outputs = subject.read([contrast.frame.example(foil, ()).prompt for foil in foils], "head")
        edits = [
            [Edit((Part("head", layer, head),), (-1,), vector=outputs[layer][:, -1, head].mean(0))]
            for layer, head in leading
        ]
        predicted = log_probs(subject, [contrast.match.prompt] * (1 + len(edits)), [[], *edits])
        bits = as_bits(predicted[:, : len(subject.tokenizer)])
        likely, rises = bits[0].argsort(kind="stable")[:_LIKELY], bits[1:] - bits[0]
        for rank, ((layer, head), rise) in enumerate(zip(leading, rises, strict=True), 1):
            top = likely[(-rise[likely]).argsort(kind="stable")[:_TOKENS]]
            tokens = [subject.tokenizer.decode([token]) for token in top.tolist()]
            place = {"rank": rank, "layer": layer, "head": head}
            rows.append(contrast.table_labels() | place | {"tokens": tokens, "bits": rise[top]})
    return pd.DataFrame(rows)
