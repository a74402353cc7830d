"""Nested containers: tuples, named tuples, lists, dicts and dataclasses. None is an empty one, and all else a leaf."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fusile._core import Error
from fusile._tensor import Tensor


class Structure(NamedTuple):
    """A container without its leaves. A leaf's own structure has no kind."""

    kind: type | None
    keys: tuple[Hashable, ...] = ()
    children: tuple["Structure", ...] = ()
    # Of a dataclass that is copied as it is: the name, the type and the value of each number that is no parameter.
    numbers: tuple[tuple[str, type, Any], ...] | None = None

    def fill(self, leaves: Iterable[Any]) -> Any:
        return self._fill(iter(leaves))

    def _fill(self, leaves: Iterator[Any]) -> Any:
        kind = self.kind
        if kind is None:
            return next(leaves)
        items = [next(leaves) if child is _LEAF else child._fill(leaves) for child in self.children]
        if kind is dict:
            return dict(zip(self.keys, items, strict=False))
        if self.numbers is not None:
            record: Any = object.__new__(kind)
            for name, *_, value in (*zip(self.keys, items, strict=True), *self.numbers):
                object.__setattr__(record, str(name), value)
            return record
        if issubclass(kind, dict):
            filled = kind()
            filled.update(zip(self.keys, items, strict=True))
            return filled
        if issubclass(kind, tuple | list):
            return kind(*items) if hasattr(kind, "_fields") else kind(items)
        return kind(**dict(zip(map(str, self.keys), items, strict=True)))

    def leaves_of(self, tree: Any, what: str) -> list[Any]:
        """The parts of `tree` that stand where this has leaves. Dicts may differ in their order."""
        if self.kind is None:
            return [tree]
        kind, keys, items = _open(tree)
        is_alike = kind is self.kind or {kind, self.kind} == {tuple, list}
        if not is_alike or len(items) != len(self.children) or set(keys) != set(self.keys):
            expected = _describe(self.kind, self.keys, len(self.children))
            raise Error(f"{what} must be {expected}, not {_describe(type(tree), keys, len(items))}")
        if keys != self.keys:
            items = [dict(zip(keys, items, strict=True))[key] for key in self.keys]
        return [leaf for child, item in zip(self.children, items, strict=True) for leaf in child.leaves_of(item, what)]


_LEAF = Structure(None)


def _describe(kind: type, keys: Sequence[Hashable], count: int) -> str:
    contents = f" with the keys {list(keys)}" if keys else f" of {count}" if issubclass(kind, tuple | list) else ""
    return f"a {kind.__name__}{contents}"


def _open(tree: Any) -> tuple[type | None, tuple[Hashable, ...], Sequence[Any]]:
    if isinstance(tree, tuple | list):
        return type(tree), (), tree
    if isinstance(tree, dict):
        return type(tree), tuple(tree), list(tree.values())
    if hasattr(type(tree), "__dataclass_fields__"):
        names = tuple(field.name for field in dataclasses.fields(tree) if field.init)
        return type(tree), names, [getattr(tree, name) for name in names]
    return (type(None) if tree is None else None), (), ()


def _is_record(tree: Any) -> bool:
    return hasattr(type(tree), "__dataclass_fields__") and not isinstance(tree, tuple | list | dict)


def _open_record(record: Any) -> tuple[dict[str, Any], tuple[tuple[str, type, Any], ...]]:
    """All attributes of a dataclass. Numbers that its constructor does not take come apart, since they may be sizes."""
    fields = dataclasses.fields(record)
    items = {field.name: getattr(record, field.name) for field in fields if hasattr(record, field.name)}
    items |= getattr(record, "__dict__", {})
    parameters = {field.name for field in fields if field.init}
    names = [name for name, x in items.items() if name not in parameters and type(x) in (int, float, complex)]
    return items, tuple((name, type(items[name]), items.pop(name)) for name in names)


def branches_of(tree: Any) -> Sequence[Any]:
    """The items of a container, as `flatten_whole` finds them. A leaf has none."""
    return list(_open_record(tree)[0].values()) if _is_record(tree) else _open(tree)[2]


def is_tensor_like(leaf: Any) -> bool:
    return type(leaf) in (Tensor, int, float, complex) or isinstance(leaf, np.generic) or hasattr(leaf, "__dlpack__")


def flatten(tree: Any, none_is_leaf: bool = False) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _flatten(tree, leaves, none_is_leaf, False)


def flatten_whole(tree: Any) -> tuple[list[Any], Structure]:
    """For a tree that is only passed on. A dataclass keeps all its attributes, and its constructor does not run."""
    leaves: list[Any] = []
    return leaves, _flatten(tree, leaves, False, True)


def _flatten(tree: Any, leaves: list[Any], none_is_leaf: bool, is_whole: bool) -> Structure:
    keys: tuple[Hashable, ...]
    kind: type | None = type(tree)
    numbers = None
    if kind is dict:
        keys, items = tuple(tree), tree.values()
    else:
        kind, keys, items = _open(tree)
        if kind is None or (none_is_leaf and tree is None):
            leaves.append(tree)
            return _LEAF
        if is_whole and _is_record(tree):
            attributes, numbers = _open_record(tree)
            keys, items = tuple(attributes), list(attributes.values())
    # A training step flattens hundreds of tensors, so they take no call, and neither does the constructor.
    children = []
    for item in items:
        if type(item) is Tensor:
            leaves.append(item)
            children.append(_LEAF)
        else:
            children.append(_flatten(item, leaves, none_is_leaf, is_whole))
    return tuple.__new__(Structure, (kind, keys, tuple(children), numbers))


def tree_leaves(tree: Any) -> list[Any]:
    """Return the leaves of nested containers, in order."""
    return flatten(tree)[0]


def tree_map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Return containers like `tree`, with `function` of each leaf and of what stands in its place in the others."""
    leaves, structure = flatten(tree)
    return structure.fill(map(function, leaves, *(structure.leaves_of(other, "each tree") for other in others)))
