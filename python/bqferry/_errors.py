"""The exceptions. Their class says who has to act."""


class Error(Exception):
    """Any failure. `message` names the thing and the cause, and `remedy` what to do."""

    __module__ = "bqferry"

    def __init__(self, message: str, remedy: str | None = None) -> None:
        super().__init__(message, remedy)
        self.message = message
        self.remedy = remedy

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.__module__ = "bqferry"

    def __str__(self) -> str:
        return f"{self.message} ({self.remedy})" if self.remedy else self.message


class InvalidError(Error, ValueError):
    """An option, a schema or the data has to change."""


class DeniedError(Error):
    """The credentials are wrong, or lack a permission."""


class NotFoundError(Error):
    """There is no such table, dataset or file."""


class TransientError(Error):
    """Retries ran out. The same call may work later."""


class UnknownOutcomeError(Error):
    """A write was sent, and it may have landed. With a `run_id`, calling again is safe."""


class VerifyError(Error):
    """The rows have landed, and `verify=True` read back other ones."""
