"""The cost model against the arithmetic that the probes really do."""

from dataclasses import replace

import pytest
from tiny_models import save_tiny
from torch.utils.flop_counter import FlopCounterMode

import mechground
from mechground.probes.catalogue import select_probes
from mechground.probes.costs import Work, count_passes


def operations(work):
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


@pytest.mark.filterwarnings("ignore::mechground.ProbeWarning")
def test_it_is_within_a_factor_of_two_in_all_and_of_four_for_each_large_table(tmp_path):
    stimuli = mechground.load_stimuli("playroom")
    tokens = {t for c in stimuli.contexts for t in (*c.prompt(), f"{c.word}:<LAN>", "<MOT>")}
    words = ["<pad>", "<unk>", "<eos>", *sorted(tokens)]
    subject = mechground.load_subject(save_tiny(tmp_path, "gpt2", words=words, num_hidden_layers=4))
    budgets = {"prompts": 20, "patching_prompts": 5, "role_prompts": 20, "threshold": 0.03}
    settings = mechground.ProbeSettings(**budgets, lens_prompts=50).model_dump()
    prompts = sorted((contrast.match.prompt for contrast in stimuli.render(subject)), key=len)
    typical, sharing = prompts[len(prompts) // 2], replace(subject, memory={})
    one_pass = operations(lambda: subject.read([typical], "resid"))
    work = Work(4, 16, len(prompts), stimuli.distinct_prompts(), len(typical), text=False)
    measured, modelled = {}, {}
    for table in select_probes(None).tables:
        measured[table.name] = (
            operations(lambda t=table: t.run(sharing, stimuli, settings)) / one_pass
        )
        modelled[table.name] = count_passes([table], settings, work)
    total = sum(measured.values())
    assert 1 / 2 < sum(modelled.values()) / total < 2, (measured, modelled)
    for name in (name for name, passes in measured.items() if passes > total / 20):
        assert 1 / 4 < modelled[name] / measured[name] < 4, (measured, modelled)
