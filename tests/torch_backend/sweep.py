"""Runs PyTorch's own operator samples (OpInfo) through the back end, and compares with eager PyTorch.

Each trial draws a sample, a type, a layout, and whether gradients are taken and sizes are symbolic. Values, types,
strides and aliasing must be eager's, and where eager raises on the CPU, so must the compiled function.
"""

import argparse
import concurrent.futures
import fnmatch
import functools
import logging
import multiprocessing
import random
import sys
import warnings
from dataclasses import dataclass

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

from torch_checks import TOLERANCES, aliases_among, copy_of, strides_of

# The operators, what differs, and why.
KNOWN_DIFFERENCES = [
    ("*empty*", "values integers", "they are unspecified"),
    ("*dropout*", "values gradients", "Fusile draws other numbers"),
    ("topk", "integers", "the order of equal elements is unspecified"),
    ("addcdiv", "refusal", "Dynamo spells it as a true division, which takes integers"),
    ("complex", "refusal", "the type of `out` is not checked when PyTorch makes the call functional"),
    ("*", "capture", "Dynamo's fake tensors fail on the sample, before any back end is called"),
]

INTEGERS = [torch.int64, torch.int32, torch.uint8]
OPERATORS = {info.full_name: info for info in op_db}
TYPES = [torch.float32] * 4 + [torch.bfloat16] * 2 + [torch.float16, torch.float64, torch.complex64]
TYPES += [*INTEGERS, torch.bool]


def stored_as(x, order):
    inverse = [order.index(axis) for axis in range(x.dim())]
    return x.permute(order).clone(memory_format=torch.contiguous_format).permute(inverse)


LAYOUTS = {
    "given": lambda x, _: x,
    "channels last": lambda x, _: stored_as(x, [0, *range(2, x.dim()), 1]) if x.dim() > 1 else x,
    "shuffled": lambda x, draw: stored_as(x, draw.sample(range(x.dim()), x.dim())),
    "gaps": lambda x, _: torch.stack([x, x], -1)[..., 1],
    "lazy": lambda x, _: x.conj().clone().conj() if x.is_complex() else x,
}


@dataclass
class Trial:
    name: str
    label: str
    arguments: tuple
    gradients: bool = False
    dynamic: bool = False

    def observe(self, wrap, widen=False):
        """What a call shows, by subject."""

        def prepare(x):
            x = copy_of(x.detach()) if x.layout == torch.strided else x.detach()
            x = x.float() if widen and x.dtype in (torch.bfloat16, torch.float16) else x
            return x.requires_grad_(self.gradients and (x.is_floating_point() or x.is_complex()))

        operator = OPERATORS[self.name].op
        arguments, keywords = tree_map_only(torch.Tensor, prepare, self.arguments)
        inputs = [x for x in tree_leaves((arguments, keywords)) if isinstance(x, torch.Tensor)]
        torch.manual_seed(0)
        results = tree_leaves(wrap(lambda *given, **named: operator(*given, **named))(*arguments, **keywords))
        tensors = [x for x in results if isinstance(x, torch.Tensor) and x.layout == torch.strided]
        seen = {
            "types": [(x.dtype, x.shape) for x in tensors],
            "strides": strides_of(tensors),
            "aliasing": aliases_among([x for x in inputs if x.layout == torch.strided] + tensors),
            "values": [x for x in (*results, *inputs) if getattr(x, "dtype", None) not in INTEGERS],
            "integers": [x for x in (*results, *inputs) if getattr(x, "dtype", None) in INTEGERS],
        }
        if varying := [x for x in tensors if x.requires_grad]:
            weights = [
                (torch.arange(x.numel(), device=x.device) * 5 % 11 - 4).view(x.shape).to(x.dtype) for x in varying
            ]
            varied = [x for x in inputs if x.requires_grad]
            seen["gradients"] = torch.autograd.grad(varying, varied, weights, materialize_grads=True)
        return seen


def trials_of(name, device, count, seed):
    info, draw = OPERATORS[name], random.Random(f"{seed} {name}")

    def arguments_of(sample):
        return (sample.input, *sample.args), sample.kwargs

    for number in range(count):
        torch.manual_seed(draw.getrandbits(32))
        dtype, layout = draw.choice(TYPES), draw.choice(list(LAYOUTS))
        gradients, dynamic = info.supports_autograd and draw.random() < 0.4, draw.random() < 0.15
        try:
            samples = list(info.sample_inputs(device, dtype))
        except Exception:  # PyTorch cannot make samples of every type that it refuses.
            assert not info.supports_dtype(dtype, device)
            continue
        if samples:
            arrange = functools.partial(rearranged, LAYOUTS[layout], draw)
            arguments = tree_map_only(torch.Tensor, arrange, arguments_of(draw.choice(samples)))
            label = f"trial {number}: {dtype}, {layout}" + ", gradients" * gradients + ", dynamic" * dynamic
            yield Trial(name, label, arguments, gradients, dynamic)
    # On CUDA, a refusal by a kernel would end the process's use of the device.
    if device == "cpu" and info.error_inputs_func:
        refused = list(enumerate(info.error_inputs(device)))
        for number, error in draw.sample(refused, min(count, len(refused))):
            yield Trial(name, f"error input {number}", arguments_of(error.sample_input))


def rearranged(layout, draw, x):
    return layout(x, draw) if x.layout == torch.strided else x


def mismatch(got, expected, wide):
    """Fusile rounds 16-bit values elsewhere than eager, so it may err as much as eager does from a run in float32."""
    if not isinstance(expected, torch.Tensor):
        is_close = isinstance(expected, float | complex) and abs(got - expected) <= 1e-4 * abs(expected)
        return None if is_close or repr(got) == repr(expected) else f"{got} for {expected}"
    tolerance = TOLERANCES.get(expected.dtype, 0)
    common = (
        torch.complex128 if expected.is_complex() else torch.float64 if expected.is_floating_point() else expected.dtype
    )
    got, expected, wide = (x.detach().to_dense().to(common) for x in (got, expected, wide))
    finite = expected[expected.isfinite()].to(torch.complex128).abs()
    floor = tolerance * finite.mean().item() + tolerance / 100 if finite.numel() else 0
    floor += 2 * (expected - wide).abs().nan_to_num(0, 0, 0).max().item() if tolerance and finite.numel() else 0
    wrong = ~(got.isclose(expected, tolerance, floor, True) | got.isclose(wide, tolerance, floor, True))
    return f"{got[wrong][:3].tolist()} for {expected[wrong][:3].tolist()}" if wrong.any() else None


def differences_in(trial, device):
    def describe(error):
        return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"

    def compile_anew(function):
        torch.compiler.reset()
        return torch.compile(function, backend="fusile", dynamic=trial.dynamic)

    try:
        expected = trial.observe(lambda function: function)
    except Exception as refusal:
        try:
            if device != "cpu" or trial.gradients or not trial.observe(compile_anew):
                return {}
        except Exception:
            return {}
        return {"refusal": f"no error for {describe(refusal)}"}
    try:
        got = trial.observe(compile_anew)
    except Exception as error:
        return {"capture" if isinstance(error, torch._dynamo.exc.TorchRuntimeError) else "failure": describe(error)}
    for subject in "types", "strides", "aliasing":
        if got[subject] != expected[subject]:
            return {subject: f"{got[subject]} for {expected[subject]}"}
    try:
        wide = trial.observe(lambda function: function, widen=True)
    except RuntimeError:  # An argument names the 16-bit type.
        wide = expected
    found = {}
    for subject in {"values", "integers", "gradients"} & expected.keys():
        texts = map(mismatch, got.get(subject, [torch.tensor(torch.nan)]), expected[subject], wide[subject])
        if text := next(filter(None, texts), None):
            found[subject] = text
    return found


def is_known(name, subject):
    return any(
        subject in subjects.split() and any(fnmatch.fnmatch(name, pattern) for pattern in patterns.split())
        for patterns, subjects, _ in KNOWN_DIFFERENCES
    )


def sweep(name, device, count, seed):
    """The number of trials, and a line for each difference that is not known."""
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    trials, lines = list(trials_of(name, device, count, seed)), []
    for trial in trials:
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            found = differences_in(trial, device)
        lines += [f"{name}, {trial.label}: {what}: {text}" for what, text in found.items() if not is_known(name, what)]
    return len(trials), lines


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of operators, with wildcards")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--trials", type=int, default=20, help="for each operator, and as many of its error inputs")
    parser.add_argument("--operators", type=int, help="draws this many of them")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    options = parser.parse_args()

    names = [name for name in OPERATORS if any(fnmatch.fnmatch(name, pattern) for pattern in options.patterns)]
    if not names:
        parser.error("no operator has such a name")
    if options.operators:
        names = random.Random(options.seed).sample(names, min(options.operators, len(names)))
    job = functools.partial(sweep, device=options.device, count=options.trials, seed=options.seed)
    total = differences = 0
    with concurrent.futures.ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for count, lines in (map if options.jobs == 1 else pool.map)(job, names):
            total, differences = total + count, differences + len(lines)
            for line in lines:
                print(line, flush=True)
    print(f"{differences} differences in {total} trials of {len(names)} operators")
    return int(differences > 0)


if __name__ == "__main__":
    sys.exit(main())
