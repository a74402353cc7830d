"""Functions of functions of tensors, over nested containers."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fusile._assignments import (
    Arguments,
    NewAssignmentError,
    Trials,
    assign_to_arguments,
    holds_tensor,
    refusing_assignments,
    undo,
)
from fusile._captures import Captures
from fusile._core import Error, Report
from fusile._core import transforms as _flat
from fusile._places import Contents, Place
from fusile._tensor import Tensor, moveaxis
from fusile._trees import Structure, flatten, flatten_whole, is_tensor_like, tree_leaves

Function = Callable[..., Any]
Result = TypeVar("Result")
State = TypeVar("State")

# Of the containers and the constants among the arguments, for one function.
_MOST_RECORDED_FORMS = 256


def _is_tensor(leaf: Any) -> bool:
    return type(leaf) is Tensor


@dataclass(frozen=True)
class _Form:
    """Containers with all that is no tensor, such as strings and bools. Equal forms are traced once."""

    structure: Structure
    constants: tuple[tuple[int, type, Any], ...]

    @staticmethod
    def split(tree: Any, is_passed: Callable[[Any], bool] = is_tensor_like) -> tuple[list[Any], "_Form"]:
        leaves, structure = flatten_whole(tree)
        constants = tuple(
            (i, type(leaf), leaf) for i, leaf in enumerate(leaves) if type(leaf) is not Tensor and not is_passed(leaf)
        )
        return list(filter(is_passed, leaves)) if constants else leaves, _Form(structure, constants)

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


@dataclass(frozen=True)
class _Outcome:
    """The forms of a function's result, and of the values that it assigns. Their tensors come in this order."""

    result: _Form
    count: int
    assignments: _Form | None


@dataclass
class _Recordings:
    """They hold while `captures` do."""

    captures: Captures | None
    # They drop the recordings when an argument that these are for has gone.
    watchers: list[weakref.ref[Any]] = field(default_factory=list)
    flat: Any = field(default_factory=_flat.Recordings)
    outcomes: dict[bytes, _Outcome] = field(default_factory=dict)


def _is_unique(value: Any) -> bool:
    """Whether it is an object that no other can stand for, and that need not be kept alive."""
    kind: Any = type(value)
    return kind.__eq__ is object.__eq__ and bool(kind.__weakrefoffset__)


def _key_of(value: Any) -> tuple[Any, ...]:
    """It tells apart what is equal and acts differently, as 1 and 1.0 do, or 0.0 and -0.0."""
    if _is_unique(value):
        return (weakref.ref(value),)
    if isinstance(value, tuple):
        return type(value), *map(_key_of, value)
    return type(value), repr(value) if isinstance(value, float | complex) else value


def jit(
    function: Callable[..., Result],
    *,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
) -> Callable[..., Result]:
    """Trace `function` once for each set of shapes and types, and repeat what it did as one program.

    Numbers among the arguments become tensors, unless they are named as static. Each value of a static one is traced.
    The function is traced again when something that it reads from around it has changed.
    """
    static = {*_as_tuple(static_argnums), *_as_tuple(static_argnames)}
    by_form: dict[Hashable, _Recordings] = {}

    def recordings_for(key: Hashable, roots: list[Any]) -> _Recordings:
        try:
            recordings = by_form.get(key)
        except TypeError as error:
            raise Error(f"jit: an argument that is static or no tensor must be hashable: {error}") from None
        if _flat.is_tracing():
            return _Recordings(None)  # The function joins the one around it.
        if recordings is None or not (recordings.captures and recordings.captures.are_unchanged()):
            if len(by_form) >= _MOST_RECORDED_FORMS:
                by_form.clear()
            watchers = [weakref.ref(x, lambda _: by_form.pop(key, None)) for x in roots[1:] if _is_unique(x)]
            recordings = by_form[key] = _Recordings(Captures(roots), watchers)
        return recordings

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        given: dict[Any, Any] = {**dict(enumerate(arguments)), **keywords}
        fixed = {name: given.pop(name) for name in list(given) if name in static}
        leaves, form = _Form.split(given)
        others = fixed | {(position,): constant for position, _, constant in form.constants}
        key = (form.structure, *((name, _key_of(value)) for name, value in others.items()))
        roots = [function, *others.values()]
        recordings = recordings_for(key, roots)
        tensors, signature = _flat.with_signature(leaves)
        around: list[Place] = []

        def traced(stand_ins: list[Tensor]) -> list[Any]:
            own = form.join(stand_ins)
            places, values = Arguments(own), own | fixed
            captures = Captures(roots if recordings.captures else [], with_arrays=False)
            try:
                result = function(*map(values.get, range(len(arguments))), **{name: values[name] for name in keywords})
            finally:
                around[:] = (p for p in captures.changes() if type(p) is not Contents and holds_tensor(p.get()))
            results, of_result = _Form.split(result)
            assigned = places.assigned(), [place.get() for place in around]
            more, of_assigned = _Form.split(assigned, _is_tensor)
            recordings.outcomes[signature] = _Outcome(of_result, len(results), of_assigned if any(assigned) else None)
            return results + more

        try:
            results = recordings.flat.call(traced, tensors)
        finally:
            if around:
                # Until now they hold tensors without values. Only a trace finds them, so the next call takes one too.
                undo(around)
                by_form.pop(key, None)
        outcome = recordings.outcomes[signature]
        if outcome.assignments:
            of_arguments, of_around = outcome.assignments.join(results[outcome.count :])
            assign_to_arguments(given, of_arguments, recordings.captures)
            for place, value in zip(around, of_around, strict=True):
                place.set(value)
        return outcome.result.join(results[: outcome.count])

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
            if (has_aux and not is_pair) or not is_tensor_like(result[0] if has_aux else result):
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
        shared = [leaf for leaf, axis in zip(leaves, axes, strict=True) if axis is None]
        with refusing_assignments("vmap", [function, keywords, *shared]):
            results = _flat.vmap(flattened, [leaves[i] for i in mapped], [axes[i] for i in mapped])
        return flattened.result(results if out_axes == 0 else [moveaxis(x, 0, out_axes) for x in results])

    return call


def _retracing(trace: Callable[[], Result]) -> Result:
    while True:
        with contextlib.suppress(NewAssignmentError):
            return trace()


def _branch(condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    structures: list[Structure] = []

    def flat(arm: Callable[[], Any], _: list[Tensor]) -> list[Any]:
        result = arm()
        structures.append(flatten(result)[1])
        return structures[0].leaves_of(result, "cond: like the first branch's, the second's result")

    results = _flat.cond(condition, functools.partial(flat, if_true), functools.partial(flat, if_false))
    return structures[0].fill(results)


def cond(condition: Any, if_true: Callable[..., Result], if_false: Callable[..., Result], *operands: Any) -> Result:
    """Return `if_true(*operands)` or `if_false(*operands)`, also where `condition` cannot be read."""
    first, second = (functools.partial(arm, *operands) for arm in (if_true, if_false))
    chosen: Result
    if _flat.sees_values():
        chosen = _branch(condition, first, second)
        return chosen
    trials = Trials("cond", [first, second])
    chosen, values = _retracing(lambda: _branch(condition, lambda: trials.run(first), lambda: trials.follow(second)))
    trials.assign(values)
    return chosen


def _loop(condition: Callable[[Any], Any], body: Callable[[Any], Any], initial: Any) -> Any:
    leaves, structure = flatten(initial)
    results = _flat.while_loop(
        lambda state: [condition(structure.fill(state))],
        lambda state: structure.leaves_of(body(structure.fill(state)), "while_loop: the body's result"),
        leaves,
    )
    return structure.fill(results)


def while_loop(condition: Callable[[State], Any], body: Callable[[State], State], initial: State) -> State:
    """Repeat `state = body(state)` while `condition(state)` holds, also where that cannot be read."""
    final: State
    if _flat.sees_values():
        final = _loop(condition, body, initial)
        return final
    # What the body assigns to is carried beside the state.
    trials = Trials("while_loop", [condition, body])
    final, values = _retracing(
        lambda: _loop(
            lambda both: trials.test(lambda: condition(both[0]), both[1]),
            lambda both: trials.follow(lambda: body(both[0]), both[1]),
            (initial, trials.values()),
        )
    )
    trials.assign(values)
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
