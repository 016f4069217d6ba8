"""The real clients, against a Hub on loopback."""

import json
import re
import unicodedata
from pathlib import Path

import huggingface_hub
import pytest
import torch
from datasets import load_dataset
from huggingface_hub import HfApi, ModelCard
from local_hub import TOKEN
from support import (
    generate_lines,
    python,
    random_attention_model,
    random_legacy_model,
    random_model,
    same_weights,
    with_memory,
)
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    Trainer,
    TrainingArguments,
    pipeline,
)

import hf_zslm
from hf_zslm import LanguageModel, LaplacePrior, ZslmError
from hf_zslm.data.publishing import push_dataset

WHOLE = {"model.safetensors", "prior.safetensors", "tokenizer.json", "config.json", "modeling_zslm.py", "README.md"}


def beside_own_notes(directory):
    directory.mkdir()
    (directory / "notes.txt").write_text("not for the Hub")
    return directory


ROUTES = {
    "ours": lambda lm, _: lm.push_to_hub("me/model"),
    "ours, saving": lambda lm, directory: lm.save_pretrained(directory / "a", push_to_hub=True, repo_id="me/model"),
    "pipeline": lambda lm, _: pipeline("text-generation", lm.model, tokenizer=lm.tokenizer, device="cpu").push_to_hub(
        "me/model"
    ),
    "transformers": lambda lm, _: lm.model.push_to_hub("me/model"),
    "transformers, saving": lambda lm, directory: lm.model.save_pretrained(
        beside_own_notes(directory / "model"), push_to_hub=True
    ),
}


@pytest.mark.parametrize("route", ROUTES)
def test_an_adapted_model_goes_whole_in_one_private_commit(route, hub, adapted, lines, tmp_path):
    ROUTES[route](adapted, tmp_path)
    repo = hub.repos["model", "me/model"]
    assert repo.private
    assert len(repo.commits) == 2
    assert set(repo.files) >= WHOLE
    assert "notes.txt" not in repo.files
    described = b"".join(content for name, content in repo.files.items() if name.endswith((".md", ".json"))).decode()
    assert str(tmp_path.parent) not in described
    assert not any(line in described for line in lines)
    assert "contains the text" in described
    assert hf_zslm.load("me/model", "cpu").score(lines) == adapted.score(lines)


def make_trainer(lm, directory, **options):
    arguments = TrainingArguments(directory / "trained", max_steps=1, use_cpu=True, report_to=[], **options)
    collator = DataCollatorForLanguageModeling(lm.tokenizer, mlm=False)
    return Trainer(lm.model.fork(), arguments, collator, [lm.tokenizer("A secret.\n")], processing_class=lm.tokenizer)


@pytest.mark.parametrize("automatic", [False, True])
@pytest.mark.parametrize("private", [None, False])
def test_trainer_pushes_privately_unless_public_was_chosen(automatic, private, hub, tiny, tmp_path):
    trainer = make_trainer(tiny, tmp_path, push_to_hub=automatic, hub_private_repo=private)
    trainer.train()
    trainer.push_to_hub()
    repo = hub.repos["model", "me/trained"]
    assert repo.private == (private is None)
    assert set(repo.files) >= WHOLE


def test_trainer_and_pipeline_refuse_a_public_repository(hub, adapted, tmp_path):
    HfApi().create_repo("me/trained")
    generator = pipeline("text-generation", adapted.model, tokenizer=adapted.tokenizer, device="cpu")
    for push in (
        lambda: make_trainer(adapted, tmp_path, push_to_hub=True),
        make_trainer(adapted, tmp_path).push_to_hub,
        lambda: generator.push_to_hub("me/trained"),
    ):
        with pytest.raises(OSError, match="repository is public"):
            push()
    assert not hub.repos["model", "me/trained"].files


def test_remote_code_guards_the_pipeline_too(hub, adapted_directory):
    script = f"""
import sys
sys.modules["hf_zslm"] = None
from transformers import AutoModelForCausalLM, AutoTokenizer
source = {str(adapted_directory)!r}
parts = [kind.from_pretrained(source, trust_remote_code=True) for kind in (AutoModelForCausalLM, AutoTokenizer)]
from transformers import pipeline
pipeline("text-generation", parts[0], tokenizer=parts[1]).push_to_hub("me/remote")
"""
    python("-c", script)
    assert hub.repos["model", "me/remote"].private


@pytest.mark.parametrize("status", [429, 500, 503])
def test_only_a_404_means_that_there_is_no_prior(status, hub, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    tiny.push_to_hub("me/busy")
    hub.failures["prior.safetensors"] = status, "busy"
    with pytest.raises(ZslmError, match=f"HTTP {status}"):
        hf_zslm.load("me/busy", cache_dir=tmp_path)
    hub.failures.clear()
    del hub.repos["model", "me/busy"].files["prior.safetensors"]
    assert hf_zslm.load("me/busy", cache_dir=tmp_path).prior is None
    assert hf_zslm.load("me/busy", cache_dir=tmp_path, local_files_only=True).prior is None


def test_a_push_is_one_commit_with_xet_tags_and_shards(hub, tiny, adapted, lines, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_XET", False)
    uploaded = []

    def upload_with_xet(*, additions, **_):  # Xet's storage service has no local implementation
        for addition in additions:
            hub.blobs[addition.upload_info.sha256.hex()] = Path(addition.path_or_fileobj).read_bytes()
        uploaded.extend(additions)

    monkeypatch.setattr("huggingface_hub._commit_api._upload_xet_files", upload_with_xet)
    tiny.push_to_hub("me/sharded", private=True)
    adapted.push_to_hub("me/sharded", tags=["keyboard"], max_shard_size="100KB")
    repo = hub.repos["model", "me/sharded"]
    assert uploaded
    assert len(repo.commits) == 3
    assert "model.safetensors" not in repo.files
    assert "keyboard" in ModelCard(repo.files["README.md"].decode()).data.tags
    assert hf_zslm.load("me/sharded", "cpu").score(lines).bits == pytest.approx(adapted.score(lines).bits)


def test_a_storage_limit_is_named_and_an_edited_card_is_kept(hub, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    tiny.push_to_hub("me/full")
    HfApi().upload_file(path_or_fileobj=b"My card.", path_in_repo="README.md", repo_id="me/full")
    tiny.push_to_hub("me/full")
    assert hub.repos["model", "me/full"].files["README.md"] == b"My card."
    hub.failures["/objects/batch"] = 403, "Private repository storage limit reached"
    with pytest.raises(OSError, match="storage limit reached"):
        tiny.push_to_hub("me/other")


def test_a_broken_dataset_transfer_gets_one_line(hub, dataset, run_failing, tmp_path, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    push_dataset(dataset, "me/broken")
    hub.failures["acu/train.parquet"] = None
    assert "could not be downloaded" in run_failing(
        "train", "--dataset", "me/broken", "--out", tmp_path / "run", "--recipe", "tiny"
    )


def test_a_public_repository_needs_an_explicit_choice(hub, adapted, tiny):
    tiny.push_to_hub("me/open")
    repo = hub.repos["model", "me/open"]
    assert not repo.private
    taught = LanguageModel(tiny.model.fork())
    taught.learn(["A secret."])
    for lm in (adapted, taught):
        with pytest.raises(OSError, match="repository is public"):
            lm.push_to_hub("me/open")
    assert len(repo.commits) == 2
    adapted.push_to_hub("me/open", private=False)
    assert len(repo.commits) == 3


def test_pulling_honours_revision_token_subfolder_and_offline_mode(
    hub, tiny, adapted, adapted_directory, lines, monkeypatch
):
    first = tiny.push_to_hub("me/history", private=True).oid
    adapted.push_to_hub("me/history")
    tiny.push_to_hub("me/history", revision="base")
    HfApi().upload_folder(repo_id="me/history", folder_path=adapted_directory, path_in_repo="yor", revision="base")
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(ZslmError, match="no such model"):
        hf_zslm.load("me/history")
    for options, expected in [
        ({}, adapted),
        ({"revision": first}, tiny),
        ({"revision": "base", "subfolder": "yor"}, adapted),
    ]:
        pulled = AutoModelForCausalLM.from_pretrained("me/history", token=TOKEN, **options)
        assert same_weights(pulled, expected.model)
        for prior in (pulled.prior, LaplacePrior.from_pretrained("me/history", token=TOKEN, **options)):
            torch.testing.assert_close(vars(prior), vars(expected.prior), atol=0, rtol=0)
    hf_zslm.load("me/history", token=TOKEN)
    hub.repos.clear()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    again = hf_zslm.load("me/history").adapt(lines[80:])
    assert again.model.config.provenance["base_model"] == "me/history"


def test_the_card_has_its_metadata_and_its_snippet_runs(hub, tiny, lines, capsys):
    tiny.push_to_hub("me/prior")
    lm = hf_zslm.load("me/prior").adapt(lines[:80], "yor")
    lm.record("<script> | [x](y)", 2.3456)
    lm.push_to_hub("me/carded")
    card = ModelCard(hub.repos["model", "me/carded"].files["README.md"].decode())
    assert (card.data.language, card.data.license, card.data.base_model) == ("yor", "cc-by-sa-4.0", "me/prior")
    assert card.data.eval_results[0].metric_value == 2.346
    assert r"| &lt;script&gt; \| \[x\](y) | 2.346 |" in card.text
    exec(re.search(r"```python\n(.*?)```", card.text, re.DOTALL)[1], {})
    assert unicodedata.normalize("NFD", capsys.readouterr().out).startswith("A")


@pytest.mark.parametrize(
    ("trouble", "cause"), [("no token", "hf auth login"), ("wrong token", "refused"), ("upload", "HTTP 400")]
)
def test_a_failed_push_loses_nothing(trouble, cause, hub, run_failing, tiny_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("HF_TOKEN", {"no token": "", "wrong token": "hf_wrong", "upload": TOKEN}[trouble])
    hub.break_uploads = True
    (tmp_path / "a.txt").write_text("Ba na ko.")
    assert cause in run_failing(
        "adapt", tmp_path / "a.txt", "--model", tiny_directory, "--out", tmp_path / "out", "--push-to-hub", "me/x"
    )
    assert hf_zslm.load(tmp_path / "out").model.config.adapted_characters == 10
    assert not any(repo.files for repo in hub.repos.values())


def test_publishing_the_dataset_the_prior_and_a_model_for_each_language(
    hub, zslm, corpus, dataset, tiny_directory, tmp_path
):
    build = "dataset", "--corpus", corpus, "--languages", "acu", "zul", "ind", "afr", "--out", tmp_path / "data"
    assert zslm(*build, "--push-to-hub", "me/bible")[0] == 0
    expected = load_dataset(str(dataset), "acu", split="test")
    assert load_dataset("me/bible", "acu", split="test")[:] == expected[:]
    assert next(iter(load_dataset("me/bible", "acu", split="test", streaming=True))) == expected[0]

    assert zslm("push", "me/universal", "--model", tiny_directory)[0] == 0
    each = "adapt-languages", "acu", "zul", "--dataset", "me/bible", "--model", "me/universal", "--split", "few_shot"
    assert zslm(*each, "--out", tmp_path / "models", "--push-to-hub", "me/zslm-{code}")[0] == 0
    assert [hf_zslm.load(f"me/zslm-{code}").language for code in ("acu", "zul")] == ["acu", "zul"]

    quick = "--recipe", "tiny", "--set", "steps=4", "--set", "gate_episodes=0", "--dataset", "me/bible"
    assert zslm("train", *quick, "--fold", "0", "--out", tmp_path / "runs/fold0")[0] == 0
    paths = "--models", tmp_path / "runs", "--results", tmp_path / "results.csv"
    assert "`zero_shot` | 2 " in zslm("benchmark", *quick, *paths, "--folds", "0", "--settings", "zero_shot")[1]


def test_remote_code_needs_no_package(adapted, tmp_path):
    text = generate_lines("new", 1)[0] + " жук"
    models = {name: random_model(name) for name in ("bare", "oest", "plat", "vectors")}
    models["legacy"] = with_memory(random_legacy_model("oest"), [text])
    models["attention"] = with_memory(random_attention_model(), [text])
    models["adapted"] = adapted.adapt(["жук жук"]).model
    for name, model in models.items():
        model.save_pretrained(tmp_path / name)
    script = f"""
import json, sys
for name in ("hf_zslm", "datasets", "evaluate", "anyascii", "chardet", "pycountry"):
    sys.modules[name] = None
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer
for name in {list(models)}:
    model = AutoModelForCausalLM.from_pretrained(name, trust_remote_code=True)
    tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=True)
    ids = tokenizer({text!a}, return_tensors="pt").input_ids
    assert tokenizer.decode(ids[0, 1:]) == {text!a}
    print(json.dumps(model(ids, language="yor").logits[0, -1].tolist()))
    model.save_pretrained(name + "-again")
    assert AutoModel.from_pretrained(name + "-again", trust_remote_code=True)(ids).last_hidden_state.ndim == 3
"""
    for (name, model), printed in zip(models.items(), python("-c", script, cwd=tmp_path).splitlines(), strict=True):
        ids = AutoTokenizer.from_pretrained(tmp_path / name)(text, return_tensors="pt").input_ids
        torch.testing.assert_close(torch.tensor(json.loads(printed)), model(ids, language="yor").logits[0, -1])
        assert hf_zslm.load(tmp_path / f"{name}-again").prior is not None
