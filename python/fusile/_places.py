"""The places in which a program keeps values. Each remembers what it held when it was seen."""

import copy
import operator
import pickle
from collections.abc import Mapping
from typing import Any

import numpy as np

from fusile._core import transforms as _flat

# What a place holds before its first assignment.
ABSENT = object()


class Place:
    """An item of a dict or a list, and so also a global or an object's attribute."""

    __slots__ = ("holder", "key", "seen")

    def __init__(self, holder: Any, key: Any = None) -> None:
        self.holder, self.key = holder, key
        self.seen = self.get()

    @property
    def identity(self) -> tuple[Any, ...]:
        return type(self), id(self.holder), self.key

    def get(self) -> Any:
        holder = self.holder
        return holder[self.key] if isinstance(holder, list) else holder.get(self.key, ABSENT)

    def set(self, value: Any) -> None:
        if value is ABSENT:
            self.holder.pop(self.key, None)
        else:
            self.holder[self.key] = value

    def is_unchanged(self) -> bool:
        return self.get() is self.seen

    def changes(self) -> list["Place"]:
        """The smallest places in it that hold something else than they did."""
        return [] if self.is_unchanged() else [self]


class Slot(Place):
    """An attribute that lies in no dict, such as the contents of a closure's cell."""

    __slots__ = ()

    def get(self) -> Any:
        try:
            return getattr(self.holder, self.key)
        except (AttributeError, ValueError):
            return ABSENT

    def set(self, value: Any) -> None:
        if value is ABSENT:
            delattr(self.holder, self.key)
        else:
            setattr(self.holder, self.key, value)


class ClassAttribute(Slot):
    __slots__ = ()

    def get(self) -> Any:
        return vars(self.holder).get(self.key, ABSENT)


class Contents(Place):
    """All of a dict, a list, a set or a deque."""

    __slots__ = ()

    def get(self) -> Any:
        return dict(self.holder) if isinstance(self.holder, Mapping) else list(self.holder)

    def set(self, value: Any) -> None:
        self.holder.clear()
        (self.holder.extend if hasattr(self.holder, "extend") else self.holder.update)(value)

    def is_unchanged(self) -> bool:
        now, seen = self.holder, self.seen
        if len(now) != len(seen) or not all(map(operator.is_, now, seen)):
            return False
        return type(seen) is list or all(map(operator.is_, now.values(), seen.values()))

    def changes(self) -> list[Place]:
        now, seen = self.holder, self.seen
        if self.is_unchanged():
            return []
        if isinstance(seen, dict):
            before = dict.fromkeys(now, ABSENT) | seen
        elif isinstance(now, list) and len(now) == len(seen):
            before = dict(enumerate(seen))
        else:
            return [self]
        items = [Place(now, key) for key in before]
        for item in items:
            item.seen = before[item.key]
        return [item for item in items if not item.is_unchanged()]


class Elements(Place):
    """Of a Tensor, which an assignment to some of them makes stand for another value."""

    __slots__ = ()

    def get(self) -> Any:
        return copy.copy(self.holder)

    def set(self, value: Any) -> None:
        _flat.rebind(self.holder, value)

    def is_unchanged(self) -> bool:
        return bool(_flat.is_same(self.holder, self.seen))


class Bytes(Place):
    """Of a NumPy array."""

    __slots__ = ()

    def get(self) -> Any:
        return self.holder.tobytes()

    def set(self, value: Any) -> None:
        self.holder[...] = np.frombuffer(value, self.holder.dtype).reshape(self.holder.shape)

    def is_unchanged(self) -> bool:
        # Unlike `==`, this compares with a buffer where it lies.
        return bool(self.seen.startswith(np.ascontiguousarray(self.holder).reshape(-1).view(np.uint8)))


class Draws(Place):
    """Of a random generator. The key is the function that gives its state."""

    __slots__ = ()

    def get(self) -> Any:
        return pickle.dumps(self.key(self.holder))

    def is_unchanged(self) -> bool:
        return bool(self.get() == self.seen)

    def changes(self) -> list[Place]:
        """Draws are no assignments."""
        return []


class Progress(Draws):
    """Of an iterator, which does not tell, and so counts as changed."""

    __slots__ = ()

    def get(self) -> Any:
        return object()


class Version(Place):
    """Of a PyTorch tensor, which counts the writes to it."""

    __slots__ = ()

    def get(self) -> Any:
        return None if self.holder.is_inference() else self.holder._version

    def set(self, value: Any) -> None:
        """A write cannot be taken back."""

    def is_unchanged(self) -> bool:
        return bool(self.get() == self.seen)
