"""Disks and folders as users have them."""

import resource
from contextlib import contextmanager

import onnx

from tests.support.models import normal, weighted


@contextmanager
def full_disk(room):
    """Let no file grow beyond so many bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def exported(folder, seed=0, location="m.data"):
    """Write m.onnx, whose weight "w" is normal(256, 256, seed=seed), and lies in m.data."""
    text = "g (float[2, 256] x) => (float[2, 256] y) { y = MatMul(x, w) }"
    model = weighted(text, w=(weight := normal(256, 256, seed=seed)))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    folder.mkdir(parents=True, exist_ok=True)
    weight.tofile(folder / "m.data")
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


def in_hub_cache(hub, shared=("m.onnx", "m.data"), location="m.data"):
    """Return an `exported` model in Hugging Face's cache, with these files in the shared blobs."""
    repository = hub / "models--org--m"
    model = exported(repository / "snapshots/abc/onnx", location=location)
    (repository / "blobs").mkdir()
    for name, digest in (("m.onnx", "1a" * 32), ("m.data", "2b" * 32)):
        blob = model.with_name(name).rename(repository / "blobs" / digest)
        model.with_name(name).symlink_to(f"../../../blobs/{digest}")
        if name in shared:
            (hub / "blobs" / digest[:2]).mkdir(parents=True)
            blob.rename(hub / "blobs" / digest[:2] / digest)
            blob.symlink_to(f"../../blobs/{digest[:2]}/{digest}")
    return model
