"""Antiecho as a middleware of LangChain's `create_agent`. Needs `antiecho-client[langchain]`."""

from antiecho_client.langchain._middleware import AntiechoMiddleware

__all__ = ["AntiechoMiddleware"]
