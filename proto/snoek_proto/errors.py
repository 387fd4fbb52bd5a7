"""The kinds of failure that a caller can tell apart."""


class SnoekError(Exception):
    """A failure whose message is written for the user, and is safe to send to a caller."""


class InvalidInput(SnoekError, ValueError):
    """The request breaks the model's contract, or holds a value that the model cannot take."""


class TooLarge(InvalidInput):
    """The request is over the size limit."""


class InvalidModel(SnoekError, ValueError):
    """The model file is damaged, or uses something that Snoek does not support."""


class Unauthenticated(SnoekError):
    """The key is missing or wrong."""


class PermissionDenied(SnoekError):
    """The key does not allow this."""


class NotFound(SnoekError):
    """No such model or version is served, or no such ticket is held."""


class Unavailable(SnoekError):
    """The server or backend cannot take the work now; nothing was run."""


class DeadlineExceeded(SnoekError, TimeoutError):
    """No answer came in the time that the caller allowed."""
