"""Hand tasks to an executor a few at a time, so that a data set never has to fit in memory."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, InvalidStateError, wait
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, TypeAlias, TypeVar

from onnxscope.errors import InputError, OnnxScopeError
from onnxscope.text import printable

Work: TypeAlias = Callable[[Any], Any]
"""From a task to its result, which is never None."""
_Task = TypeVar("_Task")
_MOST_PENDING, _JOBS_KEPT = 64, 2


class Preparation(Protocol):
    """What all tasks of a job share. It is pickled once for each process that does any."""

    @property
    def key(self) -> str: ...

    def __call__(self) -> Work: ...


def checked_executor(executor: Any) -> Executor | None:
    if executor is not None and not isinstance(executor, Executor):
        raise InputError(
            f"executor is one of concurrent.futures, not {type(executor).__name__}. "
            "For Dask, pass client.get_executor()."
        )
    return executor


class Pool:
    """An executor whose workers prepare a job once. Threads use `work`, if it is given."""

    def __init__(self, executor: Executor, job: Preparation, work: Work | None = None) -> None:
        is_dask = type(executor).__module__.startswith("distributed.")
        self._submit = partial(_submit_to_dask, executor) if is_dask else executor.submit
        self._job = job
        self._room = 1  # With more, every first task would ask for its own copy of the model.
        if work:
            with _lock:
                _prepared[job.key] = work

    def map(
        self, tasks: Iterator[tuple[int, _Task]]
    ) -> Generator[tuple[int, _Task, Future[Any]], None, None]:
        """Yield each numbered task when it is done.

        If the executor breaks, the tasks in hand are still given, and then its error is raised.
        """
        pending: dict[Future[Any], tuple[int, _Task]] = {}
        broken = None

        def submit(number: int, task: _Task, *job: Preparation) -> None:
            nonlocal broken
            try:
                future = self._submit(_do, self._job.key, task, *job)
            except Exception as error:  # Each executor has its own.
                broken, future = error, Future()
                future.set_exception(error)
            pending[future] = number, task

        try:
            while True:
                while len(pending) < self._room and not broken and (new := next(tasks, None)):
                    submit(*new)
                if not pending:
                    break
                for future in wait(pending, return_when=FIRST_COMPLETED).done:
                    number, task = pending.pop(future)
                    if not (future.cancelled() or future.exception()) and future.result() is None:
                        submit(number, task, self._job)
                    else:
                        self._room = min(self._room + 1, _MOST_PENDING)
                        yield number, task, future
        finally:
            for future in pending:
                future.cancel()
        if broken:
            raise OnnxScopeError(f"The executor takes no more work: {printable(repr(broken))}.")

    def close(self) -> None:
        """Forget what threads have prepared in this process."""
        with _lock:
            _prepared.pop(self._job.key, None)


def _submit_to_dask(executor: Any, *call: Any) -> Future[Any]:
    """Its own futures never end if a result dies with its worker, and the task then fails."""
    theirs = executor._client.submit(*call, **executor._kwargs)
    ours: Future[Any] = Future()

    def pass_on(_: Any) -> None:
        with suppress(InvalidStateError):  # Ours was cancelled meanwhile.
            try:
                ours.set_result(theirs.result())
            except BaseException as error:
                ours.set_exception(error)

    ours.add_done_callback(lambda _: theirs.cancel() if ours.cancelled() else theirs.release())
    theirs.add_done_callback(pass_on)
    return ours


_prepared: OrderedDict[str, Work] = OrderedDict()
_lock = threading.Lock()


def _do(key: str, task: Any, job: Preparation | None = None) -> Any:
    """An executor's task. A model is large, so it is sent only after None has asked for it."""
    with _lock:
        if key not in _prepared:
            if job is None:
                return None
            _prepared[key] = job()
            if len(_prepared) > _JOBS_KEPT:
                _prepared.popitem(last=False)
        work = _prepared[key]
    return work(task)
