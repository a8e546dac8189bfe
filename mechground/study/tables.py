"""A study's table: every probe's numbers for every run, in long form."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from mechground.probes.probe import Averaging, Probe
from mechground.report.group import Group
from mechground.report.results import Results
from mechground.series.layout import STUDY_COLUMNS, STUDY_INTEGERS


def _long(member: Results, averaging: Mapping[str, Averaging]) -> Iterator[pd.DataFrame]:
    for name, stored in member.tables.items():
        table, (axes, counts, each_word) = stored.drop(columns="seed"), averaging[name]
        keys = ["step", *(column for column in axes if column in table)]
        measures = [*table.select_dtypes("float"), *(c for c in counts if c in table)]
        # Other probes' rows leave these columns empty, which would make floats of them.
        table = table.astype(dict.fromkeys(table[keys].select_dtypes("number"), "Int64"))
        if "word" in table:
            table = table.groupby([*keys, "word"], dropna=False)[measures].mean().reset_index()
        if each_word:
            yield table.melt([*keys, "word"], measures, "measure").assign(probe=name)
        means = table.groupby(keys, dropna=False)[measures].mean().reset_index()
        yield means.melt(keys, measures, "measure").assign(probe=name)
    records = pd.DataFrame([c.record() | {"step": c.step} for c in member.run.checkpoints])
    facts = records.reindex(columns=["tokens_seen", "train_bits", "validation_bits"]).astype(float)
    facts["step"] = records["step"]
    yield facts.melt("step", var_name="measure").assign(probe="training")


def everything(
    groups: Sequence[Group], probes: Sequence[Probe], synthetic: set[str]
) -> pd.DataFrame:
    """A row for each mean over words, and for each word's mean if the probe asks for those."""
    averaging = {table.name: table.averaging for probe in probes for table in probe.tables}
    parts = [
        part.assign(**group.design.labels, seed=member.seed)
        for group in groups
        for member in group.members
        for part in _long(member, averaging)
    ]
    table = pd.concat(parts, ignore_index=True).dropna(subset="value")
    if synthetic:
        table["data"] = table["corpus"].map(lambda c: "synthetic" if c in synthetic else "real")
    columns = [*STUDY_COLUMNS, *(["data"] if synthetic else []), *table]
    table = table.reindex(columns=list(dict.fromkeys(columns)))
    return table.astype(dict.fromkeys(STUDY_INTEGERS, "Int64"))
