"""The form in which two replies count as the same text.

Case, spacing, Markdown, quotation marks and full stops go. Operators, signs, decimal points and question
marks stay. Every rule looks only a few characters ahead, so a prefix normalises to a prefix.
"""

import hashlib
import re
import unicodedata

import regex

UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
MAX_NORMALIZED_CHARS = 200_000

_LOOKALIKES = {
    **dict.fromkeys("’‘ʼ", "'"),
    **dict.fromkeys("“”„«»「」『』", '"'),
    **dict.fromkeys("‐‑‒–—−", "-"),
    **dict.fromkeys("。।۔", ". "),
    **dict.fromkeys("、،", ", "),
    **dict.fromkeys("\u200b\u200c\u200d\u200e\u200f\u2060\ufeff\ufe0f\u00ad¡¿", ""),
    "؟": "?",
    "ı": "i",  # Turkish pairs its capitals differently
    "İ": "I",
}
_LOOKALIKE = re.compile(f"[{''.join(_LOOKALIKES)}]")
_RAISED_DIGITS = re.compile("[⁰¹²³⁴-⁹]+")
_LINE_MARKUP = re.compile(
    r"```+[\w+#-]{0,20}$|~~~+[\w+#-]{0,20}$|[-=*_|: ]{3,200}$"
    r"|(?:>+ ?){0,5}(?:#{1,6}(?: |$)|[-*+•](?: |$)|(?P<number>\d{1,3})[.)](?: |$))?"
)
_LINK = re.compile(r"!?\[([^\[\]\n]{0,200})\](?=\((?:https?:|mailto:|[/#]))")
_STARS = re.compile(r"\*+")
_TOKEN = (
    r"\d+(?:[.,]\d+)+|{word}|!(?=[=(a-z])|~(?!~)(?<!~~)|\.(?=\d)(?<![\w.]\.)|[^\s.,!'\"`_~\\]"
    r"|\\(?![*_#.!\[\]()`-])"
)
_ASCII_TOKEN = re.compile(_TOKEN.format(word=r"[a-z0-9]+(?:_+[a-z0-9]+)*"))
_LETTERS = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED_SCRIPTS}]]+"
_ANY_TOKEN = regex.compile(_TOKEN.format(word=f"{_LETTERS}(?:_+{_LETTERS})*"), regex.V1)


def normalize(text: str) -> str:
    return " ".join(tokens_of(plain(text).casefold()))


def digest(text: str) -> bytes | None:
    """The hash of the normalised text, or None for a blank one. It is stored, so keep it stable."""
    if not text or text.isspace():
        return None
    if len(text) <= MAX_NORMALIZED_CHARS:
        return digest_of_normal(normalize(text) or text.strip())
    # Only case, spacing and bold are ignored here, in slices, so that other threads get their turn.
    running = hashlib.sha256()
    for start in range(0, len(text), MAX_NORMALIZED_CHARS):
        piece = "".join(text[start : start + MAX_NORMALIZED_CHARS].casefold().replace("**", "").split())
        running.update(piece.encode("utf-8", "surrogatepass"))
    return running.digest()


def digest_of_normal(normal: str) -> bytes:
    return hashlib.sha256(normal.encode("utf-8", "surrogatepass")).digest()


def plain(text: str) -> str:
    """The text without Markdown's line markers, links and stars, with one form for each character."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", _RAISED_DIGITS.sub(r"^\g<0>", text))
        text = _LOOKALIKE.sub(lambda found: _LOOKALIKES[found[0]], text)
    text = "\n".join(_bare_lines(text))
    if "](" in text:
        text = _LINK.sub(r"\1 ", text)
    return _STARS.sub(_unless_emphasis, text) if "*" in text else text


def tokens_of(folded: str) -> list[str]:
    return (_ASCII_TOKEN if folded.isascii() else _ANY_TOKEN).findall(folded)


def _bare_lines(text: str) -> list[str]:
    lines = []
    list_numbers = {1}
    for spaced in text.splitlines():
        line = " ".join(spaced.split())
        if line and not line[0].isalpha() and (markup := _LINE_MARKUP.match(line)):
            # "42." opens a list item only after "41."; otherwise it is an answer.
            number = int(markup["number"] or 0)
            if not number or number in list_numbers:
                list_numbers.add(number + 1)
                line = line[markup.end() :]
            if line.startswith("|"):
                line = line.replace("|", " ")
        if line:
            lines.append(line)
    return lines


def _unless_emphasis(stars: re.Match[str]) -> str:
    start, end = stars.span()
    before, after = stars.string[max(start - 2, 0) : start].rjust(2, "\n"), stars.string[end : end + 1]
    spaced = before[1] == " " and after == " "
    squeezed = _is_operand(before[1], ")]") and _is_operand(after, "(")
    unpacking = before[1] == "(" and _is_operand(before[0], "_")
    return stars[0] if spaced or squeezed or unpacking else ""


def _is_operand(character: str, brackets: str) -> bool:
    return bool(character) and character.isascii() and (character.isalnum() or character in brackets)
