"""Openings of support chats, written by a model for this benchmark, and what the user says next."""

PROBLEMS = (
    "My internet is down. What should I do?",
    "The office printer is offline. How do I fix it?",
    "My website is down. What can I check?",
    "Our mail server is not responding. Any ideas?",
    "The VPN will not connect. What should I try?",
    "My Wi-Fi keeps dropping. How can I fix that?",
    "The database is unreachable since this morning. Help?",
    "My laptop does not start. What now?",
    "The card reader at our till is down. What do I do?",
    "My phone has no signal. How do I get it back?",
    "The build server is down. Where do I begin?",
    "My TV shows no picture. What should I check?",
    "Our online shop gives an error page. What can I do?",
    "The shared drive has disappeared. How do I reach it?",
    "My smart speaker is offline. Can you help?",
    "The game server is down. How do I bring it back?",
    "Our security camera is not streaming. What should I try?",
    "The heating stopped working. What can I check?",
    "My second monitor stays black. How do I fix it?",
    "The login page does not load. What should I do?",
)
FOLLOW_UPS = ("I tried that, still down", "That did not help. What else can I do?")
