from tests.context.conftest import chat, summary_upstream, unattended, unattended_settings

__all__ = ["chat", "summary_upstream", "unattended", "unattended_settings"]
