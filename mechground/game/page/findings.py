"""The game report's sentences, each computed from the tables by a fixed rule."""

from mechground.game.page.analysis import GameAnalysis
from mechground.report.findings import Finding, amount, answer_for, joined
from mechground.stats.judgement import strongest

REFERENCES = (
    "Kouwenhoven et al. (2024). The curious case of representational alignment: Unravelling "
    "visio-linguistic tasks in emergent communication.",
    "Kharitonov et al. (2019). EGG: A toolkit for research on emergence of language in games.",
    "Kriegeskorte, Mur and Bandettini (2008). Representational similarity analysis.",
    "Brighton and Kirby (2006). Understanding linguistic evolution by visualizing the emergence "
    "of topographic mappings.",
    "Blondel et al. (2020). Fast differentiable sorting and ranking. ICML.",
)


_QUESTIONS = {
    "validation": "Do the agents communicate about new images?",
    "feature_noise": "Do they communicate about feature noise?",
    "pairs": "Do they tell the fixed pairs apart?",
}


def _above_chance(analysis: GameAnalysis, group: str) -> Finding:
    losses = analysis.leading(analysis.final)["loss"].unique()
    judged = {loss: analysis.beats_chance(group, loss) for loss in losses}
    clear = [loss for loss, judgement in judged.items() if judgement.is_effect]
    answer = answer_for(strongest(judged.values()), f"Yes, under {joined(clear)}.")
    each = joined([f"{amount(j.estimate)} under {loss}" for loss, j in judged.items()])
    chance = analysis.board.groups[group].chance
    return Finding(_QUESTIONS[group], answer, f"Accuracy is {each}. Chance is {chance:.2f}.")


def game_findings(analysis: GameAnalysis) -> list[Finding]:
    return [_above_chance(analysis, name) for name in _QUESTIONS if name in analysis.board.groups]


def game_methods(analysis: GameAnalysis) -> str:
    game, groups, record = analysis.settings, analysis.board.groups, analysis.played[0][1]
    versions = ", ".join(f"{name} {record['versions'][name]}" for name in ("mechground", "torch"))
    seeds = ", ".join(map(str, analysis.final["seed"].unique()))
    penalty = (
        " Under ce+rsa, one minus each of the three RSA values, on soft ranks of strength "
        f"{game.rank_strength:g}, was added to the loss but not to the speaker's reward."
    )
    return (
        f"We played the referential game of Kouwenhoven et al. on {len(groups['train'].labels):,} "
        f"training and {len(groups['validation'].labels):,} validation "
        f"{'synthetic ' if analysis.game.synthetic else ''}images in "
        f"{len(analysis.board.categories)} categories, seen through the frozen encoder "
        f"{analysis.encoders[analysis.board.encoder]}, with {game.distractors} "
        f"distractor{'s' if game.distractors > 1 else ''} of the same category drawn anew for each "
        f"batch. The agents were GRUs of size {game.hidden} with embeddings of size "
        f"{game.embedding}, a vocabulary of {game.vocab_size} and messages of up to {game.length} "
        f"symbols; the listener's cosines had a temperature of {game.temperature:g}. They were "
        f"trained for {game.epochs} epochs in batches of {game.batch} with Adam, at "
        f"{game.speaker_lr:g} for the speaker and {game.listener_lr:g} for the listener; the "
        "speaker by REINFORCE with a running baseline and an entropy bonus of "
        f"{game.entropy:g}.{penalty * ('ce+rsa' in analysis.losses)} Accuracy is "
        "the expectation over all possible distractors, with a greedy speaker. Each kind of noise "
        f"had {len(groups['noise'].labels)} standard normal inputs. Intervals are Student's, over "
        f"the seeds {seeds}, for one fixed sample and split of the images. Runs used "
        f"{record['device']} ({versions})."
    )
