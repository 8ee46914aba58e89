"""A webhook bot that asks its model once for each event, however often the event is delivered.

pip install ./client openai
OPENAI_API_KEY=... python examples/webhook_bot.py
curl -d '{"id": "evt-1", "user": "customer-42", "text": "Where is order 12?"}' http://127.0.0.1:9000
"""

import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from openai import OpenAI

from antiecho_client import Antiecho, AntiechoError, LeaseLost, TurnErased

MODEL = os.environ.get("MODEL", "gpt-4o-mini")
PORT = int(os.environ.get("PORT", "9000"))
SYSTEM = "You are the support agent of a web shop."

antiecho = Antiecho(os.environ.get("ANTIECHO_URL", "http://127.0.0.1:8000"))
openai = OpenAI()


def answer(event: dict[str, str]) -> str:
    session = antiecho.session(event["user"])
    with session.turn(
        event["text"], key=event["id"], user_id=event["user"], system=SYSTEM, model=MODEL
    ) as turn:
        if not turn.done:  # a redelivery skips the model, even while the first delivery is still running
            turn.complete(openai.chat.completions.create(model=MODEL, messages=turn.messages))
    return turn.text


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            status, reply = 200, {"text": answer(event)}
        except (LeaseLost, TurnErased):  # overtaken or forgotten: there is nothing to say
            status, reply = 200, {}
        except AntiechoError as error:  # the sender will deliver it again, which is safe
            status, reply = 503, {"error": str(error)}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode() + b"\n")


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", PORT), Webhook)
    print(f"Listening on http://127.0.0.1:{PORT}")
    server.serve_forever()
