import onnxscope as ox
from tests.support.models import chain, failing, parse


def path_of(model, inputs):
    debugger = ox.debug(model, inputs)
    debugger.resume()
    return [(s.node.name, *(f.iteration for f in s.frames)) for s in debugger.failure_path]


def test_there_is_a_path_only_at_a_failure():
    assert path_of(chain(), [[4]]) == []
    debugger = ox.debug(failing(), [[1, 2, 3]])
    debugger.resume()
    assert "nearest first:\n  fine (Relu) -> a: f32[3]" in repr(debugger)
    debugger.back()
    assert debugger.failure_path == []


def test_it_leads_through_the_iteration_before_and_out_of_a_long_loop():
    model = parse("""
        g (float[N] x, int64 first, int64 trips) => (int64 end) {
            [aside] unused = Neg(x)
            [table] rows = Abs(x)
            [origin] start = Abs(first)
            [loop] end = Loop(trips, , start) <
                body = b (int64 i, bool go, int64 at) => (bool go, int64 next) <int64 one = {1}> {
                    [read] row = Gather(rows, at)
                    [advance] next = Add(at, one)
                }>
        }""")
    assert path_of(model, [[0] * 500, 0, 1000]) == [("table",), ("advance", 499), ("origin",)]


def test_it_leads_into_the_branch_and_the_function_that_made_an_operand():
    model = parse(
        """
        g (float[N] x, bool flag) => (float[2, 2] y) <int64[2] shape = {2, 2}> {
            [used] a = Abs(x)
            [ignored] b = Neg(x)
            [call] c = local.First(a, b)
            [choose] d = If(flag) <
                then_branch = t () => (float[N] p) { [taken] p = Relu(c) },
                else_branch = e () => (float[N] q) { [skipped] q = Relu(b) }>
            [bad] y = Reshape(d, shape)
        }
        <domain: "local", opset_import: ["": 20]>
        First (u, v) => (w) { [inner] w = Identity(u) }""",
        domains=', "local": 1',
    )
    path = path_of(model, [[1, 2, 3], True])
    assert path == [("choose",), ("taken", 0), ("call",), ("inner", 0), ("used",)]


def test_it_ends_at_a_replaced_value():
    debugger = ox.debug(failing(), [[1, 2, 3, 4]])
    debugger.step()
    debugger.set_value("a", [1, 2, 3])
    debugger.resume()
    assert debugger.error
    assert debugger.failure_path == []
