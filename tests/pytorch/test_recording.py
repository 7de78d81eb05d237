"""The log of a call: its operations and their modules, and the parts that cannot be seen into."""

import warnings

import pytest

import onnxscope as ox
from onnxscope.pytorch.capturing import log_of
from onnxscope.pytorch.log import UNSEEN
from tests.pytorch.support import assert_same, made_by, steps

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")


def lineage(capture):
    """Return the names of the operations that the outputs come from."""
    log = log_of(capture)
    needed = log.upstream(log.outputs.values())
    return [each.name for each in log.operations if needed.intersection(each.results)]


def test_operations_between_modules(nn, module_of, x):
    def forward(self, x):
        y = self.block(x * 2)
        return y.T + 0.5

    block = module_of(lambda self, x: self.parts[0](x).sin(), parts=nn.ModuleList([nn.Tanh()]))
    capture = ox.capture(module_of(forward, block=block), x)
    assert [(each.name, each.module, each.numbers) for each in steps(capture)] == [
        ("mul", "", (2,)),
        ("tanh", "block.parts.0", ()),
        ("sin", "block", ()),
        ("T", "", ()),
        ("add", "", (0.5,)),
    ]
    assert lineage(capture) == ["mul", "tanh", "sin", "T", "add"]
    assert_same(*made_by(capture, "T"), (x * 2).tanh().sin().T)


def test_what_goes_into_python_is_logged(module_of, x):
    def forward(self, x):
        return x * x[0, 0].item() if x.shape[1] > 3 else x

    reads = [
        (each.name, each.numbers)
        for each in log_of(ox.capture(module_of(forward), x)).operations
        if not each.results
    ]
    assert reads == [("shape", (2, 4)), ("item", (x[0, 0].item(),))]


def test_an_error_that_the_module_catches(nn, module_of, x):
    def forward(self, x):
        try:
            return self.wrong(x)
        except RuntimeError:
            return x.cos()

    (step,) = steps(ox.capture(module_of(forward, wrong=nn.Linear(3, 3)), x))
    assert (step.name, step.module) == ("cos", "")


def test_a_tensor_from_nowhere(torch, module_of, x):
    offset = torch.arange(4.0)
    capture = ox.capture(module_of(lambda self, x: x + offset), x)
    assert lineage(capture) == [UNSEEN, "add"]
    assert_same(*made_by(capture, UNSEEN), offset)


@pytest.mark.parametrize("how", ["script", "trace", "compile", "method", "forward"])
@pytest.mark.parametrize("is_whole", [False, True])
def test_a_closed_module(torch, nn, module_of, x, how, is_whole):
    part = nn.Sequential(nn.Linear(4, 4), nn.Tanh()).eval()
    expected = part(x)
    if how == "method":
        part.compile(backend="eager")
    elif how == "forward":
        part.forward = torch.compile(part.forward, backend="eager")
    elif how == "compile":
        part = torch.compile(part, backend="eager")
    else:
        part = torch.jit.script(part) if how == "script" else torch.jit.trace(part, x)
    module = part.eval() if is_whole else module_of(lambda self, x: self.part(x).cos(), part=part)
    capture, kind = ox.capture(module, x), type(part).__name__
    why = "Scripted" if how in ("script", "trace") else "Compiled"
    name = kind if is_whole else "part"
    assert capture.notes == [f"{why}, and so captured only at the boundary: {name!r}."]
    assert lineage(capture) == ([kind] if is_whole else [kind, "cos"])
    assert_same(capture["output" if is_whole else "part"], expected)
    assert [*capture.inputs] == ["input" if is_whole else "x"]
    assert {each.name for each in log_of(capture).weights.values()} == {*module.state_dict()}
    assert torch.equal(module(x), capture.result)


def test_a_scripted_function(torch, module_of, x):
    @torch.jit.script
    def doubled(y):
        return y.mul_(2) + 1

    def forward(self, x):
        y = x.sin()
        return doubled(y) - y

    capture = ox.capture(module_of(forward), x)
    assert capture.notes == ["Scripted, and so captured only at the boundary: 'doubled'."]
    assert lineage(capture) == ["sin", "doubled", "sub"]
    for value, tensor in zip(made_by(capture, "doubled"), (0, 1), strict=True):
        assert_same(value, x.sin() * 2 + tensor)
    assert steps(capture)[1].line.text == "return doubled(y) - y"


def test_a_compiled_function_that_calls_a_submodule(torch, nn, module_of, x):
    @torch.compile(backend="eager", fullgraph=True)
    def inner(self, x):
        return self.f(x).cos()

    module = module_of(lambda self, x: inner(self, x + 1), f=nn.Linear(4, 4))
    for _ in range(torch._dynamo.config.recompile_limit + 1):  # Beyond it, `fullgraph` fails.
        capture = ox.capture(module, x)
        assert lineage(capture) == [each.name for each in steps(capture)]
        assert lineage(capture) == ["add", "linear", "cos"]
    assert_same(capture["output"], module.f(x + 1).cos())
    assert capture.notes == [
        "A compiled function, whose lines and fused steps cannot be told apart: "
        f"'test_recording.py:{inner.__wrapped__.__code__.co_firstlineno}'."
    ]


def test_compiled_code_that_writes_unseen(torch, module_of, x):
    """The default backend's kernels do, but they take too long to build here."""
    from functorch.compile import make_boxed_func
    from torch._dynamo.backends.common import aot_autograd

    def compiler(graph, _):
        def run(*args):
            (y,) = graph(*args)
            with torch._C.DisableTorchFunction():
                y.numpy()[:] *= 2
            return (y,)

        run.__code__ = run.__code__.replace(co_filename="<eval_with_key>.kernel")
        return make_boxed_func(run)

    inner = torch.compile(lambda x: x.sin(), backend=aot_autograd(fw_compiler=compiler))
    capture = ox.capture(module_of(lambda self, x: inner(x)), x)
    assert_same(capture["output"], x.sin() * 2)
    assert steps(capture)[0].line.file == "test_recording.py"
    assert capture.notes[0].startswith("A compiled function")


def test_a_compiled_function_with_a_break(torch, nn, module_of, x):
    @torch.compile(backend="eager")
    def inner(self, x):
        y = x.sin()
        return self.f(y) if y.sum() > -100 else y

    module = module_of(lambda self, x: inner(self, x) + 1, f=nn.Linear(4, 4))
    capture = ox.capture(module, x)
    assert_same(capture["output"], module.f(x.sin()) + 1)
    assert lineage(capture) == ["sin", "linear", "add"]


def test_a_module_that_is_kept_from_the_compiler_is_open(torch, module_of, x):
    module = module_of(torch.compiler.disable(lambda self, x: x.sin().cos()))
    capture = ox.capture(module, x)
    assert (lineage(capture), capture.notes) == (["sin", "cos"], [])


def test_the_modules_own_mode_reaches_a_closed_part(torch, nn, module_of, x):
    class Shy(nn.MultiheadAttention):
        def forward(self):
            return torch.ones(2)

    class Doubling(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            heard.append(func.__name__)
            return func(*args, **kwargs or {}) * 2

    def forward(self):
        with Doubling():
            return self.shy()

    heard = []
    with torch.no_grad():
        capture = ox.capture(module_of(forward, shy=Shy(4, 1)))
    assert_same(capture["output"], torch.full([2], 2.0))
    assert heard == ["ones"]


def test_data_parallel_over_several_gpus_is_left_alone(torch, nn, x):
    class Spread(nn.DataParallel):
        def forward(self, x):
            assert "forward" not in vars(self.module._replicate_for_data_parallel())
            return self.module(x)

    module = Spread(nn.Tanh()).eval()
    module.device_ids = [0, 1]
    assert ox.capture(module, x).notes == [
        "Spread over several GPUs, and so captured only at the boundary: 'Spread'."
    ]


def test_vmap_and_grad(torch, nn, module_of, x):
    def forward(self, x):
        return torch.vmap(self.f)(x) + torch.func.grad(lambda x: self.f(x).sum())(x)

    module = module_of(forward, f=nn.Linear(4, 4))
    assert_same(ox.capture(module, x)["output"], module(x))


def test_a_lazy_module(nn, x):
    module = nn.LazyLinear(3)
    assert_same(ox.capture(module, x)["output"], module(x))
    assert "forward" not in vars(module)


def test_a_capture_inside_a_capture(nn, module_of, x):
    module = module_of(lambda self, x: ox.capture(self.f, x).result + 1, f=nn.Tanh())
    assert_same(ox.capture(module, x)["output"], x.tanh() + 1)
    assert "forward" not in vars(module.f)


def test_it_warns_of_nothing(nn, x):
    with warnings.catch_warnings(record=True, action="always") as caught:
        ox.capture(nn.Linear(4, 2000), x.requires_grad_())
    assert caught == []


def test_names_stay_printable(nn, x):
    module = type("Red\x1b[31m", (nn.Sequential,), {})().eval()
    module.add_module("bell\a", nn.Linear(4, 4))
    capture = ox.capture(module, x)
    log = log_of(capture)
    assert (log.title, steps(capture)[0].module) == (r"Red\x1b[31m", r"bell\x07")
    assert [each.name for each in log.weights.values()] == [r"bell\x07.weight", r"bell\x07.bias"]
    assert all(map(str.isprintable, repr(capture).splitlines()))


def test_a_long_loop_keeps_one_value_for_each_operation(torch, module_of):
    def forward(self, xs):
        total = xs[0] * 0
        for step in range(len(xs)):
            total += xs[step]
        return total

    xs = torch.randn(1000, 4)
    capture = ox.capture(module_of(forward), xs)
    log = log_of(capture)
    assert_same(capture["output"], forward(None, xs))
    assert len(log.values) == 2 + 2 * len(xs)
    assert max(len(each.operands) for each in log.operations) <= 3
