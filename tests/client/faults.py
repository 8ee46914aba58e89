"""A network between the client and the real server that loses what it is told to."""

from contextlib import contextmanager

import httpx2

from antiecho_client import Antiecho


class Network(httpx2.HTTPTransport):
    def __init__(self):
        super().__init__()
        self.requests = []
        self.is_down = False
        self.lose_responses_to = []  # path endings, each lost once after the server has acted
        self.answers = []  # given instead of the server's, one for each request

    def handle_request(self, request):
        self.requests.append(request)
        if self.is_down:
            raise httpx2.ConnectError("refused")
        if self.answers:
            return self.answers.pop(0)
        response = super().handle_request(request)
        ending = request.url.path.rpartition("/")[2]
        if ending in self.lose_responses_to:
            self.lose_responses_to.remove(ending)
            response.close()
            raise httpx2.ReadError("reset")
        return response

    def count(self, ending):
        return sum(request.url.path.endswith(ending) for request in self.requests)


@contextmanager
def over_network(api, session_id, **options):
    network = Network()
    with httpx2.Client(transport=network) as http:
        yield network, Antiecho(api.url, http_client=http, **options).session(session_id)
