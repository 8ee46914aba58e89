"""What a request costs beside its messages: tools, a response format, and the priming of the reply."""

import math

from app.context.request import ContextRequest
from app.messages import codec
from app.messages.models import ModelFamily
from app.messages.schemas import response_format_text, tools_text
from app.messages.tokens import MESSAGE_FRAMING, text_tokens

_FORMAT_OVERHEAD = 4
_FORCED_CALL_OVERHEAD = 7


def overhead_tokens(request: ContextRequest, family: ModelFamily) -> int:
    """Schemas join the system message. For a prompt that has none, see `schema_host_tokens`."""
    tokens = family.reply_priming
    if request.tools:
        tokens += family.tools_overhead + _tools_tokens(request, family) + _choice_tokens(request, family)
    if schema := response_format_text(request.response_format or {}):
        tokens += text_tokens(schema, family) + (1 if request.tools else _FORMAT_OVERHEAD)
    return math.ceil(tokens * family.margin)


def schema_host_tokens(request: ContextRequest) -> int:
    """The framing of the system message that the provider adds to hold the schemas."""
    has_schemas = request.tools or response_format_text(request.response_format or {})
    return MESSAGE_FRAMING if has_schemas and not request.system else 0


def _tools_tokens(request: ContextRequest, family: ModelFamily) -> int:
    tools = request.tools or []
    if not family.exact:  # most chat templates print the JSON itself
        return text_tokens(codec.as_text(tools), family)
    return text_tokens(tools_text(tools, terse=family.terse_schemas), family)


def _choice_tokens(request: ContextRequest, family: ModelFamily) -> int:
    choice = request.tool_choice
    if not isinstance(choice, dict):
        return int(choice == "none")
    named = choice.get("function", choice)
    name = named.get("name", "") if isinstance(named, dict) else ""
    return _FORCED_CALL_OVERHEAD + text_tokens(str(name), family)
