"""Direct logit attribution: what each head and MLP writes straight into the answer."""

from mechground.probes.attribution.view import VIEW
from mechground.probes.probe import Averaging, Probe, Sample, Table

PROBE = Probe(
    "attribution",
    [
        Table(
            "attribution",
            f"{__name__}.measure:attribute_logits",
            Sample,
            2,
            sites=["head"],
            passes=lambda w: 2 * w.prompts,
            averaging=Averaging(["source"]),
        )
    ],
    VIEW,
    reads=["gain"],
    on_request=True,
)
