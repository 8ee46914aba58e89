"""When the user has moved the conversation on, old facts in new words may be the right answer."""

import re

from app.echo.asking import complains_of_repeats, only_nods
from app.echo.comparison import Comparison
from app.echo.reply import Reply, length_in_words
from app.echo.words import BLAND, Word, senses_of

_ENGAGED_WORDS = 7  # "Okay, go on" moves nothing
_SURE_DESPITE_FOLLOW_UP = 0.8
_AWAITS = re.compile(
    r"\b(?:provide|(?:once|when|whenever) you(?: have|'re ready)|take your time|I(?:'ll| will)? need)\b", re.I
)
_PUTS_OFF = re.compile(
    r"\b(?:(?:don't|do not|can't) (?:have|remember|recall|know|find)"
    r"|I(?:'ll| will)|let me (?!know)|hold on|I have|can (?:we|you))",
    re.I,
)
_SIGNS_OFF = re.compile(
    r"\W*(?:you're (?:very |most )?welcome|thank you!|my pleasure|no problem at all)", re.I
)


def raised_by(request: Reply, first_request: Reply | None) -> list[Word]:
    """The subjects of a request that the first one did not have."""
    asked_before = first_request.senses if first_request else frozenset()
    return [
        word for word in request.content if word.stem not in BLAND and asked_before.isdisjoint(word.senses)
    ]


def asks_the_same(request: Reply, first_request: Reply, answer: Reply) -> bool:
    """Whether it asks for most of what the first request did, and for nothing that its answer leaves out."""
    if only_nods(request.text) or len(request.gist) < (1 if "?" in request.tokens else 2):
        return False
    if request.hash == first_request.hash:
        return True
    is_covered = all(
        word.sort != "figure" and not answer.senses.isdisjoint(word.senses)
        for word in raised_by(request, first_request)
    )
    kept, asked = first_request.found_in(request), len(first_request.gist)
    known = first_request.senses | answer.senses
    swaps_a_word = kept < asked and any(known.isdisjoint(word.senses) for word in request.content)
    return is_covered and not swaps_a_word and 2 * kept >= asked > 0


def answers_anew(request: Reply, first_request: Reply | None, pair: Comparison, score: float) -> bool:
    """`first_request` led to the earlier reply of the pair, and `request` to the later."""
    if complains_of_repeats(request.text):
        return False
    subjects, raised = raised_by(request, None), raised_by(request, first_request)
    if _addresses(senses_of(raised), "?" in request.tokens, pair):
        return True
    if length_in_words(request.tokens) < _ENGAGED_WORDS or (first_request and subjects and not raised):
        return False
    said = pair.later.plain
    # Asking again for something is an echo once the user has given it, and not before.
    has_given = any(
        word.sort == "figure" and word.stem not in pair.earlier.senses for word in request.content
    )
    if _SIGNS_OFF.match(said) or (_AWAITS.search(said) and _PUTS_OFF.search(request.plain) and not has_given):
        return True
    is_on_topic = not pair.earlier.senses.isdisjoint(senses_of(subjects))
    return len(raised) >= (2 if is_on_topic else 5) and score < _SURE_DESPITE_FOLLOW_UP


def _addresses(raised: frozenset[str], is_question: bool, pair: Comparison) -> bool:
    """Whether the reply adds a subject that the user raised, or picks out the part that they asked about."""
    if len(pair.gained) > len(pair.lost):
        return any(word.stem in pair.news and not raised.isdisjoint(word.senses) for word in pair.gained)
    is_excerpt = 2 * len(pair.lost) > len(pair.old.content) > 3
    return is_question and is_excerpt and not raised.isdisjoint(pair.new.senses)
