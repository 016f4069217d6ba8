"""Typos against hunspell, and diacritics against a lookup of the most frequent form."""

import ctypes
import ctypes.util
import random
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

from hf_zslm.tasks.lexicon import Lexicon, is_letter, strip_marks

from . import Case

LINE_COUNT, TYPO_RATE = 16, 0.1
MIN_MARKED_SHARE = 0.1  # of a language's words, for it to count as using marks


def iterate_words(line: str) -> Iterator[re.Match[str]]:
    """Runs of letters."""
    return re.finditer("a+", "".join("a" if is_letter(character) else " " for character in line))


def get_words(line: str) -> list[str]:
    return [line[match.start() : match.end()] for match in iterate_words(line)]


def add_typo(word: str, letters: str, rng: random.Random) -> str:
    """A wrong, missing, extra or swapped letter."""
    index, other = rng.randrange(len(word) - 1), rng.choice(letters)
    pair = word[index : index + 2]
    changed = word[:index] + rng.choice([pair[0] + other, pair[0], other + pair, pair[::-1]]) + word[index + 2 :]
    return changed if changed != word else add_typo(word, letters, rng)


def open_hunspell(words: set[str], letters: str) -> Callable[[str], str | None]:
    """Return a function that gives None for an accepted word, and otherwise the first suggestion or an empty string."""
    library = ctypes.CDLL(ctypes.util.find_library("hunspell-1.7"))
    library.Hunspell_create.restype = ctypes.c_void_p
    with TemporaryDirectory() as directory:
        Path(directory, "a").write_text(f"SET UTF-8\nTRY {letters}\n", encoding="utf-8")
        Path(directory, "d").write_text("\n".join([str(len(words)), *sorted(words), ""]), encoding="utf-8")
        handle = ctypes.c_void_p(library.Hunspell_create(bytes(Path(directory, "a")), bytes(Path(directory, "d"))))

    def suggest(word: str) -> str | None:
        if library.Hunspell_spell(handle, word.encode()):
            return None
        found = ctypes.POINTER(ctypes.c_char_p)()
        return found[0].decode() if library.Hunspell_suggest(handle, ctypes.byref(found), word.encode()) else ""

    return suggest


def measure_correction(case: Case) -> dict[str, float]:
    rng, letters = random.Random(0), [c for c in "".join(case.support).lower() if is_letter(c)]
    lines, words = list[str](), []  # a word is its line's index, its span, and what was meant
    for line in case.test[:LINE_COUNT]:
        written, end = "", 0
        for match in iterate_words(line):
            word, written = line[match.start() : match.end()], written + line[end : match.start()]
            typed = add_typo(word, "".join(letters), rng) if len(set(word)) > 2 and rng.random() < TYPO_RATE else word
            words.append((len(lines), len(written), len(written) + len(typed), word))
            written, end = written + typed, match.end()
        lines.append(written + line[end:])
    results = case.lm.correct(lines)
    hunspell = open_hunspell(
        {word for line in case.support for word in get_words(line)}, "".join(Lexicon(case.support).letters)
    )
    outcomes: dict[str, list[bool]] = {
        name: [] for name in ("right", "right_baseline", "alarms", "alarms_baseline", "changed")
    }
    for index, start, end, word in words:
        line, result = lines[index], results[index]
        edits = [edit for edit in result.edits + result.uncertain if edit.start < end and start < edit.end]
        if line[start:end] == word:
            outcomes["alarms"].append(bool(edits))
            outcomes["changed"].append(any(edit in result.edits for edit in edits))
            outcomes["alarms_baseline"].append(hunspell(word) is not None)
        else:
            fixes = [line[: edit.start] + edit.suggestions[0].text + line[edit.end :] for edit in edits]
            outcomes["right"].append(line[:start] + word + line[end:] in fixes)
            outcomes["right_baseline"].append(hunspell(line[start:end]) == word)
    return {name: 100 * mean(values) for name, values in outcomes.items()}


def measure_diacritics(case: Case) -> dict[str, float]:
    forms, lines = Counter(word for line in case.support for word in get_words(line)), case.test[:LINE_COUNT]
    if sum(count for word, count in forms.items() if strip_marks(word) != word) < MIN_MARKED_SHARE * forms.total():
        return {}
    ascending = [word for word, _ in reversed(forms.most_common())]
    lookup = {strip_marks(form): form for change in (str.lower, str.capitalize, str) for form in map(change, ascending)}
    results = case.lm.correct(list(map(strip_marks, lines)), only="diacritics")
    pairs = [
        pair
        for line, result in zip(lines, results, strict=True)
        for pair in zip(line.split(" "), result.text.split(" "), strict=False)
    ]

    def look_up(token: str) -> list[str]:
        return [lookup.get(strip_marks(word), strip_marks(word)) for word in get_words(token)]

    return {
        "errors": 100 * mean(get_words(expected) != get_words(found) for expected, found in pairs),
        "errors_baseline": 100 * mean(get_words(expected) != look_up(expected) for expected, _ in pairs),
    }
