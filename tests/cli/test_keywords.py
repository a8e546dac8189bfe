"""Each command is a function with a keyword for each flag, and its help is whole."""

import inspect
import re

import pytest
import typer

import mechground
from mechground.cli import flags
from mechground.cli.commands import app

COMMANDS = typer.main.get_command(app).commands
FUNCTIONS = {
    "stimuli": "make_stimuli",
    "report": "make_report",
    "circuit": "find_circuit",
    "game": "play_game",
    "study": "run_study",
}


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - {"doctor"}))
def test_every_flag_has_a_keyword(name):
    function = getattr(mechground, FUNCTIONS.get(name, name))
    given = {p.name: ["a=b"] if p.multiple else "1" for p in COMMANDS[name].params}
    assert flags.keywords(given).keys() <= inspect.signature(function).parameters.keys()
    assert len(flags.keywords(given)) == len(given.keys() - {"in_browser", "dry_run"})


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_the_help_is_not_cut_short_and_names_no_class(cli, name):
    _, text, _ = cli(*filter(None, [name, "--help"]))
    assert not re.search(r"[a-z]\.\.\.$|\b[A-Z][a-z]+[A-Z][a-z]+ the\b", text, re.MULTILINE)
