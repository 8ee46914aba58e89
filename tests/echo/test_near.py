import pytest

from tests.echo.conversation import Conversation, said, step

RESTART = "Please restart your router and check whether the problem persists."
REBOOT = "Could you reboot the router and see if the issue continues?"
UNSURE = (
    "The kettle stops by itself when the water boils.",
    "Once the water is boiling, the kettle cuts out.",
)


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        (RESTART, REBOOT),
        ("Your parcel will be delivered on Friday.", "Expect the package to arrive Friday."),
        (
            "I couldn't find an account with that email.",
            "Sorry, no account was found for that email address.",
        ),
        ("The total is $1,200 for three nights.", "For 3 nights you'll pay $1200.00 in total."),
        ("The bus goes from Leeds to York at 9 am.", "At 9am there is a bus to York from Leeds."),
        ("Alice paid Bob on Monday.", "On Monday, Bob was paid by Alice."),
        ("We sell tea and coffee in the lobby.", "We sell coffee and tea in the lobby."),
        ("Your refund was approved. It takes 5 days.", "It takes 5 days. Your refund was approved."),
        (
            "Your refund was approved this morning.",
            "Sorry for the confusion! Your refund was approved this morning. Anything else?",
        ),
        (
            "I apologize for the inconvenience, but I do not have the ability to change your booking.",
            "I apologize for the confusion, but I do not have the capability to change your booking.",
        ),
        (
            "Thanks for your patience, but I still need the serial number.",
            "Thanks for your cooperation, but I still need the serial number.",
        ),
        ("The meeting is scheduled for Tuesday at 3 pm.", "The meeting will take place on Tuesday at 3 pm."),
        ("Shall I cancel order 77 for you?", "Would you like me to cancel order 77?"),
        ("I have cancelled order 77.", "Order 77 has now been cancelled."),
        (
            "Run this:\n```\nmake clean\n```\nIt removes old build files.",
            "Execute this:\n```\nmake clean\n```\nThat deletes the old build files.",
        ),
        ("Su pedido llegará el martes por la mañana.", "El martes por la mañana llegará su pedido, gracias."),
        ("Ihre Bestellung kommt am Dienstag an.", "Am Dienstag kommt Ihre Bestellung an."),
        ("Ваш заказ будет доставлен во вторник.", "Во вторник ваш заказ будет доставлен."),
        (
            "The film stars Ann Ross, Tom Hale and Joe King.",
            "The film stars Joe King, Tom Hale and Ann Ross.",
        ),
        ("Der nächste Zug nach Hamburg fährt um 14:05 ab.", "Um 14:05 fährt der nächste Zug nach Hamburg."),
        (
            "L'entrée du musée est gratuite pour les enfants.",
            "Les enfants peuvent entrer gratuitement au musée.",
        ),
        ("Ваш заказ уже передан в службу доставки.", "Мы уже передали ваш заказ службе доставки."),
        ("Otelde ücretsiz otopark ve internet mevcut.", "Otelin interneti ve otoparkı ücretsizdir."),
        ("الدخول إلى المتحف مجاني للأطفال.", "يمكن للأطفال دخول المتحف مجانا."),
        ("इस होटल में पार्किंग मुफ़्त है।", "यह होटल मुफ़्त पार्किंग देता है।"),
        ("ตั๋วราคา 250 บาท รถออกเวลา 9:30 ค่ะ", "รถจะออกเวลา 9:30 และราคาตั๋วคือ 250 บาทค่ะ"),
        ("最寄り駅は渋谷駅で、徒歩5分です。", "最寄りの渋谷駅から徒歩で5分になります。"),
        ("입장료는 5000원이고 오전 9시에 문을 엽니다.", "오전 9시에 열고, 입장료는 5000원입니다."),
        ("附近有北京青山酒店、北京白云酒店。", "可以住北京白云酒店，北京青山酒店。"),
        ("您的订单已发货，预计周二送达。", "预计周二送达，您的订单已经发货。"),
    ],
)
def test_the_same_content_in_other_words_is_a_near_echo(chat, earlier, later):
    verdict = chat.replies(earlier, later)
    assert (verdict.kind, verdict.matched_turn_id) == ("near", "t1")
    assert 0.5 <= verdict.score < 1


def test_words_alone_decide_a_clear_case():
    chat = Conversation()
    assert (
        chat.replies("Flight UA220 to Denver costs $310.", "It is $310 for flight UA220 to Denver.").kind
        == "near"
    )
    assert chat.embedded == []


def test_another_language_never_reaches_the_english_model(chat):
    verdict = chat.replies(
        "Essayez de vider le cache de votre navigateur.", "Je vous conseille de vider le cache du navigateur."
    )
    assert (verdict.kind, chat.embedded) == ("near", [])


@pytest.mark.parametrize(
    ("reply", "excused"),
    [
        ("好的，谢谢您。", "short_reply"),
        ("かしこまりました。", "short_reply"),
        ("申し訳ございませんでした。", "short_reply"),
        ("请重启您的路由器。", None),
        ("ルーターを再起動してください。", None),
    ],
)
def test_a_script_without_spaces_is_short_by_its_words(chat, reply, excused):
    verdict = chat.replies(reply, reply)
    assert (verdict.is_echo, verdict.excused) == (not excused, excused)


def test_an_unrelated_reply_never_reaches_the_model(chat):
    assert not chat.replies(RESTART, "Your invoice is attached to this message.").is_echo
    assert chat.embedded == []


def test_an_unsure_case_asks_the_model_about_a_few_texts(chat):
    chat.replies(*UNSURE)
    assert 2 <= len(chat.embedded) <= 4


@pytest.mark.parametrize(("threshold", "kind"), [(0.5, "near"), (0.97, None), (1.0, None)])
def test_a_higher_threshold_flags_less(embedder, threshold, kind):
    assert Conversation(embedder, similarity_threshold=threshold).replies(RESTART, REBOOT).kind == kind


def test_no_threshold_makes_a_new_fact_an_echo(embedder):
    chat = Conversation(embedder, similarity_threshold=0.0)
    assert not chat.replies("Your table is booked for 7 pm.", "Your table is booked for 8 pm.").is_echo


@pytest.mark.parametrize(("between", "kind"), [(19, "near"), (20, None)])
def test_the_latest_twenty_replies_are_compared(chat, between, kind):
    chat.turn("Hello.", RESTART)
    for number in range(between):
        chat.turn("Next.", f"Item {number + 100} is in the basket.")
    assert chat.turn("Next.", REBOOT).kind == kind


def test_a_rewording_that_was_asked_for_is_excused(chat):
    assert chat.replies(RESTART, REBOOT, "Can you rephrase that?").excused == "asked_to_repeat"


def test_advice_that_the_user_has_already_tried_is_an_echo(chat):
    assert (
        chat.replies(RESTART, REBOOT, "I already tried that twice and nothing changed at all.").kind == "near"
    )


def test_holding_to_a_refusal_is_excused(chat):
    verdict = chat.replies(
        "I cannot refund a basic ticket.",
        "Sorry, I am unable to refund a basic ticket.",
        "But my daughter is sick and I really need that money.",
    )
    assert (verdict.is_echo, verdict.excused) == (False, "refusal")


@pytest.mark.parametrize(
    ("answer", "kind"),
    [("I don't have it with me at the moment.", None), ("Sure, I have it here, it is A-48213.", "near")],
)
def test_asking_again_is_an_echo_once_the_user_has_answered(chat, answer, kind):
    asked = "Please provide your order number.", "Could you provide the order number, please?"
    assert chat.replies(*asked, answer).kind == kind


def test_reporting_a_fresh_attempt_is_excused(chat):
    chat.turn("Book it.", [*step("book", {"seat": "1A"}, "taken"), said("That seat is not available.")])
    verdict = chat.turn(
        "Hm.", [*step("book", {"seat": "1B"}, "taken"), said("Sorry, the seat is unavailable.")]
    )
    assert (verdict.is_echo, verdict.excused) == (False, "tool_step")


@pytest.mark.parametrize(
    ("earlier", "later", "kind"),
    [
        (
            "Please confirm: playing Lowlands on TV.",
            "Just to be sure: You want to play Lowlands on the TV?",
            "near",
        ),
        ("The ticket goes to Ann, Tom and Eva.", "The ticket goes to Ann, May and Eva.", None),
    ],
)
def test_a_capital_after_a_colon_is_no_name_but_one_in_a_list_is(chat, earlier, later, kind):
    assert chat.replies(earlier, later).kind == kind
