"""The loader's threads.

`ThreadPoolExecutor` would finish its queue before the process may exit, and knows no dependencies.
"""

import heapq
import threading
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar, cast

_Result = TypeVar("_Result")


class Task(Generic[_Result]):
    """Work that runs once all the tasks before it have. It fails if any of them does."""

    def __init__(self, number: int, work: Callable[[], _Result]) -> None:
        self.number = number
        self.work: Callable[[], _Result] | None = work
        self.waits_for = 0
        self.followers: list[Task[Any]] = []
        self.value: _Result | None = None
        self.error: BaseException | None = None
        self.done = threading.Event()

    def result(self) -> _Result:
        self.done.wait()
        if self.error is not None:
            raise self.error
        return cast(_Result, self.value)

    def take(self) -> _Result:
        """The result, which the task then no longer keeps alive."""
        value, self.value = self.result(), None
        return value


class Workers:
    """Runs the oldest task that is ready, so that the window needed next is finished first."""

    def __init__(self, threads: int) -> None:
        self.count = threads
        self._changed = threading.Condition()
        self._ready: list[tuple[int, Task[Any]]] = []
        self._submitted = 0
        self._closed = False
        self._threads = [
            threading.Thread(target=self._run, name="gpu-loader", daemon=True) for _ in range(threads)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, work: Callable[[], _Result], after: Iterable[Task[Any] | None] = ()) -> Task[_Result]:
        with self._changed:
            self._submitted += 1
            task = Task(self._submitted, work)
            for earlier in filter(None, after):
                if earlier.done.is_set():
                    task.error = task.error or earlier.error
                else:
                    earlier.followers.append(task)
                    task.waits_for += 1
            if not task.waits_for:
                self._make_ready(task)
        return task

    def close(self) -> None:
        """Drop what has not started, and wait for what has: a thread killed in pyarrow aborts Python."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join()
        # Tasks and their followers refer to each other, and would keep their windows until a collection.
        unfinished = [task for _, task in self._ready]
        self._ready = []
        while unfinished:
            task = unfinished.pop()
            unfinished.extend(task.followers)
            task.work, task.followers = None, []
            task.error = InterruptedError("the loader was closed")
            task.done.set()

    def _make_ready(self, task: Task[Any]) -> None:
        heapq.heappush(self._ready, (task.number, task))
        self._changed.notify()

    def _run(self) -> None:
        while self._run_one():
            pass

    def _run_one(self) -> bool:
        with self._changed:
            while not self._ready and not self._closed:
                self._changed.wait()
            if self._closed:
                return False
            _, task = heapq.heappop(self._ready)
        try:
            if task.error is None and task.work is not None:
                task.value = task.work()
        except BaseException as error:
            task.error = error
        task.work = None
        with self._changed:
            task.done.set()
            for follower in task.followers:
                follower.error = follower.error or task.error
                follower.waits_for -= 1
                if not follower.waits_for:
                    self._make_ready(follower)
            task.followers = []
        return True
