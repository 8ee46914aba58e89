"""The parts of a tool result that change on every call and mean nothing: times and request ids."""

import re

_SEARCHED_CHARS = 50_000  # at each end of a result

_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d{1,9})?)?(?: ?[ap]m)?(?: ?(?:z|utc|gmt|[+-]\d\d:?\d\d))?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DAY = (
    r"\d{4}[-/]\d\d[-/]\d\d|\d\d?[-/.]\d\d?[-/.]\d{4}"
    rf"|(?:(?:mon|tue|wed|thu|fri|sat|sun),? )?(?:\d\d?[ /]{_MONTH}|{_MONTH} {{1,2}}\d\d?)(?:,?[ /]\d{{4}})?"
)
_MOMENT = rf"(?:(?:{_DAY})(?:[t ,_:]{{1,2}}| at ))?{_CLOCK}"
_IS = r"""\\?["']?\s{0,3}[:=#]?\s{0,3}\\?["']?"""
_UNIT = r"(?:_?(?:ms|s|sec|seconds|time|utc))?"
_HAS_DIGIT = r"(?=[a-z-]{0,40}\d)"

_VOLATILE = re.compile(
    "|".join(
        (
            # A moment that the result is about, such as a cursor or the next free slot, stays.
            rf"(?P<kept>(?:until|through|cursor|next|slot|\beta|depart|arriv|\bdue|position)\w{{0,12}}"
            rf"{_IS}{_MOMENT})",
            rf"(?:timestamp|\bts|time|\bnow|\bat|_at|edat|as of){_UNIT}{_IS}"
            rf"(?:{_MOMENT}|1\d{{9,18}}(?:\.\d{{1,9}})?)",
            rf"(?:timestamp|\bts|elapsed|latency|took|(?:duration|time)(?=_?ms)){_UNIT}{_IS}\d[\d.tz]{{0,24}}",
            rf"\b(?:(?={_DAY})|(?=\d\d?:\d\d:\d\d)){_MOMENT}",
            rf"(?:request|req|trace|correlation|span|ray|call|invocation)[-_ ]?(?:id|uuid)"
            rf"{_IS}[\w.:=/+-]{{1,80}}",
            rf"\b(?:req[-_]|(?:rid|req|nonce|traceparent){_IS}|request[ =](?=[\d-]{{0,20}}[a-z]))"
            rf"{_HAS_DIGIT}[\w-]{{1,80}}",
            r"\b(?:in|after) (?:\d{1,6}\.\d{1,9} ?(?:s|ms|secs?|seconds)|\d{1,6} ?ms)\b",
            r"\bat 0x[0-9a-f]{6,16}|\[1\d{9,12}(?:\.\d{1,9})?\]",
        )
    )
)
_FAILURE = re.compile(
    r"""(?:error|fail|exception)(?!\w{0,4}"\s?:\s?(?:null|false|0|\[\]|""))"""
    r"|denied|not found|timed? ?out|unavailable|invalid|refused",
    re.I,
)
_BARE_ID = re.compile(
    r"\b[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}\b|\b1[5-9]\d{8}(?:\d{3}|\.\d{1,9})?\b"
)


def is_failure(result: str) -> bool:
    return bool(_FAILURE.search(result, 0, 200))


def without_volatile(result: str, *, failed: bool) -> str:
    head, rest = result[:_SEARCHED_CHARS], result[_SEARCHED_CHARS:]
    return _masked(head, failed) + rest[:-_SEARCHED_CHARS] + _masked(rest[-_SEARCHED_CHARS:], failed)


def _masked(text: str, failed: bool) -> str:
    masked = _VOLATILE.sub(lambda found: found["kept"] or "", text.lower())
    # In a success, an id with no label may name something new. In a failure it names the request.
    return _BARE_ID.sub("", masked) if failed else masked
