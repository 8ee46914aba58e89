"""Tells whether the user asked to hear something again."""

import re

from app.echo.lexicon import pattern

_JUDGED_CHARS = 1000  # at each end of the message

_AGAIN, _COMPLAINT, _OTHER_WORDS = pattern("again"), pattern("complaint"), pattern("other_words")
_REFRAIN, _ALREADY_SAID = pattern("refrain"), pattern("already_said")
_SENTENCE = re.compile(r"[^.!?。！？\n]+[?？]?")


def asks_to_repeat(message: str) -> bool:
    text = _judged(message)
    sentences = [found.strip() for found in _SENTENCE.findall(text)]
    return any(_AGAIN.search(each) and not _COMPLAINT.search(each) for each in sentences)


def asks_for_other_words(message: str) -> bool:
    """A summary, a rewording or a confirmation says the same again, as it should."""
    text = _judged(message)
    return bool(_OTHER_WORDS.search(text)) and not _COMPLAINT.search(text)


def complains_of_repeats(message: str) -> bool:
    return bool(_ALREADY_SAID.search(_judged(message)))


def asks_for_refrain(message: str) -> bool:
    return bool(_REFRAIN.search(_judged(message)))


def _judged(message: str) -> str:
    if len(message) > 2 * _JUDGED_CHARS:
        message = f"{message[:_JUDGED_CHARS]}\n{message[-_JUDGED_CHARS:]}"
    return message.lower().replace("’", "'")
