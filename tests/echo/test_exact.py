import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.echo.exchange import Exchange
from app.echo.normalize import normalize
from app.messages.model import parse_messages
from tests.echo.conversation import Conversation, said, step

REPLY = "Your order has shipped and will arrive on Tuesday."


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        (REPLY, REPLY),
        (REPLY, REPLY.upper()),
        (REPLY, "  Your order\thas   shipped\r\nand will arrive on\u00a0Tuesday!\n"),
        (REPLY, "## Your **order** has _shipped_ and ~~will~~ arrive on `Tuesday`."),
        (REPLY, f"> - ***{REPLY}***"),
        (REPLY, f"```\n{REPLY}\n```"),
        ("Do this:\n1. Open the lid\n2. Press start", "Do this:\n* Open the lid\n* Press start"),
        ("Do this:\n- Open the lid\n- Press start", "**Do this:**\n\n---\nOpen the lid\nPress start"),
        ("See [the guide](https://a.example/g) for more.", "See the guide (https://a.example/g) for more."),
        ('It\'s the "Basic" plan that you have.', "It’s the “Basic” plan that you have."),
        ("Die Straße ist heute leider gesperrt.", "DIE STRASSE IST HEUTE LEIDER GESPERRT."),
        ("Ваш заказ уже отправлен курьером.", "**ВАШ ЗАКАЗ** уже  отправлен курьером"),
        ("Η παραγγελία σας έχει αποσταλεί.", "Η ΠΑΡΑΓΓΕΛΊΑ ΣΑΣ ΈΧΕΙ ΑΠΟΣΤΑΛΕΊ."),
        ("Siparişiniz yarın kapınıza teslim edilecek.", "SİPARİŞİNİZ YARIN KAPINIZA TESLİM EDİLECEK."),
        ("Votre café sera prêt très bientôt.", "Votre cafe\u0301 sera pre\u0302t tre\u0300s biento\u0302t."),
        ("您的订单已发货，预计周二送达。", "您的 订单**已发货**， 预计周二送达"),
        ("ご注文の商品は３日に届きます。", "# ご注文の商品は3日に届きます。"),
        ("주문하신 상품이 발송되었습니다.", "주문하신  상품이 **발송**되었습니다."),
        ("تم شحن طلبك وسيصل يوم الثلاثاء.", "تم  شحن *طلبك* وسيصل يوم الثلاثاء"),
        ("आपका ऑर्डर भेज दिया गया है।", "आपका **ऑर्डर** भेज दिया  गया है"),
        ("คำสั่งซื้อของคุณถูกจัดส่งแล้ว", "คำสั่งซื้อของคุณ ถูกจัดส่งแล้ว"),
    ],
)
def test_the_same_text_is_an_exact_echo(earlier, later):
    verdict = Conversation().replies(earlier, later)
    assert (verdict.is_echo, verdict.kind, verdict.score, verdict.matched_turn_id) == (True, "exact", 1, "t1")


def test_a_verdict_lists_the_newest_match_first_and_quotes_nothing():
    chat = Conversation()
    chat.replies(REPLY, REPLY)
    verdict = chat.turn("And now?", REPLY)
    assert [match.turn_id for match in verdict.matches] == ["t2", "t1"]
    assert "turn 2" in verdict.reason
    assert "Tuesday" not in verdict.reason + verdict.advice


@pytest.mark.parametrize(
    "reply",
    [
        "Yes.",
        "42",
        "Okay, got it.",
        "You're very welcome!",
        "👍",
        "...",
        "好的，没问题。",
        "はい、わかりました。",
        "Да, конечно.",
    ],
)
def test_a_short_reply_may_come_again(reply):
    verdict = Conversation().replies(reply, reply)
    assert (verdict.is_echo, verdict.kind, verdict.excused) == (False, None, "short_reply")


@pytest.mark.parametrize(
    "request_",
    [
        *(
            "Could you repeat that?",
            "Say that again, please.",
            "What was the date again?",
            "Pardon?",
            "Sorry, what?",
        ),
        *(
            "I didn't catch that.",
            "One more time please",
            "Can you send it once more?",
            "Remind me when it arrives.",
        ),
        *(
            "I don't understand, please repeat.",
            "Sorry, I wasn't listening. Repeat it.",
            "Please repeat yourself.",
        ),
        *(
            "¿Puedes repetirlo?",
            "Repítelo, por favor.",
            "Dímelo otra vez.",
            "No te entendí, ¿puedes repetir?",
        ),
        *(
            "Pouvez-vous répéter ?",
            "Je n'ai pas compris, répète s'il te plaît.",
            "Pode repetir?",
            "Puoi ripetere?",
        ),
        *("Kannst du das bitte wiederholen?", "Sag das noch einmal.", "Kannst du das nochmal sagen?"),
        *(
            "Kun je dat herhalen?",
            "Powtórz, proszę.",
            "Tekrar eder misin?",
            "Повтори, пожалуйста.",
            "Можешь повторить?",
        ),
        *(
            "请再说一遍。",
            "你能重复一下吗？",
            "もう一度言ってください。",
            "다시 말해 주세요.",
            "هل يمكنك تكرار ذلك؟",
        ),
        *("कृपया फिर से बताइए", "Bạn có thể nhắc lại không?", "Tolong ulangi."),
    ],
)
def test_a_reply_that_was_asked_for_again_is_excused(request_):
    verdict = Conversation().replies(REPLY, REPLY, request_)
    assert (verdict.is_echo, verdict.excused) == (False, "asked_to_repeat")


@pytest.mark.parametrize(
    "request_",
    [
        *(
            "Stop repeating yourself.",
            "Don't repeat that.",
            "I can repeat the bug every time.",
            "Why do you repeat everything?",
            "Don't say that again!",
        ),
        *(
            "You keep saying the same thing again.",
            "Please do not repeat yourself",
            "I tried again, it failed again.",
        ),
        *(
            "You just repeat yourself.",
            "Do I have to repeat myself?",
            "Why is my order late again?",
            "Try again.",
        ),
        *(
            "Deja de repetir lo mismo.",
            "No repitas eso.",
            "Arrête de te répéter.",
            "Ne répète pas.",
            "Non ripetere.",
        ),
        *(
            "Hör auf, dich zu wiederholen.",
            "Wiederhole dich nicht.",
            "Pare de repetir.",
            "Хватит повторять.",
            "Не повторяй.",
        ),
        *(
            "不要再重复了。",
            "别再说一遍了",
            "同じことを繰り返さないで。",
            "반복하지 마세요.",
            "توقف عن التكرار",
            "दोहराना बंद करो",
        ),
    ],
)
def test_a_complaint_is_no_request_to_repeat(request_):
    assert Conversation().replies(REPLY, REPLY, request_).kind == "exact"


def test_a_request_to_repeat_holds_across_tool_steps_but_only_for_one_reply():
    chat = Conversation()
    chat.turn("Where is it?", REPLY)
    call, result = step("get_order", {}, "shipped")
    chat.turn("Say that again.", call)
    assert chat.turn(result, REPLY).excused == "asked_to_repeat"
    assert chat.turn("Thanks.", REPLY).kind == "exact"


def test_a_turn_without_input_answers_the_input_before_it():
    chat = Conversation()
    chat.turn("Where is it?", REPLY)
    chat.turn("Say that again.", [])
    assert chat.turn([], REPLY).excused == "asked_to_repeat"


def test_a_turn_without_text_has_no_hash():
    assert (
        Exchange("t", 1, [], parse_messages([*step("ls", {}, "a"), said(" ")], "assistant")).reply_hash
        is None
    )


def test_huge_replies_are_compared_to_their_last_word():
    body = " ".join(f"w{n}" for n in range(60_000))
    assert Conversation().replies(f"{body} yes", f"{body.upper()}  yes").kind == "exact"
    assert not Conversation().replies(f"{body} yes", f"{body} no").is_echo


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(
        st.sampled_from(
            ["Your", "**big", "order**", "-3.5", "x*y", "it's", "\n-", "\n1.", "好", "`a`", "ok."]
        ),
        min_size=1,
    )
)
def test_a_prefix_normalises_to_a_prefix(words):
    whole = normalize(" ".join(words))
    assert all(whole.startswith(normalize(" ".join(words[:cut]))) for cut in range(len(words)))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.text(st.characters() | st.sampled_from("\x00\ud800 \n`*'.?1aI")), st.text(max_size=20))
def test_any_text_can_be_judged(text, more):
    chat = Conversation()
    chat.replies(f"The order is ready {text}", f"{text} The order is ready {more}", more)
    chat.turn(text, text)
    verdict = chat.turn("Go on.", text)
    assert verdict.score == (1 if text.strip() else 0)


def test_replies_that_came_as_history_count_as_earlier_replies():
    history = [{"role": "user", "content": "Repeat it."}, said(REPLY), {"role": "user", "content": "And?"}]
    verdict = Conversation().turn(history, REPLY)
    assert (verdict.kind, verdict.matched_turn_id, verdict.matches) == ("exact", None, [])
    chat = Conversation()
    assert not chat.turn(history, "The courier will ring the bell twice.").is_echo
    assert chat.turn("And?", REPLY).matched_turn_id == "t1"
