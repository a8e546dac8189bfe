"""Direct logit attribution: what each head and MLP writes straight into the answer."""

from mechground.probes.attribution.view import VIEW
from mechground.probes.probe import Probe, Sample, Table
from mechground.report.pooled import Pooled

PROBE = Probe(
    "attribution",
    [
        Table(
            "attribution",
            f"{__name__}.measure:attribute_logits",
            Sample,
            sites=["head"],
            passes=lambda w: 2 * w.prompts,
        )
    ],
    VIEW,
    Pooled(conditions=("source",)),
)
