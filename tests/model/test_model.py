"""One suite for every architecture and conditioning."""

import pytest
import torch
from support import generate_lines, random_model, with_memory
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer, pipeline

import hf_zslm
from hf_zslm import LanguageModel, ZslmConfig, ZslmError, ZslmForCausalLM
from hf_zslm.model.network import apply_dropout

TEXT = generate_lines("model", 20)


@pytest.fixture
def model(any_model):
    with torch.no_grad():
        yield with_memory(any_model, TEXT[3:]) if any_model.has_memory else any_model


def encode(model, text, **options):
    return model.make_tokenizer()(text, return_tensors="pt", **options)


def close(first, second):
    torch.testing.assert_close(first, second, atol=2e-4, rtol=0)


def test_step_by_step_equals_whole_sequence(model):
    ids = encode(model, "\n".join(TEXT[:2])).input_ids
    cache, steps = None, []
    for column in ids.T:
        output = model(column[:, None], cache=cache, language="deu")
        cache = output.cache
        steps.append(output.logits)
    close(torch.cat(steps, dim=1), model(ids, language="deu").logits)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("use_cache", [True, False])
def test_padding_changes_nothing(model, side, use_cache):
    languages = ["eng", "deu", None]
    batch = encode(model, TEXT[:3], padding=True, padding_side=side)
    labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
    padded = model(**batch, language=languages, use_cache=use_cache, labels=labels)
    nats = 0
    for row, language in enumerate(languages):
        ids = encode(model, TEXT[row]).input_ids
        alone = model(ids, language=language, labels=ids)
        close(padded.logits[row][batch.attention_mask[row] == 1], alone.logits[0])
        nats += alone.loss * (ids.shape[1] - 1)
    close(padded.loss, nats / (batch.attention_mask.sum() - 3))


def test_the_future_does_not_reach_the_past(model):
    ids = encode(model, TEXT[0]).input_ids
    close(model(ids).logits[:, :9], model(torch.cat([ids[:, :9], ids[:, 9:].flip(1)], dim=1)).logits[:, :9])


def test_reloading_keeps_the_logits_and_the_prior(model, tmp_path):
    model.save_pretrained(tmp_path / "first")
    AutoModelForCausalLM.from_pretrained(tmp_path / "first").save_pretrained(tmp_path / "second")
    reloaded = AutoModelForCausalLM.from_pretrained(tmp_path / "second")
    ids = AutoTokenizer.from_pretrained(tmp_path / "second")(TEXT[0], return_tensors="pt").input_ids
    assert type(reloaded) is type(model)
    assert isinstance(reloaded, ZslmForCausalLM)
    assert torch.equal(reloaded(ids, language="yor").logits, model(ids, language="yor").logits)
    assert reloaded.network.head.weight is reloaded.network.embedding.weight
    torch.testing.assert_close(vars(reloaded.prior), vars(model.prior), atol=0, rtol=0)


@pytest.mark.parametrize("beams", [1, 3])
def test_generate_carries_the_state(model, beams):
    options = {"max_new_tokens": 8, "min_new_tokens": 8, "num_beams": beams, "do_sample": False}
    prompts, languages = ["Ka", TEXT[1]], ["eng", "yor"]
    together = model.generate(**encode(model, prompts, padding=True), language=languages, **options)
    for row, (prompt, language) in enumerate(zip(prompts, languages, strict=True)):
        uncached = model.generate(**encode(model, prompt), language=language, use_cache=False, **options)
        assert together[row, -8:].tolist() == uncached[0, -8:].tolist()


def test_pipeline_and_sampling_agree_with_our_own_generation(adapted_directory, adapted):
    generator = pipeline("text-generation", str(adapted_directory), device="cpu")
    greedy = adapted.generate("É", "eng", length=12, temperature=0)
    assert generator("É", max_new_tokens=12, do_sample=False, language="eng")[0]["generated_text"] == greedy
    sampled = generator(["É", "Ba na"], max_new_tokens=12, do_sample=True, top_k=1, language="eng", batch_size=2)
    assert sampled[0][0]["generated_text"] == greedy


@pytest.mark.parametrize("projection", [True, False])
@torch.no_grad()
def test_the_network_is_torchs_lstm(projection):
    model = random_model("bare", projection=projection)
    ids = encode(model, TEXT[0]).input_ids
    values = model.network.embedding(ids)
    for layer in model.network.layers:
        stock = torch.nn.LSTM(values.shape[2], layer.size, batch_first=True)
        theirs = {
            "weight_ih": layer.input,
            "weight_hh": layer.recurrent,
            "bias_ih": layer.bias,
            "bias_hh": layer.bias * 0,
        }
        stock.load_state_dict({f"{name}_l0": weight for name, weight in theirs.items()})
        values, _ = stock(values)
    values = model.network.projection(values) if projection else values
    close(model(ids).logits, values @ model.network.embedding.weight.T + model.network.head.bias)


@pytest.mark.parametrize("conditioning", ["oest", "plat", "vectors"])
def test_languages_and_blends_change_the_prediction(conditioning):
    lm = LanguageModel(random_model(conditioning))
    assert lm.score(TEXT, "eng").bits != lm.score(TEXT, "yor").bits
    close(
        lm.language_vector({"English": 0.6, "de": 0.4}),
        0.6 * lm.language_vector("eng") + 0.4 * lm.language_vector("deu"),
    )
    with pytest.raises(ZslmError, match="sum to 1"):
        lm.generate(language={"eng": 2, "deu": 1})


def test_an_unconditioned_model_has_no_blends():
    with pytest.raises(ZslmError, match="unconditioned"):
        LanguageModel(random_model("bare")).generate(language={"eng": 0.5, "deu": 0.5})


@pytest.mark.parametrize("kind", ["embedding_dropout", "hidden_dropout", "output_dropout", "drop_connect"])
def test_dropout_acts_only_in_training(kind):
    model = random_model("oest", **{kind: 0.5})
    ids = encode(model, TEXT[0]).input_ids
    assert torch.equal(model(ids).logits, model(ids).logits)
    assert not torch.equal(model.train()(ids).logits, model(ids).logits)


def test_variational_dropout_uses_one_mask_for_all_steps():
    dropped = apply_dropout(torch.ones(7, 3, 50), 0.5, None)
    assert (dropped == dropped[0]).all()
    assert set(dropped.unique().tolist()) == {0, 2}


def test_resizing_keeps_the_model_whole(model, tmp_path):
    tokenizer = model.make_tokenizer()
    tokenizer.add_tokens(["山"])
    model.resize_token_embeddings(len(tokenizer))
    LanguageModel(model, tokenizer).save_pretrained(tmp_path / "model")
    reloaded = hf_zslm.load(tmp_path / "model")
    assert reloaded.tokenizer("山").input_ids == [0, len(tokenizer) - 1]
    assert reloaded.adapt(["山a"] * 5).score(["山a"]).bits < reloaded.score(["山a"]).bits


def test_gradients_flow_after_inference_has_indexed_the_memory(model):
    ids = encode(model, TEXT[0]).input_ids
    LanguageModel(model).complete("a")
    with torch.enable_grad():
        model(ids, labels=ids).loss.backward()
    assert 0 < model.network.embedding.weight.grad.norm() < 1e3


def test_auto_model_returns_the_hidden_states(model, tmp_path):
    model.save_pretrained(tmp_path)
    batch = encode(model, TEXT[:2], padding=True)
    output = AutoModel.from_pretrained(tmp_path)(**batch, output_hidden_states=True)
    close(output.hidden_states, model(**batch, output_hidden_states=True).hidden_states)
    assert len(output.hidden_states) == (6 if model.config.has_attention else 3)
    assert output.last_hidden_state.shape == (*batch.input_ids.shape, model.config.embedding_size)
    close(output.last_hidden_state, output.hidden_states[-1])
    alone = model(encode(model, TEXT[1]).input_ids, output_hidden_states=True).hidden_states[-1][0]
    close(output.last_hidden_state[1][batch.attention_mask[1] == 1], alone)
    assert model(**batch).hidden_states is None


def test_inputs_embeds_replace_input_ids(model):
    batch = encode(model, ["\n".join(TEXT[:2]), "Ka"], padding=True)
    embeddings = model.get_input_embeddings()(batch.input_ids)
    close(model(inputs_embeds=embeddings, attention_mask=batch.attention_mask).logits, model(**batch).logits)
    options = {"attention_mask": batch.attention_mask, "max_new_tokens": 4, "min_new_tokens": 4, "do_sample": False}
    assert torch.equal(
        model.generate(inputs_embeds=embeddings, **options), model.generate(batch.input_ids, **options)[:, -4:]
    )
    with torch.enable_grad():
        model(inputs_embeds=embeddings.requires_grad_()).logits[0, -1, 5].backward()
    assert embeddings.grad[0, -1].any()
    with pytest.raises(ValueError, match="exactly one"):
        model(batch.input_ids, inputs_embeds=embeddings)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_loading_in_half_precision(model, dtype, tmp_path):
    model.save_pretrained(tmp_path)
    half, batch = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=dtype), encode(model, TEXT[:2], padding=True)
    assert half.network.embedding.weight.dtype == dtype
    found, expected = (each(**batch, language="deu").logits.float().log_softmax(2) for each in (half, model))
    assert (found - expected).abs().mean() < 0.05
    assert (
        half.generate(**batch, min_new_tokens=3, max_new_tokens=3, num_beams=2).shape[1] == batch.input_ids.shape[1] + 3
    )


@pytest.mark.parametrize("stop", [" ", "ọ́", "山", "n 山"])
def test_stop_strings(stop, tmp_path):
    model = random_model("bare")
    tokenizer, text = model.make_tokenizer(), "Kọ́n 山 xyz"
    script = tokenizer(text).input_ids
    options = {"prefix_allowed_tokens_fn": lambda _, ids: [script[len(ids)]], "max_new_tokens": len(script) - 1}
    expected = text[: text.index(stop) + len(stop)]
    for given in ({}, {"tokenizer": tokenizer}):
        output = model.generate(torch.tensor([script[:1]]), stop_strings=[stop, "qq"], **options, **given)
        assert tokenizer.decode(output[0, 1:]) == expected
    generator = pipeline("text-generation", model, tokenizer=tokenizer, device="cpu")
    assert generator("K", stop_strings=stop, **options)[0]["generated_text"] == expected


def test_mistakes_are_not_swallowed(any_model):
    with pytest.raises(TypeError, match="langauge"):
        any_model(torch.zeros(1, 2, dtype=torch.long), langauge="eng")
    with pytest.raises(ValueError, match="conditioning must be"):
        ZslmConfig(conditioning="ostling")
