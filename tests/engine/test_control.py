"""Loops, sequences and optionals inside a graph, and the limits that they meet."""

import numpy as np
import pytest

from snoek_engine import InvalidInput, InvalidModel
from tests.engine.graphs import assert_close, ints, model_of, normal, oracle, worker_of

X = normal(np.random.default_rng(0), 5, 3)
CONSTANTS = {"zero": np.int64(0), "one": np.int64(1), "two": np.int64(2), "yes": np.True_}


def model(nodes, outputs=("y",), opset=21):
    return model_of(nodes, feed(0), CONSTANTS, outputs, opset)


def feed(n):
    return {"x": X, "n": np.array(n)}


GRAPHS = {
    "a state that grows, and a stack": """
        grown, stack = Loop(n, "", x) <body = b (int64 i, bool c, float[?, 3] s) => (d, t, u) {
            d = Identity(c) t = Concat<axis = 0>(s, x) u = Gather(t, i) }>
        y = Concat<axis = 0>(grown, stack)""",
    "a loop that stops itself": """
        y, count = Loop("", yes, x, zero) <body = b (int64 i, bool c, float[?, 3] s, int64 k)
            => (d, t, j) { d = Less(i, n) t = Tanh(s) j = Add(k, one) }>""",
    "a counter declared as a vector": """
        y = Loop(n, yes) <body = b (int64[1] i, bool c) => (d, u) {
            d = Identity(c) u = Concat<axis = 0>(i, i) }>""",
    "a loop in a loop": """
        y = Loop(n, "", x) <body = a (int64 i, bool c, float[?, 3] s) => (d, t) { d = Identity(c)
            t = Loop(i, "", s) <body = b (int64 j, bool e, float[?, 3] p) => (f, q) {
                f = Identity(e) q = Add(p, x) }> }>""",
    "a sequence that a loop fills": """
        none = SequenceEmpty()
        all = Loop(n, "", none) <body = b (int64 i, bool c, seq(float[3]) s) => (d, t) {
            d = Identity(c) row = Gather(x, i) t = SequenceInsert(s, row, zero) }>
        y = ConcatFromSequence<axis = -1, new_axis = 1>(all)""",
    "splitting, erasing and choosing": """
        parts = SplitToSequence(x, two) fewer = SequenceErase(parts, zero)
        length = SequenceLength(fewer) last = Sub(one, length) y = SequenceAt(fewer, last)""",
    "a map over rows": """
        rows = SplitToSequence<keepdims = 0>(x)
        sums = SequenceMap(rows, x) <body = b (float[3] r, float[?, 3] m) => (float[?, 3] s) {
            s = Add(r, m) }>
        y = ConcatFromSequence<axis = 0>(sums)""",
    "an optional from a branch": """
        big = Greater(n, two)
        maybe = If(big) <then_branch = a () => (o) { o = Optional(x) },
            else_branch = b () => (p) { p = Optional<type = float[5, 3]>() }>
        has = OptionalHasElement(maybe)
        y = If(has) <then_branch = c () => (t) { t = OptionalGetElement(maybe) },
            else_branch = d () => (u) { u = Neg(x) }>""",
}


@pytest.mark.parametrize("nodes", GRAPHS.values(), ids=GRAPHS)
def test_matches_onnx_runtime(backend, nodes):
    source = model(nodes)
    worker = worker_of(source, backend)
    for n in (1, 4, 2):
        assert_close(worker.execute_and_wait(feed(n)), oracle(source, feed(n)))


def test_a_loop_of_no_iterations_keeps_its_states_and_the_rank_of_its_stacks(backend):
    nodes = """y, z = Loop(n, "", x) <body = b (i, c, s) => (c, t, float[?, 3] u) {
        t = Neg(s) u = Abs(s) }>"""
    outputs = worker_of(model(nodes, ["y", "z"]), backend).execute_and_wait(feed(0))
    assert_close(outputs, {"y": X, "z": np.zeros((0, 0, 3), np.float32)})


def test_a_scan_of_opset_8_runs_each_item_to_its_length(backend):
    nodes = """y, z = Scan(lengths, start, x) <num_scan_inputs = 1, directions = [1],
        body = b (float[2] s, float[2] e) => (t, u) { t = Add(s, e) u = Neg(t) }>"""
    rng = np.random.default_rng(0)
    inputs = {"lengths": ints(4, 2, 1), "start": normal(rng, 3, 2), "x": normal(rng, 3, 4, 2)}
    source = model_of(nodes, inputs, outputs=["y", "z"], opset=8)
    assert_close(worker_of(source, backend).execute_and_wait(inputs), oracle(source, inputs))


def test_each_iteration_draws_its_own_numbers(backend):
    nodes = """y = Loop(n) <body = a (i, c) => (c, t) {
        t = Loop(n) <body = b (j, d) => (d, u) { u = RandomNormal<shape = [2]>() }> }>"""
    y = worker_of(model(nodes), backend, seed=1).execute_and_wait(feed(5))["y"]
    assert len(np.unique(y)) == y.size == 50


def test_a_body_that_could_not_draw_its_own_numbers_is_refused():
    nodes = """s = SequenceConstruct(x, x) y = SequenceAt(t, n)
        t = SequenceMap(s) <body = b (e) => (r) { r = RandomNormalLike(e) }>"""
    with pytest.raises(InvalidModel, match="random operators are not supported in this body"):
        worker_of(model(nodes))


LONG = {
    "counted": "y = Loop(n) <body = b (i, c) => (c, u) { u = Neg(i) }>",
    "endless": 'y = Loop("", yes) <body = b (i, c) => (d, i) { d = Greater(n, two) }>',
    "nested": """y = Loop(n) <body = a (i, c) => (c, t) {
        t = Loop(two) <body = b (j, d) => (d, u) { u = Neg(j) }> }>""",
    "scanned": """r = Range(zero, n, one)
        y = Scan(r) <num_scan_inputs = 1, body = b (e) => (u) { u = Neg(e) }>""",
}


@pytest.mark.parametrize("name", LONG)
def test_a_long_loop_fails_that_request_alone(backend, name):
    worker = worker_of(model(LONG[name]), backend, loop_limit=50)
    with pytest.raises(InvalidInput, match="more iterations than the limit of 50"):
        worker.execute_and_wait(feed(20 if name == "nested" else 51))
    for _ in range(30):  # each run has its own count
        assert len(worker.execute_and_wait(feed(2))["y"])


HOARDING = {
    "a stack": "y = Loop(n) <body = b (i, c) => (c, u) { u = Neg(x) }>",
    "a doubling state": """y = Loop(n, "", x) <body = b (i, c, s) => (c, t) {
        t = Concat<axis = 0>(s, s) }>""",
    "a sequence": """none = SequenceEmpty() y = SequenceLength(all)
        all = Loop(n, "", none) <body = b (i, c, s) => (c, t) { t = SequenceInsert(s, x) }>""",
    "a doubling string": """text = Cast<to = 8>(n)
        y = Loop(n, "", text) <body = b (i, c, s) => (c, t) { t = StringConcat(s, s) }>""",
}


@pytest.mark.parametrize("nodes", HOARDING.values(), ids=HOARDING)
def test_a_loop_cannot_gather_more_than_the_memory_limit(backend, nodes):
    worker = worker_of(model(nodes), backend, memory_limit=2**16, loop_limit=2**62)
    with pytest.raises(InvalidInput, match="the limit is 65,536"):
        worker.execute_and_wait(feed(2**60))
    assert worker.execute_and_wait(feed(2))["y"].size


WRONG = {
    "past the end": ("s = SequenceConstruct(x, x) y = SequenceAt(s, n)", "position 2 is out of"),
    "nothing to join": (
        "s = SequenceEmpty() y = ConcatFromSequence<axis = 0>(s)",
        "must not be empty",
    ),
    "an empty optional": (
        "o = Optional<type = float[1]>() y = OptionalGetElement(o)",
        "the optional is empty",
    ),
    "a stack of two shapes": (
        "y = Loop(n) <body = b (i, c) => (c, u) { u = Range(zero, i, one) }>",
        "same shape",
    ),
}


@pytest.mark.parametrize(("nodes", "message"), WRONG.values(), ids=WRONG)
def test_a_bad_value_is_rejected_with_its_reason(backend, nodes, message):
    with pytest.raises(InvalidInput, match=message):
        worker_of(model(nodes), backend).execute_and_wait(feed(2))
