"""What counts as a word, in any language, and how it is spelled."""

import re
import unicodedata

import pytest
from helpers import CASES
from hypothesis import given
from hypothesis import strategies as st

import mechground
from mechground.corpus.chat import read_chat
from mechground.corpus.tokens import word_spans, words_of


def streams(source, **options):
    """The ENV words and the LAN words."""
    tokens = " ".join(mechground.show(source, **options))
    return tuple(" ".join(re.findall(rf"(\S+):<{stream}>", tokens)) for stream in ("ENV", "LAN"))


FIVE_WORDS = unicodedata.normalize("NFC", "כַּדּוּר ha kadur كُرَة pel·lícula ကြောင်")


@pytest.mark.parametrize(
    ("name", "env", "lan"),
    [
        ("silent_code", "takes the spoon", "mine"),
        ("speaker_pair", "lifts the cup", "gel"),
        ("estonian_suffix", "viskab palli", "pall"),
        ("mot_chi_words", "entoure le mot rouge springer mot dörren", "regarde titta"),
        ("greek", "", "ξύλο είναι"),
        ("streams_differ", FIVE_WORDS, FIVE_WORDS),
        ("code_with_colon", "ottaa auton", "auto"),
        ("turkish", "", "inek inek"),
        ("elision", "montre un avion", "voilà l' avion"),
        ("cjk_comma", "", "球 车"),
        ("xxx_suffix", "", "wet"),
    ],
)
def test_a_hard_transcript(name, env, lan):
    assert streams(CASES / f"{name}.cha") == (env, lan)


def test_a_word_that_is_also_a_code_is_kept_with_a_warning(tmp_path, caplog):
    assert streams(CASES / "lowercase_codes.cha")[0] == "slides the spoon toward cat"
    mechground.prepare(CASES / "lowercase_codes.cha", tmp_path / "d")
    assert len(re.findall(r"participant's code.*: cat \(1\)", caplog.text)) == 2


def test_a_corpus_with_its_own_codes_shows_them_and_they_can_be_left_out(tmp_path):
    summary = str(mechground.prepare(CASES / "event_codes.cha", tmp_path / "d"))
    assert [line.split() for line in summary.splitlines()[-2:]] == [
        ["event", "1", "q"],
        ["comment", "1", "imit"],
    ]
    assert streams(CASES / "event_codes.cha", env=["-event"])[0] == "imit"
    assert streams(CASES / "event_codes.cha", env=["act"]) == ("", "dónde está pelota")


def both_streams(speech, description, *headers):
    *_, episode = read_chat("x.cha", [*headers, f"*CHI:\t{speech} .", f"%act:\t{description}"])
    return [[w for s in episode.segments if s.stream == x for w in s.words] for x in ("ENV", "LAN")]


@pytest.mark.parametrize(
    ("description", "words"),
    [
        ("Chi CHi Mot mot inv Bro FAT's INV2 MOTs MOT-CHI TOY'nin runs", "runs"),
        ("Toy falls on a fat toy", "toy falls on a fat toy"),
        ("CHI-initiated TV game", "initiated tv game"),
        ("the letter 'd' xxx's", "the letter d"),
    ],
)
def test_codes_are_told_from_words(description, words):
    people = "@Participants:\tCHI Child, BRO Brother, INV2 Investigator, TOY Toy"
    assert both_streams("hi", description, people)[0] == words.split()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("L’Avion qu'il c'est l' eau aujourd'hui", "l' avion qu' il c' est l' eau aujourd'hui"),
        ("don't c'mon d'you o'clock ma'am it's", "don't c'mon d'you o'clock ma'am it's"),
        ("Ἡ γάτα ΤΑΞΙ lauἩgh ΞsingΞ", "ἡ γάτα ταξι laugh sing"),
        ("توپ،ماشین ボール、くるま", "توپ ماشین ボール くるま"),
    ],
)
def test_both_streams_cut_words_alike(text, words):
    assert both_streams(text, text) == [words.split()] * 2


BLOCKS = [(0xC0, 0x24F), (0x370, 0x1FFF), (0x3040, 0x30FF), (0x4E00, 0x4EFF), (0xAC00, 0xACFF)]


@st.composite
def words(draw):
    """Letters and vowel signs from one script or its neighbours, with what may join them."""
    first, last = draw(st.sampled_from(BLOCKS))
    start = draw(st.integers(first, last))
    near = [chr(code) for code in range(start, start + 60)]
    letters = [c for c in near if unicodedata.category(c) in ("Lu", "Ll", "Lo")] or ["a"]
    marks = [c for c in near if unicodedata.category(c)[0] == "M"]
    syllable = st.tuples(
        st.sampled_from(letters), st.sampled_from(["", *marks, "\u0301", "\u200c"])
    ).map("".join)
    joiner = st.sampled_from(["", "", "", *"-'’·#־׳"])
    return draw(joiner).join(draw(st.lists(syllable, min_size=2, max_size=4)))


@given(st.lists(words().filter(lambda word: not set(word) & set("ΫἩΞ")), min_size=1, max_size=8))
def test_a_word_in_any_script_is_the_same_token_in_both_streams_and_in_stimuli(written):
    text = " ".join(written)
    expected = words_of(text)
    assert both_streams(text, text) == [expected] * 2
    assert [word for word, _, _ in word_spans(text)] == expected
    assert words_of(unicodedata.normalize("NFD", text)) == expected
    assert len(expected) >= len(written)
