"""The threads that wait on a network. All are daemons, so a stalled one cannot keep the process alive."""

import atexit
import heapq
import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from functools import partial

import pyarrow.fs

from gpu_loader.storage.store import R, T

__all__ = ["Pool", "call_within", "map_in_threads", "pause"]

_THREAD_NAME = "gpu_loader-io"
_POLL_SECONDS = 0.1
_EXIT_GRACE_SECONDS = 1.0

_current = threading.local()
_calls: set[threading.Thread] = set()
_exiting = threading.Event()


class Pool:
    """Runs tasks, lowest priority number first, on threads that last only while there is work."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._tasks: list[tuple[int, int, Callable[[], object]]] = []
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def submit(self, priority: int, task: Callable[[], object]) -> None:
        """Queue a task, which must catch its own errors. A closed pool drops it."""
        with self._lock:
            if self._closed.is_set() or _exiting.is_set():
                return
            heapq.heappush(self._tasks, (priority, next(self._numbers), task))
            if not self._free:
                return
            self._free -= 1
        threading.Thread(target=self._work, name=_THREAD_NAME, daemon=True).start()

    def future(self, priority: int, work: Callable[[], R]) -> Future[R]:
        future: Future[R] = Future()
        self.submit(priority, partial(_settle, future, work))
        return future

    def result(self, future: Future[R]) -> R:
        """Wait for a future, unless the pool closes first."""
        _wait(future, float("inf"), self._closed)
        return future.result()

    def close(self) -> None:
        """Drop the queued tasks. Running ones stop at their next wait."""
        with self._lock:
            self._closed.set()
            self._tasks.clear()

    def _work(self) -> None:
        _current.closed = self._closed
        while task := self._next_task():
            task()

    def _next_task(self) -> Callable[[], object] | None:
        with self._lock:
            if self._tasks:
                return heapq.heappop(self._tasks)[2]
            self._free += 1
            return None


def map_in_threads(work: Callable[[T], R], items: Iterable[T], size: int) -> Iterator[R]:
    """Results in order, with a bounded number of them waiting."""
    pool = Pool(size)
    waiting: deque[Future[R]] = deque()
    try:
        for item in items:
            waiting.append(pool.future(0, partial(work, item)))
            if len(waiting) >= 2 * size:
                yield pool.result(waiting.popleft())
        while waiting:
            yield pool.result(waiting.popleft())
    finally:
        pool.close()


def call_within(seconds: float, work: Callable[[], R]) -> R:
    """Give up on a call that does not return. Nothing can interrupt it, so it is left to its thread."""
    closed = getattr(_current, "closed", _exiting)
    if closed.is_set() or _exiting.is_set():
        raise CancelledError
    future: Future[R] = Future()

    def run() -> None:
        _settle(future, work)
        _calls.discard(threading.current_thread())

    thread = threading.Thread(target=run, name=_THREAD_NAME, daemon=True)
    _calls.add(thread)
    thread.start()
    if not _wait(future, seconds, closed):
        raise TimeoutError(f"no answer in {seconds:g} s")
    return future.result()


def pause(seconds: float) -> None:
    """Sleep, unless this thread's pool closes."""
    if getattr(_current, "closed", _exiting).wait(seconds):
        raise CancelledError


def _settle(future: Future[R], work: Callable[[], R]) -> None:
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)


def _wait(future: Future[R], seconds: float, closed: threading.Event) -> bool:
    deadline = time.monotonic() + seconds
    while not closed.is_set() and not _exiting.is_set():
        try:
            future.exception(max(0, min(_POLL_SECONDS, deadline - time.monotonic())))
        except TimeoutError:
            if time.monotonic() >= deadline:
                return False
        else:
            return True
    raise CancelledError


def _at_exit() -> None:
    """pyarrow's own exit hook, which runs after this one, waits for every S3 request to end."""
    _exiting.set()
    deadline = time.monotonic() + _EXIT_GRACE_SECONDS
    while _calls and time.monotonic() < deadline:
        time.sleep(0.01)
    if _calls and (finalize := getattr(pyarrow.fs, "ensure_s3_finalized", None)):
        atexit.unregister(finalize)


atexit.register(_at_exit)
