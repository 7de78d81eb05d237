"""Hand samples to workers a few at a time, so that a data set never has to fit in memory."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, wait

from onnxscope.errors import OnnxScopeError
from onnxscope.runtime.feeds import Inputs
from onnxscope.sweeping.job import Job, Programs
from onnxscope.sweeping.worker import Summary, Worker, forget, summarise
from onnxscope.text import printable

Sample = tuple[int, Inputs]
Results = Generator[tuple[int, Inputs, Summary], None, None]

_MOST_PENDING = 64


def in_process(job: Job, programs: Programs, samples: Iterator[Sample]) -> Results:
    worker = Worker(job, programs)
    for index, inputs in samples:
        yield index, inputs, worker.summary(inputs)


def in_executor(
    job: Job, programs: Programs, samples: Iterator[Sample], executor: Executor
) -> Results:
    """If the executor breaks, the samples in hand are still given, and then its error is raised."""
    pending: dict[Future[Summary | None], Sample] = {}
    # It starts with one, or every first task would ask for its own copy of the model.
    room, broken = 1, None

    def submit(index: int, inputs: Inputs, *model: Job) -> None:
        nonlocal broken
        try:
            future = executor.submit(summarise, job.key, inputs, *model)
        except Exception as error:  # Each executor has its own.
            broken, future = error, Future()
            future.set_exception(error)
        pending[future] = index, inputs

    try:
        while True:
            while len(pending) < room and not broken and (sample := next(samples, None)):
                submit(*sample)
            if not pending:
                break
            for future in wait(pending, return_when=FIRST_COMPLETED).done:
                index, inputs = pending.pop(future)
                if (summary := _outcome(future)) is None:
                    submit(index, inputs, job)
                else:
                    for source in (*programs.candidate.sources, *programs.baseline.sources):
                        source.check()  # Each worker loads the files itself, in its own time.
                    room = min(room + 1, _MOST_PENDING)
                    yield index, inputs, summary
    finally:
        for future in pending:
            future.cancel()
        forget(job.key)  # Threads prepare it in this process.
    if broken:
        raise OnnxScopeError(f"The executor takes no more work: {printable(repr(broken))}.")


def _outcome(future: Future[Summary | None]) -> Summary | None:
    try:
        return future.result()
    except OnnxScopeError:
        raise  # A worker cannot prepare the models, so no sample would get through.
    except (CancelledError, Exception) as error:
        return Summary(f"Its task was lost: {printable(repr(error))}.")
