"""A digest of all that tracing one of Dynamo's graphs depends on.

It refuses whatever it cannot describe in full, above all code that is neither PyTorch's nor Fusile's: that may change
between two processes and keep its name.
"""

import functools
import hashlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import BuiltinFunctionType, EllipsisType, NoneType
from typing import Any

import torch
from torch import Tensor, fx
from torch._functorch import config
from torch._functorch._aot_autograd import autograd_cache
from torch._guards import TracingContext
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch._subclasses import FakeTensor
from torch.fx.experimental import _config as shapes_config
from torch.multiprocessing.reductions import StorageWeakRef

from fusile.torch_backend.grouped import OF_TRANSFORMERS
from fusile.torch_backend.layout import geometry_of
from fusile.torch_backend.nodes import graphs_in, is_body, is_control, is_flex, is_weight, name_of
from fusile.torch_backend.sizes import SYMBOLIC, symbols_of

# Their `repr` says all about them.
_CONSTANTS: set[type] = {NoneType, EllipsisType, bool, int, float, complex, str}
_CONSTANTS |= {torch.dtype, torch.device, torch.layout, torch.memory_format}
# Besides control flow and FlexAttention. Their bodies are in the graph.
_HIGHER_ORDER = ("tag_activation_checkpoint", "autograd_function_apply")
_TORCH_FOLDER = f"{Path(torch.__file__).parent}/"


class Uncacheable(Exception):
    """With the reason."""


def cache_key(module: fx.GraphModule, inputs: Sequence[Any], freezes: bool) -> str:
    _require_plain_compilation()
    parts = [_software(), freezes, *_settings(), *_inputs(module.graph, inputs)]
    parts += [(name, type(part).__name__) for name, part in module.named_modules()]
    for graph in graphs_in(module):
        if "_checkpoint_context_fn" in graph.owning_module.meta:
            raise Uncacheable("a checkpoint has a context_fn")
        parts += map(_node, graph.nodes)
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _require_plain_compilation() -> None:
    context = TracingContext.try_get()
    if not autograd_cache.should_use_local_autograd_cache():
        raise Uncacheable("PyTorch's caches are turned off")
    if context is None or context.fake_mode is None or context.fake_mode.shape_env is None:
        raise Uncacheable("it does not come from Dynamo")
    # With the last, a rank that misses would wait for those that hit.
    if context.fakify_first_call or getattr(config, "_sync_cache_decision_cross_ranks", False):
        raise Uncacheable("it is a part of a distributed compilation")
    modes = torch._C._len_torch_function_stack() + torch._C._len_torch_dispatch_stack()
    if modes or torch._C._functorch.peek_interpreter_stack() is not None:
        raise Uncacheable("a mode or a function transform is active")


@functools.cache
def _software() -> list[Any]:
    """The disk cache adds the build of the library."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    versions = [sys.version, torch.__version__, torch.version.git_version, torch.version.cuda]
    return [*versions, torch.backends.cpu.get_cpu_capability(), hashlib.sha256(sources).hexdigest()]


def _settings() -> Iterator[Any]:
    """Those by which PyTorch picks a type, a kernel or a decomposition."""
    switches = [name for name in dir(torch._C) if name.startswith("_get_") and name.endswith("_enabled")]
    yield [(name, getattr(torch._C, name)()) for name in switches]
    yield torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.autograd.forward_ad._current_level
    yield [(torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind)) for kind in ("cpu", "cuda")]
    yield torch.get_default_dtype(), torch.get_deterministic_debug_mode(), torch.is_autocast_cache_enabled()
    yield torch.backends.opt_einsum.enabled, torch.backends.opt_einsum.strategy, torch._C._get_sdp_priority_order()
    yield torch._C._get_math_sdp_allow_fp16_bf16_reduction(), torch.get_num_threads() == 1
    yield [sorted(module.get_config_copy().items()) for module in (config, shapes_config)]
    if torch.cuda.is_initialized():
        yield torch.cuda.current_device(), list(map(torch.cuda.get_device_capability, range(torch.cuda.device_count())))


def _inputs(graph: fx.Graph, inputs: Sequence[Any]) -> Iterator[Any]:
    """The real ones, since an operator in the graph may have changed the example of one in place."""
    storages: dict[Any, int] = {}
    placeholders = graph.find_nodes(op="placeholder")
    for node, x in zip(placeholders, inputs, strict=True):
        if isinstance(x, torch.SymInt) and x.node.has_hint():
            yield x.node.expr, x.node.hint
        elif type(x) in (Tensor, torch.nn.Parameter):
            yield _example(x), storages.setdefault(StorageWeakRef(x.untyped_storage()), len(storages))
            yield getattr(x, "grad_dtype", None) if x.is_leaf else "no leaf"
            yield x._is_view(), x.is_inference(), is_weight(node), repr(node.meta.get("tensor_dict"))
        else:
            raise Uncacheable(f"an input is a {type(x).__name__}")
    symbols = {x.node.expr for x in inputs if isinstance(x, torch.SymInt)}
    examples = [node.meta.get("example_value") for node in placeholders]
    if symbols_of([geometry_of(x) if isinstance(x, Tensor) else x for x in examples]) - symbols:
        raise Uncacheable("a symbolic size is no input")
    # What is known of the sizes decides which questions tracing must ask.
    shape_env = TracingContext.get().fake_mode.shape_env
    yield [guard.expr for guard in shape_env.guards], list(shape_env.var_to_range.items())
    yield [fact.expr for facts in shape_env.deferred_runtime_asserts.values() for fact in facts]


def _node(node: fx.Node) -> Any:
    if node.op == "call_module" or (node.op == "get_attr" and not is_body(node)):
        raise Uncacheable(f"it holds the object {node.target}")
    target = _function(node) if node.op in ("call_function", "call_method") else node.target
    arguments = _argument((node.args, node.kwargs, node.meta.get("custom")))
    return node.op, name_of(node), target, arguments, _example(node.meta.get("example_value"))


def _function(node: fx.Node) -> str:
    target = getattr(Tensor, node.target, None) if node.op == "call_method" else node.target
    if isinstance(target, HigherOrderOperator):
        name, is_known = target.name(), is_control(node) or is_flex(node) or target.name() in _HIGHER_ORDER
    elif isinstance(target, OpOverload | OpOverloadPacket):
        name = str(target)
        is_known = name.startswith(("aten.", "prims.")) or name == OF_TRANSFORMERS
    else:
        name = ".".join(str(getattr(target, part, "")) for part in ("__module__", "__qualname__", "__name__"))
        is_known = _is_in_pytorch(target) and _has_no_hidden_state(node)
    if not is_known:
        raise Uncacheable(f"it calls {name}")
    return str(name)


def _is_in_pytorch(function: Any) -> bool:
    """Or in Python itself. A wrapper may have the name of what it wraps, but not its file."""
    if hasattr(function, "__code__"):
        return bool(function.__code__.co_filename.startswith(_TORCH_FOLDER))
    owner = function if isinstance(function, BuiltinFunctionType | type) else getattr(function, "__objclass__", None)
    return str(getattr(owner, "__module__", None)).partition(".")[0] in ("torch", "builtins", "_operator", "math")


def _has_no_hidden_state(node: fx.Node) -> bool:
    try:
        autograd_cache.check_node_safe(node)
    except autograd_cache.BypassAOTAutogradCache:
        return False
    return True


def _argument(x: Any) -> Any:
    if type(x) in _CONSTANTS:
        return x
    if isinstance(x, fx.Node):
        return {x.name}
    if isinstance(x, list | tuple):
        return type(x).__name__, *map(_argument, x)
    if isinstance(x, dict):
        return {_argument(key): _argument(item) for key, item in x.items()}
    if isinstance(x, slice):
        return slice(*map(_argument, (x.start, x.stop, x.step)))
    raise Uncacheable(f"an argument is a {type(x).__name__}")


def _example(x: Any) -> Any:
    if isinstance(x, list | tuple):
        return list(map(_example, x))
    if not isinstance(x, Tensor):
        return str(x) if isinstance(x, SYMBOLIC) else None
    if type(x) not in (Tensor, torch.nn.Parameter, FakeTensor) or x.layout != torch.strided or x.is_nested:
        raise Uncacheable(f"a {type(x).__name__} is no plain, dense tensor")
    return geometry_of(x), x.dtype, x.device, x.requires_grad, x.is_conj(), x.is_neg()
