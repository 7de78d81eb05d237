from tests.support.models import parse


def nesting():
    """A function that holds an If that holds a Scan, which sums the squares of x."""
    return parse(
        """
        nesting (float[N] x, bool flag) => (float y) {
            [call] total = local.Total(x, flag)
            [after] y = Neg(total)
        }
        <domain: "local", opset_import: ["": 20]>
        Total (items, wanted) => (result) {
            [zero] start = Constant<value = float {0.1}>()
            [choose] result = If(wanted) <
                then_branch = summing () => (float sum) {
                    [scan] sum = Scan(start, items) <num_scan_inputs = 1,
                        body = body (float so_far, float item) => (float more) {
                            [square] squared = Mul(item, item)
                            [add] more = Add(so_far, squared)
                        }>
                },
                else_branch = nothing () => (float same) { [keep] same = Identity(start) }>
        }""",
        domains=', "local": 1',
    )


def counting_up():
    """Adds 1 to x until it reaches `limit`, and negates the result."""
    return parse("""
        counting (float x, float limit) => (float y) <float one = {1}, bool yes = {1}> {
            [loop] end = Loop("", yes, x) <
                body = body (int64 i, bool go, float v) => (bool more, float w) {
                    [add] w = Add(v, one)
                    [test] more = Less(w, limit)
                }>
            [after] y = Neg(end)
        }""")


def roots():
    """v = sqrt(v - 1), six times. From 30 that gives 5.39, 2.09, 1.05, 0.214, and then NaN."""
    return parse("""
        roots (float[2] x) => (float[2] y) <float one = {1}, int64 six = {6}> {
            [loop] y = Loop(six, "", x) <
                body = body (int64 i, bool go, float[2] v) => (bool go, float[2] v2) {
                    [lower] w = Sub(v, one)
                    [root] v2 = Sqrt(w)
                }>
        }""")
