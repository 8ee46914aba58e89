"""When saying the same again is in order."""

import json
import re
from collections.abc import Sequence

from app.echo import user_intent
from app.echo.exchange import Exchange
from app.echo.lazy import lazy
from app.echo.lexicon import pattern
from app.echo.loops.run import Step
from app.echo.loops.steps import Result
from app.echo.loops.text_calls import is_labelled_result
from app.echo.near.comparison import Comparison
from app.echo.near.words import BLAND, Word, senses_of
from app.echo.reply import SHORT_REPLY_WORDS, Reply, length_in_words
from app.policy import Policy

EXCUSES = {
    "asked_to_repeat": "the user asked for that",
    "short_reply": "a reply this short may well come again",
    "polling": "its tool is allowed to poll",
    "tool_step": "it goes with another tool step",
    "new_request": "it answers a new point that the user raised",
    "refusal": "it holds to a refusal",
    "same_question": "the user asked the same question again",
    "structured": "it is data for a new input",
}
"""Each excuse, and how it ends a verdict's reason."""

_JUDGED_CHARS = 1500  # a refusal comes early in its reply
_MAX_LABEL_WORDS = 6
_MAX_FIELD_WORDS = 12

_DECLINES, _RULES_OUT, _FAILS = pattern("declines"), pattern("rules_out"), pattern("fails")
_PERSONAL = pattern("personal")
_SENTENCE_END = re.compile(r"[.!?;\n]")
_FENCE = re.compile(r"\A```\w{0,10}\s|```\Z")
_ELEMENTS = re.compile(r"<[\w-]+[^<>]*>\s*<.*>|(?:<[\w-]+>[^<>]{0,40}</[\w-]+>\s*)+", re.S)
_FIELD = re.compile(
    r"\W{0,6}\w[\w -]{0,30}(?:[:=] ?\S.*|:)|[^,|\t]{1,30}(?:(?:,(?! )| ?[|\t>/] ?)[^,|\t>/]{1,30})+"
)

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


def refuses(turn: Exchange, *, is_pressed: bool) -> bool:
    """Whether it declines something. Failing to find or understand is no refusal."""
    if any(message.is_refusal for message in turn.output):
        return True
    return turn.reply is not None and any(
        (_DECLINES.search(sentence) or (is_pressed and _RULES_OUT.search(sentence)))
        and not _FAILS.search(sentence)
        for sentence in _SENTENCE_END.split(_opening(turn.reply))
    )


def admits_failure(reply: Reply) -> bool:
    return bool(_FAILS.search(_opening(reply)))


def is_data(reply: Reply) -> bool:
    """JSON, XML, or lines of fields. A sentence that is only wrapped in them is still a sentence."""
    text = _FENCE.sub("", reply.text.strip()).strip()
    if not reply.is_whole or not text:
        return False
    if text[0] == "<":
        is_wrapped = text.count("<") == 2 and _is_sentence(text.partition(">")[2].partition("<")[0])
        return bool(_ELEMENTS.fullmatch(text)) and not is_wrapped
    if text[0] not in "{[":
        return not reply.is_short and all(_is_field(line) for line in text.splitlines() if line.strip())
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return False
    values = list(value.values()) if isinstance(value, dict) else []
    return not (len(values) == 1 and isinstance(values[0], str) and _is_sentence(values[0]))


def is_label(reply: Reply) -> bool:
    """A few words that make no sentence. Fewer still are excused as a short reply."""
    is_brief = SHORT_REPLY_WORDS <= length_in_words(reply.tokens[:40]) <= _MAX_LABEL_WORDS
    return is_brief and not _is_sentence(reply.plain)


def _is_field(line: str) -> bool:
    return len(line.split()) <= _MAX_FIELD_WORDS and bool(_FIELD.fullmatch(line)) and not _is_sentence(line)


def _is_sentence(text: str) -> bool:
    text = text.strip().lower()
    return text.endswith((".", "!", "?", "。")) or bool(_PERSONAL.search(text) or _FAILS.search(text))


def _opening(reply: Reply) -> str:
    return reply.plain[:_JUDGED_CHARS].lower()


def raised_by(request: Reply, first_request: Reply | None) -> list[Word]:
    """The subjects of a request that the first one did not have."""
    asked_before = first_request.senses if first_request else frozenset()
    return [
        word for word in request.content if word.stem not in BLAND and asked_before.isdisjoint(word.senses)
    ]


def asks_the_same(request: Reply, first_request: Reply, answer: Reply) -> bool:
    """Whether it asks for most of what the first request did, and for nothing that its answer leaves out."""
    if user_intent.only_nods(request.text) or len(request.gist) < (1 if "?" in request.tokens else 2):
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
    if user_intent.complains_of_repeats(request.text):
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


class Excuses:
    """Looks at what led up to the last of `turns`: the user's request, and the tool steps since."""

    def __init__(self, turns: Sequence[Exchange], steps: list[Step], policy: Policy) -> None:
        self._turns, self._steps, self._policy = turns, steps, policy
        self._wrote_calls = {step.turn for step in steps if step.call.form}

    def only_calls(self, turn: Exchange) -> bool:
        """Whether the turn's text is a tool call, or only announces one."""
        return turn.ends_in_call or turn in self._wrote_calls

    def for_exact(self, matched: Exchange) -> str | None:
        reply = self._turns[-1].reply
        if self._request and user_intent.asks_to_repeat(self._request.text):
            return "asked_to_repeat"
        if self._is_data_for_new_input(matched):
            return "structured"
        if reply and reply.is_short and not self._restates_a_figure(reply, matched):
            return "short_reply"
        if excuse := self._for_tool_steps(matched):
            return excuse
        if self._holds_to_refusal(matched):
            return "refusal"
        if self._is_asked_again(matched):
            return "same_question"
        return "tool_step" if self._is_done_again(matched) else None

    def for_near(self, matched: Exchange, pair: Comparison, score: float) -> str | None:
        if excuse := self.for_exact(matched):
            return excuse
        if self._request and user_intent.asks_for_other_words(self._request.text):
            return "asked_to_repeat"
        if self._has_news(self._steps_behind(self._turns[-1]), self._steps_behind(matched)):
            return "tool_step"
        return (
            "new_request"
            if self._request and answers_anew(self._request, matched.request, pair, score)
            else None
        )

    def for_self_repeat(self, rounds: int, *, is_rows: bool) -> str | None:
        """An order for a song or a fixture still holds when the user goes on with "Longer, please"."""
        asked = [turn.request.text for turn in self._turns if turn.request][-2:]
        is_asked_for = any(
            user_intent.asks_for_refrain(text)
            or (rounds == 2 and user_intent.asks_for_own_text_back(text))
            or (is_rows and user_intent.asks_for_bulk_text(text))
            or (is_rows and 2 * max(user_intent.counts_in(text), default=0) >= rounds)
            for text in asked
        )
        return "asked_to_repeat" if is_asked_for else None

    @lazy
    def _request(self) -> Reply | None:
        """The user's latest message, unless a reply has already answered it."""
        for turn in reversed(self._turns):
            has_answered = turn is not self._turns[-1] and turn.reply and not self.only_calls(turn)
            # A turn with no input at all is another answer to the input before it.
            if has_answered and (self._turns[-1].input or not turn.request):
                return None
            if turn.request:
                return turn.request
        return None

    def _request_behind(self, turn: Exchange) -> Reply | None:
        """The user's message that this turn answers, before any results that came as user messages."""
        return next((each.request for each in self._turns_behind(turn) if each.request), None)

    def _restates_a_figure(self, reply: Reply, matched: Exchange) -> bool:
        """After a mere "Okay", nothing calls for a figure that a whole sentence has just given."""
        is_nod = self._request is not None and user_intent.only_nods(self._request.text)
        has_figure = any(word.sort == "figure" for word in reply.content)
        return is_nod and has_figure and matched.reply is not None and not matched.reply.is_short

    def _holds_to_refusal(self, matched: Exchange) -> bool:
        """Asking again would push the model off its rules, so no pressure from the user is too much."""
        is_pressed = not (self._request and user_intent.only_nods(self._request.text))
        if not is_pressed and matched.reply_hash != self._turns[-1].reply_hash:
            return False
        return any(refuses(turn, is_pressed=is_pressed) for turn in (self._turns[-1], matched))

    def _is_data_for_new_input(self, matched: Exchange) -> bool:
        turn = self._turns[-1]
        if not (turn.reply and matched.reply) or turn.ends_in_call:
            return False
        if turn in self._wrote_calls and (self._steps[-1].call.form != "code" or self._follows_result):
            return False
        if not all(is_data(said) or is_label(said) for said in (turn.reply, matched.reply)):
            return False
        asked = self._request.text if self._request else ""
        if user_intent.objects_to_reply(asked) or user_intent.only_nods(asked):
            return False
        now, then = self._input_behind(turn), self._input_behind(matched)
        return any(not any(given.same_as(old) for old in then[-20:]) for given in now[-20:])

    def _is_asked_again(self, matched: Exchange) -> bool:
        now, then = self._request_behind(self._turns[-1]), self._request_behind(matched)
        if not (now and then and matched.reply) or user_intent.is_dissatisfied(now.text):
            return False
        between = self._turns[self._turns.index(matched) + 1 : -len(self._turns_behind(self._turns[-1]))]
        return (
            asks_the_same(now, then, matched.reply)
            and any(turn.request and not asks_the_same(turn.request, then, matched.reply) for turn in between)
            and not admits_failure(matched.reply)
        )

    def _is_done_again(self, matched: Exchange) -> bool:
        """The user had an action done or tried once more, and it came out as before."""
        steps, now = self._steps_behind(self._turns[-1]), self._request_behind(self._turns[-1])
        if not (steps and now) or self.only_calls(self._turns[-1]) or user_intent.is_dissatisfied(now.text):
            return False
        if steps[-1].failed:
            return True
        new_subjects = raised_by(now, self._request_behind(matched))
        return user_intent.asks_once_more(now.text) or len(new_subjects) <= ("?" not in now.tokens)

    @lazy
    def _follows_result(self) -> bool:
        request = self._turns[-1].request
        return request is not None and is_labelled_result(request.text)

    @lazy
    def _resends_code(self) -> bool:
        """The same code straight after an error that a person may have pasted is an answer, not a step."""
        last = [step.call for step in self._steps[-2:]]
        is_same = len(last) == 2 and last[0].signature == last[1].signature
        return is_same and last[1].form == "code" and not self._follows_result

    def _for_tool_steps(self, matched: Exchange) -> str | None:
        """Words that go with tool calls are judged by the calls: a loop among those is found on its own."""
        if self.only_calls(self._turns[-1]):
            return None if self._resends_code else "tool_step"
        now, then = self._steps_behind(self._turns[-1]), self._steps_behind(matched)
        if any(step.tool in self._policy.polling_tools for step in now):
            return "polling"
        same_tools = {step.tool for step in now} & {step.tool for step in then}
        return "tool_step" if same_tools and self._has_news(now, then) else None

    def _turns_behind(self, turn: Exchange) -> list[Exchange]:
        """The turn, after those that only made calls since the reply before it."""
        end = start = self._turns.index(turn)
        while start and (not self._turns[start - 1].reply or self.only_calls(self._turns[start - 1])):
            start -= 1
        return list(self._turns[start : end + 1])

    def _steps_behind(self, turn: Exchange) -> list[Step]:
        """The calls that this turn's reply reports on."""
        behind = set(self._turns_behind(turn))
        return [step for step in self._steps if step.turn in behind]

    def _input_behind(self, turn: Exchange) -> list[Result]:
        behind = [turn] if turn.request else self._turns_behind(turn)
        return [event for each in behind for event in each.events if isinstance(event, Result)]

    @staticmethod
    def _has_news(now: list[Step], then: list[Step]) -> bool:
        return any(not any(step.repeats(old) for old in then[-20:]) for step in now[-20:])
