"""PyTorch's symbolic numbers, as sizes of a GraphBuilder and as Python code."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import sympy
import torch
from torch.utils._sympy.functions import FloorDiv, Mod, PythonMod
from torch.utils._sympy.printers import PythonPrinter

from fusile import Error, GraphBuilder, Size

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def expression_of(number: Any) -> Any:
    return number.node.expr if isinstance(number, SYMBOLIC) else sympy.sympify(number)


def symbols_of(example: Any) -> set[Any]:
    """Those in a number, or in the shapes of any tensors."""
    if isinstance(example, SYMBOLIC):
        return set(example.node.expr.free_symbols)
    if isinstance(example, torch.Tensor):
        return symbols_of(example.shape)
    return set().union(*map(symbols_of, example)) if isinstance(example, list | tuple) else set()


def evaluator(symbols: Sequence[Any], expressions: Any) -> Callable[..., Any]:
    """A function from the values of `symbols` to those of `expressions`: one, or nested lists of them."""

    def spell(part: Any) -> str:
        if isinstance(part, list | tuple):
            return f"({''.join(f'{spell(item)}, ' for item in part)})"
        return str(PythonPrinter().doprint(part if isinstance(part, sympy.Basic) else expression_of(part)))

    scope: dict[str, Any] = {"__name__": __name__, "math": math, "torch": torch}
    exec(f"def evaluate({', '.join(map(str, symbols))}): return {spell(expressions)}", scope)
    function: Callable[..., Any] = scope["evaluate"]
    return function


class Sizes:
    """Gives each symbolic integer a `Size`.

    A model learns its sizes from the shapes of its inputs. A number that is no dimension of any, or that `Size` cannot
    express, is computed by the caller and *carried* in the shape of an empty input of its own.
    """

    def __init__(self, builder: GraphBuilder, dimensions: Iterable[Any]) -> None:
        self.carried: dict[str, Any] = {}  # By the name of the size, and of its input.
        self._builder = builder
        self._bound: set[Any] = set()
        symbols = [expression_of(size) for size in dimensions if not isinstance(size, int)]
        self._known: dict[Any, int | Size] = {s: builder.size(s.name) for s in symbols if s.is_Symbol}

    def __call__(self, number: Any) -> int | Size:
        return number if isinstance(number, int | Size) else self._translate(expression_of(number))

    def for_input(self, number: Any) -> int | Size:
        """An input's dimension is a constant or a name, so a compound one gets a name of its own."""
        expression = expression_of(number)
        return self(number) if expression.is_Atom else self._builder.size(str(expression))

    def bind(self, symbol: Any, size: int | Size) -> None:
        """For a symbol whose value only the model knows."""
        self._bound.add(symbol)
        self._known[symbol] = size

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """What is bound within it is forgotten afterwards."""
        outer = dict(self._known)
        yield
        self._known = outer

    def require_known_to_caller(self, expression: Any) -> None:
        if expression.free_symbols & self._bound:
            raise Error(f"Fusile cannot compute {expression} inside a branch or a loop")

    def _translate(self, expression: Any) -> int | Size:
        if expression.is_Integer:
            return int(expression)
        if expression not in self._known:
            self._known[expression] = self._compose(expression)
        return self._known[expression]

    def _compose(self, expression: Any) -> int | Size:
        parts = expression.args
        if parts and all(part.is_integer for part in parts):
            if expression.is_Add or expression.is_Mul:
                combine = operator.add if expression.is_Add else operator.mul
                return functools.reduce(combine, map(self._translate, parts))
            if expression.is_Pow and parts[1].is_Integer and parts[1] > 0:
                return functools.reduce(operator.mul, [self._translate(parts[0])] * int(parts[1]))
            if isinstance(expression, FloorDiv) and parts[1].is_positive:
                return self._translate(parts[0]) // self._translate(parts[1])
            if isinstance(expression, Mod | PythonMod) and parts[1].is_positive:
                return self._translate(parts[0]) % self._translate(parts[1])
        if expression.is_nonnegative:
            return self._carry(expression)
        return self._carry(sympy.Max(expression, 0)) - self._carry(sympy.Max(-expression, 0))

    def _carry(self, expression: Any) -> int | Size:
        if expression.is_Integer:
            return int(expression)
        self.require_known_to_caller(expression)
        name = f"={expression}"
        self.carried[name] = expression
        return self._builder.size(name)
