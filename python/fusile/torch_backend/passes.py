"""A traced graph, as the function that AOTAutograd calls. It pickles as the graph alone."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, fx
from torch._inductor.output_code import OutputCode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from fusile.torch_backend.explanation import Fallback, announce_fallbacks
from fusile.torch_backend.nodes import example_of
from fusile.torch_backend.options import Options
from fusile.torch_backend.partition import partition
from fusile.torch_backend.tangents import taking_any_cotangents


class Pass(OutputCode):  # type: ignore[misc]
    """For inference. `frozen` has the positions of the inputs that become constants."""

    def __init__(self, module: fx.GraphModule, frozen: Sequence[int] = ()) -> None:
        super().__init__()
        self._module = module
        self._frozen = frozen
        self._owned: Sequence[int] | None = None
        self._boxed_call = True

    def prepared(self, options: Options) -> Self:
        placeholders = self._module.graph.find_nodes(op="placeholder")
        owned = None if self._owned is None else {placeholders[i] for i in self._owned}
        program, fallbacks = partition(self._module, {placeholders[i] for i in self._frozen}, options, owned)
        has_complex = fallbacks and _has_complex(self._module.graph)
        self._run = self._finish(_without_modes(program.forward) if has_complex else program.forward, fallbacks)
        return self

    def __call__(self, inputs: list[Any]) -> Any:
        return self._run(*inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Pass, (self._module, self._frozen)

    def post_compile(self, *_: Any) -> None:
        """PyTorch calls it after loading, without the options that `prepared` needs."""

    def _finish(self, program: Callable[..., Any], fallbacks: Sequence[Fallback]) -> Callable[..., Any]:
        return announce_fallbacks(program, fallbacks)


class ForwardPass(Pass):
    def __init__(self, module: fx.GraphModule) -> None:
        super().__init__(module)
        self._owned = ()

    def __call__(self, inputs: list[Any]) -> Any:
        return self._run(list(inputs))

    def __reduce__(self) -> tuple[Any, ...]:
        return ForwardPass, (self._module,)


class BackwardPass(Pass):
    """By position: `owned` are the saved tensors that nothing else holds, and `overwritten` those that it reuses."""

    def __init__(self, module: fx.GraphModule, owned: Sequence[int], overwritten: Sequence[int]) -> None:
        super().__init__(module)
        self._owned = owned
        self._overwritten = overwritten

    def __call__(self, inputs: list[Any]) -> Any:
        if self._overwritten and torch._C._autograd._get_current_graph_task_keep_graph():
            inputs = [x.clone() if i in self._overwritten else x for i, x in enumerate(inputs)]
        return self._run(inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        return BackwardPass, (self._module, self._owned, self._overwritten)

    def _finish(self, program: Callable[..., Any], fallbacks: Sequence[Fallback]) -> Callable[..., Any]:
        """It may never run, so it warns only then."""
        announced = functools.cache(lambda: announce_fallbacks(program, fallbacks))
        return taking_any_cotangents(lambda inputs: announced()(inputs), self._module)


def _has_complex(graph: fx.Graph) -> bool:
    return any(isinstance(x, Tensor) and x.is_complex() for x in tree_leaves(list(map(example_of, graph.nodes))))


def _without_modes(function: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch watches a graph's first call through a dispatch mode, in which its own kernels miss lazy conjugations."""

    def call(*arguments: Any) -> Any:
        with _disable_current_modes():
            return function(*arguments)

    return call
