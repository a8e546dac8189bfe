import itertools

import pytest
import torch
from helpers import ARCHITECTURES

import mechground
from mechground import MechgroundError
from mechground.models.architectures.build import build_model
from mechground.training.recipe import built_in_recipes, load_recipe


def test_the_laptop_and_paper_recipes():
    laptop, paper = load_recipe("laptop"), load_recipe("paper")
    assert laptop.layers >= 4
    assert len(laptop.schedule) >= 12
    assert laptop.schedule[0] == 0
    assert (paper.layers, paper.heads, paper.width, paper.window, paper.batch) == (
        12,
        12,
        768,
        512,
        16,
    )
    assert (paper.optimizer, paper.lr * paper.lr_scale, paper.warmup) == ("adamw", 5e-5, 1000)
    assert (len(paper.schedule), paper.schedule[:4], paper.steps) == (33, [0, 150, 300, 500], 20000)
    assert (laptop.stimuli, paper.stimuli) == ("frames", "contexts")


@pytest.mark.parametrize(
    "name", [name for name in built_in_recipes() if name.startswith(("laptop", "paper"))]
)
def test_architectures_get_equal_tokens_search_and_nearly_equal_parameters(name):
    recipes = [load_recipe(name, arch) for arch in ARCHITECTURES]
    assert (
        len({(r.steps * r.batch * r.window, r.search_scales, r.search_steps) for r in recipes}) == 1
    )
    with torch.device("meta"):
        sizes = [build_model(r, 2048, torch.device("meta")).num_parameters() for r in recipes]
    assert max(sizes) / min(sizes) < 1.05


def test_fewer_steps_scale_the_schedule():
    recipe = load_recipe("laptop", overrides={"steps": "60"})
    assert recipe.schedule == [0, 1, 2, 4, 6, 8, 12, 16, 20, 28, 36, 48, 60]
    assert recipe.warmup == 2
    assert load_recipe(overrides={"steps": "60", "checkpoints": "0,7"}).schedule == [0, 7, 60]


def test_a_file_builds_on_its_base_and_has_a_table_for_each_architecture(tmp_path):
    file = tmp_path / "mine.toml"
    file.write_text(
        'base = "tiny"\r\nLayers = 3\r\nstimuli = "s.csv"\r\n[lstm]\r\nlr = 0.5\r\n',
        "utf-16",
        newline="",
    )
    recipe = load_recipe(file, "lstm", {"probes.foils": "7"})
    assert (recipe.layers, recipe.width, recipe.lr, recipe.probes.foils) == (3, 32, 0.5, 7)
    assert recipe.stimuli == str(tmp_path / "s.csv")
    assert load_recipe(file).lr != 0.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stpes = 3", "Did you mean 'steps'"),
        ("[mamba2]\nwidht = 3", "Did you mean 'width'"),
        ("[probes]\npromts = 3", "Did you mean 'probes.prompts'"),
        ("# nothing", "sets nothing"),
        ('steps = "10"\nwarmup = "11"', r"warmup \(11\)"),
        ("steps = 0", "steps = 0"),
        ("steps = true", "true or false"),
        ("lr = nan", "finite"),
        ("embedding_lr = -1", "embedding_lr"),
        ('arch = "llama"\ngroup_size = 3', r"group_size \(3\) must divide heads"),
        ('arch = "llama"\nwidth = 12', "must be even"),
        ("checkpoints = [9999]", "past steps"),
        ('control = "shuffle"', "shuffle-env"),
        ("lr = 0,5", "not valid TOML"),
        ('base = "r.toml"', "circle"),
    ],
)
def test_a_faulty_recipe_is_explained(tmp_path, text, message):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(MechgroundError, match=message):
        load_recipe(tmp_path / "r.toml")


def test_a_head_size_that_does_not_divide_is_refused_before_the_data_is_read(tmp_path):
    with pytest.raises(MechgroundError, match=r"head_size \(48\).*width"):
        mechground.train(
            tmp_path / "absent", tmp_path / "run", arch="mamba2", overrides={"head_size": 48}
        )


@pytest.mark.parametrize("kind", ["transcripts", "captions", "image-captions"])
def test_every_built_in_recipe_suits_every_architecture_and_corpus(kind):
    """A report tries each of them, to find the shortest command that gives its run."""
    for name, arch in itertools.product(built_in_recipes(), ARCHITECTURES):
        assert load_recipe(name, arch, kind=kind).arch == arch
