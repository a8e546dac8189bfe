import re
from types import SimpleNamespace

import pytest
from helpers import real_data
from hypothesis import given
from hypothesis import strategies as st
from rustling.chat import CHAT

import mechground
from mechground.corpus.chat import read_chat
from mechground.corpus.dataset import open_dataset
from mechground.corpus.episodes import Skipped

CLEAN_TOKEN = re.compile(r"<[\w+'-]+>|[^\W_]+(['·-][^\W_]+)*'?:<(ENV|LAN)>")


def read(text, **options):
    *skipped, episode = read_chat("x.cha", text.split("\n"), **options)
    return [(s.speaker, s.stream, " ".join(s.words)) for s in episode.segments], skipped


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("Want the BALL ?", "want the ball"),
        ("<the big> [/] the ball .", "the ball"),
        ("<a <b> [/] c> [//] d [/-] e .", "e"),
        ("helicopeter [: helicopter] gonna [: going to] .", "helicopter going to"),
        ("don't don’t yeah.", "don't don't yeah"),
        ("xxx yyy www xxx! ok .", "ok"),
        ("&um &-um &+fr wha- 0is he comin(g) ?", "he coming"),
        (
            "grr@o fishing+rod lots_of a:h choo^choo uh-oh .",
            "grr fishing rod lots of ah choochoo uh-oh",
        ),
        ("no [x 2] „ ⌈2 ye⌉2s ‡ (.) up↑ +... [+ trn] \x15100_200\x15", "no yes up"),
        ("+< a,b [>] [?] [*] [!] [=? c] [^ c] .", "a b"),
        ("a [e] b [x2] [2 dogs bark] [<aft> sits] c .", "b c"),
        ("go &=laughs [/] on .", "go on"),
    ],
)
def test_speech_loses_its_markup(line, words):
    assert [s for s in read(f"*CHI:\t{line}")[0] if s[1] == "LAN"] == [("CHI", "LAN", words)]


@pytest.mark.parametrize(
    ("tier", "before", "after"),
    [
        ("holds ball", "holds ball", ""),
        ("<aft> CHI sits down", "", "sits down"),
        ("<bef> gets up <aft> falls <dur> cries", "gets up cries", "falls"),
        (
            "<1w-2w> $DEM lots_of toys <$=1> on MOT's tape+recorder",
            "lots of toys on tape recorder",
            "",
        ),
        ("CHI:laughs", "laughs", ""),
        ("points <aft>", "", "points"),
        ("<bef takes a cup> says <night night> [= book]", "takes a cup says night night", ""),
        ("turns on the TV", "turns on the tv", ""),
    ],
)
def test_tiers_go_before_their_utterance_unless_marked(tier, before, after):
    expected = [("MOT", "ENV", before), ("MOT", "LAN", "hi"), ("MOT", "ENV", after)]
    assert read(f"*MOT:\thi .\n%act:\t{tier}")[0] == [s for s in expected if s[2]]


def test_local_events_and_their_setting():
    text = (
        "*CHI:\t0 [=! cries] [% kicks] [^ door bangs] [= a toy] [%act: whispers] &=leaves:room.\n"
        "%com:\tno"
    )
    assert [s[2] for s in read(text)[0]] == [
        "cries",
        "kicks",
        "door bangs",
        "whispers",
        "leaves room",
    ]
    assert [s[2] for s in read(text, env_sources=["explanation", "act"])[0]] == [
        "a toy",
        "whispers",
    ]


def test_repeated_continued_and_mismatched_tiers():
    text = (
        "@Begin\n*CHI:\tmy\n\tball .\n%mor:\tn|a n|b n|c n|d\n%act:\trolls\n\tit\n%act:\tsits\n"
        "@Situation:\tx"
    )
    assert [s[2] for s in read(text)[0]] == ["rolls it", "sits", "my ball"]


def test_a_bad_line_costs_only_itself():
    text = (
        "*CHI:\tone .\nstray\n*CHI:\ttwo [: .\n%act:\twaves\n*MOT broken\n%act:\tlost\n"
        "*MOT:\tthree ."
    )
    segments, skipped = read(text)
    assert [s[2] for s in segments] == ["one", "waves", "three"]
    assert [s.line for s in skipped] == [2, 3, 5, 6]


def test_a_long_transcript_is_parsed_in_pieces(monkeypatch):
    text = "*MOT:\tone .\n%act:\t<aft> ANN waves\n*CHI:\t0 .\n*CHI:\ttwo .\n" * 3 + "*ANN:\tend ."
    whole, sizes = read(text), []

    def parse(texts, **options):
        sizes.append(texts[0].count("\n"))
        return CHAT.from_strs(texts, **options)

    monkeypatch.setattr("mechground.corpus.chat._TURNS_AT_ONCE", 4)
    monkeypatch.setattr("mechground.corpus.chat.CHAT", SimpleNamespace(from_strs=parse))
    assert (read(text), sizes) == (whole, [4, 4, 2])
    monkeypatch.setattr("mechground.corpus.chat.MAX_LINES", 12)
    (refusal,) = read_chat("x.cha", text.split("\n"))
    assert "limit of 12 lines" in refusal.reason


FURTHER_SOURCES = (
    "@Begin\n@Situation:\tbath time\n*MOT:\t&{l=singing row row &}l=singing &{n=SPLASH} .\n"
    "%com:\tholds duck\n%par:\tsighs\n%exp:\tthe boat\n%act:\twaves\n@Situation:\tCHI leaves"
)


@pytest.mark.parametrize(
    ("env", "stream"),
    [
        (None, "waves|row row"),
        ("+%com", "holds duck|waves|row row"),
        ("+par,-act", "sighs|row row"),
        ("exp", "the boat|row row"),
        ("@Situation", "bath time|row row|leaves"),
        ("long,act", "singing|splash|waves|row row"),
    ],
)
def test_further_scene_text_is_read_only_when_asked_for(tmp_path, cli, env, stream):
    (tmp_path / "a.cha").write_text(FURTHER_SOURCES)
    status, out, _ = cli("show", tmp_path / "a.cha", *["--env", env] * bool(env))
    assert (status, re.sub(r"<MOT> |:<\w+>", "", out).splitlines()) == (0, stream.split("|"))


def test_deep_nesting_is_refused_by_line():
    segments, skipped = read(f"*CHI:\t{'<' * 5000}a{'>' * 5000} .\n*CHI:\tfine .")
    assert segments == [("CHI", "LAN", "fine")]
    assert "limit" in skipped[0].reason


def test_other_text_is_not_taken_for_chat():
    assert [type(item) for item in read_chat("x.cha", ["Dear diary,", "hello"])] == [Skipped]


PIECES = [
    *"<>[]()&=+/:@$%*^!?.,_-0 \t\x15⌈„'",
    "[/]",
    "[: ",
    "[=! ",
    "<aft>",
    "ball",
    "xxx",
    "é",
    " ",
]


@given(
    st.lists(st.lists(st.sampled_from(PIECES), max_size=20).map("".join), min_size=1, max_size=4)
)
def test_no_line_leaks_markup_or_disturbs_the_next(lines):
    text = [row for line in lines for row in (f"*CHI:\t{line}", f"%act:\t{line}")]
    *_, episode = read_chat("x.cha", [*text, "*MOT:\tthe end ."])
    assert episode.segments[-1].tokens() == ["<MOT>", "the:<LAN>", "end:<LAN>"]
    assert all(CLEAN_TOKEN.fullmatch(t) for s in episode.segments for t in s.tokens())


def test_talkbanks_good_files_are_all_read(tmp_path):
    prepared = mechground.prepare(real_data("chat-tests/good"), tmp_path / "d")
    assert (prepared.files, prepared.skipped) == (341, ())
    assert all(map(CLEAN_TOKEN.fullmatch, open_dataset(tmp_path / "d").vocabulary))


def test_talkbanks_bad_files_are_each_read_or_named(tmp_path):
    prepared = mechground.prepare(real_data("chat-tests/bad"), tmp_path / "d")
    assert prepared.files + sum(s.line is None for s in prepared.skipped) == 78
    assert all(map(CLEAN_TOKEN.fullmatch, open_dataset(tmp_path / "d").vocabulary))
