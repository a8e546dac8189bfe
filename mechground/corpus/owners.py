"""The selection world: synthetic scenes in which the utterance says whose thing is meant.

A scene gives two to four people one thing each: `ann has ball bob picks up cup`. Then each
person's thing is named once, in any order: `see bob's cup`. One time in ten that noun is drawn
from all of them, without regard to the scene.

So the ideal model is known. After a scene that gives the person the word's thing, the
word has probability 0.9 + 0.1 / 40. After any other it has 0.1 / 40, even if someone else has the
thing. Its gain is therefore log2(361), or 8.50 bits, both with a foil and with the two things
exchanged. A model that ignores the owners gains nothing from the exchange.
"""

import random
from pathlib import Path
from typing import Any

from mechground.core.files import write_json

TESTED = (
    "ball", "cup", "book", "car", "doll", "duck", "hat", "spoon", "bear", "shoe", "apple", "train",
    "box", "bowl", "block", "truck", "bunny", "pig", "shirt", "plate", "horse", "comb", "cookie",
    "bus", "drum", "kite", "sock", "fork", "frog", "boat", "lamp", "key",
)  # fmt: skip
# In the stimuli the other person has one of these, so that no foil is already in the scene.
OTHERS = ("bell", "coin", "flag", "leaf", "map", "pear", "rope", "shell")
NOUNS = (*TESTED, *OTHERS)
NAMES = (
    "ann", "bob", "cleo", "dan", "eve", "fred", "gus", "hana", "ian", "jo", "kim", "leo", "mia",
    "ned", "omar", "pia", "quinn", "ravi", "sue", "tom", "uma", "vic", "wen", "xavi", "yara", "zoe",
    "ada", "ben", "cora", "dev", "ella", "finn", "gail", "hugo", "iris", "jack", "kai", "lena",
    "max", "nora", "otto", "paul", "rita", "sam", "tara", "ugo", "vera", "will", "yuki", "zack",
    "abe", "bea", "carl", "dora", "emil", "fay", "greg", "hal", "ida", "jim", "kate", "luis", "meg",
    "nina",
)  # fmt: skip
FIDELITY = 0.9  # how often the scene decides which noun is said
# They differ in length, so that a thing's place does not say whose it is.
ACTIONS = ("has", "holds", "picks up", "looks at")
OPENINGS = ("see", "look", "where's", "that's")
PEOPLE = (2, 3, 4)  # in one scene


def _episode(number: int, names: tuple[str, ...], rng: random.Random) -> dict[str, Any]:
    people = rng.choice(PEOPLE)
    owned = list(zip(rng.sample(names, people), rng.sample(NOUNS, people), strict=True))
    scene = " ".join(f"{name} {rng.choice(ACTIONS)} {thing}" for name, thing in owned)
    remarks = []
    for name, thing in rng.sample(owned, people):
        said = thing if rng.random() < FIDELITY else rng.choice(NOUNS)
        remarks.append({"question": f"{rng.choice(OPENINGS)} {name}'s {said}"})
    return {"image_id": number, "caption": scene, "dialog": remarks}


def write_owners(folder: Path, names: int, scenes: int = 100_000, seed: int = 0) -> None:
    """Write the scenes in Visual Dialog's layout, so that a training window holds one whole."""
    rng = random.Random(seed)
    dialogs = [_episode(number, NAMES[:names], rng) for number in range(scenes)]
    write_json(
        folder / "synthetic.json", {"info": {"synthetic": True}, "data": {"dialogs": dialogs}}
    )
