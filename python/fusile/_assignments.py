"""Gives the assignments in a traced function the meaning that they have when it runs by itself.

They are found after the function has returned, become further results of its program, and are made again from those.
"""

import collections
import contextlib
import copy
import dataclasses
import numbers
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fusile._captures import Captures
from fusile._core import Error
from fusile._core import transforms as _flat
from fusile._places import ABSENT, Contents, Elements, Place, Slot
from fusile._tensor import Tensor
from fusile._trees import branches_of, flatten_whole, is_tensor_like, tree_leaves


def holds_tensor(tree: Any) -> bool:
    return any(type(leaf) is Tensor for leaf in tree_leaves(tree))


def undo(changes: Sequence[Place]) -> None:
    for place in changes:
        place.set(place.seen)


def _holders_in(tree: Any) -> list[Any]:
    """The containers and the leaves, in one order for all trees of one structure."""
    is_record = dataclasses.is_dataclass(tree) and hasattr(tree, "__dict__")
    return [vars(tree) if is_record else tree, *(holder for part in branches_of(tree) for holder in _holders_in(part))]


class Target(NamedTuple):
    """A place within the arguments of any call."""

    position: int
    kind: type[Place]
    key: Hashable


class Arguments:
    """The places in the arguments of a function that `jit` is about to trace."""

    def __init__(self, arguments: Any) -> None:
        self._places: list[tuple[int, Place]] = []
        for position, holder in enumerate(_holders_in(arguments)):
            if type(holder) is Tensor:
                self._places.append((position, Elements(holder)))
            elif isinstance(holder, list | dict):
                self._places.append((position, Contents(holder)))
            elif dataclasses.is_dataclass(holder):
                self._places += [(position, Slot(holder, field.name)) for field in dataclasses.fields(holder)]

    def assigned(self) -> dict[Target, Any]:
        changes = ((position, part) for position, place in self._places for part in place.changes())
        return {Target(position, type(part), part.key): part.get() for position, part in changes}


def assign_to_arguments(arguments: Any, values: dict[Target, Any], captures: Captures | None) -> None:
    holders = _holders_in(arguments)
    uses = collections.Counter(map(id, holders))
    for target in values:
        holder = holders[target.position]
        if uses[id(holder)] > 1 or (captures is not None and id(holder) in captures.holders):
            raise Error("jit: the function assigns to an argument that it can also reach in another way: pass a copy")
        is_writable = type(holder) is Tensor or (isinstance(holder, np.ndarray) and holder.flags.writeable)
        if target.kind is Elements and not is_writable:
            raise Error(
                f"jit: the function assigns to an argument that is a {type(holder).__name__} and cannot be written"
            )
    for target, value in values.items():
        holder = holders[target.position]
        if isinstance(holder, np.ndarray):
            holder[...] = value
        else:
            target.kind(holder, target.key).set(value)


def _is_bookkeeping(place: Place, captures: Captures) -> bool:
    """Whether a change only adds to a log, or fills a cache, with something that is no tensor."""
    value = place.get()
    if holds_tensor(value):
        return False
    if type(place) is Contents:
        return not captures.is_read(place)
    return place.seen is ABSENT and not isinstance(value, numbers.Number)


def _fixed(tree: Any) -> Any:
    """A copy that no later assignment reaches."""
    leaves, structure = flatten_whole(tree)
    return structure.fill(copy.copy(leaf) if type(leaf) is Tensor else leaf for leaf in leaves)


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) is Tensor and _flat.is_same(a, b))


class NewAssignmentError(Exception):
    """A place is assigned to that the parts which were traced before do not give a value for."""


class Trials:
    """Traces the parts of one branch or loop, each from the same state of all that they can reach."""

    def __init__(self, name: str, roots: Sequence[Any]) -> None:
        self._name = name
        self._captures = Captures(roots)
        self._assigned: dict[Hashable, Place] = {}

    def values(self) -> list[Any]:
        """Of all that any part has assigned to."""
        return [_fixed(place.get()) for place in self._assigned.values()]

    def assign(self, values: Sequence[Any]) -> None:
        for place, value in zip(self._assigned.values(), values, strict=True):
            place.set(value)

    def run(self, function: Callable[[], Any], values: Sequence[Any] | None = None) -> tuple[Any, list[Any]]:
        """Return the function's result and `values()` after it. It starts from `values`, and leaves no trace."""
        try:
            if values is not None:
                self.assign(_fixed(values))
            result = _fixed(function())
            for place in self._changes():
                self._assigned.setdefault(place.identity, place)
            # A loop also needs the values from before its first trip.
            before = [] if values is None else [place.seen for place in self._assigned.values()]
            self._require_tensors([self.values(), before])
            return result, self.values()
        finally:
            undo(self._changes())

    def follow(self, function: Callable[[], Any], values: Sequence[Any] | None = None) -> tuple[Any, list[Any]]:
        """The same after the number of values has been settled. If it grows, all must be traced again."""
        count = len(self._assigned)
        outcome = self.run(function, values)
        if len(self._assigned) > count:
            raise NewAssignmentError
        return outcome

    def test(self, function: Callable[[], Any], values: Sequence[Any]) -> Any:
        """The same for a function that may assign to nothing."""
        result, after = self.run(function, values)
        if len(after) != len(values) or not all(map(_is_same, tree_leaves(after), tree_leaves(values))):
            raise Error(f"{self._name}: a condition that is traced cannot assign to what lies outside it")
        return result

    def _changes(self) -> list[Place]:
        return [place for place in self._captures.changes() if not _is_bookkeeping(place, self._captures)]

    def _require_tensors(self, values: Any) -> None:
        if not all(map(is_tensor_like, tree_leaves(values))):
            raise Error(
                f"{self._name}: a function that is traced can only replace tensors and numbers: return the value"
            )


@contextlib.contextmanager
def refusing_assignments(name: str, roots: Sequence[Any]) -> Iterator[None]:
    """For a function that is traced once, and stands for many calls."""
    captures = Captures(roots, with_arrays=False)
    try:
        yield
    finally:
        changes = [place for place in captures.changes() if type(place) is Elements]
        undo(changes)
    if changes:
        raise Error(f"{name}: the function assigns to a tensor that all of its calls share: return the value instead")
