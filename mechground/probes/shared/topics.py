"""The sections of a page, the axis titles and the references that several probes share."""

from mechground.report.view import Topic

GROUNDING = Topic("grounding", "Does it ground its words?", 10)
LIMITS = Topic("limits", "Is it more than co-occurrence, and how far does it reach?", 30)
LAYERS = Topic("layers", "In which layers?", 40)
HEADS = Topic("heads", "Through which heads?", 50)
CAUSES = Topic("ablation", "Do those heads cause it?", 60)
CAUSES_GUIDE = (
    "Heads are needed if removing them loses more gain than removing other heads of the same "
    "layers. They are enough if patching them alone brings the gain back."
)
HEAD_SETS = Topic(
    "head-sets",
    "Do a few heads carry it?",
    62,
    "Each run's heads are chosen on some words and contexts, and tested on others. The control is "
    "as many random heads of the same layers.",
)
CARRIED = Topic("carried", "What do those heads carry?", 64)
WRITING = Topic("writing", "What writes the answer?", 68)

GAIN, LOST, RESTORED = "Gain (bits)", "Gain lost (bits)", "Gain restored (bits)"

EAP_IG_PAPER = (
    "Hanna, Pezzelle and Belinkov (2024). Have faith in faithfulness: Going beyond circuit "
    "overlap when finding model mechanisms. COLM."
)
SALIENCY_PAPER = "Wang et al. (2023). Label words are anchors. EMNLP, 9840–9855."
GATHER_PAPER = "Bick, Xing and Gu (2025). Understanding the skill gap in recurrent models. ICML."
