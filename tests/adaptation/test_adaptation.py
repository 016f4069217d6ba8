import copy
from concurrent.futures import ThreadPoolExecutor

import datasets
import numpy as np
import pytest
import torch
from support import generate_lines, random_attention_model, random_model, read_memory_lines, same_weights, with_memory
from transformers import DataCollatorForLanguageModeling, Trainer, TrainingArguments

import hf_zslm
from hf_zslm import LanguageModel, LaplacePrior, ZslmError
from hf_zslm.adaptation.adapt import AdaptationConfig, adapt_in_place
from hf_zslm.adaptation.batches import iterate_held_out_batches
from hf_zslm.io import lines as limits
from hf_zslm.io.symbols import encode_lines, split_lines
from hf_zslm.scoring.attention import compute_nats

CYRILLIC = str.maketrans("bdfghklmnprstvwzaeiou", "бдфгхклмнпрствщзаеиоу")


def test_each_part_helps_and_the_base_is_unchanged(tiny, tiny_directory, adapted, lines):
    plain = tiny.adapt(lines[:80], "yor", counts=False)
    assert adapted.score(lines[80:]).bpc < plain.score(lines[80:]).bpc < tiny.score(lines[80:], "yor").bpc
    assert (plain.model.config.memory_size, adapted.language, tiny.language) == (0, "yor", None)
    untouched = hf_zslm.load(tiny_directory, "cpu")
    assert same_weights(tiny.model, untouched.model)
    torch.testing.assert_close(vars(tiny.prior), vars(untouched.prior), atol=0, rtol=0)


def test_map_works_under_every_conditioning(any_model, lines):
    lm, margin = LanguageModel(any_model), 0.02 if any_model.config.has_attention else 1  # its rates are far lower
    assert lm.adapt(lines[:80], "deu", counts=False).score(lines[80:]).bpc < lm.score(lines[80:], "deu").bpc - margin


def test_the_seed_decides_the_model(tiny, adapted, lines):
    before = torch.get_rng_state()
    assert same_weights(tiny.adapt(lines[:80], "yor").model, adapted.model)
    assert not same_weights(tiny.adapt(lines[:80], "yor", seed=1).model, adapted.model)
    assert torch.equal(torch.get_rng_state(), before)


def test_concurrent_calls_with_one_seed_agree_and_leave_the_global_generator_alone(lines):
    lm, state = LanguageModel(random_model("bare")), torch.get_rng_state()  # a plain LSTM, whose MAP has dropout
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: lm.adapt(lines[:10]), range(2))
    assert same_weights(first.model, second.model)
    assert torch.equal(state, torch.get_rng_state())


def test_the_posterior_is_carried_and_adapts_again(tiny, adapted, adapted_directory, lines):
    for name, weight in adapted.model.network.named_parameters():
        assert torch.equal(adapted.prior.mean[name], weight)
        assert (adapted.prior.precision[name] >= tiny.prior.precision[name]).all()
    assert adapted.prior.precision["head.bias"].sum() > tiny.prior.precision["head.bias"].sum()
    more = generate_lines("new", 400)[120:]
    again = hf_zslm.load(adapted_directory, "cpu", "float32").adapt(more)
    assert again.language == "yor"
    assert again.score(lines[80:]).bpc < adapted.score(lines[80:]).bpc
    assert same_weights(again.model, adapted.adapt(more).model)


def test_a_stiffer_prior_holds_the_weights_closer(tiny, lines):
    def distance(strength):
        model = tiny.model.fork()
        adapt_in_place(model, tiny.tokenizer, lines, AdaptationConfig(strength=strength))
        return tiny.prior.penalty(model)

    assert distance(100) < distance(1) < distance(0)


def test_effort_0_only_fills_the_memory(tiny, adapted, lines):
    lm, taught = tiny.adapt(lines[:80], effort=0), LanguageModel(tiny.model.fork())
    taught.learn(lines[:80])
    assert same_weights(lm.model, tiny.model)
    assert lm.score(lines[80:]) == taught.score(lines[80:])
    assert adapted.score(lines[80:]).bpc < lm.score(lines[80:]).bpc < tiny.score(lines[80:]).bpc
    with pytest.raises(ZslmError, match="counts=True"):
        tiny.adapt(lines, effort=0, counts=False)


def test_a_new_script_is_kept_whole_and_adds_no_symbols(tiny, adapted, lines, tmp_path):
    text = [line.lower().translate(CYRILLIC) for line in lines]
    lm = adapted.adapt([*text[:80], "§ ሰ 山"])
    assert len(lm.tokenizer) == len(tiny.tokenizer)
    assert sorted(read_memory_lines(lm)) == sorted([*lines[:80], *text[:80], "§ ሰ 山"])
    assert lm.score(text[80:]).bpc < 0.7 * tiny.score(text[80:]).bpc
    lm.save_pretrained(tmp_path / "model")
    assert hf_zslm.load(tmp_path / "model", "cpu").score(text[80:]).bits == pytest.approx(lm.score(text[80:]).bits)


@torch.no_grad()
def test_in_map_a_line_attends_to_no_copy_of_itself(lines):
    text = [*lines[:12], lines[0], lines[5], lines[0]]
    model = with_memory(random_attention_model(), text)
    tokenizer, language = model.make_tokenizer(), model.network.conditioning.describe(None)[None]
    batches = iterate_held_out_batches(
        model, split_lines(encode_lines(tokenizer, text)), language, 150, np.random.default_rng(0)
    )
    for batch in [next(batches) for _ in range(4)]:
        segments, positions = batch.segments, np.flatnonzero(batch.segments.has_target)
        held_out = tokenizer.decode(segments.next_ids[positions]).splitlines()
        prediction = model.network(segments, model.language_vectors(), batch.memory)
        nats, _ = compute_nats(model.network, prediction, positions, segments.next_ids[positions])
        others = with_memory(random_attention_model(), [line for line in text if line not in held_out])
        assert float(nats.sum()) / np.log(2) == pytest.approx(LanguageModel(others).score(held_out).bits, rel=1e-5)


@pytest.mark.parametrize("text", [["a"], ["ab " * 3000], ["ж"] * 3])
def test_odd_texts_adapt(tiny, text):
    assert tiny.adapt(text).score(text).bits < tiny.score(text).bits


def test_learning_a_line_survives_saving(adapted, tmp_path):
    lm, line = LanguageModel(adapted.model.fork()), ["Quixotic jumbo quixotic."]
    before = lm.score(line).bits
    lm.learn(line)
    lm.save_pretrained(tmp_path / "model")
    assert hf_zslm.load(tmp_path / "model", "cpu").score(line).bits == pytest.approx(lm.score(line).bits, rel=1e-5)
    assert lm.score(line).bits < 0.7 * before
    assert adapted.score(line).bits == before


def test_endless_text_is_refused(tiny, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TEXT_LENGTH", 1000)
    with pytest.raises(ZslmError, match="over the limit"):
        tiny.adapt(iter(lambda: "more", None))


def test_trainer_fine_tunes_under_the_prior(tiny, lines, tmp_path):
    rows = [tiny.tokenizer(line + "\n") for line in lines]

    def fine_tune(characters):
        model = copy.deepcopy(tiny.model)
        settings = TrainingArguments(
            tmp_path, max_steps=15, learning_rate=1e-2, gradient_accumulation_steps=2, use_cpu=True, report_to=[]
        )
        trainer = Trainer(
            model,
            settings,
            data_collator=DataCollatorForLanguageModeling(tiny.tokenizer, mlm=False),
            train_dataset=rows,
            compute_loss_func=hf_zslm.map_loss(model, characters) if characters else None,
        )
        before = trainer.evaluate(rows)["eval_loss"]
        trainer.train()
        trainer.save_model()
        return model, before - trainer.evaluate(rows)["eval_loss"]

    (free, gain), (held, _) = fine_tune(None), fine_tune(100)
    assert gain > 0.2
    assert tiny.prior.penalty(held) < 0.5 * tiny.prior.penalty(free)
    torch.testing.assert_close(LaplacePrior.from_pretrained(tmp_path).mean, tiny.prior.mean, atol=0, rtol=0)
    assert hf_zslm.load(tmp_path).model.is_personal


def test_trainer_passes_a_language_column_to_the_model(tiny, lines, tmp_path):
    table = datasets.Dataset.from_dict({"text": lines[:8], "language": ["deu", None] * 4})
    model, seen = tiny.model.fork(), []
    model.register_forward_pre_hook(lambda _, __, inputs: seen.append(inputs), with_kwargs=True)
    Trainer(
        model,
        TrainingArguments(tmp_path, max_steps=1, use_cpu=True, report_to=[], save_strategy="no"),
        data_collator=DataCollatorForLanguageModeling(tiny.tokenizer, mlm=False),
        train_dataset=table.map(lambda row: tiny.tokenizer(row["text"] + "\n")),
    ).train()
    texts = tiny.tokenizer.batch_decode(seen[0]["input_ids"], skip_special_tokens=True)
    assert dict(zip(texts, seen[0]["language"], strict=True)) == dict(
        zip(table["text"], table["language"], strict=True)
    )
