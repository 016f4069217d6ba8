import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest
from support import ROOT, needs_node, run_node, serving

import hf_zslm

TEXT = ["הילדים הלכו אל הנהר בבוקר.", "ᱟᱢ ᱪᱮᱫ ᱞᱮᱠᱟ ᱢᱮᱱᱟᱢᱟ᱾", "</script><img src=x onerror=alert(1)> a|b <s>"]


def read_sample(name):
    return [line[:90].strip() for line in (hf_zslm.SAMPLES / name).read_text("utf-8").splitlines()]


@pytest.fixture(scope="module")
def exported(universal, tmp_path_factory):
    lm = universal.adapt([*read_sample("yor.txt")[:8], *read_sample("amh.txt")[:8], *TEXT * 3], effort=0)
    lm.model.config.ngram_min_size = lm.model.config.memory_size + 1  # the gate applies once a line is learned
    site = tmp_path_factory.mktemp("web") / "site"
    lm.export(site, "web", runtime=ROOT / "node_modules/onnxruntime-web")
    return lm, site


@needs_node
@pytest.mark.parametrize("learned", [[], ["Ọmọ náà ti lọ sí ọjà."]])
def test_the_module_agrees_with_python(exported, learned):
    lm, site = hf_zslm.LanguageModel(exported[0].model.fork()), exported[1]
    lines = [*read_sample("yor.test.txt")[:3], *read_sample("amh.test.txt")[:3], "ᱟᱢ  ᱞᱮᱠᱟ 中 </script>"]
    prefixes = [text[:end] for text in (lines[0], lines[3], TEXT[1], "OMO NAA ti lo") for end in range(1, 12, 2)]
    found = run_node("run_module.mjs", {"lines": lines, "prefixes": prefixes, "learned": learned}, site)
    lm.learn(learned)
    score = lm.score(lines)
    assert (found["characters"], found["bpc"]) == (score.characters, pytest.approx(score.bpc, abs=0.01))
    expected = [[(word.text, word.attested) for word in lm.complete(prefix, 3)[:1]] for prefix in prefixes]
    firsts = [[(word["text"], word["attested"]) for word in words[:1]] for words in found["suggestions"]]
    assert sum(one != other for one, other in zip(firsts, expected, strict=True)) <= 1


@needs_node
def test_the_files_hold_no_path_of_this_installation(exported):
    assert not any(b"site-packages" in path.read_bytes() for path in exported[1].glob("*.onnx"))


@needs_node
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_person_can_type_on_the_page(exported):
    with serving(partial(SimpleHTTPRequestHandler, directory=exported[1])) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        page = run_node("drive_page.mjs", {"text": "הילדים הל", "width": 320}, shutil.which("chromium"), url)
    assert (page["errors"], page["direction"], page["overflows"]) == ([], "rtl", False)
    assert page["afterClick"] == "הילדים הלכו "
    assert page["final"] == f"הילדים הלכו {page['composed']} {page['next']} "
    assert all(request.startswith((url, f"blob:{url}")) for request in page["requests"])
    assert page["laterRequests"] == 0


def test_missing_dependencies_get_their_install_commands(run_failing, adapted_directory, tmp_path, monkeypatch):
    command = "export", "--format", "web", "--model", adapted_directory, "--out", tmp_path / "site"
    monkeypatch.setenv("PATH", "")
    assert "npm install onnxruntime-web" in run_failing(*command)
    monkeypatch.setattr("hf_zslm.export.web_site.find_spec", lambda _: None)
    assert 'pip install ".[web]"' in run_failing(*command)
    assert not list(tmp_path.iterdir())
