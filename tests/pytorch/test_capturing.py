"""`capture` as its user sees it: what it takes, what it gives, and that it changes nothing."""

import collections
import copy
import dataclasses
import threading

import numpy as np
import pytest

import onnxscope as ox
from onnxscope.pytorch.capturing import log_of
from onnxscope.values import LazyTensor
from tests.pytorch.support import assert_same, made_by, python, steps
from tests.support.requirements import ON_GPU, unavailable


def state(torch, module):
    """Return all that a hook or a wrapper could be left in."""
    attributes = [
        {
            name: copy.copy(value) if isinstance(value, dict) else value
            for name, value in own.items()
        }
        for own in map(vars, module.modules())
    ]
    return (
        attributes,
        torch.overrides._get_current_function_mode_stack(),
        [vars(kind)["__call__"] for kind in (torch.ScriptFunction, torch.ScriptMethod)],
        dict(torch.nn.modules.module._global_forward_hooks),
    )


@pytest.fixture
def network(nn):
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(inplace=True), nn.Linear(8, 3)).eval()


def test_pytorch_is_not_imported():
    code = """
import sys, onnxscope as ox
ox.Capture, ox.open_capture, ox.compare, ox.debug, ox.sweep
try:
    ox.capture(len, [])
except ox.InputError as error:
    print(error)
print("torch" in sys.modules)
"""
    assert python(code).splitlines() == [
        "capture takes a torch.nn.Module and its arguments, not builtin_function_or_method.",
        "False",
    ]


@pytest.mark.parametrize("limit", [0, -1, 1.5, "1 GB"])
def test_a_bad_memory_limit(network, x, limit):
    with pytest.raises(ox.InputError, match="memory_limit is a number of bytes above 0"):
        ox.capture(network, x, memory_limit=limit)


def test_values_by_module_path(torch, network, x):
    capture, hidden = ox.capture(network, x), network[0](x)
    expected = {"input": x, "0:input": x, "0": hidden, "1:input": hidden}
    expected |= {"1": hidden.relu(), "2:input": hidden.relu(), "2": network(x)}
    assert {*capture} == {*expected, "output"}
    for name, tensor in expected.items():
        assert_same(capture[name], tensor)
    assert_same(capture.outputs["output"], network(x))
    assert repr(capture).splitlines() == [
        "Capture of Sequential: 3 operations",
        "  input input: f32[2,4]",
        "  output output: f32[2,3]",
    ]
    with pytest.raises(ValueError, match="read-only"):
        capture["0"][0] = 1


def test_nothing_stays(torch, network, x):
    network[1].forward = torch.tanh
    network[0].register_forward_hook(lambda module, args, y: y * 2)
    before = state(torch, network)
    assert torch.equal(ox.capture(network, x).result, network(x))
    assert state(torch, network) == before


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_nothing_stays_when_the_module_raises(torch, nn, module_of, network, x, error):
    def forward(self, x):
        raise error("the user's own")

    module = nn.Sequential(network, module_of(forward))
    before = state(torch, module)
    with pytest.raises(error, match="the user's own"):
        ox.capture(module, x)
    assert state(torch, module) == before


def test_wrong_arguments_get_pytorchs_own_error(network, x):
    with pytest.raises(TypeError, match="unexpected keyword argument 'y'"):
        ox.capture(network, x, y=x)


def test_a_forward_that_the_call_sets_stays(torch, module_of, x):
    def forward(self, x):
        self.forward = torch.neg
        return x

    module = module_of(forward)
    ox.capture(module, x)
    assert torch.equal(module(x), -x)


def test_two_threads_capture_one_module(torch, module_of, x):
    """Were they let in together, the first would leave while the second is inside."""
    second_is_in, first_is_out, found = threading.Event(), threading.Event(), []

    def forward(self, x):
        if threading.current_thread() is second:
            second_is_in.set()
            first_is_out.wait(5)
        else:
            second.start()
            second_is_in.wait(0.1)
        return x + 1

    module = module_of(forward)
    second = threading.Thread(target=lambda: found.append(ox.capture(module, -x)))
    before, first = state(torch, module), ox.capture(module, x)
    first_is_out.set()
    second.join()
    assert_same(first["output"], x + 1)
    assert_same(found[0]["output"], -x + 1)
    assert state(torch, module) == before


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("mode", ["enable_grad", "no_grad", "inference_mode"])
@pytest.mark.parametrize("kind", ["attention", "layer", "encoder"])
def test_fused_paths_give_the_same_bits(torch, nn, module_of, kind, mode):
    x, padding = torch.randn(2, 9, 32), torch.arange(9) >= torch.tensor([[9], [5]])
    if kind == "attention":
        inner = nn.MultiheadAttention(32, 4, batch_first=True)
        module = module_of(lambda self, x: self.inner(x, x, x, padding)[0], inner=inner)
    else:
        inner = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
        inner = nn.TransformerEncoder(inner, 2) if kind == "encoder" else inner
        module = module_of(lambda self, x: self.inner(x, None, padding), inner=inner)
        if kind == "encoder":
            module = module_of(
                lambda self, x: self.inner(x, src_key_padding_mask=padding), inner=inner
            )
    with getattr(torch, mode)():
        capture, plain = ox.capture(module, x), module(x)
    assert torch.equal(capture.result, plain)
    assert_same(capture["inner.0" if kind == "attention" else "inner"], plain)
    note = (
        "Fused by PyTorch while gradients are off, and so captured only at the boundary: 'inner'."
    )
    assert capture.notes == ([] if mode == "enable_grad" else [note])


def test_training_draws_and_counts_as_a_plain_call_does(torch, nn, x):
    ours = nn.Sequential(nn.Linear(4, 2000), nn.BatchNorm1d(2000), nn.Dropout())
    theirs = copy.deepcopy(ours)
    torch.manual_seed(1)
    capture, our_next = ox.capture(ours, x), torch.rand(3)
    torch.manual_seed(1)
    assert_same(capture["output"], theirs(x))
    assert torch.equal(our_next, torch.rand(3))
    for name, tensor in theirs.state_dict().items():
        assert torch.equal(ours.state_dict()[name], tensor)


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_gradients_flow(torch, module_of, network, x, is_checkpointed):
    from torch.utils.checkpoint import checkpoint

    module = module_of(lambda self, x: checkpoint(self.f, x, use_reentrant=False), f=network)
    module, leaves = module if is_checkpointed else network, [x.requires_grad_()]
    leaves += network.parameters()
    capture = ox.capture(module, x)
    ours, theirs = (torch.autograd.grad(y.sum(), leaves) for y in (capture.result, module(x)))
    assert all(map(torch.equal, ours, theirs))
    assert (len(steps(capture)), capture.notes) == (3, [])


def test_the_memory_limit(torch, module_of):
    def forward(self, x):
        for _ in range(20):
            x = x + 1
        return x.T

    x = torch.zeros(100, 100)
    capture = ox.capture(module_of(forward), x, memory_limit=200_000)
    held = [value for value in log_of(capture).values if type(value) is not LazyTensor]
    assert 0 < sum(value.nbytes for value in held) <= 200_000
    for step, value in enumerate(made_by(capture, "add"), 1):
        assert_same(value, x + step)
    assert type(capture["output"]) is np.ndarray
    assert_same(capture["output"], x + 20)


Pair = collections.namedtuple("Pair", ["left", "right"])


@dataclasses.dataclass(slots=True)
class Batch:
    first: object
    rest: object
    label: str = "no tensor"


@pytest.mark.parametrize(
    ("pack", "names"),
    [
        (lambda a, b: (a, None, [b]), ["0", "2.0"]),
        (lambda a, b: {"a": a, "more": {3: b}}, ["a", "more.3"]),
        (Pair, ["left", "right"]),
        (lambda a, b: Batch(a, (b,)), ["first", "rest.0"]),
    ],
    ids=["tuple", "dict", "namedtuple", "dataclass"],
)
def test_containers(module_of, x, pack, names):
    inner = module_of(lambda self, given: pack(x + 1, x + 2))
    capture = ox.capture(module_of(lambda self, z: self.f(z), f=inner), pack(x, -x))
    outputs = [f"output.{name}" if name[0].isdigit() else name for name in names]
    assert ([*capture.inputs], [*capture.outputs]) == ([f"z.{name}" for name in names], outputs)
    for name, output, given, made in zip(names, outputs, (x, -x), (x + 1, x + 2), strict=True):
        assert_same(capture[f"z.{name}"], given)
        assert_same(capture[f"f:input.{name}"], given)
        assert_same(capture[f"f.{name}"], made)
        assert_same(capture.outputs[output], made)


def test_pytorchs_own_named_results(module_of, x):
    outputs = ox.capture(module_of(lambda self, x: x.max(1)), x).outputs
    assert_same(outputs["values"], x.max(1).values)
    assert_same(outputs["indices"], x.max(1).indices)


def test_keywords_are_in_the_order_of_the_signature(module_of, x):
    module = module_of(lambda self, a, module, scale=1, **more: a * scale + module - more["c"])
    capture = ox.capture(module, c=x + 1, scale=3, module=x + 2, a=x)
    assert [*capture.inputs] == ["a", "module", "c"]
    assert_same(capture["output"], x * 3 + (x + 2) - (x + 1))


def test_an_object_that_holds_itself(module_of, x):
    class State:
        pass

    given = State()
    given.tensor, given.me = x, given
    assert_same(ox.capture(module_of(lambda self, s: -s.tensor), given)["s.tensor"], x)


def test_hugging_face_outputs_and_caches(torch, transformers):
    config = transformers.LlamaConfig(
        vocab_size=20,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
    )
    model, ids = transformers.LlamaForCausalLM(config).eval(), torch.tensor([[3, 4, 5]])
    _, cache = model(ids).keys()  # Its name depends on the version of transformers.
    with torch.no_grad():
        ours, theirs = (model(ids)[cache] for _ in range(2))
        past = theirs.layers[1].keys.clone()
        options = {"input_ids": ids[:, :1], "output_hidden_states": True}
        plain = model(**options, **{cache: theirs})
        capture = ox.capture(model, **options, **{cache: ours})
    assert type(capture.result) is type(plain)
    assert_same(capture.outputs["logits"], plain.logits)
    assert_same(capture.outputs["hidden_states.1"], plain.hidden_states[1])
    assert_same(capture["model.layers.0"], plain.hidden_states[1])
    assert_same(capture.inputs[f"{cache}.layers.1.keys"], past)
    assert_same(capture.outputs[f"{cache}.layers.1.keys"], theirs.layers[1].keys)
    assert {each.line.file for each in steps(capture)} >= {"modeling_llama.py", "cache_utils.py"}
    assert capture.notes == []


def test_a_module_that_is_called_twice(nn, module_of, x):
    f = nn.Linear(4, 4)
    capture = ox.capture(module_of(lambda self, x: self.f(self.f(x).sin()), f=f), x)
    assert_same(capture["f"], f(x))
    assert_same(capture["f#2:input"], f(x).sin())
    assert_same(capture["f#2"], f(f(x).sin()))


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
@pytest.mark.parametrize("is_autocast", [False, True])
def test_half_precision(torch, network, x, name, is_autocast):
    dtype = getattr(torch, name)
    network, x = (network, x) if is_autocast else (network.to(dtype), x.to(dtype))
    with torch.autocast("cpu", dtype, enabled=is_autocast):
        capture, hidden, plain = ox.capture(network, x), network[0](x), network(x)
    assert capture["output"].dtype.name == name
    assert_same(capture["input"], x)
    assert_same(capture["0"], hidden)
    assert_same(capture["output"], plain)


def test_a_device_whose_memory_cannot_be_read(torch, nn):
    module, x = nn.Linear(100, 100, device="meta").eval(), torch.empty(2, 100, device="meta")
    capture = ox.capture(module, x)
    assert (capture.result.shape, capture.result.device) == (x.shape, x.device)
    assert ([each.name for each in steps(capture)], [*capture]) == (["linear"], [])
    assert "Capture of Linear" in repr(capture)


@pytest.mark.cuda
@pytest.mark.skipif(not ON_GPU, reason="PyTorch's CUDA cannot be emulated. Set ONNXSCOPE_GPU=1")
@pytest.mark.parametrize("is_autocast", [False, True])
def test_tensors_on_a_gpu(torch, nn, is_autocast):
    if not torch.cuda.is_available():
        unavailable("this build of PyTorch has no CUDA")
    module = nn.Sequential(nn.Linear(100, 100), nn.ReLU(inplace=True)).cuda().eval()
    x = torch.randn(8, 100, device="cuda")
    with torch.autocast("cuda", enabled=is_autocast):
        capture, hidden = ox.capture(module, x, memory_limit=5000), module[0](x)
    assert capture.result.is_cuda
    assert_same(capture["0"], hidden)
    assert_same(capture["output"], hidden.relu())


def test_training_mode_is_pointed_out(nn, network, x):
    advice = " is in training mode. Exports are made in evaluation mode: call eval() first."
    assert ox.capture(network, x).notes == []
    network[0].unused = nn.Dropout()
    network[1].train()
    assert ox.capture(network, x).notes == [f"A part of the module, '1',{advice}"]
    assert f"\nThe module{advice}\n" in repr(ox.capture(network.train(), x))
