"""`ai.onnx.ml`: ONNX Runtime's answers, and a refusal for every file that does not add up."""

import numpy as np
import onnx
import pytest

from snoek_engine import InvalidInput, InvalidModel, load_model
from tests.engine.foreign_nodes import MICROSOFT, ML, Fixed, check, one_node
from tests.engine.graphs import (
    assert_close,
    check_native,
    model_of,
    normal,
    run_guarded,
    watching,
    worker_of,
)

rng = np.random.default_rng(0)
X = normal(rng, 40, 4)
GRID = np.float32(rng.choice([-np.inf, -1, -0.5, 0, 0.5, 1, 0.1, np.inf, np.nan], (300, 4)))
WORDS = np.array([["b", "é"], ["", "a"]], object)
TESTS = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]


def floats(count, scale=1.0):
    return normal(rng, count, scale=scale).tolist()


def forest(kind, targets, *, trees=7, voted=None, positive=False, seed=0):
    """Lopsided trees with every test. The last is one leaf, and ids are not positions."""
    rng, nodes, votes = np.random.default_rng(seed), [], []

    def grow(tree, depth):
        number = 3 * sum(row[0] == tree for row in nodes)
        nodes.append(row := [tree, number, "LEAF", 0, 0.0, 0, 0, 0])
        if depth and (depth == 5 or rng.random() < 0.8):
            threshold = float(rng.choice([-np.inf, -0.5, 0, 0.1, 0.5, 1]))
            row[2:6] = str(rng.choice(TESTS)), int(rng.integers(4)), threshold, int(rng.integers(2))
            row[6:] = grow(tree, depth - 1), grow(tree, depth - 1)
        else:
            for target in voted or rng.choice(targets, min(2, targets), replace=False).tolist():
                votes.append(
                    (tree, number, target, rng.random() / trees if positive else rng.normal())
                )
        return number

    for tree in range(trees):
        grow(tree, 5 * (tree < trees - 1))
    names = (
        "treeids nodeids modes featureids values missing_value_tracks_true truenodeids falsenodeids"
    )
    lists = [f"nodes_{name}" for name in names.split()]
    lists += [f"{kind}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*votes, strict=True)]
    return dict(zip(lists, map(list, columns), strict=True))


def regressor(x=GRID, **changed):
    lists = forest("target", 3) | {"n_targets": 3} | changed
    return one_node(ML, "TreeEnsembleRegressor", x, version=3, **lists)


def classifier(labels, lists, **given):
    kind = "strings" if isinstance(labels[0], str) else "int64s"
    given[f"classlabels_{kind}"] = labels
    return one_node(ML, "TreeEnsembleClassifier", GRID, outputs="yz", **lists, **given)


def ensemble(x=GRID, **changed):
    """Node 0 asks whether feature 0 is in a set, node 1 compares, and node 2 has another set."""
    lists = {
        "tree_roots": [0, 2],
        "nodes_modes": np.uint8([6, 1, 6]),
        "nodes_featureids": [0, 1, 3],
        "nodes_splits": np.array([0, 0.5, 0], x.dtype),
        "membership_values": np.array([-1, 2, 1, np.nan, 0, np.nan], x.dtype),
        "nodes_missing_value_tracks_true": [1, 0, 0],
        "nodes_truenodeids": [1, 0, 3],
        "nodes_trueleafs": [0, 1, 1],
        "nodes_falsenodeids": [2, 1, 4],
        "nodes_falseleafs": [1, 1, 1],
        "leaf_targetids": [0, 1, 1, 0, 1],
        "leaf_weights": np.array([1, 2, 4, 8, 16], x.dtype),
        "n_targets": 2,
    }
    return one_node(ML, "TreeEnsemble", x, version=5, **lists | changed)


def svm(counts, *, chances=False, **changed):
    classes, pairs = len(counts), len(counts) * (len(counts) - 1) // 2
    given = {
        "classlabels_ints": list(range(5, 5 + classes)),
        "vectors_per_class": counts,
        "support_vectors": floats(4 * sum(counts)),
        "coefficients": floats((classes - 1) * sum(counts)),
        "rho": floats(pairs, 0.1),
        "kernel_type": "RBF",
        "kernel_params": [0.25, 0.5, 3.0],
    }
    if chances:
        given |= {"prob_a": floats(pairs, 3), "prob_b": floats(pairs)}
    return one_node(ML, "SVMClassifier", X, outputs="yz", **given | changed)


def machine(**changed):
    given = {"coefficients": floats(3), "support_vectors": floats(12), "n_supports": 3}
    given |= {"rho": [0.1], "kernel_params": [0.25, 0.5, 2.0]}
    return one_node(ML, "SVMRegressor", X, **given | changed)


def linear(x=X, **changed):
    given = {"coefficients": floats(12), "intercepts": floats(3), "classlabels_ints": [7, 3, 5]}
    return one_node(ML, "LinearClassifier", x, outputs="yz", **given | changed)


def encoder(x, **given):
    return one_node(ML, "LabelEncoder", x, version=given.pop("version", 2), **given)


def tokenizer(x, **changed):
    given = {"mark": 0, "mincharnum": 1, "pad_value": "#", "tokenexp": "[a-zA-Z0-9_]+"}
    return one_node(MICROSOFT, "Tokenizer", np.array(x, object), **given | changed)


TREES = {
    **{f"trees by {f}": regressor(aggregate_function=f) for f in ("SUM", "AVERAGE", "MIN", "MAX")},
    "trees with a base": regressor(base_values=floats(3), post_transform="SOFTMAX"),
    "trees on doubles": regressor(np.float64(GRID)),
    "double thresholds": regressor(
        np.float64(GRID).round(1),
        nodes_values=None,
        nodes_values_as_tensor=np.array(forest("target", 3)["nodes_values"]),
    ),
    "three classes": classifier([4, 2, 9], forest("class", 3, voted=[0, 1, 2])),
    "text labels": classifier(["é", "b", "c"], forest("class", 3), post_transform="SOFTMAX"),
    "two classes, one chance": classifier([0, 1], forest("class", 1, positive=True)),
    "two classes, one margin": classifier(["no", "yes"], forest("class", 1), base_values=[0.3]),
    "two classes, one logit": classifier([0, 1], forest("class", 1), post_transform="LOGISTIC"),
    "sets": ensemble(),
    "sets of doubles, averaged": ensemble(np.float64(GRID), aggregate_function=0),
}
OTHERS = {
    **{f"linear, {t}": linear(post_transform=t) for t in ("NONE", "LOGISTIC", "SOFTMAX")},
    "linear on a vector": one_node(ML, "LinearRegressor", X[0], coefficients=floats(4)),
    "linear on integers": linear(np.int64(X * 3)),
    "softmax that keeps zeros": linear(
        coefficients=[0.0] * 4 + floats(8), intercepts=[0.0, 1, 2], post_transform="SOFTMAX_ZERO"
    ),
    "probit": one_node(
        ML,
        "LinearRegressor",
        X,
        coefficients=floats(8, 0.05),
        intercepts=[0.4, 0.6],
        targets=2,
        post_transform="PROBIT",
    ),
    **{f"{k} machine": machine(kernel_type=k) for k in ("LINEAR", "POLY", "RBF", "SIGMOID")},
    "one class": machine(kernel_type="RBF", one_class=1),
    "machine without vectors": machine(n_supports=0, support_vectors=None, coefficients=floats(4)),
    "votes of two": svm([3, 2]),
    "votes of four": svm([3, 1, 2, 4]),
    "chances of two": svm([3, 2], chances=True),
    "chances of four": svm([3, 1, 2, 4], chances=True, kernel_type="POLY"),
    "classes without vectors": svm(
        [1, 1, 1], vectors_per_class=None, support_vectors=None, coefficients=floats(12)
    ),
    "distances": one_node(MICROSOFT, "CDist", X, Fixed(X[:7] + 1), metric="euclidean"),
    "scaler": one_node(ML, "Scaler", np.int32(X * 9), offset=floats(4), scale=floats(4)),
    **{
        f"{norm} norm": one_node(ML, "Normalizer", np.vstack([X, X[:1] * 0]), norm=norm)
        for norm in ("MAX", "L1", "L2")
    },
    "binarizer": one_node(ML, "Binarizer", X, threshold=0.5),
    "imputed NaN": one_node(
        ML, "Imputer", GRID, imputed_value_floats=floats(4), replaced_value_float=np.nan
    ),
    "imputed integer": one_node(
        ML, "Imputer", np.int64(X), imputed_value_int64s=[9], replaced_value_int64=-1
    ),
    "columns": one_node(ML, "ArrayFeatureExtractor", X, Fixed([[3], [0]])),
    "items": one_node(ML, "ArrayFeatureExtractor", WORDS.ravel(), Fixed([3, 1])),
    "cut and filled": one_node(ML, "FeatureVectorizer", X, X + 1, X, inputdimensions=[2, 4, 6]),
    "one hot numbers": one_node(ML, "OneHotEncoder", X * 2, cats_int64s=[2, -1, 0]),
    "one hot words": one_node(ML, "OneHotEncoder", WORDS, cats_strings=["é", "a", "z"]),
    **{
        f"categories of {x.dtype}": one_node(
            ML, "CategoryMapper", x, cats_strings=["b", "é"], cats_int64s=[1, 0], default_int64=7
        )
        for x in (WORDS, np.int64(X))
    },
    "tokens": tokenizer(["A cat's café, no_2", "", "#!"]),
    "long tokens": tokenizer([["é éé a,b"], ["xyz\nw"]], tokenexp="[^ ,]+", mincharnum=2),
    "no tokens": tokenizer(["?", ""]),
    "first encoder": encoder(WORDS, version=1, classes_strings=["é", "a"]),
    "words to floats": encoder(WORDS, keys_strings=["a", ""], values_floats=[1.5, 2.0]),
    "NaN as a key": encoder(
        GRID,
        version=4,
        keys_floats=[1.0, np.nan],
        values_strings=["one", "nan"],
        default_string="?",
    ),
    "tensors as keys": encoder(
        np.float64(GRID),
        version=4,
        keys_tensor=np.array([0.5, -1]),
        values_tensor=np.int64([5, 6]),
        default_tensor=np.int64([42]),
    ),
}


@pytest.mark.parametrize("name", TREES | OTHERS)
def test_answers_match_onnx_runtime(name):
    check(*(TREES | OTHERS)[name])


def test_float_features_meet_double_thresholds_exactly():
    thresholds = np.array(forest("target", 3)["nodes_values"])  # 0.1 is no float32
    narrow, wide = (
        regressor(x, nodes_values=None, nodes_values_as_tensor=thresholds)
        for x in (GRID, np.float64(GRID))
    )
    got, expected = (worker_of(model).execute_and_wait(inputs) for model, inputs in (narrow, wide))
    assert_close(got, expected)


def test_a_zip_map_is_a_tensor_with_labels(tmp_path):
    data, inputs = one_node(ML, "ZipMap", X, classlabels_strings=["a", "b", "d", "é"])
    model = load_model(data)
    assert model.labels == {"y": ("a", "b", "d", "é")}
    assert model.outputs["y"].shape[1] == 4
    np.testing.assert_array_equal(worker_of(data).execute_and_wait(inputs)["y"], X)
    model.save(tmp_path / "saved.onnx")
    assert load_model(tmp_path / "saved.onnx").labels == model.labels
    check(tmp_path / "saved.onnx", inputs)


def test_a_zip_map_cannot_be_read_by_a_node():
    proto = onnx.load_from_string(one_node(ML, "ZipMap", X, classlabels_int64s=range(4))[0])
    proto.graph.node.append(onnx.helper.make_node("Neg", ["y"], ["z"]))
    proto.graph.output[0].name = "z"
    with pytest.raises(InvalidModel, match="can only be an output"):
        load_model(proto.SerializeToString())


def test_a_file_with_no_default_opset_loads():
    data, inputs = regressor()
    proto = onnx.load_from_string(data)
    del proto.opset_import[1]
    check(proto.SerializeToString(), inputs)


def altered(name, position, value):
    column = forest("target", 3)[name]
    column[position] = value
    return regressor(**{name: column})


REFUSED = {
    "form a cycle": altered("nodes_truenodeids", 1, 0),
    "tree 0 has no node 1000": altered("nodes_falsenodeids", 0, 1000),
    "has no node 1 ": altered("target_nodeids", 0, 1),
    "have the same id": altered("nodes_nodeids", 1, 0),
    "reads feature 4, but input X has 4": altered("nodes_featureids", 0, 4),
    "a feature id must be from 0": altered("nodes_featureids", 0, -1),
    "got 4294967296": altered("nodes_featureids", 0, 2**32),
    "a target id must be from 0 to 2, got 3": altered("target_ids", 0, 3),
    "nodes_modes='BRANCH'": altered("nodes_modes", 0, "BRANCH"),
    "nodes_featureids needs integers": regressor(nodes_featureids=[0.5]),
    "nodes_values needs": regressor(nodes_values=[1.0]),
    "base_values needs 0 or 3": regressor(base_values=[1.0, 2.0]),
    "attribute n_targets=": regressor(n_targets=2**40),
    "attribute pruned is not": regressor(pruned=1),
    "post_transform='CUBE'": regressor(post_transform="CUBE"),
    "input X needs 1 or 2 axes": regressor(GRID[None]),
    "a class id must be from 0 to 1": classifier([0, 1], forest("class", 3)),
    "base_values needs 0 or 1": classifier([0, 1], forest("class", 1), base_values=[0.3, 0.3]),
    "a root must be": ensemble(tree_roots=[3]),
    "a child must be from 0 to 2, got 4": ensemble(nodes_truenodeids=[4, 0, 3]),
    "a child must be from 0 to 4, got -1": ensemble(nodes_truenodeids=[1, -1, 3]),
    "of a tree form a cycle": ensemble(nodes_truenodeids=[0, 0, 3]),
    "needs 2 sets, got 1": ensemble(membership_values=np.float32([1, np.nan])),
    "mode must be from 0 to 6": ensemble(nodes_modes=np.uint8([6, 7, 6])),
    "needs 3 equal rows": linear(coefficients=floats(11)),
    "input X needs 5 features": linear(coefficients=floats(15)),
    "exactly one of": linear(classlabels_strings=["a", "b", "c"]),
    "attribute coefficients is missing": linear(coefficients=None),
    "rho needs 3 values": svm([1, 1, 1], rho=[0.0]),
    "needs sizes, got -1": svm([1, 1, 1], vectors_per_class=[5, -1, -1]),
    "the type of the keys": encoder(X, keys_int64s=[1], values_int64s=[1]),
    "values needs 2 values": encoder(X, keys_floats=[1.0, 2.0], values_int64s=[1]),
    "tokenexp='.a..b' is not": tokenizer(["a"], tokenexp="(a*)b"),
    "tokenexp='.z-a.+' is not": tokenizer(["a"], tokenexp="[z-a]+"),
    "opset up to 5, got 6": one_node(ML, "Binarizer", X, version=6),
    "ai.onnx.ml.DictVectorizer is not": one_node(ML, "DictVectorizer", X),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refused_by_name(message):
    with pytest.raises(InvalidModel, match=f"{message}.*node 'it'"):
        load_model(REFUSED[message][0])


def test_a_file_cannot_use_the_engines_own_operators():
    with pytest.raises(InvalidModel, match=r"snoek\.Forest is not supported"):
        load_model(one_node("snoek", "Forest", X)[0])


def test_trees_take_no_rows_and_refuse_short_ones(backend):
    proto = onnx.load_from_string(regressor()[0])
    proto.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "features"
    worker = worker_of(proto.SerializeToString(), backend)
    assert worker.execute_and_wait({"x0": GRID[:0]})["y"].shape == (0, 3)
    with pytest.raises(InvalidInput, match="rows of 4 features"):
        worker.execute_and_wait({"x0": GRID[:, :3]})


def test_an_unknown_category_fails_the_request_if_the_file_says_so():
    model, inputs = one_node(ML, "OneHotEncoder", WORDS, cats_strings=["a", "b", ""], zeros=0)
    with pytest.raises(InvalidInput, match="'é' is not one of the categories"):
        worker_of(model).execute_and_wait(inputs)


@pytest.mark.parametrize(("rows", "trees"), [(1, 7), (1, 600), (129, 7), (300, 11)])
def test_the_forest_kernel_stays_in_bounds_on_any_threads(rows, trees):
    model, inputs = regressor(GRID[:rows], **forest("target", 3, trees=trees))
    expected = worker_of(model, "reference").execute_and_wait(inputs)
    with watching() as seen:
        assert_close(worker_of(model, threads=2).execute_and_wait(inputs), expected)
    assert (seen.kernels, seen.host) == (["Forest"], [])
    assert_close(run_guarded(model, inputs), expected)


KERNELS = {
    "Couple": svm([3, 1, 2, 4], chances=True),
    "Distances": OTHERS["RBF machine"],
    "Lookup": encoder(np.int64(X * 3), keys_int64s=[2, -1, 2**40, 0, 5], values_floats=floats(5)),
}


@pytest.mark.parametrize("kernel", KERNELS)
def test_other_kernels_stay_in_bounds(kernel):
    model, inputs = KERNELS[kernel]
    with watching() as seen:
        check(model, inputs)
        seen.host.clear()
        expected = worker_of(model).execute_and_wait(inputs)
    assert (kernel in seen.kernels, seen.host) == (True, [])
    assert_close(run_guarded(model, inputs), expected)


def test_floats_become_integers_in_a_kernel():
    x = np.float32([-2.7, -0.5, 0.9, 3, 1e18, np.nan])
    assert check_native("y = Cast <to = 7> (x)", {"x": x}, against="reference") == ["Apply"]


NEIGHBOURS = """
    kept, d = Scan <num_scan_inputs = 1, body = b (float[N, 4] a, float[4] row) => (next, sum) {{
        next = {} (a) gap = Sub (a, row) sum = ReduceSumSquare <axes = [1], keepdims = 0> (gap)
    }}> (x, rows)
    y = Transpose <perm = [1, 0]> (d)"""


@pytest.mark.parametrize(("step", "fused"), [("Identity", True), ("Neg", False)])
def test_a_scan_over_training_rows_becomes_one_kernel(step, fused):
    model = model_of(NEIGHBOURS.format(step), {"x": X}, {"rows": X[:9]}, opset=17, static=True)
    with watching() as seen:
        got = worker_of(model).execute_and_wait({"x": X})
    assert ("Distances" in seen.kernels) == fused
    assert_close(got, worker_of(model, "reference").execute_and_wait({"x": X}))


@pytest.mark.parametrize(("k", "axis"), [(1, -1), (4, 1), (37, 0)])
@pytest.mark.parametrize("largest", [0, 1])
def test_the_best_few_keep_ties_and_nan_in_order(k, axis, largest):
    nodes = f"y, i = TopK <axis = {axis}, largest = {largest}> (x, k)"
    kernels = check_native(
        nodes, {"x": GRID}, {"k": np.int64([k])}, against="reference", outputs="yi", tolerance=0
    )
    assert "TopK" in kernels


@pytest.mark.parametrize("op_type", ["SVMClassifier", "SVMRegressor"])
def test_large_linear_coefficients_cancel_without_loss(backend, op_type):
    """As in a NuSVC on classes that overlap. ONNX Runtime sums these in float32."""
    near = np.float32([1, 2, 3, 4])
    vectors = np.stack([near + 2.0**-20, near])
    given = {"coefficients": [2.0**20, -(2.0**20)], "support_vectors": vectors.ravel().tolist()}
    if op_type == "SVMRegressor":
        given |= {"n_supports": 2, "outputs": "z"}
    else:
        given |= {"vectors_per_class": [1, 1], "classlabels_ints": [0, 1], "outputs": "yz"}
    model, inputs = one_node(ML, op_type, X, rho=[0.5], **given)
    margins = worker_of(model, backend).execute_and_wait(inputs)["z"][:, -1]
    np.testing.assert_allclose(margins, X.sum(1) + 0.5, atol=1e-5)
