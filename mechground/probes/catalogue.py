"""The built-in probes, each registered here once, in the order in which a report shows them."""

from collections.abc import Collection, Iterable

from mechground.core.errors import MechgroundError, unknown
from mechground.probes import (
    ablation,
    acquisition,
    alignment,
    attribution,
    boxes,
    circuit,
    distance,
    gain,
    head_sets,
    heads,
    lens,
    patching,
    qkv,
    saliency,
    word_circuits,
)
from mechground.probes.custom import CustomProbe, as_probe
from mechground.probes.probe import Input, Probe
from mechground.series.base import Series
from mechground.stimuli import AnyStimuli, Stimuli

BUILT_IN = {
    folder.PROBE.name: folder.PROBE
    for folder in (
        gain,
        boxes,
        distance,
        lens,
        saliency,
        heads,
        ablation,
        head_sets,
        patching,
        qkv,
        attribution,
        word_circuits,
        circuit,
        alignment,
        acquisition,
    )
}


def offered_inputs(series: Series, stimuli: AnyStimuli) -> list[Input]:
    if not isinstance(stimuli, Stimuli):
        return []
    offered: dict[Input, bool] = {
        "tagged": series.kind != "prose",
        "pictures": bool(stimuli.pictures),
    }
    return [name for name, present in offered.items() if present]


def select_probes(
    names: Iterable[str] | None,
    custom: Iterable[CustomProbe | Probe] = (),
    offered: Collection[str] = ("tagged",),
) -> list[Probe]:
    """Those named, by default all whose inputs are `offered`; then the user's own."""
    usual = [
        name
        for name, probe in BUILT_IN.items()
        if not probe.on_request and set(probe.needs) <= set(offered)
    ]
    wanted = usual if names is None else [name.strip().lower() for name in names]
    for name in wanted:
        if name not in BUILT_IN:
            raise unknown("probe", name, BUILT_IN)
    added = [probe if isinstance(probe, Probe) else as_probe(probe) for probe in custom]
    wanted += [name for p in (*map(BUILT_IN.__getitem__, wanted), *added) for name in p.builds_on]
    tables = [table.name for probe in (*BUILT_IN.values(), *added) for table in probe.tables]
    if repeated := [name for name in tables if tables.count(name) > 1]:
        raise MechgroundError(f"Two probes make the table {repeated[0]!r}. Give each its own name.")
    if not wanted and not added:
        raise MechgroundError("Name at least one probe.")
    return [probe for name, probe in BUILT_IN.items() if name in wanted] + added
