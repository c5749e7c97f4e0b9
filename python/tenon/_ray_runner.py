"""Runs a replica's requests one batch at a time, within its memory."""

import threading
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from tenon._errors import Error, InvalidArgument, MemoryLimitError
from tenon._ray_sizing import MIB
from tenon._session import InferenceSession

# A session's limit covers neither joined feeds nor the outputs that Ray has yet to send.
_JOINED_BYTES = 4 * MIB
_UNSENT_BYTES = 4 * MIB
SPARE_BYTES = _JOINED_BYTES + _UNSENT_BYTES
# If Ray keeps a result for longer than this, waiting on is unlikely to free it.
_SEND_SECONDS = 5


class _NoDefault:
    def __get__(self, *_: object) -> Any:
        raise AttributeError


class _RemoteLimitError(MemoryLimitError):
    """Ray raises a subclass that asks the real error only for what its classes do not have."""

    needed_bytes = available_bytes = largest_batch = _NoDefault()

    def __init__(self, message: str, error: MemoryLimitError | None = None) -> None:
        super().__init__(message)
        if error is not None:  # Unpickling restores the figures afterwards.
            self.needed_bytes, self.available_bytes = error.needed_bytes, error.available_bytes
            self.largest_batch = error.largest_batch


class _Request(NamedTuple):
    names: Sequence[str] | None
    feed: Mapping[str, Any]
    result: Future[list[Any]]
    # Equal for requests that differ only in their rows. None for one that must run alone.
    kind: object

    @property
    def rows(self) -> int:
        return len(next(iter(self.feed.values())))


def _kind(names: Sequence[str] | None, feed: Mapping[str, Any]) -> object:
    arrays = feed.values()
    if not all(isinstance(array, np.ndarray) and array.ndim for array in arrays):
        return None
    if len({len(array) for array in arrays}) != 1:
        return None
    return tuple(names or ()), {name: (a.dtype, a.shape[1:]) for name, a in feed.items()}


class Runner:
    def __init__(self, session: InferenceSession, limit: int, merge: bool) -> None:
        self._session, self._limit, self._merge = session, limit, merge
        self._thread = ThreadPoolExecutor(1)
        self._changed = threading.Condition()  # Guards the next two.
        self._waiting: list[_Request] = []
        self._unsent_bytes = 0

    def submit(self, names: Sequence[str] | None, feed: Mapping[str, Any]) -> Future[list[Any]]:
        if not isinstance(feed, Mapping):
            raise InvalidArgument(f"input_feed must be a dict, not a {type(feed).__name__}")
        request = _Request(names, feed, Future(), _kind(names, feed) if self._merge else None)
        with self._changed:
            self._waiting.append(request)
        self._thread.submit(self._run_oldest)
        return request.result

    def _run_oldest(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._unsent_bytes <= _UNSENT_BYTES, _SEND_SECONDS)
            batch, waiting, self._waiting = self._waiting[:1], self._waiting[1:], []
            for request in waiting:
                (batch if self._can_join(batch, request) else self._waiting).append(request)
        batch = [request for request in batch if request.result.set_running_or_notify_cancel()]
        if len(batch) > 1 and self._run_joined(batch):
            return
        for request in batch:
            try:
                request.result.set_result(self._run(request.names, request.feed))
            except MemoryLimitError as error:
                request.result.set_exception(_RemoteLimitError(str(error), error))
            except Exception as error:
                request.result.set_exception(error)

    def _can_join(self, batch: list[_Request], request: _Request) -> bool:
        if request.kind is None or request.kind != batch[0].kind:
            return False
        joined = [*batch, request]
        if sum(array.nbytes for each in joined for array in each.feed.values()) > _JOINED_BYTES:
            return False
        rows = sum(each.rows for each in joined)
        shapes = {name: (rows, *array.shape[1:]) for name, array in request.feed.items()}
        try:
            plan = self._session.plan(shapes, outputs=request.names)
        except Exception:  # Each will hear of its own fault when it runs alone.
            return False
        return plan.total_bytes <= self._limit

    def _run_joined(self, batch: list[_Request]) -> bool:
        """False if they must run apart, so that one bad request does not fail the others."""
        names = batch[0].names
        feed = {name: np.concatenate([each.feed[name] for each in batch]) for name in batch[0].feed}
        ends = np.cumsum([request.rows for request in batch])
        try:
            outputs = self._run(names, feed)
        except Error:
            return False
        if not all(isinstance(y, np.ndarray) and y.shape[:1] == (ends[-1],) for y in outputs):
            return False
        for request, end in zip(batch, ends, strict=True):
            request.result.set_result([y[end - request.rows : end] for y in outputs])
        return True

    def _run(self, names: Sequence[str] | None, feed: Mapping[str, Any]) -> list[Any]:
        outputs = self._session.run(names, feed)
        for output in outputs:
            for array in output if isinstance(output, list) else [output]:
                if array is not None:
                    self._count_unsent(array.nbytes)
                    weakref.finalize(array, self._count_unsent, -array.nbytes)
        return outputs

    def _count_unsent(self, size: int) -> None:
        with self._changed:
            self._unsent_bytes += size
            self._changed.notify()
