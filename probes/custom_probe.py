"""Add a probe of your own to the sweep: how does the word rank among all tokens after its prompt?

python probes/custom_probe.py runs/demo
"""

import sys

import pandas as pd

import mechground


def word_rank(subject: mechground.Subject, stimuli: mechground.Stimuli) -> pd.DataFrame:
    rows = []
    for context in stimuli.contexts[::5]:
        log_probs = subject.run(context.prompt_for(subject))[0]
        target = log_probs[subject.single_token(context.target_for(subject))]
        rows.append({"word": context.word, "rank": 1 + int((log_probs > target).sum())})
    return pd.DataFrame(rows)


run = mechground.open_run(sys.argv[1])
report = mechground.make_report(run, probes=["gain"], custom=[word_rank], out=run.path / "ranks")
for checkpoint in report.summary["checkpoints"]:
    print(f"step {checkpoint['step']}: mean rank {checkpoint['custom']['word_rank']['rank']:.1f}")
print(report.page)
