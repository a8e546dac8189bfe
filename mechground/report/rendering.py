"""What every page shares: the templates, the scripts, and the record that a command returns."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
from PIL import ImageOps

from mechground.core.errors import MechgroundError
from mechground.core.files import write_bytes
from mechground.report.embedding import inline_json, vega_bundle
from mechground.report.figure import Section
from mechground.report.findings import Finding
from mechground.report.publish import Sheet, publish
from mechground.vision.pictures import open_upright

_TEMPLATES = Path(__file__).parent / "templates"


@dataclass(frozen=True)
class Report:
    """A written report. `str()` gives its findings and its path, as the command prints them."""

    page: Path
    summary: dict[str, Any] = field(repr=False)
    findings: dict[str, list[Finding]] = field(repr=False)  # by heading; for printing

    def __str__(self) -> str:
        lines = []
        for heading, found in self.findings.items():
            lines += [heading, *(f"  {f.question} {f.answer}\n    {f.detail}" for f in found), ""]
        return "\n".join([*lines, str(self.page)])


def thumbnail(file: Path, side: int) -> str | None:
    """A picture as a data URL, or None if it cannot be read."""
    try:
        image = ImageOps.contain(open_upright(file), (side, side))
    except MechgroundError:
        return None
    image.save(content := io.BytesIO(), "JPEG", quality=82)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"


def render(
    template: str, data: Any, scripts: Sequence[str], libraries: Sequence[str] = (), **context: Any
) -> bytes:
    """A whole page. Its `scripts` find `data` as DATA, and can draw charts."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    sources = (
        (_TEMPLATES / n).read_text(encoding="utf-8") for n in ("dom.js", "charts.js", *scripts)
    )
    html = environment.get_template(template).render(
        data=inline_json(data),
        libraries=[vega_bundle(), *libraries],
        script="\n".join(sources),
        **context,
    )
    return html.encode(errors="replace")


def write_plain_page(
    template: str, out: Path, sections: Sequence[Section], synthetic: bool, **context: Any
) -> Path:
    """A page whose charts need no controls, and its figures."""
    figures = [figure for section in sections for figure in section.figures]
    publish([Sheet(f.name, f, 0, "", synthetic) for f in figures], out / "figures")
    specs = {figure.name: figure.spec(None) for figure in figures}
    html = render(template, specs, ["plain.js"], sections=sections, synthetic=synthetic, **context)
    write_bytes(out / "index.html", html)
    return out / "index.html"
