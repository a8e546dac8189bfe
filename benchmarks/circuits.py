"""Edge scores against TransformerLens's, and GPT-2's circuit against the published one."""

import gzip
import json
import math
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from transformer_lens.tools.analysis.attribution_patching import (
    EdgeAttributionConfig,
    attribution_patch,
)

import mechground
from benchmarks.race import OURS, Row, agreement, race
from benchmarks.setting import Setting
from mechground.models.engine.edges import Trial, edge_scores
from mechground.models.engine.graph import Graph

_GPT2 = "openai-community/gpt2"
_PAIRS = Path(__file__).parent.parent / "probes/ioi_pairs.csv"
_RACED_PROMPTS = 2
# Wang et al. (2022).
_PUBLISHED_HEADS = (
    "9.9 10.0 9.6 10.10 10.6 10.2 10.1 11.2 9.7 9.0 11.9 10.7 11.10 7.3 7.9 8.6 8.10 5.5 5.8 5.9 "
    "6.9 0.1 0.10 3.0 2.2 4.11"
)


def _named(node: Any) -> tuple[str, str]:
    """One of TransformerLens's nodes, as our source or target."""
    if node.head is not None:
        return f"a{node.layer}.h{node.head}", node.kind[0] * node.kind.endswith("_input")
    return {"embed": "input", "logits": "logits"}.get(node.kind, f"m{node.layer}"), ""


def speed(setting: Setting) -> Iterator[Row]:
    """Plain attribution patching, which is all that the peer has: one point, and no circuits."""
    subject, peer = (mechground.load_subject(_GPT2, device=setting.device) for _ in range(2))
    graph = Graph(subject)
    contrasts = mechground.load_pairs(_PAIRS).groundless_contrasts(subject)[:_RACED_PROMPTS]
    trials = [
        Trial(n, c.match.prompt, c.mismatches[0].prompt, c.match.target, c.rival)
        for n, c in enumerate(contrasts)
    ]

    def theirs() -> list[float]:
        """It takes the gradient at its corrupt prompt, so the two change places and the sign."""
        sums = Counter[tuple[str, tuple[str, str]]]()
        for trial in trials:
            found = attribution_patch(
                peer.model,
                *(torch.tensor([p], device=peer.device) for p in (trial.corrupt, trial.clean)),
                lambda logits, t=trial: logits[0, -1, t.wrong[0]] - logits[0, -1, t.right[0]],
                EdgeAttributionConfig("edge"),
            )
            for (source, target), score in found.edge_scores.items():
                sums[_named(source)[0], _named(target)] += score / len(trials)
        cells = zip(*graph.edges.nonzero(), strict=True)
        return [sums[graph.sources[source], graph.targets[target]] for target, source in cells]

    def ours() -> Any:
        return edge_scores(graph, trials, "logit_diff", points=1)[graph.edges]

    laps = race({OURS: ours, "peer": theirs}, 1)
    check = agreement(laps[OURS].result, laps["peer"].result, 1e-3, "logits")
    work = f"Scoring GPT-2's {graph.edges.sum():,} edges"
    yield Row(
        work, "TransformerLens", laps[OURS], laps["peer"], None, f"{len(trials)} prompts; {check}"
    )


def known_answers(setting: Setting) -> Iterator[str]:
    """It needs the published files, in `circuits/` under MECHGROUND_TEST_DATA.

    The published figures are for prompts that start with BOS, as TransformerLens's do by default.
    """
    files = Path(os.environ.get("MECHGROUND_TEST_DATA", "../shared/data")) / "circuits"
    if not files.is_dir():
        yield f"Skipped: {files} is absent."
        return
    pairs, out = mechground.load_pairs(files / "ioi_prompts.csv", bos=True), setting.folder / "ioi"
    report = mechground.find_circuit(_GPT2, pairs, out, prompts=100, device=setting.device)
    [found] = report.summary["checkpoints"]
    gap = found["clean"] - found["corrupt"]
    yield f"100 prompts: clean {found['clean']:.2f} (3.81), corrupt {found['corrupt']:.2f} (0.03)"
    for size, published in (("200", 1.64), ("1000", 2.43)):
        value = found["corrupt"] + gap * found["greedy_faithfulness"][size]
        yield f"Greedy circuit of {size} edges: {value:.2f} ({published})"

    edges = pd.read_csv(out / "edges.csv", keep_default_na=False)
    top = edges.sort_values("score", key=abs, ascending=False)[:200]
    heads = {".".join(re.findall(r"\d+", node)) for node in (*top["source"], *top["target"])}
    lacking = [head for head in _PUBLISHED_HEADS.split() if head not in heads]
    yield f"Published heads in the top 200 edges: {26 - len(lacking)} of 26; not {lacking}"
    theirs = json.loads(gzip.decompress((files / "mib_ioi_edges.json.gz").read_bytes()))["edges"]
    names = (
        edges["source"] + "->" + edges["target"] + ("<" + edges["input"] + ">").replace("<>", "")
    )
    yield f"r with MIB's scores: {edges['score'].corr(names.map(lambda n: theirs[n]['score'])):.3f}"

    subject = mechground.load_subject(_GPT2, device=setting.device)
    answers = [[pair.answer, pair.foil] for pair in pairs.pairs]
    for side in ("clean", "corrupt"):
        prompts = [subject.tokenizer.bos_token + getattr(pair, side) for pair in pairs.pairs]
        bits = subject.surprisal_bits(prompts, answers)
        logits = (bits[:, 1] - bits[:, 0]).mean() * math.log(2)
        yield f"All {len(answers):,} prompts, {side}: {logits:.3f}"
