"""Checks a file's trees, and gives every split one form. Kernels trust the indices made here."""

from typing import Any, NamedTuple

import numpy as np

from snoek_engine.operators import Array
from snoek_engine.operators.ml.forest import Trees

MODES = "LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"
LEQ, LT, GTE, GT, EQ, NEQ, MEMBER = range(len(MODES))
DEEPEST = 100_000


class Splits(NamedTuple):
    """The inner nodes. A root or a child is a node's position, or ~position for a leaf."""

    roots: Array
    modes: Array
    features: Array
    thresholds: Array
    missing_is_true: Array
    true: Array
    false: Array
    members: Array | None = None  # the set of each MEMBER node in turn, each ended by NaN


class Votes(NamedTuple):
    """What the leaves give to the targets. A leaf may have any number of votes."""

    leaves: int
    owners: Array
    targets: Array
    weights: Array


def check_range(name: str, numbers: Array, count: int) -> None:
    if (wrong := numbers[(numbers < 0) | (numbers >= count)]).size:
        raise ValueError(f"{name} must be from 0 to {count - 1}, got {wrong[0]}")


def trees_of(splits: Splits, votes: Votes, targets: int, dtype: np.dtype[Any]) -> Trees:
    if not splits.roots.size:
        raise ValueError("the ensemble has no tree")
    check_range("a node's mode", splits.modes, len(MODES))
    check_range("a feature id", splits.features, 2**31 - 1)
    check_range("a target id", votes.targets, targets)
    links = np.concatenate([splits.roots, splits.true, splits.false])
    check_range("a child", links[links >= 0], len(splits.modes))
    check_range("a leaf", ~links[links < 0], votes.leaves)
    s = _without_sets(splits)
    _check_order(s)
    # NaN fails every test but NEQ, which is EQ with its children exchanged.
    negated = s.modes == NEQ
    children = [
        np.where(negated, s.true, s.false),
        np.where(negated, s.false, s.true),
        np.where(negated | (s.missing_is_true != 0), s.true, s.false),
    ]
    low = np.where(s.modes <= LT, -np.inf, -_at_most(-s.thresholds, s.modes == GT, dtype))
    high = np.where(
        np.isin(s.modes, (GTE, GT)), np.inf, _at_most(s.thresholds, s.modes == LT, dtype)
    )
    order = np.argsort(votes.owners, kind="stable")
    return Trees(
        roots=s.roots.astype(np.int32),
        features=s.features.astype(np.int32),
        bounds=np.stack([low, high], 1).astype(dtype),
        children=np.stack(children, 1).astype(np.int32),
        starts=np.searchsorted(votes.owners[order], np.arange(votes.leaves + 1)).astype(np.int32),
        targets=votes.targets[order].astype(np.int32),
        weights=votes.weights[order],
        columns=targets,
    )


@np.errstate(all="ignore")
def _at_most(limits: Array, strictly: Array, dtype: np.dtype[Any]) -> Array:
    """The largest number of this type that is within each limit, or NaN if there is none."""
    near = limits.astype(dtype)
    over = np.where(strictly, near >= limits, near > limits)
    lower = np.where(near == -np.inf, np.nan, np.nextafter(near, dtype.type(-np.inf)))
    return np.where(over, lower, near)


def _without_sets(s: Splits) -> Splits:
    """Make each test of membership a chain of tests of equality."""
    heads = np.flatnonzero(s.modes == MEMBER)
    if not heads.size:
        return s
    members = np.zeros(0) if s.members is None else s.members
    if not np.isnan(members[-1:]).all():
        members = np.append(members, np.nan)
    ends = np.isnan(members)
    if ends.sum() != len(heads):
        raise ValueError(f"membership_values needs {len(heads)} sets, got {ends.sum()}")
    # A link for each value. That of a closing NaN equals nothing, and leads to the false child.
    owners, links = heads[ends.cumsum() - ends], len(s.modes) + np.arange(len(members))
    thresholds, false = s.thresholds.copy(), s.false.copy()
    thresholds[heads], false[heads] = np.nan, links[np.append(True, ends[:-1])]
    every = np.append(np.arange(len(s.modes)), owners)
    return Splits(
        s.roots,
        np.where(s.modes == MEMBER, EQ, s.modes)[every],
        s.features[every],
        np.append(thresholds, members),
        s.missing_is_true[every],
        s.true[every],
        np.append(false, np.where(ends, s.false[owners], links + 1)),
    )


def _check_order(s: Splits) -> None:
    """Peel off the nodes that have no parent left. Those that remain lie on or after a cycle."""
    children = np.stack([s.true, s.false], 1)
    parents = np.bincount(children[children >= 0], minlength=len(children))
    level = np.flatnonzero(parents == 0)
    for _ in range(DEEPEST):
        if not level.size:
            break
        reached, times = np.unique(children[level][children[level] >= 0], return_counts=True)
        parents[reached] -= times
        level = reached[parents[reached] == 0]
    if level.size:
        raise ValueError(f"a tree is deeper than {DEEPEST:,} nodes")
    if parents.any():
        raise ValueError("the nodes of a tree form a cycle")
