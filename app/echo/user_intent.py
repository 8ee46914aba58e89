"""What the user's message asks for, and whether it complains."""

import re

from app.echo.lexicon import pattern

_JUDGED_CHARS = 1000  # at each end of the message

_AGAIN, _COMPLAINT, _OTHER_WORDS = pattern("again"), pattern("complaint"), pattern("other_words")
_REFRAIN, _ALREADY_SAID = pattern("refrain"), pattern("already_said")
_DISSATISFIED, _OBJECTS, _ONCE_MORE = pattern("dissatisfied"), pattern("objects"), pattern("once_more")
_NOD = re.compile(r"(?:\W*\b(?:ok|okay|alright|i see|thanks|thank you|go on|hello|hi)\b){1,4}\W*")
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


def is_dissatisfied(message: str) -> bool:
    text = _judged(message)
    return bool(_DISSATISFIED.search(text) or _ALREADY_SAID.search(text) or _OBJECTS.search(text))


def objects_to_reply(message: str) -> bool:
    return bool(_OBJECTS.search(_judged(message)))


def asks_once_more(message: str) -> bool:
    return bool(_ONCE_MORE.search(_judged(message)))


def only_nods(message: str) -> bool:
    """Like "Okay, go on.", which neither argues nor brings anything new."""
    return len(message) < 50 and bool(_NOD.fullmatch(message.lower()))


def asks_for_refrain(message: str) -> bool:
    return bool(_REFRAIN.search(_judged(message)))


def _judged(message: str) -> str:
    if len(message) > 2 * _JUDGED_CHARS:
        message = f"{message[:_JUDGED_CHARS]}\n{message[-_JUDGED_CHARS:]}"
    return message.lower().replace("’", "'")
