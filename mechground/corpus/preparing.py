"""From sources to a dataset folder."""

import csv
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mechground.core.errors import MechgroundError
from mechground.core.files import StrPath, write_array, write_json
from mechground.core.outputs import claim, replacing, require_safe_output
from mechground.core.progress import log
from mechground.core.spreadsheets import as_inert_text
from mechground.corpus.dataset import FORMAT, MANIFEST, ORDINARY_WORDS, content_hash
from mechground.corpus.env_sources import EnvTally, chosen_sources
from mechground.corpus.episodes import Episode, Skipped
from mechground.corpus.images import FEATURES, EncodedPictures, described
from mechground.corpus.names import NameTally
from mechground.corpus.selection import Selection
from mechground.corpus.sources import Sources, nothing_usable, read_sources, source_paths
from mechground.corpus.writer import EpisodeWriter
from mechground.vision import DEFAULT_ENCODER, scenes

_VALIDATION = 0.05
# Probes score held-out pictures only, so a small set of them gives up more.
_SMALL_SET_VALIDATION = 0.2
_SKIPS_SHOWN = 1000
_WORDS_SHOWN = 10


@dataclass(frozen=True)
class Prepared:
    """What `prepare` read, wrote and skipped. `str()` gives the summary that the command prints."""

    path: Path
    kind: str
    files: int
    episodes: int
    held_out_episodes: int
    env_tokens: int  # with images, their patches
    lan_tokens: int
    speaker_tokens: int
    synthetic: bool
    skipped: tuple[Skipped, ...] = field(repr=False)
    # For each source of ENV text, how often it gave each word.
    env_words: Mapping[str, Counter[str]] = field(default_factory=dict, repr=False, compare=False)
    filter: Mapping[str, Any] = field(default_factory=dict, compare=False)  # speakers and ages

    def __str__(self) -> str:
        sources = [
            f"  {source:<14}{words.total():>10,}  {' '.join(dict(words.most_common(_WORDS_SHOWN)))}"
            for source, words in sorted(self.env_words.items(), key=lambda s: -s[1].total())
        ]
        chosen = []
        if "speakers" in self.filter:
            chosen.append(f"speakers        {', '.join(self.filter['speakers'])}")
        if "ages" in self.filter:
            left = "left out: {other_ages:,} of other ages, {without_age:,} with no age"
            chosen.append(f"ages            {self.filter['ages']} ({left.format(**self.filter)})")
        kind = f"synthetic {self.kind}" if self.synthetic else self.kind
        return "\n".join(
            [
                f"dataset         {self.path} ({kind})",
                *chosen,
                f"files read      {self.files:,}",
                f"episodes        {self.episodes:,} ({self.held_out_episodes:,} held out)",
                f"LAN tokens      {self.lan_tokens:,}",
                f"ENV tokens      {self.env_tokens:,}",
                f"speaker tokens  {self.speaker_tokens:,}",
                f"skipped         {len(self.skipped):,}",
                *(["ENV words by source, and the commonest of them:"] if sources else []),
                *sources,
            ]
        )


@dataclass
class _Reading:
    """This checks the episodes as they are read, and collects facts about them."""

    with_images: bool
    skipped: list[Skipped] = field(default_factory=list)
    files: set[int] = field(default_factory=set)
    synthetic: bool = False
    kind: str = ""
    tally: EnvTally = field(default_factory=EnvTally)
    names: NameTally = field(default_factory=NameTally)

    def episodes(self, items: Iterable[tuple[int, Episode | Skipped]]) -> Iterator[Episode]:
        for number, item in items:
            if isinstance(item, Skipped):
                self.skipped.append(item)
                continue
            if self.with_images and item.image is None:
                raise MechgroundError(
                    "--images needs Visual Dialog or COCO captions, not transcripts."
                )
            if not self.with_images and item.kind == "image-captions":
                raise MechgroundError(
                    "COCO's captions have no ENV text. Give their pictures with --images DIR."
                )
            episode = described(item) if self.with_images else item
            if self.kind not in ("", episode.kind):
                raise MechgroundError(
                    f"The sources mix {self.kind} and {episode.kind}. Prepare each by itself."
                )
            self.kind = episode.kind
            self.files.add(number)
            self.names.add(number, episode)
            self.synthetic |= episode.synthetic
            if not self.with_images:
                self.tally.add(episode)
            if episode.segments:
                yield episode


def _require_both_streams(totals: dict[str, int], skipped: list[Skipped], images: bool) -> None:
    if not totals["speaker"]:
        raise nothing_usable(skipped)
    if not totals["ENV"] and not images:
        raise MechgroundError(
            "The source has no ENV text, so there is nothing to ground words in. Use transcripts "
            'with %act, %sit or %gpx tiers, dialogs with captions, or JSONL turns with "env".'
        )
    if not totals["LAN"]:
        raise MechgroundError("The source has no speech (LAN text), so there is no word to ground.")


def _write_skipped(path: Path, skipped: Iterable[Skipped]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows([Skipped._fields, *(map(as_inert_text, s) for s in skipped)])


def _skip_notes(skipped: list[Skipped]) -> list[str]:
    files = sum(skip.line is None for skip in skipped)
    counts = f"Skipped {files:,} files or records, and {len(skipped) - files:,} lines"
    return [f"{counts}. The dataset's skipped.csv names them."] if skipped else []


def _write(
    folder: Path,
    episodes: Iterable[Episode],
    reading: _Reading,
    pictures: EncodedPictures | None,
    validation: float | None,
) -> tuple[dict[str, int], dict[str, Any]]:
    """Write all of the dataset's files but its manifest, and return the facts for that."""
    shown: dict[int, list[str]] = {}
    with (folder / "tokens.bin").open("wb") as file:
        writer = EpisodeWriter(file)
        for episode in episodes:
            if pictures is None:
                writer.add(episode, None)
            elif (row := pictures.rows.get(episode.image or "")) is not None:
                writer.add(episode, row)
                shown.setdefault(row, []).extend(
                    w for s in episode.segments if s.stream == "ENV" for w in s.words
                )
    _require_both_streams(writer.totals, reading.skipped, pictures is not None)
    if validation is None:
        small = min(_SMALL_SET_VALIDATION, scenes.MAX_SCENES / len(writer))
        validation = max(_VALIDATION, small) if pictures else _VALIDATION
    table = writer.episodes(validation)
    write_array(folder / "episodes.npy", table)
    write_json(folder / "vocabulary.json", {"tokens": writer.vocabulary()})
    write_json(folder / ORDINARY_WORDS, {"words": reading.names.ordinary_words()})
    _write_skipped(folder / "skipped.csv", reading.skipped)
    counts = {
        "files": len(reading.files),
        "episodes": len(table),
        "held_out_episodes": int(table["held_out"].sum()),
        "env_tokens": len(table) * pictures.grid**2 if pictures else writer.totals["ENV"],
        "lan_tokens": writer.totals["LAN"],
        "speaker_tokens": writer.totals["speaker"],
    }
    held_out = table["image"][table["held_out"]].tolist()
    facts = pictures.store(folder, {row: shown[row] for row in held_out}) if pictures else {}
    speakers = dict(writer.speakers.most_common())
    return counts, facts | {"speakers": speakers, "notes": writer.notes}


def prepare(
    sources: Sources,
    out: StrPath,
    *,
    env: Collection[str] | None = None,
    validation: float | None = None,
    images: StrPath | None = None,
    encoder: StrPath | None = None,
    grid: int = 4,
    device: str = "auto",
    speakers: Collection[str] | None = None,
    ages: str | None = None,
) -> Prepared:
    """Read CHAT, JSONL, Visual Dialog or COCO files, folders and zips into a dataset at `out`.

    `env` names the CHAT sources of ENV text, or changes to them such as `+com` and `-event`.
    `validation` is the share of episodes held out. With a folder of `images`, the ENV tokens are
    the `encoder`'s patches, pooled to `grid` × `grid`.
    `speakers` are the codes or roles whose words are kept, or with a `-` left out. `ages` is a
    range of the child's age, such as "1;6-2;6" or "18-30", with both ends included.
    An earlier dataset at `out` is replaced once the new one is complete.
    """
    out = Path(out)
    if validation is not None and not 0 <= validation < 1:
        raise MechgroundError(f"validation is {validation}; give a share from 0 to below 1.")
    if encoder is not None and images is None:
        raise MechgroundError("--encoder has nothing to encode. Give --images DIR too.")
    paths, env_sources = source_paths(sources), chosen_sources(env)
    selection = Selection(speakers, ages)
    require_safe_output(out, "dataset", [*paths, images, encoder])
    reading, pictures = _Reading(images is not None), None
    episodes: Iterable[Episode] = reading.episodes(
        selection.apply(read_sources(paths, env_sources))
    )
    if images is not None:
        if not (episodes := list(episodes)):
            raise nothing_usable(reading.skipped)
        claim(out, "dataset")
        names = (episode.image or "" for episode in episodes)
        pictures = EncodedPictures(
            names, Path(images), str(encoder or DEFAULT_ENCODER), grid, out / FEATURES, device
        )
        reading.skipped += pictures.skipped
    with replacing(out, "dataset") as folder:
        counts, facts = _write(folder, episodes, reading, pictures, validation)
        if reading.kind == "transcripts":
            facts["env_sources"] = env_sources
        if chosen := selection.record():
            facts["filter"] = chosen
        facts["notes"] += [*selection.notes, *reading.tally.notes(), *_skip_notes(reading.skipped)]
        identity = {"kind": reading.kind, "hash": content_hash(folder, facts.get("features"))}
        write_json(
            folder / MANIFEST,
            {"format": FORMAT, **identity, "synthetic": reading.synthetic} | facts | counts,
        )
    for skip in reading.skipped[:_SKIPS_SHOWN]:
        log.warning("skipped %s", skip)
    for note in facts["notes"]:
        log.warning("%s", note)
    return Prepared(
        out,
        reading.kind,
        synthetic=reading.synthetic,
        skipped=tuple(reading.skipped),
        env_words=dict(reading.tally.words),
        filter=chosen,
        **counts,
    )
