"""The questions that the page asks of a run, and the figures that answer each."""

from mechground.report import alignment_figures, picture_figures
from mechground.report import behaviour_figures as behaviour
from mechground.report import mechanism_figures as mechanism
from mechground.report.analysis import ROLES, Analysis, select
from mechground.report.figure import Section

_PROBE_NAMES = {
    "gain": "Gain",
    "distance": "Distance",
    "lens": "The lens",
    "saliency": "Saliency",
    "heads": "Gather and aggregate scores",
    "ablation": "Ablation",
    "sufficiency": "Sufficiency",
    "knockout": "Edge knock-out",
    "patching": "Patching",
    "alignment": "Alignment",
    "blanking": "Blanking",
    "patch_saliency": "Saliency by patch",
}


def _absent(a: Analysis, *tables: str) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for table in tables:
        if not a.has(table):
            reason = a.results.skipped.get(table)
            by_reason.setdefault(
                f"not applicable, as {reason}" if reason else "not run", []
            ).append(_PROBE_NAMES.get(table, table))
    return [
        f"{', '.join([names[0], *map(str.lower, names[1:])])}: {reason}."
        for reason, names in by_reason.items()
    ]


def sections(a: Analysis) -> list[Section]:
    no_counts = [
        "Co-occurrence: not applicable, as these checkpoints come without their training counts."
    ]
    empty_roles = [
        f"No head reaches the {role} threshold on any prompt at any checkpoint, so there is none "
        "to ablate."
        for role in ROLES
        if a.has("ablation") and select(a.ablation, role=role)["mean"].isna().all()
    ]
    found = [
        Section(
            "learning",
            "Does it ground its words, and since when?",
            "The model reads a scene, then predicts a spoken noun. The scene holds that noun "
            "(match) or another (mismatch). Gain is mismatch minus match surprisal: each bit "
            "doubles the noun's probability. Bands are 95% intervals.",
            list(behaviour.learning(a)),
            _absent(a, "gain"),
        ),
        Section(
            "limits",
            "Is it more than co-occurrence, and how far does it reach?",
            "A model that only counts would gain most on the words whose two tokens met most "
            "often in training.",
            list(behaviour.limits(a)),
            (no_counts if a.counts is None else []) + _absent(a, "distance"),
        ),
        Section(
            "layers",
            "In which layers?",
            "A lens reads a prediction out of each layer. Saliency shows which layer carries the "
            "referent to the word. Layers count from 0.",
            list(mechanism.layers(a)),
            _absent(a, "lens", "saliency"),
        ),
        Section(
            "heads",
            "Through which heads?",
            "A gather head pools earlier tokens into the referent. An aggregate head carries the "
            "referent to the last position. Each score is the share of the head's saliency that "
            f"does so; {a.results.settings.threshold} or more earns the name.",
            list(mechanism.heads(a)),
            _absent(a, "heads"),
        ),
        Section(
            "ablation",
            "Do those heads cause it?",
            "They do if removing them hurts more than removing their neighbours, and they "
            "suffice if they alone bring the gain back.",
            list(mechanism.ablation(a)),
            empty_roles + _absent(a, "ablation", "sufficiency", "knockout"),
        ),
        Section(
            "patching",
            "Which path does the referent take?",
            "One activation at a time is swapped between the match and the mismatch. Blue cells "
            "carry the referent; orange ones work against it.",
            list(mechanism.patching(a)),
            _absent(a, "patching"),
        ),
        Section(
            "alignment",
            "Do the two sides arrange things alike?",
            "RSA correlates how similar two things are on one side with how similar they are on "
            "the other. Shuffling one side shows what chance gives.",
            list(alignment_figures.figures(a)),
            _absent(a, "alignment"),
        ),
    ]
    if a.results.stimuli.pictures:
        guide = (
            "The brighter a patch, the more saliency flows from it to the word; an orange frame "
            "is the object's box. A patch embedding also carries its surroundings, so blanking "
            "pixels is the stricter test."
        )
        absent = _absent(a, "blanking", "patch_saliency")
        found.insert(
            1,
            Section(
                "pictures", "Where in the picture?", guide, list(picture_figures.figures(a)), absent
            ),
        )
    if a.results.custom:
        guide = "Probes that were added to this sweep."
        found.append(
            Section(
                "custom",
                "What do your own probes find?",
                guide,
                list(behaviour.custom(a)),
                _absent(a, *a.results.custom),
            )
        )
    return found
