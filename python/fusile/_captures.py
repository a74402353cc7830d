"""Finds what a Python function can reach besides its tensor arguments, by the names in its code.

The search passes through closures, globals, defaults, attributes, containers and further functions. It leaves out the
attributes that no such code names, so an object may keep its logs and its data beside its weights.
"""

import collections
import dis
import functools
import io
import operator
import random
import re
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from fusile._places import ABSENT, Bytes, ClassAttribute, Contents, Draws, Elements, Place, Progress, Slot, Version
from fusile._tensor import Tensor

# Their code and their globals hold no state of the user's program.
_LIBRARIES = sys.stdlib_module_names | {"fusile", "numpy", "ml_dtypes", "torch"}
_ATOMS = frozenset({int, float, complex, bool, str, bytes, type(None)})
_CONTAINERS = (dict, list, set, collections.deque, types.MappingProxyType)
# With one of these, code may read an attribute that it does not name.
_REFLECTION = frozenset({"getattr", "vars", "attrgetter", "__dict__"})
# Using an object does not run these.
_LIFECYCLE = frozenset({"__new__", "__init__", "__post_init__", "__del__", "__repr__", "__str__"})
# How wrappers of functions name their parts.
_PARTS = {
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinMethodType: ("__self__",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    functools.cached_property: ("func",),
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
}
_GET_STATE, _NUMPY_STATE = operator.methodcaller("getstate"), operator.methodcaller("get_state")
_GENERATOR_STATE = operator.attrgetter("bit_generator.state")
# The instructions of an increment, in all versions of Python: a constant, a duplication, a subscript and an addition.
_LETTERS = {"LOAD_CONST": "c", "LOAD_SMALL_INT": "c", "COPY": "d", "DUP_TOP_TWO": "d"}
_LETTERS |= {"BINARY_SUBSCR": "s", "[]": "s", "INPLACE_ADD": "+", "+=": "+"}


class _Names(NamedTuple):
    """Each says whether it is read. One that is only assigned, counted up or appended to decides no result."""

    cells: dict[str, bool]
    globals: dict[str, bool]
    attributes: dict[str, bool]
    modules: dict[str, bool]
    # The attributes that an object may not have yet: those that are assigned, or asked for.
    optional: dict[str, bool]


def _is_only_updated(following: list[dis.Instruction]) -> bool:
    """Whether the value that was just loaded goes into `value.append(…)`, `value += 1` or `value[0] += 1`."""
    if following and following[0].opname in ("LOAD_ATTR", "LOAD_METHOD"):
        return bool(following[0].argval == "append")
    letters = "".join(
        _LETTERS.get(step.argrepr if step.opname == "BINARY_OP" else step.opname, "?") for step in following
    )
    return re.match(r"(cd+s)?c\+", letters) is not None


@functools.lru_cache(4096)
def _names_in(code: types.CodeType) -> _Names:
    names = _Names({}, {}, {}, {}, {})
    by_operand = {"DEREF": names.cells, "CLASSDEREF": names.cells, "GLOBAL": names.globals, "NAME": names.globals}
    by_operand |= dict.fromkeys(("ATTR", "METHOD", "FROM"), names.attributes)
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for position, step in enumerate(steps):
        verb, operand = step.opname.split("_")[0], step.opname.split("_")[-1]
        table = names.modules if step.opname == "IMPORT_NAME" else by_operand.get(operand)
        if table is not None and isinstance(step.argval, str):
            is_read = verb not in ("STORE", "DELETE") and not _is_only_updated(steps[position + 1 : position + 8])
            table[step.argval] = table.get(step.argval, False) or is_read
        if step.opname == "STORE_ATTR":
            names.optional[step.argval] = True
    for constant in code.co_consts:
        if isinstance(constant, str) and "hasattr" in names.globals:
            names.attributes[constant] = names.optional[constant] = True
        if isinstance(constant, str) and "globals" in names.globals:
            names.globals[constant] = True
        if isinstance(constant, types.CodeType):
            for table, inner in zip(names, _names_in(constant), strict=True):
                _merge(table, inner)
    return names


def _merge(names: dict[str, bool], more: dict[str, bool]) -> None:
    names.update({name: is_read or names.get(name, False) for name, is_read in more.items()})


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def _state_reader(kind: type) -> Callable[[Any], Any] | None:
    """For a type of random generators."""
    if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        return _GET_STATE
    if str(kind.__module__).startswith("numpy.random"):
        return (
            _GENERATOR_STATE if hasattr(kind, "bit_generator") else _NUMPY_STATE if hasattr(kind, "get_state") else None
        )
    return None


def _can_change(array: Any) -> bool:
    return bool(array.flags.writeable) or (isinstance(array.base, np.ndarray) and _can_change(array.base))


class Captures:
    """The places that can be reached from some functions and objects, as they are at this moment."""

    def __init__(self, roots: Iterable[Any], *, with_arrays: bool = True) -> None:
        self._with_arrays = with_arrays
        # With whether each is read.
        self._places: dict[Any, tuple[Place, bool]] = {}
        self._opened: dict[int, Any] = {}
        self._pending = list(roots)
        self._attributes = {"__wrapped__": True}
        self._optional: set[str] = set()
        self._objects: list[Any] = []
        self._reflects = False
        self._libraries: set[str] = set()
        while self._pending:
            while self._pending:
                self._open(self._pending.pop())
            # More code may have named more of their attributes.
            for value in self._objects:
                self._open_attributes(value)
        self._watch_global_generators()
        # They would keep objects alive that the places do not.
        self._opened.clear()
        self._objects.clear()
        self.holders = {id(place.holder) for place, _ in self._places.values()}
        self._read = [place for place, is_read in self._places.values() if is_read]

    def are_unchanged(self) -> bool:
        """Whether all that is read is as it was."""
        return all(place.is_unchanged() for place in self._read)

    def changes(self) -> list[Place]:
        found = {part.identity: part for place, _ in self._places.values() for part in place.changes()}
        return list(found.values())

    def is_read(self, place: Place) -> bool:
        return self._places.get(place.identity, (place, True))[1]

    def _watch_global_generators(self) -> None:
        if "random" in self._libraries:
            self._watch(Draws, random, _GET_STATE)
        if "numpy.random" in self._libraries or ("numpy" in self._libraries and "random" in self._attributes):
            self._watch(Draws, np.random, _NUMPY_STATE)

    def _watch(self, kind: type[Place], holder: Any, key: Any = None, is_read: bool = True) -> None:
        known = self._places.get((kind, id(holder), key))
        if known is not None and (known[1] or not is_read):
            return
        place = kind(holder, key)
        self._places[place.identity] = place, is_read
        value = place.seen
        if kind is Contents:
            if is_read:
                self._pending += value.values() if isinstance(value, dict) else value
        elif kind not in (Place, Slot, ClassAttribute) or value is ABSENT:
            return
        elif not is_read and issubclass(type(value), _CONTAINERS):
            self._watch(Contents, value, is_read=False)
        else:
            self._pending.append(value)

    def _open(self, value: Any) -> None:
        kind = type(value)
        if kind in _ATOMS or id(value) in self._opened:
            return
        self._opened[id(value)] = value
        if kind is Tensor:
            self._watch(Elements, value)
        elif issubclass(kind, np.ndarray):
            if value.dtype.hasobject:
                self._pending += value.flat
            elif self._with_arrays and _can_change(value):
                self._watch(Bytes, value)
        elif hasattr(kind, "__torch_function__") and hasattr(kind, "_version"):
            self._watch(Version, value)
        elif state_of := _state_reader(kind):
            self._watch(Draws, value, state_of)
        elif hasattr(kind, "__next__") and _is_library(kind.__module__) and not issubclass(kind, io.IOBase):
            self._watch(Progress, value)
        elif issubclass(kind, types.ModuleType) and _is_library(value.__name__):
            self._libraries.add(value.__name__)
        else:
            self._open_object(value)

    def _open_object(self, value: Any) -> None:
        kind = type(value)
        if issubclass(kind, _CONTAINERS):
            self._watch(Contents, value)
        elif issubclass(kind, tuple | frozenset):
            self._pending += value
        elif kind is types.FunctionType and not _is_library(value.__globals__.get("__name__")):
            self._open_function(value)
        self._pending += [getattr(value, part) for part in _PARTS.get(kind, ())]
        if kind not in (dict, list, tuple, types.MethodType) and (kind is not types.FunctionType or vars(value)):
            self._objects.append(value)

    def _open_function(self, function: types.FunctionType) -> None:
        names = _names_in(function.__code__)
        _merge(self._attributes, names.attributes)
        self._optional.update(names.optional)
        self._reflects |= not _REFLECTION.isdisjoint(names.globals | names.attributes)
        self._pending += [function.__defaults__, function.__kwdefaults__, *map(sys.modules.get, names.modules)]
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            self._watch(Slot, cell, "cell_contents", names.cells.get(name, True))
        for name, is_read in names.globals.items():
            if name in function.__globals__ or not is_read:
                self._watch(Place, function.__globals__, name, is_read)

    def _open_attributes(self, value: Any) -> None:
        kind, named = type(value), self._attributes
        is_class = issubclass(kind, type)
        classes = [base for base in (value if is_class else kind).__mro__ if not _is_library(base.__module__)]
        own = vars(value) if not is_class and kind.__dictoffset__ != 0 else None
        is_plain = own is not None and kind is not types.FunctionType and not issubclass(kind, types.ModuleType)
        # A library's code, which the search does not read, may hand out any attribute.
        handing = (getattr(kind, name, None) for name in ("__getattr__", "__getitem__"))
        is_users = bool(classes) or kind.__name__.endswith("Namespace")
        is_whole = (self._reflects and is_users) or any(
            _is_library(getattr(method, "__module__", None)) for method in handing
        )
        if is_plain and is_whole:
            self._watch(Contents, own)
        named = named | dict.fromkeys(getattr(kind, "__dataclass_fields__", ()), True)
        inherited = set()
        for base in classes:
            for name, attribute in vars(base).items():
                is_special = name.startswith("__") and isinstance(attribute, types.FunctionType)
                is_implied = (is_class or name not in _LIFECYCLE) if is_special else is_whole and name[:2] != "__"
                if name not in named and not is_implied:
                    continue
                inherited.add(name)
                is_read = is_implied or named[name]
                if isinstance(attribute, types.MemberDescriptorType) and not is_class:
                    self._watch(Slot, value, name, is_read)
                else:
                    self._watch(ClassAttribute, base, name, is_read)
        if own is not None:
            for name, is_read in named.items():
                if name in own or (is_plain and (name in inherited or name in self._optional)):
                    self._watch(Place, own, name, is_read)
