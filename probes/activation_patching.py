"""Which heads carry the referent to the word? Patch each from the match into the mismatch.

python probes/activation_patching.py runs/demo
"""

import sys

import mechground

run = mechground.open_run(sys.argv[1])
table = mechground.probes.patch_sites(run.subject(), run.stimuli(), run.settings, sites="head")

heads = table.query("direction == 'restore'")
print(f"Gain: {heads['gain'].mean():.2f} bits. Bits restored by each head:")
print(heads.pivot_table(index="layer", columns="head", values="effect").round(2))
