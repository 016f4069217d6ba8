"""Each feature gives on a GPU what it gives on the CPU."""

import pytest
import torch

import hf_zslm

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module")
def on_gpu(adapted_directory):
    return hf_zslm.load(adapted_directory)


def test_the_gpu_is_the_default(on_gpu):
    assert on_gpu.model.device.type == "cuda"


@pytest.mark.parametrize(("options", "tolerance"), [({}, 0.002), ({"per_line": True}, 0.002), ({"online": True}, 0.05)])
def test_scores(on_gpu, adapted, lines, options, tolerance):
    text = lines[80:] * (1 if "online" in options else 8)
    assert on_gpu.score(text, **options).bpc == pytest.approx(adapted.score(text, **options).bpc, abs=tolerance)


def test_a_model_adapted_on_the_gpu_opens_on_the_cpu(tiny_directory, adapted, lines, tmp_path):
    hf_zslm.load(tiny_directory).adapt(lines[:80], "yor").save_pretrained(tmp_path / "model")
    reopened = hf_zslm.load(tmp_path / "model", "cpu")
    assert reopened.score(lines[80:]).bpc == pytest.approx(adapted.score(lines[80:]).bpc, abs=0.05)


def test_typing(on_gpu, adapted, lines):
    def suggested(lm):
        session = lm.session()
        session.type(f"{lines[90]}\n{lines[90][:12]}")
        return session.words(1)[0].text, lm.next_characters(lines[0][:9], 1)[0].text

    assert suggested(on_gpu) == suggested(adapted)
    assert on_gpu.generate(lines[0][:5]).startswith(lines[0][:5])


def test_rescoring_checking_and_identifying(on_gpu, adapted, tiny_directory, lines):
    assert on_gpu.rescore(lines[80:90], lines[0]) == pytest.approx(adapted.rescore(lines[80:90], lines[0]), rel=1e-3)
    text = [*lines[80:], "Zqx wvk jjjq xxqz."]
    assert on_gpu.check(text)[0].text == adapted.check(text)[0].text
    models = {"own": on_gpu, "other": hf_zslm.load(tiny_directory)}
    assert hf_zslm.identify(lines[:1], models)[0].language == "own"
    assert hf_zslm.identify(["Die Kinder gingen am Morgen zum Fluss hinunter."])[0].language == "deu"


def test_vectors(tiny_directory, tiny, lines):
    lm = hf_zslm.load(tiny_directory)
    assert lm.score(lines[:20], lm.fit_vector(lines[:20])).bpc <= lm.score(lines[:20]).bpc + 1e-3
    first, second = lm.model.config.languages[:2]
    ours, theirs = (torch.tensor(each.interpolate(lines[:5], first, second, 3)) for each in (lm, tiny))
    torch.testing.assert_close(ours, theirs, atol=0.002, rtol=0)
    assert len(lm.nearest_languages(text=lines[:5])) == len(tiny.nearest_languages(text=lines[:5]))


@pytest.mark.parametrize("conditioning", ["oest", "bare"])
def test_training(zslm, dataset, tiny, tmp_path, conditioning):
    options = "--fold", 0, "--recipe", "tiny", "--set", f"model.conditioning={conditioning}", "--device", "cuda"
    status, _, errors = zslm("train", "--dataset", dataset, "--out", tmp_path / "model", *options)
    assert status == 0, errors
    found, expected = (lm.model.config.provenance["validation_bpc"] for lm in (hf_zslm.load(tmp_path / "model"), tiny))
    assert found == pytest.approx(expected, rel=0.05 if conditioning == "oest" else 0.2)
