"""Probes: each takes a subject and stimuli, and returns a tidy table. See docs/probes.md."""

from typing import TYPE_CHECKING

from mechground.lazy import lazy_names

if TYPE_CHECKING:
    from mechground.probes.ablation import ablate_heads, ablate_roles
    from mechground.probes.alignment import representational_alignment
    from mechground.probes.boxes import blank_objects, patch_saliency
    from mechground.probes.distance import gain_by_distance
    from mechground.probes.gain import grounding_gain
    from mechground.probes.knockout import knock_out_edge
    from mechground.probes.lens import fit_lens, tuned_lens
    from mechground.probes.patching import patch_aggregate_heads, patch_sites
    from mechground.probes.saliency import head_roles, saliency_flow

__all__ = [
    "ablate_heads",
    "ablate_roles",
    "blank_objects",
    "fit_lens",
    "gain_by_distance",
    "grounding_gain",
    "head_roles",
    "knock_out_edge",
    "patch_aggregate_heads",
    "patch_saliency",
    "patch_sites",
    "representational_alignment",
    "saliency_flow",
    "tuned_lens",
]
__getattr__, __dir__ = lazy_names(
    __name__,
    {
        "ablate_heads": "ablation",
        "ablate_roles": "ablation",
        "blank_objects": "boxes",
        "fit_lens": "lens",
        "gain_by_distance": "distance",
        "grounding_gain": "gain",
        "head_roles": "saliency",
        "knock_out_edge": "knockout",
        "patch_aggregate_heads": "patching",
        "patch_saliency": "boxes",
        "patch_sites": "patching",
        "representational_alignment": "alignment",
        "saliency_flow": "saliency",
        "tuned_lens": "lens",
    },
)
