"""A chat completion request: the few fields that the gateway reads, and the rest as it came."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from app.context.request import ContextRequest, ToolChoice
from app.errors import InvalidRequest, describe_invalid
from app.gateway.errors import SeveralChoicesAsked
from app.messages import codec
from app.messages.fields import InputMessages, JsonObject
from app.policy import Budget, Name
from app.turns.placement import with_system_of
from app.turns.requests import HistoryMode, OnBusy
from app.upstream.chunks import Json

_HOW_IT_IS_SENT = ("stream", "stream_options")


class Options(BaseModel):
    """The request's headers."""

    history: HistoryMode = Field("full", alias="X-History")
    max_context_tokens: Budget | None = Field(None, alias="X-Max-Context-Tokens")
    on_echo: Literal["regenerate", "reject", "flag"] = Field("regenerate", alias="X-On-Echo")
    on_busy: OnBusy = Field("wait", alias="X-On-Busy")


class ChatFields(BaseModel):
    """OpenAI's request. Fields that are not listed here go to the model's server as they are."""

    model_config = ConfigDict(strict=True, json_schema_extra={"additionalProperties": True})

    messages: Annotated[InputMessages, Field(min_length=1)]
    model: Name | None = None
    stream: bool | None = None
    stream_options: JsonObject | None = None
    n: int | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    tools: list[JsonObject] | None = None
    tool_choice: ToolChoice | None = None
    functions: list[JsonObject] | None = None
    function_call: ToolChoice | None = None
    response_format: JsonObject | None = None


@dataclass(frozen=True, slots=True)
class ChatRequest:
    body: Json
    fields: ChatFields
    options: Options
    size: int

    @classmethod
    def parse(cls, data: bytes, headers: dict[str, str]) -> Self:
        body = codec.parse(data)
        try:
            request = cls(body, ChatFields.model_validate(body), Options.model_validate(headers), len(data))
        except ValidationError as error:
            raise InvalidRequest(describe_invalid(error.errors())) from None
        if (request.fields.n or 1) > 1:
            raise SeveralChoicesAsked
        return request

    @property
    def wants_usage_chunk(self) -> bool:
        return bool((self.fields.stream_options or {}).get("include_usage"))

    @property
    def takes_plain_text(self) -> bool:
        """False if the caller's code expects a tool call or a format."""
        choice: Any = self.fields.tool_choice or self.fields.function_call or "auto"
        if isinstance(choice, dict) and isinstance(allowed := choice.get("allowed_tools"), dict):
            choice = allowed.get("mode")
        return choice in ("auto", "none") and (self.fields.response_format or {}).get("type") in (
            None,
            "text",
        )

    def content(self) -> bytes:
        """The same for two requests that ask the same, streamed or not."""
        asked = {name: value for name, value in self.body.items() if name not in _HOW_IT_IS_SENT}
        return codec.canonical([self.options.history, asked])

    def context_request(self, budget: int) -> ContextRequest:
        fields = self.fields
        legacy_tools = [{"type": "function", "function": function} for function in fields.functions or ()]
        request = ContextRequest(
            max_tokens=budget,
            model=fields.model,
            tools=fields.tools or legacy_tools or None,
            tool_choice=fields.tool_choice,
            response_format=fields.response_format,
        )
        return with_system_of(request, fields.messages)
