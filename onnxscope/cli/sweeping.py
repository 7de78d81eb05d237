"""`onnxscope sweep`, and the samples and workers that `repair` shares."""

from __future__ import annotations

import multiprocessing
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from onnxscope.cli.output import FINDING, FINE, say
from onnxscope.cli.settings import configured
from onnxscope.errors import InputError
from onnxscope.sweeping.result import sweep


def sweep_files(
    model: Path,
    samples: Sequence[Path],
    candidate: str,
    baseline: str | None,
    settings: Mapping[str, Any],
    workers: int | None,
    scheduler: str | None,
    as_json: bool,
    **options: Any,
) -> int:
    sides = configured([candidate, baseline or "cpu"], settings)
    options["candidate"], options["baseline"] = sides
    with executor_for(workers, scheduler) as executor:
        result = sweep(model, folder_or_files(samples), executor=executor, **options)
    if all(sample.failure and not sample.culprit for sample in result.samples):
        raise InputError(f"No sample could be used. {result.failures[0].failure}")
    say(result.to_json() if as_json else result)
    return FINE if result.ok else FINDING


def folder_or_files(samples: Sequence[Path]) -> Any:
    return samples[0] if len(samples) == 1 and not samples[0].is_file() else samples


@contextmanager
def executor_for(workers: int | None, scheduler: str | None) -> Iterator[Executor | None]:
    if workers and scheduler:
        raise InputError("--workers starts processes here, and --scheduler uses a cluster's.")
    if scheduler:
        with _client(scheduler) as client:
            yield client.get_executor()
    elif workers:  # A forked process inherits neither a GPU nor the threads of BLAS.
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
            yield pool
    else:
        yield None


def _client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("--scheduler needs Dask, which the extra dask brings.") from error
    try:
        return Client(address)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach Dask's scheduler at {address!r}: {error}.") from error
