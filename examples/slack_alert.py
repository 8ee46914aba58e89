"""Tells a Slack channel when Antiecho has stopped an agent, or in `observe` would have.

pip install standardwebhooks httpx2
ANTIECHO_WEBHOOK_SECRET=... SLACK_WEBHOOK_URL=... python examples/slack_alert.py

Start Antiecho with the same secret, and ANTIECHO_WEBHOOK_URL=http://127.0.0.1:9000.
"""

import os
from collections import deque
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

import httpx2
from standardwebhooks import Webhook, WebhookVerificationError

SLACK_URL = os.environ["SLACK_WEBHOOK_URL"]
webhook = Webhook(os.environ["ANTIECHO_WEBHOOK_SECRET"])
announced: deque[str] = deque(maxlen=10_000)  # an event may come twice


def announce(event: dict[str, Any]) -> None:
    verb = "would have stopped" if event["would_have"] else "stopped"
    text = f"Antiecho {verb} the agent in session {event['session_id']}: {event['kind']}, event {event['id']}"
    # As plain text, so that a session's id can't mention a channel or pose as a link.
    blocks = [{"type": "section", "text": {"type": "plain_text", "text": text}}]
    httpx2.post(SLACK_URL, json={"text": f"Antiecho {verb} an agent", "blocks": blocks}).raise_for_status()


class Alerts(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        try:
            event = webhook.verify(body, dict(self.headers))["data"]
            is_stop = event["action"] == "stopped" or event["would_have"] == "stop"
            if is_stop and self.headers["webhook-id"] not in announced:
                announce(event)
                announced.append(self.headers["webhook-id"])
            self.send_response(HTTPStatus.NO_CONTENT)
        except WebhookVerificationError:
            self.send_response(HTTPStatus.UNAUTHORIZED)
        except httpx2.HTTPError:
            self.send_response(HTTPStatus.BAD_GATEWAY)  # Antiecho sends it again
        self.end_headers()


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", 9000), Alerts).serve_forever()
