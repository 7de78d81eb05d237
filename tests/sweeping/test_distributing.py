import json
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import dask
import numpy as np
import onnx
import pytest
from distributed import Client, LocalCluster

import onnxscope as ox
from onnxscope.cli import main
from onnxscope.sweeping import distributing
from tests.support.models import chain, counting_up
from tests.sweeping.support import FailsWhenRedone, deadly_root, samples


def processes():
    return ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    # Else Dask retires a worker that is slow to come back, and calls a dead one for 30 seconds.
    patience = {"deploy.lost-worker-timeout": "1h", "comm.timeouts.connect": "5s"}
    with (
        dask.config.set({f"distributed.{key}": value for key, value in patience.items()}),
        LocalCluster(n_workers=2, processes=True, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(params=["threads", "processes", "dask"])
def executor(request):
    if request.param == "dask":
        yield request.getfixturevalue("client").get_executor()
    else:
        with ThreadPoolExecutor(3) if request.param == "threads" else processes() as pool:
            yield pool


def test_an_executor_gives_what_this_process_does(executor):
    inputs = [*samples(40), {"z": 1}]
    here, there = (
        ox.sweep(chain(), iter(inputs), candidate="float16", executor=e) for e in (None, executor)
    )
    assert there.to_json() == here.to_json()
    assert (there.worst[0].index, len(there.failures)) == (7, 1)
    with pytest.raises(ox.DeviceError, match="Unknown device 'tpu'"):
        ox.sweep(chain(), inputs, candidate="tpu", executor=executor)


def test_few_samples_are_in_hand_the_model_is_sent_once_and_only_summaries_come_back():
    sent, returned, read, ahead = [], [], [], []

    class Watched(ThreadPoolExecutor):
        def submit(self, task, *arguments):
            sent.append(len(arguments) == 3)
            return super().submit(lambda: returned.append(r := task(*arguments)) or r)

    def loader():
        for _ in range(150):
            ahead.append(len(read) - len(returned))
            read.append(None)
            yield [np.zeros(2**14, np.float32)]

    with Watched(2) as pool:
        assert ox.sweep(counting_up(2), loader(), candidate="float64", executor=pool).ok
    assert (sum(sent), distributing._prepared) == (1, {})
    assert max(ahead) <= 64
    assert max(len(pickle.dumps(summary)) for summary in returned) < 1000


def test_a_process_that_dies_loses_no_finished_result():
    candidate = {"new_ops": {"Sqrt": deadly_root}}
    with processes() as pool, pytest.warns(RuntimeWarning, match="takes no more work"):
        result = ox.sweep(chain(), samples(500), candidate=candidate, executor=pool)
    assert result.samples[0].ok
    assert "BrokenProcessPool" in result.samples[5].failure


def test_dask_goes_on_after_a_worker_dies(client):
    candidate = {"new_ops": {"Sqrt": deadly_root}}
    result = ox.sweep(chain(), samples(), candidate=candidate, executor=client.get_executor())
    assert len(result.samples) == 12
    assert "KilledWorker" in result.samples[5].failure
    assert all(sample.ok or "KilledWorker" in sample.failure for sample in result.samples)


def test_a_result_that_dask_loses_and_cannot_make_again_is_a_failure(client, tmp_path):
    pool = distributing.Pool(client.get_executor(), FailsWhenRedone())
    ((_, _, future),) = pool.map(enumerate([tmp_path / "mark"]))
    assert isinstance(future.exception(), FileExistsError)


@pytest.mark.parametrize("where", ["", "--workers 2", "--scheduler"])
def test_the_command(where, client, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(chain(), "model.onnx")
    for index, inputs in enumerate(samples()):
        np.savez(f"{index}.npz", **inputs)
    how = [where, client.scheduler.address] if where == "--scheduler" else where.split()
    assert main(["sweep", "model.onnx", ".", "-c", "float16", "--json", *how]) == 1
    found = json.loads(capsys.readouterr().out)["samples"]
    assert [(s["name"], s["culprit"]) for s in found if not s["ok"]] == [("7.npz", "head/double")]
    assert main(["sweep", "model.onnx", "1.npz", "2.npz", "-c", "ort"]) == 0
    assert main(["sweep", "model.onnx", "a.npz", "b.npz", "-c", "ort"]) == 2
