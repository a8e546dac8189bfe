"""What `--set` makes of the probes' settings."""

from collections.abc import Mapping, Sequence
from typing import Any, get_origin

from pydantic import TypeAdapter

from mechground.core.validation import explained, names_in
from mechground.probes.probe import Table
from mechground.series.settings import ProbeSettings
from mechground.training.recipe import override_probes


def probe_settings(
    usual: ProbeSettings, tables: Sequence[Table], overrides: Mapping[str, Any]
) -> tuple[ProbeSettings, dict[str, Any]]:
    """The shared settings with `overrides`, and those that only a probe declares."""
    types = {k: v for table in tables for k, v in table.setting_types().items()}
    shared, declared = {}, {}
    for key, value in overrides.items():
        name = key.removeprefix("probes.")
        if name not in types or name in ProbeSettings.model_fields:
            shared[key] = value
            continue
        listed = isinstance(value, str) and get_origin(types[name]) is tuple
        with explained(f"The setting {name}={value}"):
            given = names_in(value.strip("[]")) if listed else value
            declared[name] = TypeAdapter(types[name]).validate_python(given)
    return override_probes(usual, shared), declared
