"""The exceptions, under ONNX Runtime's names where it has one."""

from collections.abc import Collection


class Error(RuntimeError):
    """The base of everything that Tenon raises."""


class InvalidArgument(Error, ValueError):
    """A feed, an output or an option is wrong for this model."""


class NoSuchFile(Error):
    """A file is missing or cannot be read."""


class InvalidGraph(Error):
    """The model is damaged or breaks the ONNX standard."""


class Unsupported(Error, NotImplementedError):
    """The model is valid, but needs something that Tenon lacks."""


class EPFail(Error):
    """A provider's library, driver or device is missing."""


class Fail(Error):
    """A request did not finish."""


class OutOfMemory(Fail):
    """The system refused memory."""


class MemoryLimitError(Fail):
    """A request, or a model, can never fit under a memory limit."""

    needed_bytes: int = 0
    """Besides the weights that are already resident."""
    available_bytes: int = 0
    """What those leave of the limit."""
    largest_batch: int | None = None
    """The greatest first dimension with which the same feeds would fit, if that can be told."""


class TimedOut(Fail):
    """The request would fit, but others held the memory for longer than admission_timeout."""


class Cancelled(Fail):
    """RunOptions.terminate stopped the request."""


def suggest(name: object, known: Collection[str]) -> str:
    """The way out for a name that is not known: the nearest one, or else all of them."""
    import difflib

    spellings = {candidate.lower(): candidate for candidate in known}
    if nearest := difflib.get_close_matches(str(name).lower(), spellings, n=1, cutoff=0.8):
        return f"did you mean {spellings[nearest[0]]!r}?"
    return f"choose from {', '.join(known)}"
