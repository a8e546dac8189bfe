"""Does the model pick out the referent, or only raise whatever was mentioned?"""

from typing import Protocol

from mechground.probes.probe import Averaging, Foils, Probe, Table
from mechground.probes.reference.view import VIEW


class Settings(Foils, Protocol):
    reference_prompts: int


PROBE = Probe(
    "reference",
    [
        Table(
            "reference",
            f"{__name__}.measure:reference_tests",
            Settings,
            version=2,
            reads=["frames"],
            # A test has four prompts an item, each longer than usual. The controls add three.
            passes=lambda w: (5 * w.tests + 3) * w.reference_prompts,
            averaging=Averaging(["test"]),
        )
    ],
    VIEW,
    reads=["gain"],
    needs=["words"],
)
