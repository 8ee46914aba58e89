"""Tells whether the user asked to hear something again."""

import re

_JUDGED_CHARS = 1000  # at each end of the message

_AGAIN = "|".join(
    (
        r"\brepeat\b(?! (?:customer|order|purchase|prescription|business|offen))|\bmind repeating|\breiterate",
        r"\b(?:say|tell|show|send|give|read|list|print|write|paste|post|share|display|state|spell|hear|(?:can|could|may) i (?:see|have|get)"
        r"|review|explain|go over|go through|run \w+ by|walk me)\b.{0,60}\b(?:again|once more|one more time|a second time)",
        r"\b(?:what|which|where|when|who|how)\b.{0,60}\bagain\b|\bcome again|\bre-?(?:send|state|print|post)\b",
        r"^\W*(?:sorry\W+|please\W+)?(?:again|once more|once again|one more time|pardon(?: me)?|huh)\W*(?:please\W*)?$",
        r"^\W*(?:sorry|(?:sorry\W+)?what|excuse me)\W*\?\W*$|\bbeg your pardon|\bremind me (?!to|at|in|on|tom)",
        r"\bwhat (?:did you (?:just )?say|was that\W*$)|\b(?:did ?n[o']?t|could ?n[o']?t) (?:quite )?(?:catch|hear)\b",
        r"\bi missed (?:that|what|it|your)|\bread (?:\w+ ){1,3}back\b|\bword for word|\bverbatim",
        # Spanish, Portuguese, Italian, French
        r"\brep[ií]t[aeo]|\brepet[ií]r|\brip[eé]t[aei]|\br[ée]p[éèe]te[rz]?\b|\bredi(?:re|s|tes)\b|\bvuelve a dec",
        r"\b(?:d[ií]|dec|env|mu[eé]s|most|man|fal|expl|spieg|cu[aá]l|qual)\w*\b.{0,40}"
        r"(?:otra vez|de nuevo|una vez más|de novo|novamente|outra vez|mais uma vez|di nuovo|ancora una volta)",
        r"^\W*(?:otra vez|de nuevo|de novo|di nuovo)\b|encore une fois|\bpas (?:bien )?entendu|\bridi(?:re|mmi|llo)",
        # German, Dutch, Scandinavian, Polish, Czech, Turkish
        r"\bwiederhol(?:e|en|st)?\b|\bwie bitte|\b(?:sag|zeig|schick|nenn|erklär|wie|was)\w*\b.{0,40}noch ?(?:ein)?mal",
        r"noch ?(?:ein)?mal\W+(?:bitte|sagen|zeigen|schicken|nennen|erklären)|^\W*(?:bitte )?noch ?(?:ein)?mal\W*$",
        r"\bherha(?:al|len)\b|nog (?:een|één) keer|\bupprepa\b|\bgjenta\b|\bgentage?\b|\bpowt[óo]rz|jeszcze raz",
        r"\bzopak|\btekrar(?:la| ed| et| söyle)|bir daha söyle",
        # Russian, Ukrainian, Greek, Arabic, Persian, Hebrew, Hindi, Bengali
        r"\bповтор(?:и|ите|ить|іть|ити)\b|(?:ещ[её]|ще) раз|επαναλ[άα]β|كرر|تكرار|\bأعد\b|\bاعد\b|تعيد|إعادة ما",
        r"مر[ةه] (?:أخرى|اخرى|ثانية)|تکرار|دوباره بگ|לחזור על|חזור על|שוב בבקשה|दोहरा|(?:फिर से|दोबारा|दुबारा) (?:बत|कह|बोल|भेज)|আবার বল",
        # Chinese, Japanese, Korean, Thai, Vietnamese, Indonesian
        r"再(?:[说說讲講发發念读讀]|.{0,6}一[遍次])|重[复複覆]|重新?[说說]|[没沒][听聽]清|もう(?:一度|1度|いちど|一回|1回)|繰り返して|再度(?:教|言|お願)",
        r"다시 ?(?:한 ?번|말|알려|보여|설명|얘기)|한 ?번 ?더|반복해|อีกครั้ง|อีกที|พูดซ้ำ|(?:nhắc|nói|lặp) lại|\bulangi?\b|\bmengulang|sekali lagi",
    )
)
_COMPLAINT = "|".join(
    (
        r"(?:\bstop|\bquit|\bdo ?n[o']?t|\bnever|no need to|\bwithout|\bavoid|\bnot to) (?:\w+ ){0,2}(?:repeat|say|tell|give|send|show|reiterat)",
        r"\b(?:why|keep|keeps|kept|always|if you)\b.{0,30}\b(?:repeat|say|said|tell|giv|send).{0,40}(?:again|same|yourself)",
        r"\bwhy\b.{0,25}\brepeat|\byou(?:'re| are| keep| just| always| only)+ repeat|again and again|\bi(?: will| have to|'ll)? repeat",
        r"\b(?:let me|make me|should i|do i|how (?:do|can|to)(?: i)?) (?:\w+ ){0,2}(?:repeat|say)|\bnot (?:that |this )?again",
        r"\b(?:error|problem|issue|broken|failed|failing|down|crash\w*|happen\w*|wrong|late) again",
        r"\b(?:no|não|nao|non|sin|sem|senza) (?:\w+ ){0,2}(?:rep[ií]t|repet|rip[eé]t|dig|vuelv)|\b(?:dej[ae]|par[ae]|smetti\w*|smetta) d[ei] (?:\w+ )?r[ei]pet",
        r"\b(?:por qu[eé]|perch[eé]|pourquoi|warum|wieso|waarom|почему|зачем)\b|\bte repites|\bti ripeti",
        r"\b(?:arr[êe]te|cesse)\w* de|\bne (?:\w+ )?(?:r[ée]p[éèe]t|redi)|\b(?:tu te|vous vous) r[ée]p|\bsans (?:\w+ )?r[ée]p",
        r"\bh[öo]r\w* (?:\w+ ){0,2}auf\b|\bnicht (?:\w+ ){0,2}(?:wiederhol|noch ?(?:ein)?mal)|wiederhol\w* (?:\w+ ){0,2}nicht|wiederholst dich",
        r"\bstop met|\bniet (?:\w+ )?herha|herhaal (?:\w+ )?niet|\bsluta\b|\bprzestań|\bnie powt|tekrarlama|tekrar etme|\bbırak",
        r"\b(?:не|хватит|перестань\w*|прекрати\w*) (?:\w+ ){0,2}повтор|لا ت(?:كرر|عد)|توقف|كف عن|نکن|תפסיק|मत |बंद कर",
        r"(?:不要|不用|不必|别|別|停止|为什么|為什麼|一直|总是|總是|又在?|在).{0,4}(?:重[复複覆]|再[说說讲講发發])|ないで|やめ|繰り返すな",
        r"(?:하|말하|주)지 ?마|그만|หยุด|อย่า|đừng|\bjangan\b|\bberhenti",
    )
)
_OTHER_WORDS = (
    r"\b(?:rephrase|reword|paraphrase|summari[sz]e|summary|recap|sum (?:\w+ )?up|shorten|simplify|rewrite|tl;?dr"
    r"|in other words|another way|differently|simpler|more (?:simply|briefly|concise|formal|polite)|shorter"
    r"|double[- ]?check|are you (?:sure|certain)|(?:can|could) you (?:\w+ )?(?:confirm|verify)|to confirm"
    r"|reformul|résum|resum[ei]|zusammenfass|umformul|перефраз)|总结|換句話|换句话|言い換え|要約|요약"
)
_MANY_TIMES = r"\b(?:\d+|three|four|five|six|seven|eight|nine|ten|twenty|fifty|hundred) (?:times|veces|fois|mal|раз)\b|\d[遍次回번]|\b(?:song|lyrics|chant|chorus|mantra)\b"

_AGAIN_PATTERN, _COMPLAINT_PATTERN = re.compile(_AGAIN), re.compile(_COMPLAINT)
_OTHER_WORDS_PATTERN, _MANY_TIMES_PATTERN = re.compile(_OTHER_WORDS), re.compile(_MANY_TIMES)
_ALREADY_SAID = re.compile(
    r"\b(?:already|just) (?:said|told|gave|given|tried|did|done|sent|asked|provided)|\brepeating"
)
_SENTENCE = re.compile(r"[^.!?。！？\n]+[?？]?")


def asks_to_repeat(message: str) -> bool:
    text = _judged(message)
    sentences = [found.strip() for found in _SENTENCE.findall(text)]
    return any(_AGAIN_PATTERN.search(each) and not _COMPLAINT_PATTERN.search(each) for each in sentences)


def asks_for_other_words(message: str) -> bool:
    """A summary, a rewording or a confirmation says the same again, as it should."""
    text = _judged(message)
    return bool(_OTHER_WORDS_PATTERN.search(text)) and not _COMPLAINT_PATTERN.search(text)


def complains_of_repeats(message: str) -> bool:
    return bool(_ALREADY_SAID.search(_judged(message)))


def asks_for_refrain(message: str) -> bool:
    text = _judged(message)
    return bool(
        _MANY_TIMES_PATTERN.search(text) and re.search(r"write|say|print|sing|repeat|[^\x00-\x7f]", text)
    )


def _judged(message: str) -> str:
    if len(message) > 2 * _JUDGED_CHARS:
        message = f"{message[:_JUDGED_CHARS]}\n{message[-_JUDGED_CHARS:]}"
    return message.lower().replace("’", "'")
