from app.errors import Problem


class EmbedderUnavailable(Problem):
    status = 503
    code = "embedder_unavailable"
    retry_after = 5

    @classmethod
    def because(cls, model: str, error: BaseException) -> "EmbedderUnavailable":
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        return cls(
            f"Can't load the embedding model {model}: {cause.rstrip('.')}. Check the connection to the "
            "model hub, or set ANTIECHO_EMBEDDING_MODEL to a folder that holds the model."
        )
