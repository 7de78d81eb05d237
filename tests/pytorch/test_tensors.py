"""Each tensor is kept as it was made, whatever is written to its memory later."""

import numpy as np
import pytest

import onnxscope as ox
from onnxscope.pytorch.capturing import log_of
from onnxscope.pytorch.log import UNSEEN, probes
from tests.pytorch.support import assert_same, made_by, steps

WRITES = {
    "method": lambda torch, y: y.mul_(3),
    "operator": lambda torch, y: y.__imul__(3),
    "item": lambda torch, y: y.__setitem__((0, 1), 7),
    "view": lambda torch, y: y[:, 1].zero_(),
    "data": lambda torch, y: y.data.add_(1),
    "out": lambda torch, y: torch.ones(2, 4, out=y),
    "flag": lambda torch, y: torch.nn.functional.relu(y, inplace=True),
    "overload": lambda torch, y: torch.ops.aten.add_.Scalar(y, 1),
    "numpy": lambda torch, y: y.numpy().fill(5),
    "transposed": lambda torch, y: y.t_(),
    "resized": lambda torch, y: y.resize_(50).fill_(1),
}


def weights_of(capture):
    return {each.name: each for each in log_of(capture).weights.values()}


@pytest.mark.parametrize("mode", ["no_grad", "inference_mode"])
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_in_place(torch, module_of, x, write, mode):
    def forward(self, x):
        y = x.sin()
        write(torch, y)
        return y

    with getattr(torch, mode)():
        capture, plain = ox.capture(module_of(forward), x), forward(None, x)
    log = log_of(capture)
    assert_same(*made_by(capture, "sin"), x.sin())
    assert_same(capture["output"], plain)
    assert log.makers[log.outputs["output"]].name != "sin"
    assert log.inputs["x"] in log.upstream(log.outputs.values())


def test_writes_to_an_input_and_after_the_call(nn, x):
    before, capture = x.clone(), ox.capture(nn.ReLU(inplace=True), x)
    capture.result.fill_(9)
    assert_same(capture["input"], before)
    assert_same(capture["output"], before.relu())


def test_an_earlier_view_sees_a_write(module_of, x):
    def forward(self, x):
        y = x.clone()
        row = y[0]
        y.mul_(2)
        return row + 1

    capture = ox.capture(module_of(forward), x)
    log = log_of(capture)
    (row,) = steps(capture)[-1].operands
    assert_same(*made_by(capture, "__getitem__"), x[0])
    assert_same(log.values[row], x[0] * 2)
    assert log.makers[row].name == "mul_"


def test_a_tensor_whose_data_is_set(module_of, x):
    def forward(self, x):
        y = x.sin()
        y.data = x.cos()[0]
        return y

    assert_same(ox.capture(module_of(forward), x)["output"], x.cos()[0])


def test_memory_that_is_not_the_hosts(torch, module_of, x, monkeypatch):
    """With no GPU at hand, every tensor says that it is elsewhere, and so goes the same way."""
    expected = x.bfloat16().T[1:]
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    monkeypatch.setattr("ctypes.memmove", None)
    capture = ox.capture(module_of(lambda self, x: x.bfloat16().T[1:]), x)
    assert_same(capture["x"], x)
    assert_same(capture["output"], expected)


def test_a_write_that_no_mode_hears_of(torch, module_of, x):
    """An extension in C++ writes so."""

    def forward(self, x):
        y = x.clone()
        with torch._C.DisableTorchFunction():
            y.mul_(2)
        return y

    capture = ox.capture(module_of(forward), x)
    assert [each.name for each in steps(capture)] == ["clone", UNSEEN]
    assert_same(capture["output"], x * 2)


def test_a_new_view_of_what_numpy_has_written_to(module_of, x):
    def forward(self, x):
        y = x.clone()
        y.numpy()[1] = 5
        return y[1]

    assert ox.capture(module_of(forward), x)["output"].tolist() == [5] * 4


def test_reading_what_numpy_has_takes_none_of_the_memory_limit(torch, module_of):
    def forward(self, x):
        x.numpy()
        return x + sum(len(x) for _ in range(50))

    capture = ox.capture(module_of(forward), torch.ones(1000), memory_limit=20_000)
    assert [type(value) for value in log_of(capture).values] == [np.ndarray] * 2


def test_freed_memory_is_not_taken_for_the_tensor_that_had_it(module_of, x):
    def forward(self, x):
        for step in range(50):
            x + step
        return x

    values = made_by(ox.capture(module_of(forward), x), "add")
    for value, step in zip(values, range(50), strict=True):
        assert_same(value, x + step)


KINDS = {
    "scalar": lambda torch, x: x.sum(),
    "empty": lambda torch, x: x[2:],
    "bool": lambda torch, x: x > 0,
    "int8": lambda torch, x: x.to(torch.int8),
    "float8": lambda torch, x: x.to(torch.float8_e4m3fn),
    "complex": lambda torch, x: torch.fft.fft(x),
    "conjugate": lambda torch, x: torch.fft.fft(x).conj(),
    "expanded": lambda torch, x: x[:1].expand(3, 5, 4),
    "strided": lambda torch, x: x[1:, ::2],
    "reinterpreted": lambda torch, x: x.view(torch.int16),
    "sparse": lambda torch, x: x.relu().to_sparse(),
}


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
def test_kinds_of_tensors(torch, module_of, x, make):
    capture = ox.capture(module_of(lambda self, x: make(torch, x)), x)
    assert_same(capture["output"], make(torch, x).to_dense().resolve_conj())


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_a_quantized_tensor_is_kept_as_floats(torch, module_of, x):
    module = module_of(lambda self, x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8))
    assert_same(ox.capture(module, x)["output"], module(x).dequantize())


def test_a_subclass_hears_only_of_the_modules_operations(torch, module_of, x):
    class Counted(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            heard.append(func.__name__)
            return super().__torch_function__(func, types, args, kwargs)

    heard = []
    capture = ox.capture(module_of(lambda self, x: x.sin()), x.as_subclass(Counted))
    assert (heard, type(capture.result)) == (["sin"], Counted)
    assert_same(capture["output"], x.sin())


def test_views_share_a_copy_and_a_small_slice_does_not_keep_its_base(torch, module_of):
    data = torch.randn(1000, 8)
    capture = ox.capture(module_of(lambda self, x: x.T), data[:2])
    assert np.shares_memory(*ox.capture(module_of(lambda self, x: x.T), data).values())
    assert_same(capture["output"], data[:2].T)
    assert capture["x"].base.nbytes == data[:2].nbytes


def test_weights_are_named_as_in_the_state_dict(torch, nn):
    module = nn.Sequential(nn.Linear(100, 100), nn.BatchNorm1d(100), nn.Linear(100, 100)).eval()
    module[2].weight = module[0].weight
    with torch.autocast("cpu"):
        weights = weights_of(ox.capture(module, torch.ones(2, 100)))
    assert {*weights} == {*module.state_dict()} - {"1.num_batches_tracked", "2.weight"}
    assert_same(weights["0.bias"].fingerprint, module[0].bias)
    products = module[0].weight.double() @ torch.tensor(probes(100, 2)).double().T
    np.testing.assert_allclose(weights["0.weight"].fingerprint, products.detach(), atol=1e-6)


@pytest.mark.parametrize("name", ["float32", "float64", "float16", "bfloat16"])
def test_the_fingerprint_of_a_filter(torch, nn, name):
    module = nn.Conv1d(30, 50, 3, dtype=getattr(torch, name))
    weight = weights_of(ox.capture(module, module.weight.new_ones(30, 3)))["weight"]
    products = module.weight.detach().flatten(1).double().numpy() @ probes(90, 3).T
    gap = np.linalg.norm(weight.fingerprint.astype(float) - products)
    assert weight.shape == (50, 30, 3)
    assert gap <= weight.tolerance * np.linalg.norm(products)


def test_weights_that_lie_in_one_block(torch, nn, module_of, x):
    a, b = map(nn.Parameter, torch.randn(8).split(4))
    capture = ox.capture(module_of(lambda self, x: x * self.b[1:2] + self.a, a=a, b=b), x)
    assert [*weights_of(capture)] == ["b", "a"]
    assert_same(weights_of(capture)["b"].fingerprint, b)


@pytest.mark.parametrize("kind", ["float8", "sparse"])
def test_a_large_weight_of_an_unusual_kind(torch, nn, module_of, kind):
    table = torch.randn(100, 100)
    table = nn.Buffer(table.to_sparse() if kind == "sparse" else table.to(torch.float8_e4m3fn))
    module = module_of(lambda self: self.table.float().to_dense() + 1, table=table)
    capture = ox.capture(module)
    assert_same(capture["output"], module())
    assert weights_of(capture)["table"].fingerprint is not None


def test_a_weight_as_an_input_or_an_output(torch, nn, module_of):
    w = nn.Parameter(torch.randn(3, 4))
    capture = ox.capture(module_of(lambda self, x: self.w.T, w=w), w)
    assert_same(capture.inputs["x"], w)
    assert_same(capture.outputs["output"], w.T)


def test_a_buffer_that_the_call_writes_to(torch, nn, module_of, x):
    module = module_of(lambda self, x: self.total.add_(x) * 2, total=nn.Buffer(torch.ones(2, 4)))
    capture = ox.capture(module, x)
    assert_same(weights_of(capture)["total"].fingerprint, torch.ones(2, 4))
    assert_same(*made_by(capture, "add_"), x + 1)
