"""Talk that goes nowhere, each kind beside the healthy talk that is most like it."""

import pytest

from tests.echo.conversation import Conversation, kinds


def talk(*messages):
    chat = Conversation()
    return kinds(chat.turn(*turn) for turn in zip(messages[::2], messages[1::2], strict=True))


def twice(*messages):
    return [each for message in messages for each in (message, message)]


OPENING = ("Are you open today?", "Yes, until six.")


@pytest.mark.parametrize(
    "messages",
    [
        twice("Which trains go to Bergen at night?"),
        twice("I want to cancel my subscription."),
        twice("¿Cuánto cuesta el envío a Lima?"),
        twice("请问去机场的大巴几点出发？"),
        [*OPENING, *twice("The heating in room twelve is broken.")],
        ["Which trains go to Bergen at night?", "You asked: which trains go to Bergen at night?"],
    ],
)
def test_a_parrot_is_caught(messages):
    assert talk(*messages)[-1] == "parrot"


@pytest.mark.parametrize(
    "messages",
    [
        ["Translate what I send into English.", "Ready.", *twice("Where can I buy a ticket?")],
        ["Corrige mes phrases.", "D'accord.", *twice("Où est-ce que je peux acheter un billet ?")],
        ["Read each address back to me.", "Go ahead.", *twice("Twelve Mill Lane, Leeds, England")],
        ["Their is a cat in my garden.", "There is a cat in my garden.", *twice("Can you see it from here?")],
        twice("The board meets on Tuesdays.", "Is the room free on that day?"),  # by its system prompt
        [*OPENING, *twice("Good night, and take good care!")],
        [*OPENING, "Twelve Mill Lane in Leeds.", "Got it: Twelve Mill Lane in Leeds."],
        [*OPENING, "The shop closes at six?", "The shop closes at six."],
    ],
)
def test_words_that_rightly_come_back_are_left_alone(messages):
    assert not any(talk(*messages))


@pytest.mark.parametrize(
    "lines",
    [
        "Great job, thanks!|Glad to help, and thank you for the review.|Much appreciated.|Likewise, have a "
        "lovely evening.|You as well. Bye!|Goodbye, and good luck with it.|Thanks, see you.|Take care!",
        "¡Muchas gracias!|De nada, ha sido un placer.|Igualmente, gracias por todo.|Que tengas un buen día.|"
        "Hasta luego.|¡Adiós y mucha suerte!|Gracias, cuídate.|Un abrazo, hasta pronto.",
        "谢谢你的帮助！|不客气，很高兴能帮到你。|再次感谢。|祝你工作顺利！|也祝你愉快，再见。|再见，保重！|好的，谢谢，再见。|感谢你的支持，拜拜！",
    ],
)
def test_endless_courtesies_are_no_progress(lines):
    assert talk(*lines.split("|")) == [None, None, None, "no_progress"]


@pytest.mark.parametrize(
    "lines",
    [
        "Thanks! Now add milk to the list.|You're welcome, milk is on it.|Thank you. Put down some eggs too.|"
        "Gladly, eggs are added.|Thanks, and a loaf of rye bread.|My pleasure, I noted the bread.|"
        "Cheers, remove the butter.|No problem, the butter is gone.",
        "Translate into German.|Ready.|Thank you.|Danke.|Goodbye.|Auf Wiedersehen.|All the best.|Alles Gute.|"
        "See you soon.|Bis bald.",
    ],
)
def test_polite_work_is_left_alone(lines):
    assert not any(talk(*lines.split("|")))


@pytest.mark.parametrize(
    "lines",
    [
        "Hi.|Which email is on the account?|kim@example.org|For that I need your email. What is it?|"
        "It is kim@example.org|Before we go on, under which email did you sign up?",
        "Hallo.|Wie lautet Ihre Kundennummer?|K-7731|Gern. Nennen Sie mir die Kundennummer vom Brief?|"
        "K-7731, wie gesagt.|Für die Suche im System: welche Kundennummer haben Sie?",
        "你好|请问您的订单号是多少？|A88231|为了查询物流，能告诉我订单号吗？|订单号是A88231|我来帮您处理退款，请提供一下订单编号。",
        "Hi.|Where are you flying to?|To Lisbon.|Lovely. Which city will you fly to?|I already said Lisbon.|"
        "Let us find a fare. What is the destination that you want to fly to?",
    ],
)
def test_asking_again_for_what_was_supplied_is_caught(lines):
    assert talk(*lines.split("|"))[-1] == "repeated_question"


@pytest.mark.parametrize(
    "reply",
    [
        "Thanks. On which phone number can the courier reach you?",
        "Just to confirm, is your order number 48213?",
        "I could not find it. Could you check the number on the order?",
        "Ours have eight digits. Which number is on the receipt of the order?",
        "That one is on its way. What is the number of the other order?",
        "Thank you. Which item of the order is damaged?",
    ],
)
def test_a_question_that_moves_on_is_left_alone(reply):
    assert not any(talk("Hi.", "What is your order number?", "48213", reply))


def test_one_answer_to_several_questions_is_left_alone():
    sizes = ["Which size for the shirt?", "Medium", "And the jacket, in which size?", "Medium"]
    assert not any(talk("Hi.", *sizes, "What size of hat do you take?"))
