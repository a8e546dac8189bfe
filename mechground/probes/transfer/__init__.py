"""Do the leading heads of a vision-language model use one code for pictures and for words?"""

from mechground.probes.probe import Averaging, Controls, Probe, Table
from mechground.probes.transfer.view import VIEW

PROBE = Probe(
    "transfer",
    [
        Table(
            "transfer",
            f"{__name__}.measure:transfer_heads",
            Controls,
            3,
            sites=["head"],
            needs=["describable"],
            passes=lambda w: 2.5 * w.prompts * (2 + w.control_draws),
            averaging=Averaging(["direction"]),
        )
    ],
    VIEW,
    reads=["gain", "head_effects"],
    needs=["describable"],
    on_request=True,
)
