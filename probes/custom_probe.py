"""Add a probe of your own to the sweep: how does the word rank among all tokens after its prompt?

python probes/custom_probe.py runs/demo
"""

import sys

import pandas as pd
import torch

import mechground


@torch.no_grad()
def word_rank(subject: mechground.Subject, stimuli: mechground.Stimuli) -> pd.DataFrame:
    rows = []
    for context in stimuli.contexts[::5]:
        log_probs = subject.run([subject.encode(" ".join(context.prompt()))])[0]
        target = log_probs[subject.single_token(f"{context.word}:<LAN>")]
        rows.append({"word": context.word, "rank": 1 + int((log_probs > target).sum())})
    return pd.DataFrame(rows)


run = mechground.open_run(sys.argv[1])
report = mechground.make_report(run, probes=["gain"], custom=[word_rank], out=run.path / "ranks")
for checkpoint in report.summary["checkpoints"]:
    print(f"step {checkpoint['step']}: mean rank {checkpoint['custom']['word_rank']['rank']:.1f}")
print(report.page)
