import copy
import json

import numpy as np
import pytest
from support import generate_lines, random_model, same_weights

import hf_zslm
from hf_zslm import LanguageModel, ZslmError
from hf_zslm.training.pretraining import train
from hf_zslm.training.recipe import Recipe
from hf_zslm.vectors.space import Space

SIZES = ["model.embedding_size=16", "model.hidden_size=24", "model.language_size=4", "batch_size=16", "steps=150"]


@pytest.fixture(scope="module")
def directory(dataset, tmp_path_factory):
    out = tmp_path_factory.mktemp("vectors") / "model"
    train(dataset, out, Recipe.load("ostling-small", [*SIZES, "warmup_steps=5", "fisher_lines=7"]), device="cpu")
    return out


@pytest.fixture(scope="module")
def lm(directory):
    return hf_zslm.load(directory, "cpu", "float32")


@pytest.fixture
def finnish(tmp_path):
    (tmp_path / "fin.txt").write_text("\n".join(generate_lines("fin", 60)), encoding="utf-8")
    return tmp_path / "fin.txt"


@pytest.mark.parametrize("conditioning", ["oest", "plat", "vectors"])
def test_a_fitted_vector_helps_and_no_weight_moves(conditioning, lines):
    lm = LanguageModel(random_model(conditioning))
    lm.model.network.conditioning.encoder.weight.data.mul_(0.3)  # or PLAT's weights would be wild
    before = copy.deepcopy(lm.model)
    vector = lm.fit_vector(lines[:80], "eng")
    assert lm.score(lines[80:], vector).bpc < lm.score(lines[80:], "eng").bpc - 0.005
    assert same_weights(lm.model, before)
    assert all(weight.requires_grad for weight in lm.model.parameters())


def test_fitting_finds_a_known_language_again(lm):
    text = generate_lines("fin", 120)
    vector = lm.fit_vector(text[:80], "deu")
    wrong, fitted, own = (lm.score(text[80:], language).bpc for language in ("deu", vector, "fin"))
    assert fitted - own < (wrong - own) / 3


def test_a_text_is_nearest_to_its_own_language(lm):
    codes = lm.model.config.languages
    assert [lm.nearest_languages(text=generate_lines(code, 30))[0].language for code in codes] == codes
    assert sorted(each.language for each in lm.nearest_languages("Finnish")) == sorted(set(codes) - {"fin"})


def test_the_line_between_two_languages_is_their_blends(lm, finnish):
    points = lm.interpolate(finnish, "fin", "deu", 5)
    assert [share for share, _ in points] == [0, 0.25, 0.5, 0.75, 1]
    languages = ["fin", {"fin": 0.75, "deu": 0.25}, "deu"]
    assert [points[at][1] for at in (0, 1, 4)] == pytest.approx([lm.score(finnish, each).bpc for each in languages])
    assert points[0][1] < points[2][1] < points[4][1]


def test_relatives_are_counted_against_chance():
    angles = {"deu": 0, "nld": 10, "fin": 100, "eus": 110, "hun": 200, "hat": 270, "djk": 280}
    space = Space({code: np.array([np.cos(np.radians(at)), np.sin(np.radians(at))]) for code, at in angles.items()})
    assert space.family_agreement() == (2, 4, pytest.approx(4 / 6))


def test_the_commands(zslm, lm, directory, finnish, tmp_path):
    model, saved = ("--model", directory, "--device", "cpu"), tmp_path / "fin.json"
    assert zslm("fit-vector", finnish, "--out", saved, *model)[0] == 0
    scored = json.loads(zslm("score", finnish, "--language", saved, "--json", *model)[1])
    assert scored["bpc"] == pytest.approx(lm.score(finnish, lm.fit_vector(finnish)).bpc, abs=0.02)
    assert zslm("generate", "--language", "fin:0.6,German:0.4", *model)[0] == 0

    drawn = ["--dendrogram", tmp_path / "tree.png", "--map", tmp_path / "map.png"]
    found = zslm("languages", "--text", finnish, "--json", *drawn, *model)[1]
    first, second = map(json.loads, found.splitlines()[:2])
    assert (first["code"], first["differences"], second["from"]) == ("fin", [], "fin")
    assert second["differences"]
    line = zslm("interpolate", finnish, "--between", "fi", "de", "--points", 3, "--plot", tmp_path / "line.png", *model)
    assert line[1].splitlines()[1] == f"fin:0.50,deu:0.50\t{lm.score(finnish, {'fin': 0.5, 'deu': 0.5}).bpc:.3f}"
    assert all((tmp_path / name).read_bytes().startswith(b"\x89PNG") for name in ("tree.png", "map.png", "line.png"))


def test_mistakes_get_one_clear_line(run_failing, directory, finnish, tmp_path):
    random_model("bare").save_pretrained(tmp_path / "bare")
    bare, model = ("--model", tmp_path / "bare"), ("--model", directory)
    for name, content in {"short": "[1, 2]", "words": '{"a": 1}', "nan": str([float("nan")] * 12)}.items():
        (tmp_path / f"{name}.json").write_text(content.replace("nan", "NaN"), encoding="ascii")
    mistakes = [
        ("unconditioned", "fit-vector", finnish, "--out", tmp_path / "new.json", *bare),
        ("unconditioned", "languages", "eng", *bare),
        ("unconditioned", "interpolate", finnish, "--between", "eng", "deu", *bare),
        ("unconditioned", "generate", "--language", "eng:0.5,deu:0.5", *bare),
        ("no vector for 'yor'", "languages", "yor", *model),
        ("unknown language", "interpolate", finnish, "--between", "fin", "Elvish!", *model),
        ("sum to 1", "generate", "--language", "fin:0.6,deu:0.6", *model),
        ("sum to 1", "generate", "--language", "fin:nan,deu:1", *model),
        ("twice", "generate", "--language", "fin:0.5,Finnish:0.5", *model),
        ("has 12 values", "generate", "--language", tmp_path / "short.json", *model),
        ("not a list of numbers", "generate", "--language", tmp_path / "words.json", *model),
        ("finite", "generate", "--language", tmp_path / "nan.json", *model),
        ("already exists", "fit-vector", finnish, "--out", tmp_path / "short.json", *model),
        (".png", "languages", "--map", tmp_path / "map.txt"),
    ]
    for cause, *command in mistakes:
        assert cause in run_failing(*command)
    with pytest.raises(ZslmError, match="either a language or a text"):
        hf_zslm.load(directory).nearest_languages()
    assert (tmp_path / "short.json").read_text("ascii") == "[1, 2]"
