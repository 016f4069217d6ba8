"""Training on anyone's corpus."""

import datasets
import pytest
from huggingface_hub import HfApi
from support import generate_lines

import hf_zslm
from hf_zslm.data.dataset import LanguageDataset
from hf_zslm.training.corpus import TrainingCorpus

QUICK = "--recipe", "tiny", "--set=steps=8", "--set=validations=1", "--set=fisher_lines=4", "--device", "cpu"


@pytest.fixture
def texts(tmp_path):
    files = {"yor.txt": "yor", "qaa/a.txt": "qaa", "qaa/b.txt": "qaa2", "my-field_notes.txt": "own", "en.txt": "eng"}
    for name, seed in files.items():
        (tmp_path / "texts" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "texts" / name).write_text("\n".join(generate_lines(seed, 100)), encoding="utf-8")
    (tmp_path / "texts/README.md").write_text("About these texts.")
    return tmp_path / "texts"


def test_any_texts_and_codes_become_a_dataset_and_a_model(texts, zslm, hub, tmp_path):
    assert zslm("dataset", "--texts", texts, "--out", tmp_path / "data", "--push-to-hub", "me/texts")[0] == 0
    assert hub.repos["dataset", "me/texts"].private
    assert LanguageDataset.open(tmp_path / "data").languages == ["eng", "my-field_notes", "qaa", "yor"]
    splits = datasets.load_dataset(str(tmp_path / "data"), "yor")
    train, validation, test = (list(splits[name]["text"]) for name in ("train", "validation", "test"))
    assert (sorted(train + validation + test), len(test)) == (sorted(generate_lines("yor", 100)), 5)

    assert zslm("train", "--dataset", "me/texts", "--out", tmp_path / "model", *QUICK, "--push-to-hub", "me/m")[0] == 0
    assert hub.repos["model", "me/m"].private
    lm = hf_zslm.load(tmp_path / "model", "cpu")
    documents = TrainingCorpus.open(tmp_path / "data", lm.tokenizer).documents
    assert [document.code for document in documents] == ["eng", "my-field_notes", "qaa", "qaa", "yor"]
    assert lm.adapt(generate_lines("own", 9), "my-field_notes").language == "my-field_notes"
    assert zslm("score", texts / "yor.txt", "--model", tmp_path / "model", "--language", "my-field_notes")[0] == 0


def test_training_continues_from_a_model_on_a_plain_hub_dataset(zslm, hub, tiny, tiny_directory, tmp_path):
    lines = generate_lines("qab", 300)
    datasets.Dataset.from_dict({"text": lines[:250], "language": ["qab"] * 250}).to_parquet(tmp_path / "train.parquet")
    api = HfApi()
    api.create_repo("me/plain", repo_type="dataset")
    api.upload_file(
        path_or_fileobj=tmp_path / "train.parquet",
        path_in_repo="train.parquet",
        repo_id="me/plain",
        repo_type="dataset",
    )
    status, _, errors = zslm(
        "train", "--dataset", "me/plain", "--model", tiny_directory, "--out", tmp_path / "model", *QUICK
    )
    assert status == 0, errors
    lm = hf_zslm.load(tmp_path / "model", "cpu")
    assert lm.model.config.languages == [*tiny.model.config.languages, "qab"]
    assert lm.score(lines[250:]).bpc < tiny.score(lines[250:]).bpc


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("all.txt", "a\nb\nc", "cannot be a language's code"),
        ("fin.txt", "a\na\nb", "2 distinct lines"),
        ("fin.txt", "", "empty"),
    ],
)
def test_bad_texts_write_nothing(name, content, cause, texts, run_failing, tmp_path):
    (texts / "README.md").unlink()
    (texts / name).write_text(content)
    assert cause in run_failing("dataset", "--texts", texts, "--out", tmp_path / "data")
    assert [path.name for path in tmp_path.iterdir()] == ["texts"]
