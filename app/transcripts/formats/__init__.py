"""One reader for each saved format.

A reader is given each JSON object of a file. If the object is its own, it writes what that holds to the
`Log`, and returns true. An object that no reader takes is searched for a list, or read as a plain message.
"""

from app.transcripts.formats import chats, coding_agents, requests, traces

FORMATS = (
    chats.read_antiecho_export,
    chats.read_chatgpt,
    chats.read_pydantic_ai,
    coding_agents.read_claude_code,
    coding_agents.read_codex,
    coding_agents.read_gemini_cli,
    coding_agents.read_opencode,
    coding_agents.read_openhands,
    coding_agents.read_openhands_sdk,
    coding_agents.read_swe_agent,
    traces.read_langfuse,
    traces.read_langsmith,
    traces.read_opentelemetry,
    requests.read_request,
)
