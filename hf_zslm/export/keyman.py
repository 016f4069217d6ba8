"""A Keyman lexical model project: a word list weighted by the model, with the text's word-breaking rules."""

import json
import unicodedata
from collections import Counter
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

lazy import pycountry

from ..data.languages import get_language_name
from ..io.errors import ZslmError
from ..model import ZslmForCausalLM, ZslmTokenizer
from ..tasks.lexicon import Lexicon, get_lexicon, is_letter
from .arpa import MIN_UNATTESTED_COUNT
from .distillation import Distillation

_MAX_UNATTESTED = 20_000
_OWN_WEIGHT = 0.3  # of the model's own lines, relative to the sampled ones


def _count_words(lexicon: Lexicon, lines: list[str]) -> Counter[str]:
    return Counter(word for word in lexicon.split_words(" ".join(lines)) if any(map(is_letter, word)))


def weigh_words(lexicon: Lexicon, own: list[str], sampled: list[str], unattested: bool) -> dict[str, int]:
    """Each word's count in the model's own lines and in those sampled from it, the most frequent first."""
    attested, weights = _count_words(lexicon, own), Counter[str]()
    counts = _count_words(lexicon, sampled)
    scale = max(1, round(_OWN_WEIGHT * counts.total() / max(1, attested.total())))
    for word, count in (Counter({word: scale * count for word, count in attested.items()}) + counts).items():
        # Keyman applies the typed case itself, so a word that also occurs in lower case is listed once.
        weights[word.lower() if word.lower() in attested else word] += count
    others = [w for w, count in weights.most_common() if w not in attested and count >= MIN_UNATTESTED_COUNT]
    allowed = {*attested, *others[: _MAX_UNATTESTED * unattested]}
    return {word: count for word, count in weights.most_common() if word in allowed}


def _describe_source(lexicon: Lexicon) -> dict:
    signs = [
        character
        for character, _ in lexicon.characters.most_common()
        if not is_letter(character) and not character.isdigit()
    ]
    directions = Counter(unicodedata.bidirectional(character) for character in lexicon.letters)
    return {
        "format": "trie-1.0",
        "sources": ["wordlist.tsv"],
        "languageUsesCasing": any(map(str.isupper, lexicon.letters)),
        "wordBreaker": {
            "use": "default",
            "joinWordsAt": [sign for sign in signs if lexicon.is_in_words(sign)],
            "overrideScriptDefaults": "break-words-at-spaces",  # for Thai, Lao, Khmer and Myanmar letters
        },
        "punctuation": {
            "quotesForKeepSuggestion": {"open": "“", "close": "”"},
            "insertAfterWord": next(sign for sign in signs if not lexicon.is_in_words(sign)),
            "isRTL": directions["R"] + directions["AL"] > directions["L"],
        },
    }


def _write_xml(path: Path, name: str, children: list) -> None:
    """A child is a name, then its text or a list of children, and optionally its attributes."""

    def add_children(parent: Element, items: list) -> None:
        for tag, content, *attributes in items:
            element = SubElement(parent, tag, *attributes)
            if isinstance(content, str):
                element.text = content
            else:
                add_children(element, content)

    add_children(root := Element(name), children)
    indent(root)
    ElementTree(root).write(path, "utf-8", xml_declaration=True)


def write_keyman_project(
    model: ZslmForCausalLM,
    tokenizer: ZslmTokenizer,
    directory: Path,
    code: str | None,
    unattested: bool = False,
    effort: float = 1.0,
) -> None:
    """`code` is the language's ISO 639-3 code. Keyman gives a model to the keyboards that have its tag."""
    entry = pycountry.languages.get(alpha_3=code) if code else None
    tag = getattr(entry, "alpha_2", code) if code and len(code) == 3 and code.isalpha() else "und"
    name, lexicon = f"zslm.{tag}.words", get_lexicon(model, tokenizer)
    distillation = Distillation(model, tokenizer, effort)
    if not (weights := weigh_words(lexicon, distillation.own_lines, distillation.lines, unattested)):
        raise ZslmError("the model's text has no words")
    (source := directory / "source").mkdir()
    rows = "".join(f"{word}\t{count}\n" for word, count in weights.items())
    (source / "wordlist.tsv").write_text(rows, encoding="utf-8", newline="")
    settings = json.dumps(_describe_source(lexicon), indent=2)
    declaration = f"const source: LexicalModelSource = {settings};\n\nexport default source;\n"
    (source / f"{name}.model.ts").write_text(declaration, encoding="ascii")
    language = get_language_name(code) if entry and code else tag
    title = f"{language} words"
    lexical_model = [("Name", title), ("ID", name), ("Languages", [("Language", language, {"ID": tag})])]
    package = [
        ("System", [("KeymanDeveloperVersion", "18.0"), ("FileVersion", "12.0")]),
        ("Options", []),
        ("Info", [("Name", title), ("Version", "1.0"), ("Description", f"Predictive text for {language}")]),
        ("Files", [("File", [("Name", f"..\\build\\{name}.model.js"), ("FileType", ".model.js")])]),
        ("LexicalModels", [("LexicalModel", lexical_model)]),
    ]
    _write_xml(source / f"{name}.model.kps", "Package", package)
    _write_xml(
        directory / f"{name}.kpj",
        "KeymanDeveloperProject",
        [("Options", [("Version", "2.0"), ("ProjectType", "lexicalmodel")])],
    )
