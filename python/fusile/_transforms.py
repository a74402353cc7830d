"""Functions of functions of tensors, over nested containers."""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from fusile._core import Error, Report
from fusile._core import transforms as _flat
from fusile._tensor import Tensor, moveaxis
from fusile._trees import Structure, flatten, tree_leaves

Function = Callable[..., Any]
Result = TypeVar("Result")
State = TypeVar("State")

# Of the containers and the constants among the arguments, for one function.
_MOST_RECORDED_FORMS = 256


def _is_tensor_like(leaf: Any) -> bool:
    return type(leaf) in (Tensor, int, float, complex) or isinstance(leaf, np.generic) or hasattr(leaf, "__dlpack__")


@dataclass(frozen=True)
class _Form:
    """Containers with all that is no tensor, such as strings and bools. Equal forms are traced once."""

    structure: Structure
    constants: tuple[tuple[int, type, Any], ...]

    @staticmethod
    def split(tree: Any) -> tuple[list[Any], "_Form"]:
        leaves, structure = flatten(tree)
        constants = tuple((i, type(leaf), leaf) for i, leaf in enumerate(leaves) if not _is_tensor_like(leaf))
        return list(filter(_is_tensor_like, leaves)) if constants else leaves, _Form(structure, constants)

    def join(self, tensors: Sequence[Any]) -> Any:
        leaves = list(tensors)
        for position, _, constant in self.constants:
            leaves.insert(position, constant)
        return self.structure.fill(leaves)


class _Flattened:
    """A function of containers, as one of a list of tensors. It notes the form of its result."""

    def __init__(self, function: Callable[[list[Tensor]], Any]) -> None:
        self._function = function
        self.form: _Form | None = None
        self.count = 0

    def __call__(self, tensors: list[Tensor]) -> list[Any]:
        results, self.form = _Form.split(self._function(tensors))
        self.count = len(results)
        return results

    def result(self, tensors: Sequence[Tensor]) -> Any:
        assert self.form is not None
        return self.form.join(tensors)


def _as_tuple(positions: Any) -> tuple[Any, ...]:
    return (positions,) if isinstance(positions, int | str) else tuple(positions)


@dataclass
class _Recordings:
    flat: Any = field(default_factory=_flat.Recordings)
    results: dict[bytes, _Form] = field(default_factory=dict)


def jit(
    function: Callable[..., Result],
    *,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
) -> Callable[..., Result]:
    """Trace `function` once for each set of shapes and types, and repeat what it did as one program.

    Numbers among the arguments become tensors, unless they are named as static. Each value of a static one is traced.
    """
    static = {*_as_tuple(static_argnums), *_as_tuple(static_argnames)}
    by_form: dict[Hashable, _Recordings] = {}

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        given: dict[Any, Any] = {**dict(enumerate(arguments)), **keywords}
        fixed = {name: given.pop(name) for name in list(given) if name in static}
        leaves, form = _Form.split(given)
        key = (form, *((name, type(value), value) for name, value in fixed.items()))
        try:
            recordings = by_form.get(key)
        except TypeError as error:
            raise Error(f"jit: an argument that is static or no tensor must be hashable: {error}") from None
        if recordings is None:
            if len(by_form) >= _MOST_RECORDED_FORMS:
                by_form.clear()
            recordings = by_form.setdefault(key, _Recordings())

        tensors, signature = _flat.with_signature(leaves)

        def traced(stand_ins: list[Tensor]) -> list[Any]:
            values = form.join(stand_ins) | fixed
            result = function(*map(values.pop, range(len(arguments))), **{name: values[name] for name in keywords})
            results, recordings.results[signature] = _Form.split(result)
            return results

        results = recordings.flat.call(traced, tensors)
        return recordings.results[signature].join(results)

    return call


def value_and_grad(function: Function, argnums: int | Sequence[int] = 0, *, has_aux: bool = False) -> Function:
    """Return a function that gives the result of `function`, a real scalar, and its gradient for the arguments.

    With `has_aux`, `function` gives a pair, of which the first is differentiated.
    """
    positions = _as_tuple(argnums)

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> tuple[Any, Any]:
        if not all(-len(arguments) <= position < len(arguments) for position in positions):
            raise Error(f"grad: argnums is {argnums}, but there are {len(arguments)} positional arguments")
        if len({position % len(arguments) for position in positions}) < len(positions):
            raise Error(f"grad: argnums {argnums} names an argument twice")
        leaves, structure = flatten(tuple(arguments[position] for position in positions))

        def of_varied(stand_ins: list[Tensor]) -> Any:
            values = list(arguments)
            for position, value in zip(positions, structure.fill(stand_ins), strict=True):
                values[position] = value
            result = function(*values, **keywords)
            is_pair = isinstance(result, tuple | list) and len(result) == 2
            if (has_aux and not is_pair) or not _is_tensor_like(result[0] if has_aux else result):
                expected = "a real scalar and one more result" if has_aux else "a real scalar, unless has_aux is set"
                raise Error(f"grad: the function must give {expected}, not a {type(result).__name__}")
            return result

        flattened = _Flattened(of_varied)
        results = _flat.value_and_grad(flattened, leaves)
        gradients = structure.fill(results[flattened.count :])
        return flattened.result(results[: flattened.count]), gradients[0] if isinstance(argnums, int) else gradients

    return call


def grad(function: Function, argnums: int | Sequence[int] = 0, *, has_aux: bool = False) -> Function:
    """As `value_and_grad`, but it gives only the gradient or, with `has_aux`, that and the second result."""
    both = value_and_grad(function, argnums, has_aux=has_aux)

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        result, gradients = both(*arguments, **keywords)
        return (gradients, result[1]) if has_aux else gradients

    return call


def jvp(function: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """Return `function(*primals)`, and how fast that changes while each primal changes at the rate of its tangent."""
    if not isinstance(primals, tuple | list):
        raise Error(f"jvp: primals must be a tuple of arguments, not a {type(primals).__name__}")
    leaves, structure = flatten(primals)
    flattened = _Flattened(lambda stand_ins: function(*structure.fill(stand_ins)))
    results = _flat.jvp(flattened, leaves, structure.leaves_of(tangents, "jvp: the tangents"))
    return flattened.result(results[: flattened.count]), flattened.result(results[flattened.count :])


def hvp(function: Function, primals: Sequence[Any], vectors: Sequence[Any]) -> Any:
    """Return the Hessian of `function` at `primals` times `vectors`: for one primal a tree like it, else a tuple."""
    count = len(primals)
    return jvp(grad(function, 0 if count == 1 else range(count)), primals, vectors)[1]


def _axis_of_each(axes: Any, tree: Any, what: str) -> list[int | None]:
    """`axes` has the outer containers of `tree`. An int or None in it serves all the leaves below."""
    marks, structure = flatten(axes, none_is_leaf=True)
    parts = structure.leaves_of(tree, what)
    return [axis for axis, part in zip(marks, parts, strict=True) for _ in tree_leaves(part)]


def vmap(function: Callable[..., Result], in_axes: Any = 0, out_axes: int = 0) -> Callable[..., Result]:
    """Map `function` over an axis of its positional arguments. One whose axis is None is shared, as keywords are."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        leaves, structure = flatten(arguments)
        axes = _axis_of_each(in_axes, arguments, "vmap: to fit in_axes, the arguments")
        mapped = [i for i, axis in enumerate(axes) if axis is not None]

        def of_members(members: list[Tensor]) -> Any:
            by_position = dict(zip(mapped, members, strict=True))
            return function(*structure.fill(by_position.get(i, leaf) for i, leaf in enumerate(leaves)), **keywords)

        flattened = _Flattened(of_members)
        results = _flat.vmap(flattened, [leaves[i] for i in mapped], [axes[i] for i in mapped])
        return flattened.result(results if out_axes == 0 else [moveaxis(x, 0, out_axes) for x in results])

    return call


def cond(condition: Any, if_true: Callable[..., Result], if_false: Callable[..., Result], *operands: Any) -> Result:
    """Return `if_true(*operands)` or `if_false(*operands)`, also where `condition` cannot be read."""
    structures: list[Structure] = []

    def arm(function: Function) -> Callable[[list[Tensor]], list[Any]]:
        def flat(_: list[Tensor]) -> list[Any]:
            result = function(*operands)
            structures.append(flatten(result)[1])
            return structures[0].leaves_of(result, "cond: like the first branch's, the second's result")

        return flat

    results = _flat.cond(condition, arm(if_true), arm(if_false))
    chosen: Result = structures[0].fill(results)
    return chosen


def while_loop(condition: Callable[[State], Any], body: Callable[[State], State], initial: State) -> State:
    """Repeat `state = body(state)` while `condition(state)` holds, also where that cannot be read."""
    leaves, structure = flatten(initial)
    results = _flat.while_loop(
        lambda state: [condition(structure.fill(state))],
        lambda state: structure.leaves_of(body(structure.fill(state)), "while_loop: the body's result"),
        leaves,
    )
    final: State = structure.fill(results)
    return final


def _tensors_in(trees: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, Tensor)]


def evaluate(*trees: Any) -> None:
    """Run what is queued for the tensors in these containers."""
    _flat.evaluate(_tensors_in(trees))


def explain(*trees: Any, source: bool = False, profile: bool = False) -> Report:
    """Report the kernels that `evaluate` would launch."""
    report: Report = _flat.explain(_tensors_in(trees), source, profile)
    return report
