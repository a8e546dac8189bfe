"""Through which of its inputs a head acts: its queries, its keys or its values."""

from mechground.probes.probe import Averaging, Probe, SiteSettings, Table
from mechground.probes.qkv.view import VIEW

PROBE = Probe(
    "qkv",
    [
        Table(
            "qkv",
            f"{__name__}.measure:edit_head_inputs",
            SiteSettings,
            sites=["q", "k", "v"],
            passes=lambda w: w.patching_prompts * 1.5 * w.edit * w.heads * (1 + 2 * w.foils),
            averaging=Averaging(("site", "layer", "head")),
        )
    ],
    VIEW,
    on_request=True,
)
