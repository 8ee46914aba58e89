"""What the scripted Responses and Messages APIs share."""

import hmac
import re
from uuid import uuid4


class Refused(Exception):
    """A request that the real provider would not take."""

    def __init__(self, message, status=400, code=None):
        super().__init__(message)
        self.status = status
        self.code = code


def signature(text):
    return hmac.new(b"scripted", text.encode(errors="surrogatepass"), "sha256").hexdigest()


def new_id(prefix):
    return f"{prefix}_{uuid4().hex}"


def words(text):
    return re.findall(r"\s*\S+|\s+", text)


def halves(text):
    return [text[:5], text[5:]]
