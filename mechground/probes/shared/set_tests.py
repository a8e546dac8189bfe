"""Zero a set of heads, and patch it from the match into the mismatch, beside its controls."""

from collections.abc import Sequence

import pandas as pd

from mechground.models.subject import Subject
from mechground.probes.shared.ranking import Test
from mechground.probes.shared.scoring import Case, as_they_are, mean_bits, restoring


def zeroed(subject: Subject, tests: Sequence[Test]) -> pd.DataFrame:
    """A row for each test, in bits.

    `gain_lost` is the fall in gain, and `cost` the rise in match surprisal. `control` and
    `control_cost` are the same for other heads of the same layers.
    """
    found = mean_bits(subject, "head", (Case(choice.sets, as_they_are(c)) for c, choice in tests))
    rows = []
    for (contrast, choice), bits in zip(tests, found, strict=True):
        match, gain = choice.means(bits[:, 0]), choice.means(bits[:, 1] - bits[:, 0])
        rows.append(
            contrast.table_labels()
            | {"k": len(choice.heads), "chosen": choice.describe()["chosen"], "gain": gain[0]}
            | {"gain_lost": gain[0] - gain[1], "control": gain[0] - gain[2]}
            | {"cost": match[1] - match[0], "control_cost": match[2] - match[0]}
        )
    return pd.DataFrame(rows).astype(dict.fromkeys(list(rows[0])[-5:], float))


def zeroed_and_patched(subject: Subject, tests: Sequence[Test]) -> pd.DataFrame:
    """Also `restored` and `control_restored`: the fall in mismatch surprisal when patched."""
    found = mean_bits(subject, "head", (Case(choice.sets, [restoring(c)]) for c, choice in tests))
    means = (choice.means(bits[:, 0]) for (_, choice), bits in zip(tests, found, strict=True))
    falls = [(float(plain - chosen), float(plain - control)) for plain, chosen, control in means]
    return zeroed(subject, tests).join(
        pd.DataFrame(falls, columns=["restored", "control_restored"])
    )
