"""`zslm reproduce`, on made-up languages."""

import math

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cosine
from support import CODES, random_model

import hf_zslm
from hf_zslm.data.dataset import LanguageDataset
from hf_zslm.evaluation import claims, paper
from hf_zslm.evaluation.paper import COLUMNS, Choice, search_coordinates
from hf_zslm.evaluation.results import read_results
from hf_zslm.training.batches import Passages
from hf_zslm.training.corpus import Document, TrainingCorpus
from hf_zslm.training.recipe import Recipe
from hf_zslm.training.step import Batch, Learner, Optimization

SMALL = ["model.embedding_size=8", "model.hidden_size=8", "validation_characters=600", "fisher_lines=9", "steps=30"]


def get_row(report, label):
    """The cells of the last table row that starts with `label`."""
    return [line for line in report.splitlines() if line.startswith(f"| {label} |")][-1].strip("| ").split(" | ")


@pytest.fixture
def reproduce(zslm, dataset, tmp_path):
    def run(source, *changes):
        paths = "--models", tmp_path / "runs", "--results", tmp_path / "results.csv", "--pictures", tmp_path
        settings = [f"--set={change}" for change in (*SMALL, *changes)]
        status, report, errors = zslm("reproduce", source, "--dataset", dataset, "--folds", 0, *paths, *settings)
        assert status == 0, errors
        return report[report.index("## ") :]

    return run


def test_the_three_tables_are_tuned_on_validation_languages_and_resume(reproduce, dataset, tmp_path, monkeypatch):
    changes = "few_shot_epochs=2", "tuning_languages=1", "epochs=2"
    report = reproduce("ponti", *changes)
    results = read_results(tmp_path / "results.csv")
    assert set(results) == {(code, name) for code in ("acu", "zul") for name in COLUMNS}
    for claim, (better, worse) in claims.CLAIMS.items():
        margin = np.mean([results[code, worse].bpc - results[code, better].bpc for code in ("acu", "zul")])
        assert float(get_row(report, claim)[2]) == pytest.approx(margin, abs=1e-3)
    assert (tmp_path / "characters.png").exists()

    (models,) = (tmp_path / "runs").iterdir()
    trained = [hf_zslm.load(models / f"{kind}-fold0") for kind in ("bare", "oest", "plat")]
    assert len({lm.model.config.provenance["symbols"] for lm in trained}) == 1
    assert all(not lm.model.has_memory for lm in trained)
    test = LanguageDataset.open(dataset).lines("acu", "test")
    assert results["acu", "paper_zero_univ_oest"].bpc == pytest.approx(trained[1].score(test, "acu").bpc, abs=0.002)
    assert results["acu", "paper_few_univ_oest"].bpc < results["acu", "paper_zero_univ_oest"].bpc
    assert results["acu", "paper_zero_ninf"].bpc > 0.9 * math.log2(trained[0].model.config.vocab_size)
    trials = read_results(models / "bare-fold0" / paper.TUNING_FILE)
    assert {code for code, _ in trials} == {"ind"}

    monkeypatch.setattr(paper.PaperSetting, "measure", None)
    assert reproduce("ponti", *changes) == report


def test_ninf_takes_nothing_from_training():
    bases = [hf_zslm.LanguageModel(random_model("bare")) for _ in range(2)]
    bases[1].model.network.embedding.weight.data.add_(1)
    for base in bases:
        base.model.config.provenance = {"recipe": {"seed": 0}}
    for name in ("paper_zero_ninf", "paper_few_ninf_bare"):
        first, second = (COLUMNS[name]._initialize_model(base, Choice(0, 25)) for base in bases)
        torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)
        assert not any(mean.any() for mean in first.prior.mean.values())
    sampled = COLUMNS["paper_zero_ninf"]._initialize_model(bases[0], Choice(0, 25))
    assert float(sampled.network.embedding.weight.detach().std()) == pytest.approx(0.2, rel=0.05)


@pytest.mark.parametrize("best", [Choice(0.08, 1e2), Choice(0.0025, 1e8), Choice(0.01, 1e5)])
def test_the_search_finds_a_minimum_far_from_its_start(best):
    found = search_coordinates(
        Choice(0.01, 1e5), Choice(2, 10), lambda choice: float((np.log(np.divide(choice, best)) ** 2).sum())
    )
    assert found == best


def test_a_verdict_rests_on_paired_differences():
    rng = np.random.default_rng(0)
    base, noise = rng.normal(3, 1, 60), rng.normal(0, 0.05, 60)
    columns = {"few_univ_oest": base, "few_fitu_oest": base + noise + 0.1, "few_univ_bare": base + noise - 0.1}
    columns["few_univ_plat"] = base + noise - noise.mean()
    rows = claims.format_verdicts({f"paper_{name}": dict(enumerate(values)) for name, values in columns.items()})
    assert [row.split(" | ")[-1] for row in rows.splitlines()[2:]] == ["held |", "reversed |", "not shown |"]
    half = 1.96 * noise.std() / math.sqrt(60)
    assert claims.bootstrap_interval(noise, np.mean) == pytest.approx(
        (noise.mean() - half, noise.mean() + half), abs=half / 8
    )


def test_the_distance_of_a_language_is_from_the_others_mean(dataset):
    opened = LanguageDataset.open(dataset)
    texts = {code: "".join(opened.lines(code, "train")) for code in CODES}
    alphabet = sorted(set("".join(texts.values())))
    shares = {code: [text.count(letter) / len(text) for letter in alphabet] for code, text in texts.items()}
    others = np.mean([shares[code] for code in CODES if code != "zul"], axis=0)
    assert claims.Frequencies(opened).distances["zul"] == pytest.approx(cosine(shares["zul"], others))


@pytest.mark.parametrize(("sampling", "probabilities"), [("languages", [0.5, 0.5]), ("sentences", [0.2, 0.8])])
def test_sampling_is_uniform_over_sentences_or_languages(sampling, probabilities):
    texts = [Document("eng", np.array([5] * 99 + [0], np.int16)), Document("deu", np.array([5, 0] * 4, np.int16))]
    corpus, recipe = TrainingCorpus(None, None, texts, []), Recipe.load("ostling", [f"sampling={sampling}"])
    batches = Passages(corpus, recipe, random_model("vectors").network.conditioning, torch.device("cpu"), 0)
    assert batches.probabilities.tolist() == pytest.approx(probabilities)


def test_ostlings_experiments(reproduce, dataset, tmp_path):
    report = reproduce("ostling", "model.language_size=2", "batch_size=8")
    (directory,) = (tmp_path / "runs").glob("*/vectors-all")
    lm, test = hf_zslm.load(directory), LanguageDataset.open(dataset).lines("zul", "test")
    _, neighbor, *figures = get_row(report, "zul")
    start, fitted, own = map(float, figures)
    assert neighbor == lm.nearest_languages("zul")[0].language
    assert (start, own) == pytest.approx([lm.score(test, code).bpc for code in (neighbor, "zul")], abs=1e-3)
    assert fitted < start
    assert get_row(report, "Learned from text")[1].endswith(" of 3")  # only afr, deu and ita have relatives here
    assert all((tmp_path / f"{name}.png").exists() for name in ("dendrogram", "map", "blend"))


def test_the_typology_encoder_can_learn_more_slowly():
    network = random_model("oest").network
    before = {name: weight.detach().clone() for name, weight in network.named_parameters()}
    batch = Batch(torch.randint(2, 90, (9, 4)), network.conditioning.describe("eng")[None], torch.ones(4))
    Learner(network, Optimization(0.01, encoder_share=0.1), torch.float32).step(batch, 1)
    moved = {name: float((weight.detach() - before[name]).abs().max()) for name, weight in network.named_parameters()}
    assert (moved["conditioning.encoder.weight"], moved["head.bias"]) == pytest.approx((0.001, 0.01), rel=0.01)
