"""The three tree ensembles of `ai.onnx.ml`, each read into the same `Trees`."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeAlias, get_args

import numpy as np
import onnx_ir as ir
from pydantic import Field

from snoek_engine.loading.foreign.registry import ML, translates
from snoek_engine.loading.foreign.scores import (
    FLOAT,
    Ints,
    Strings,
    Tensor,
    Transform,
    best_label,
    both_signs,
    check_length,
    one_of,
    rows,
    transformed,
)
from snoek_engine.loading.foreign.tree_tables import MODES, Splits, Votes, check_range, trees_of
from snoek_engine.loading.foreign.writing import Writer, dtype_of, fixed_size
from snoek_engine.operators import Array

Aggregate: TypeAlias = Literal["AVERAGE", "SUM", "MIN", "MAX"]
Targets: TypeAlias = Annotated[int, Field(ge=1, le=2**20)]

_OLD_MODES = {f"BRANCH_{name}": code for code, name in enumerate(MODES[:-1])} | {"LEAF": -1}
_NODE_LISTS = "treeids", "nodeids", "featureids", "truenodeids", "falsenodeids"


def _scores(
    w: Writer, x: ir.Value, splits: Splits, votes: Votes, targets: int, aggregate: Aggregate
) -> ir.Value:
    x = rows(w, x)
    trees = trees_of(splits, votes, targets, dtype_of(x).numpy())
    if (given := fixed_size(x, 1)) is not None and given < trees.width:
        raise ValueError(f"a tree reads feature {trees.width - 1}, but input X has {given}")
    combine = "SUM" if aggregate == "AVERAGE" else aggregate
    scores = w.fused("Forest", [x], dtype_of(x), trees=trees, combine=combine)
    return w.Div(scores, float(len(trees.roots))) if aggregate == "AVERAGE" else scores


def _integers(name: str, values: Any, count: int) -> Array:
    array = np.asarray(values)
    if array.size and array.dtype.kind not in "iu":
        raise ValueError(f"attribute {name} needs integers")
    check_length(name, array.ravel(), count)
    return array.ravel().astype(np.int64)


def _reals(name: str, given: dict[str, Any]) -> Array:
    """Take an attribute that is a list of floats or, since opset 3, a tensor."""
    listed, tensor = given.pop(name, ()), given.pop(f"{name}_as_tensor", None)
    return np.asarray(listed if tensor is None else tensor, np.float64).ravel()


def _read_lists(kind: str, given: dict[str, Any]) -> tuple[Splits, Votes, Array]:
    """The older form, in which leaves are nodes too, and (tree, node) pairs stand for positions."""
    names, inverse = np.unique(np.array(given.pop("nodes_modes", ()), str), return_inverse=True)
    if unknown := sorted(set(names.tolist()) - set(_OLD_MODES)):
        raise ValueError(f"attribute nodes_modes={unknown[0]!r} is not supported")
    modes = np.array([_OLD_MODES[name] for name in names], np.int64)[inverse]
    count, inner = len(modes), modes >= 0
    thresholds, weights = _reals("nodes_values", given), _reals(f"{kind}_weights", given)
    check_length("nodes_values", thresholds, count)
    base, _ = _reals("base_values", given), _reals("nodes_hitrates", given)

    def take(name: str, length: int, default: Any = ()) -> Array:
        return _integers(name, given.pop(name, None) or default, length)

    trees, ids, features, true, false = (take(f"nodes_{name}", count) for name in _NODE_LISTS)
    missing = take("nodes_missing_value_tracks_true", count, [0] * count)
    voters = [take(f"{kind}_{name}", len(weights)) for name in ("treeids", "nodeids", "ids")]
    if given:
        raise ValueError(f"attribute {next(iter(given))} is not supported")
    if not count:
        raise ValueError("the ensemble has no tree")

    def key(tree: Array, node: Array) -> Array:
        for numbers in (tree, node):
            check_range("a tree's or a node's id", numbers, 2**31)
        return np.asarray(tree << 31 | node)

    keys, order = np.unique(key(trees, ids), return_index=True)
    if len(keys) < count:
        raise ValueError("two nodes of a tree have the same id")
    numbers = np.where(inner, inner.cumsum() - 1, ~((~inner).cumsum() - 1))

    def find(tree: Array, node: Array) -> Array:
        wanted = key(tree, node)
        at = np.searchsorted(keys, wanted).clip(max=count - 1)
        if (lost := np.flatnonzero(keys[at] != wanted)).size:
            raise ValueError(f"tree {tree[lost[0]]} has no node {node[lost[0]]}")
        return np.asarray(numbers[order[at]])

    roots = numbers[np.sort(np.unique(trees, return_index=True)[1])]
    children = (find(trees[inner], side[inner]) for side in (true, false))
    tests = (column[inner] for column in (modes, features, thresholds, missing))
    owners = find(*voters[:2])
    kept = owners < 0  # old converters also gave weights to nodes that are not leaves
    votes = Votes(int((~inner).sum()), ~owners[kept], voters[2][kept], weights[kept])
    return Splits(roots, *tests, *children), votes, base


@translates(ML, "TreeEnsembleRegressor")
def regressor(
    w: Writer,
    x: ir.Value,
    /,
    *,
    aggregate_function: Aggregate = "SUM",
    n_targets: Targets = 1,
    post_transform: Transform = "NONE",
    **lists: Any,
) -> ir.Value:
    splits, votes, base = _read_lists("target", lists)
    check_length("base_values", base, 0, n_targets)
    scores = _scores(w, x, splits, votes, n_targets, aggregate_function)
    scores = w.plus(scores, w.constant(base, scores) if len(base) else None)
    return w.cast(transformed(w, scores, post_transform), FLOAT)


@translates(ML, "TreeEnsembleClassifier")
def classifier(
    w: Writer,
    x: ir.Value,
    /,
    *,
    classlabels_int64s: Ints = (),
    classlabels_strings: Strings = (),
    post_transform: Transform = "NONE",
    **lists: Any,
) -> tuple[ir.Value, ir.Value]:
    labels = one_of("classlabels_*", classlabels_int64s, classlabels_strings)
    splits, votes, base = _read_lists("class", lists)
    check_range("a class id", votes.targets, len(labels))
    # Converters write two classes as the second's score alone, mostly under the first's id.
    one_score = len(labels) == 2 and len(np.unique(votes.targets)) == 1
    check_length("base_values", base, 0, 1 if one_score else len(labels))
    is_chance = post_transform in ("NONE", "PROBIT") and (votes.weights >= 0).all()
    if one_score:
        votes = votes._replace(targets=np.zeros_like(votes.targets))
    scores = _scores(w, x, splits, votes, 1 if one_score else len(labels), "SUM")
    scores = w.plus(scores, w.constant(base, scores) if len(base) else None)
    if one_score:
        scores = w.plus(both_signs(w, scores), w.constant([1, 0], scores) if is_chance else None)
    return best_label(w, scores, labels), w.cast(transformed(w, scores, post_transform), FLOAT)


@translates(ML, "TreeEnsemble")
def ensemble(
    w: Writer,
    x: ir.Value,
    /,
    *,
    leaf_targetids: Ints,
    leaf_weights: Tensor,
    nodes_falseleafs: Sequence[Literal[0, 1]],
    nodes_falsenodeids: Ints,
    nodes_featureids: Ints,
    nodes_modes: Tensor,
    nodes_splits: Tensor,
    nodes_trueleafs: Sequence[Literal[0, 1]],
    nodes_truenodeids: Ints,
    tree_roots: Ints,
    aggregate_function: Literal[0, 1, 2, 3] = 1,
    membership_values: Tensor | None = None,
    n_targets: Targets = 1,
    nodes_hitrates: Tensor | None = None,
    nodes_missing_value_tracks_true: Ints = (),
    post_transform: Literal[0, 1, 2, 3, 4] = 0,
) -> ir.Value:
    count, leaves = nodes_splits.size, leaf_weights.size

    def children(side: str, ids: Ints, is_leaf: Ints) -> Array:
        numbers = _integers(f"nodes_{side}nodeids", ids, count)
        check_range("a child", numbers, max(count, leaves))
        return np.where(_integers(f"nodes_{side}leafs", is_leaf, count), ~numbers, numbers)

    roots = np.array(tree_roots, np.int64)
    check_range("a root", roots, count)
    missing = nodes_missing_value_tracks_true or [0] * count
    splits = Splits(
        roots,
        _integers("nodes_modes", nodes_modes, count),
        _integers("nodes_featureids", nodes_featureids, count),
        nodes_splits.ravel().astype(np.float64),
        _integers("nodes_missing_value_tracks_true", missing, count),
        children("true", nodes_truenodeids, nodes_trueleafs),
        children("false", nodes_falsenodeids, nodes_falseleafs),
        None if membership_values is None else membership_values.ravel().astype(np.float64),
    )
    targets = _integers("leaf_targetids", leaf_targetids, leaves)
    votes = Votes(leaves, np.arange(leaves), targets, leaf_weights.ravel().astype(np.float64))
    scores = _scores(w, x, splits, votes, n_targets, get_args(Aggregate)[aggregate_function])
    return w.cast(transformed(w, scores, get_args(Transform)[post_transform]), dtype_of(x))
