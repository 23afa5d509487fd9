"""Notices output that has collapsed into one repeated token, or into noise."""

import re
from collections.abc import Iterator

from rocmdoctor.checks.logs.lines import REACH, bare, safe_end, safe_start

_RUN = re.compile(r"(\S.{0,19}?)\1{5,}")
_SHORTEST = 10
_SURE_REPEATS, _SURE_LENGTH = 8, 16  # A shorter run counts only where a model is answering.
_MARKS = "#!?/$&;:,0"  # Banners and progress bars are made of these too.
# Rules, padding, masks, and tables of numbers or names repeat without being output.
_TOKEN = re.compile(
    rf"[{_MARKS}@\u2585\u2047]|[1-9]|.*[<\[].*[a-zA-Z].*|.*[a-zA-Z].*[<\[].*|\D*[^\W\d_]\D*"
)
_FILLER = re.compile(
    r"[fF][fF,]*|,[fF,]+|[xX]+|:?(?:ff|FF):?|[A-Z/]{2,} +|.*(?:true|false|null|None).*"
)
_NOT_OUTPUT = re.compile(
    r"\d ?%|kv +\d+:|^\S*[$#] |(?:^| )(?:-p|--prompt) |\"prompt\"|[pP]rompt[:=]|base64|level="
    r"|\\x[0-9a-f]{2}|\\u0000|ssh-\w+ "
    r"|\b_Z[A-Z0-9]|(?i:shader ?name)|\bvoid \w+[<(]"  # Kernels' names, in the runtime's log.
)
# NaN logits leave only a vocabulary's first forty tokens, which are ASCII's from ! to H.
_FIRST_TOKENS = re.compile(r"[!-H]{24,}")
_FEWEST_KINDS_OF_MARK = 8
# Or only the punctuation among them. Rules and drawings use dashes, slashes and bars.
_ONLY_PUNCTUATION = re.compile(r"[!-,.]{60,}")
_FEWEST_KINDS_OF_PUNCTUATION = 4
# Tokens drawn at random join Latin letters to Cyrillic ones inside a word; no language does.
_MIXED_SCRIPTS = re.compile("[a-zA-Z]{2}[\u0410-\u044f]{2}|[\u0410-\u044f]{2}[a-zA-Z]{2}")
_FEWEST_JOINS = 2
# One full-width mark over and over, however it is spaced.
_WIDE_MARKS = re.compile(r"([\u3001\u3002\uff01\uff0c\uff1a\uff1b\uff1f])(?: {0,9}\1){7}")
_LONGEST_PREFIXED_WORD = 100
# A row of # is a rule or a progress bar, unless it stands where an answer belongs.
_ROW = re.compile(r"(?:[\w ]{0,40}(?:ing|ress)\b[\w .]{0,40}:? )?[\[|]?#{6}")
_ASKED = re.compile(
    r"generate: n_ctx|^sampling:|interactive mode|Generating \(|^Output:|(?i:assistant)\W*$"
    r"| (?:-p|--prompt) |ollama run\b|Send a message \(|\w\?$"
)
_PROGRAMS_OWN = re.compile(
    r"^(?:[a-z]\w*(?: +\w+)? ?: |\S*\$ |\[|(?:Down)?[lL]oading|pulling)|level="
)


def collapsed_lines(text: str) -> Iterator[tuple[str, int, str, dict[str, str]]]:
    """The sign, the position, the words to quote and the token, for each such line."""
    position, previous, repeats = 0, "", 0
    lines = text.split("\n")
    rules = _rules(lines) if "######" in text else set()
    for number, line in enumerate(lines):
        word = bare(line) if len(line) < _LONGEST_PREFIXED_WORD else ""
        previous, repeats = word, repeats + 1 if word == previous else 1
        if repeats == _SURE_REPEATS and word.isalpha():
            yield "repeated-mark", position, word, {"token": word}
        for sign, run, values in () if number in rules else _runs(line):
            if not _NOT_OUTPUT.search(
                bare(line[: run.start()][:REACH] + line[run.end() :][:REACH])
            ):
                start = safe_start(line, run.start() - 140, run.start())
                yield sign, position, bare(line[start : safe_end(line, run.start() + 60)]), values
            break
        position += len(line) + 1


def _rules(lines: list[str]) -> set[int]:
    """The numbers of the rows of # that are not a model's answer."""
    said = {number: text for number, line in enumerate(lines) if (text := bare(line[:REACH]))}
    rules, asked, answer_is_due = set(), False, False
    for number, text in said.items():
        if _ROW.match(text):
            frames_a_title = said.get(number + 2) == text != said.get(number + 1, text)
            if frames_a_title or not answer_is_due or not text.startswith("#"):
                rules.add(number)
                asked = answer_is_due = False
        elif _ASKED.search(text):
            asked = answer_is_due = True
        else:
            answer_is_due = asked and not _PROGRAMS_OWN.search(text)
    return rules


def _runs(line: str) -> Iterator[tuple[str, re.Match[str], dict[str, str]]]:
    for run in _RUN.finditer(line):
        token = run[1].strip()
        if len(run[0]) >= _SHORTEST and _TOKEN.fullmatch(token) and not _FILLER.fullmatch(run[1]):
            is_long = len(run[0]) >= max(_SURE_LENGTH, _SURE_REPEATS * len(run[1]))
            ends_a_word = token in "#!" and bare(line[: run.start() + 1][-REACH:])[-2:-1].isalpha()
            if token in ",0" and not _ends_the_line(line, run):
                continue
            if is_long and (token not in _MARKS or ends_a_word or token == "?"):
                yield "repeated-token", run, {"token": token}
            elif is_long or not token.isdigit():
                yield "repeated-mark", run, {"token": token}
    for run in _FIRST_TOKENS.finditer(line):
        if sum(not char.isalnum() for char in set(run[0])) >= _FEWEST_KINDS_OF_MARK:
            yield "repeated-mark", run, {}
    for run in _ONLY_PUNCTUATION.finditer(line):
        if len(set(run[0])) >= _FEWEST_KINDS_OF_PUNCTUATION:
            yield "repeated-mark", run, {}
    if not line.isascii() and len(joins := list(_MIXED_SCRIPTS.finditer(line))) >= _FEWEST_JOINS:
        yield "repeated-mark", joins[-1], {}
    if marks := _WIDE_MARKS.search(line):
        yield "repeated-mark", marks, {"token": marks[1]}


def _ends_the_line(line: str, run: re.Match[str]) -> bool:
    """As an answer does, and not as a number or a row of a table does."""
    is_number = line[: run.start()][-1:] in set("x.0123456789")
    return not is_number and not bare(line[run.end() :][:REACH])
