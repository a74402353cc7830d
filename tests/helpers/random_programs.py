"""Random graphs, written as Python source so that a failing one can be read and run again.

Inputs hold small whole numbers, so most values are exact in every type, and comparisons, casts and argmax have one
right answer. Each value carries a bound on its magnitude and on its rounding error; discontinuous steps take
only exact ones. One program in four also draws sizes in the thousands, and one in four starts from 16-bit floats.
"""

import math
import random
import re
from dataclasses import dataclass

import ml_dtypes
import numpy as np

import fusile

DTYPES = ["float32"] * 7 + ["float64", "float16", "bfloat16", "int64", "int32", "int8", "uint8"]
SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 12, 16, 17, 32, 33, 70]
LARGE_SIZES = [1000, 1025, 2048, 3001, 4099, 8193]
SIZE_NAMES = ["m", "n"]
LARGEST_INPUT = 3
MAX_ELEMENTS = 70_000
# Of one product, which the reference interpreter must get through.
MAX_MULTIPLICATIONS = 2_000_000
MAX_RANK = 5
# Whole numbers are exact up to these.
EXACT_UP_TO = {"bfloat16": 2**8, "float16": 2**11, "float32": 2**24, "float64": 2**24}
HALVES = {"bfloat16": ml_dtypes.finfo(ml_dtypes.bfloat16), "float16": np.finfo(np.float16)}
# The unit of noise: a few float32 roundings of 1.
ROUNDING = 2.0**-22
# Beyond these, an error could pass for a wrong element.
MAX_NOISE, MAX_HALF_NOISE = 50_000, 0.25 / ROUNDING
# In place of the noise of a whole number that is too long for its 16 bits. It is rounded once, and no step reads it.
ROUNDED = math.inf


@dataclass
class Tensor:
    name: str
    value: fusile.Value
    bound: float
    noise: float

    def __str__(self):
        return self.name

    @property
    def dtype(self):
        return self.value.dtype.name

    @property
    def shape(self):
        return list(self.value.shape)

    @property
    def is_float(self):
        return self.dtype in EXACT_UP_TO


class UnsuitableError(Exception):
    """A step does not apply to the operands that it drew."""


def require(condition):
    if not condition:
        raise UnsuitableError


def noise_in_16_bits(tensor):
    limits = HALVES[tensor.dtype]
    require(tensor.bound <= min(float(limits.max), EXACT_UP_TO["float32"]))
    if not tensor.noise:
        return 0 if tensor.bound <= EXACT_UP_TO[tensor.dtype] else ROUNDED
    # A step may round up to four times, or not at all.
    noise = tensor.noise + 2 * float(limits.eps) * tensor.bound / ROUNDING
    require(noise <= MAX_HALF_NOISE)
    return noise


def whole_numbers(seed, dtype, shape):
    least = 0 if dtype.startswith("u") else -LARGEST_INPUT
    return np.random.default_rng(seed).integers(least, LARGEST_INPUT + 1, shape).astype(dtype)


class Program:
    def __init__(self, seed, has_float64=True):
        self.dtypes = [name for name in DTYPES if has_float64 or name != "float64"]
        self.dtypes = [*HALVES] * 3 + ["float32"] if seed % 4 == 1 else self.dtypes
        self.sizes = SIZES + LARGE_SIZES if seed // 4 % 4 == 1 else SIZES
        self.random = random.Random(seed)
        self.lines = []
        self.scope = {"math": math, "fusile": fusile, "ops": fusile.ops, "whole_numbers": whole_numbers}
        self.tensors = []
        self.inputs = {}
        self.donors = {}
        self.spellings = {}
        self.runs = [{"m": self.random.choice(SIZES), "n": self.random.choice(self.sizes)} for _ in range(3)]
        if self.chance(0.3):
            self.runs[-1][self.random.choice(SIZE_NAMES)] = 0

        self.execute("g = fusile.GraphBuilder()")
        for name in SIZE_NAMES:
            self.execute(f"{name} = g.size('{name}')")
        self.symbols = [self.scope[name] for name in SIZE_NAMES] if self.chance(0.5) else []
        self.graph = self.scope["g"]
        if self.symbols:
            self.declare_input("float32", self.symbols)
        self.grow(self.random.randint(2, 12))

    def __str__(self):
        return "\n".join(self.lines)

    def feeds(self, sizes):
        return {
            name: whole_numbers(i, dtype, self.extents(shape, sizes))
            for i, (name, (dtype, shape)) in enumerate(self.inputs.items())
        }

    def grow(self, count):
        steps = (
            [getattr(self, name) for name in dir(self) if name.startswith("step_")]
            + [self.step_binary] * 3
            + [self.step_update]
        )
        results = []
        while len(results) < count:
            try:
                if not results or self.chance(0.05):
                    shape = [self.size() for _ in range(self.random.choice([0, 1, 2, 2, 2, 3, 3, 4]))]
                    source = self.fresh(self.random.choice(self.dtypes), shape)
                else:
                    source = results[-1] if self.chance(0.6) else self.random.choice(results)
                results.append(self.random.choice(steps)(source))
            except UnsuitableError:
                continue
        text = str(self)
        is_unread = [len(re.findall(rf"\b{tensor}\b", text)) == 1 for tensor in results]
        self.outputs = [
            tensor for tensor, unread in zip(results, is_unread, strict=True) if unread or self.chance(0.15)
        ]
        self.outputs = self.outputs or results[-1:]
        for tensor in self.outputs:
            self.execute(f"g.output('{tensor}', {tensor}, donor={self.choose_donor(tensor)})")

    def choose_donor(self, tensor):
        fitting = [name for name, declared in self.inputs.items() if declared == (tensor.dtype, tensor.shape)]
        free = [name for name in fitting if name not in self.donors.values()]
        if not free or self.chance(0.3):
            return None
        return self.donors.setdefault(tensor.name, self.random.choice(free))

    def execute(self, line):
        exec(line, self.scope)
        self.lines.append(line)

    def chance(self, probability):
        return self.random.random() < probability

    def size(self):
        if self.symbols and self.chance(0.3):
            return self.random.choice(self.symbols)
        return 0 if self.chance(0.015) else self.random.choice(self.sizes)

    def extents(self, shape, sizes):
        return eval(str(shape).replace("/", "//"), dict(sizes))

    def spell(self, shape):
        return "[" + ", ".join(self.spellings.get(size, str(size)) for size in shape) + "]"

    def span(self, shape):
        """The fewest and the most elements that `shape` has in any run."""
        counts = [math.prod(self.extents(shape, sizes)) for sizes in self.runs]
        return min(counts), max(counts)

    def axis(self, x, least=0):
        axes = [axis for axis, size in enumerate(x.shape) if self.span([size])[0] >= least]
        require(axes)
        return self.random.choice(axes)

    def define(self, expression, bound, noise=0):
        name = f"v{len(self.tensors)}"
        tensor = Tensor(name, eval(expression, self.scope), bound, noise)
        require(len(tensor.shape) <= MAX_RANK and self.span(tensor.shape)[1] <= MAX_ELEMENTS)
        if tensor.dtype in HALVES:
            tensor.noise = noise_in_16_bits(tensor)
        elif tensor.is_float:
            require(bound <= EXACT_UP_TO[tensor.dtype] and noise <= MAX_NOISE)
        self.scope[name] = tensor.value
        self.lines.append(f"{name} = {expression}")
        self.tensors.append(tensor)
        for axis, size in enumerate(tensor.shape):
            if not isinstance(size, int) and size not in self.symbols:
                self.spellings[size] = f"{name}.shape[{axis}]"
        return tensor

    def moved(self, expression, *sources):
        """A tensor whose elements are among those of `sources`."""
        return self.define(expression, max(x.bound for x in sources), max(x.noise for x in sources))

    def declare_input(self, dtype, shape):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = (dtype, shape)
        self.execute(f"{name} = g.input('{name}', '{dtype}', {shape})")
        return name

    def fresh(self, dtype, shape):
        """An input or a constant. It repeats along the axes whose size it cannot declare."""
        require(len(shape) <= MAX_RANK and self.span(shape)[1] <= MAX_ELEMENTS)
        is_constant = bool(self.tensors) and self.chance(0.35)
        declared = [
            size if isinstance(size, int) or (size in self.symbols and not is_constant) else 1 for size in shape
        ]
        if is_constant:
            source = f"g.constant(whole_numbers({len(self.tensors) + 100}, '{dtype}', {declared}))"
        else:
            source = self.declare_input(dtype, declared)
        return self.define(
            source if declared == shape else f"ops.broadcast_to({source}, {self.spell(shape)})", LARGEST_INPUT
        )

    def partner(self, x):
        """A tensor of the type of `x` that broadcasts to it."""

        def fits(y):
            sizes = zip(reversed(y.shape), reversed(x.shape), strict=False)
            return y.dtype == x.dtype and len(y.shape) <= len(x.shape) and all(a in (1, b) for a, b in sizes)

        if self.chance(0.6):
            return self.random.choice([y for y in self.tensors if fits(y)])
        shape = [1 if self.chance(0.3) else size for size in x.shape]
        return self.fresh(x.dtype, shape[self.random.choice([0, 0, 1]) :])

    def product(self, expression, a, b, terms):
        bound = a.bound * b.bound * max(terms, 1)
        require(self.span(list(eval(expression, self.scope).shape))[1] * terms <= MAX_MULTIPLICATIONS)
        noise = (a.noise * b.bound + b.noise * a.bound) * terms
        return self.define(expression, bound, noise and noise + 4 * bound)

    def step_unary(self, x):
        return self.moved(self.random.choice(["-{}", "abs({})", "ops.relu({})", "{} * 1"]).format(x), x)

    def step_smooth(self, x):
        require(x.is_float)
        forms = ["ops.tanh({} / 3)", "ops.sigmoid({})", "ops.exp(-abs({}))", "ops.erf({} * 0.3)", "1 / ({}**2 + 1)"]
        return self.define(self.random.choice(forms).format(x), 1, x.noise + 8)

    def step_binary(self, x):
        a, b = self.random.sample([x, self.partner(x)], 2)
        form = self.random.choice(["{} + {}", "{} - {}", "{} * {}", "ops.maximum({}, {})", "ops.minimum({}, {})"])
        if "*" in form:
            return self.product(form.format(a, b), a, b, 1)
        bound, noise = a.bound + b.bound, a.noise + b.noise
        return self.define(form.format(a, b), bound, noise and noise + bound)

    def step_select(self, x):
        y, z = self.partner(x), self.partner(x)
        require(x.noise == 0 and y.noise == 0)
        return self.moved(f"ops.where({x} {self.random.choice(['<', '>=', '=='])} {y}, {x}, {z})", x, z)

    def step_cast(self, x):
        require(x.noise == 0)
        source = self.random.choice([f"{x} > 0", f"ops.minimum(ops.relu({x}), 9)"])
        return self.define(f"ops.cast({source}, '{self.random.choice(self.dtypes)}')", 9)

    def step_iota(self, x):
        positions = f"ops.cast(ops.fmod(g.iota({self.spell(x.shape)}, {self.axis(x)}), 5), '{x.dtype}')"
        return self.define(f"{x} + {positions}", x.bound + 4, x.noise and x.noise + x.bound + 4)

    def step_transpose(self, x):
        require(len(x.shape) > 1)
        return self.moved(f"ops.transpose({x}, {self.random.sample(range(len(x.shape)), len(x.shape))})", x)

    def step_reshape(self, x):
        axis, shape = self.axis(x), x.shape
        size = shape[axis]
        factors = [f for f in (2, 3, 4, 8) if isinstance(size, int) and size % f == 0]
        if factors and self.chance(0.5):
            factor = self.random.choice(factors)
            shape[axis : axis + 1] = self.random.sample([factor, size // factor], 2)
        elif self.chance(0.7):
            shape[axis : axis + 2] = [f"math.prod({x}.shape[{axis}:{axis + 2}])"]
        else:
            self.random.shuffle(shape)
        return self.moved(f"ops.reshape({x}, {self.spell(shape)})", x)

    def step_broadcast(self, x):
        place = self.random.randint(0, len(x.shape))
        repeats = self.random.choice([2, 3, 8])
        return self.moved(
            f"ops.broadcast_to({x}[{':, ' * place}None], {self.spell([*x.shape[:place], repeats, *x.shape[place:]])})",
            x,
        )

    def step_slice(self, x):
        bounds = self.random.choice(["1:", ":-1", "::2", "1::3", "::-1", "-2::-2", ":4", "-3:", "2:9"])
        return self.moved(f"{x}[{':, ' * self.axis(x)}{bounds}]", x)

    def step_pad(self, x):
        amounts = [tuple(self.random.choices([0, 0, 1, 3], k=2)) + ((1,) if self.chance(0.15) else ()) for _ in x.shape]
        return self.define(f"ops.pad({x}, {amounts[self.axis(x) :]}, 2)", max(x.bound, 2), x.noise)

    def step_concat(self, x):
        axis = self.axis(x)
        other = self.fresh(x.dtype, [self.size() if i == axis else size for i, size in enumerate(x.shape)])
        alike = [y for y in self.tensors if (y.dtype, y.shape) == (x.dtype, x.shape)]
        parts = [x, *self.random.choices([other, *alike], k=self.random.randint(1, 2))]
        self.random.shuffle(parts)
        return self.moved(f"ops.concat([{', '.join(map(str, parts))}], {axis})", *parts)

    def step_gather(self, x):
        axis = self.axis(x, least=1)
        along = self.chance(0.4)
        shape = (
            [*x.shape[:axis], self.size(), *x.shape[axis + 1 :]] if along else [self.size()] * self.random.randint(0, 2)
        )
        indices = f"ops.fmod({self.fresh('int64', shape)} * 5, {x}.shape[{axis}])"
        return self.moved(f"ops.{'take_along_axis' if along else 'take'}({x}, {indices}, {axis})", x)

    def step_update(self, x):
        axis = self.axis(x, least=1)
        room = self.span([x.shape[axis]])[0]
        count = self.random.randint(0 if self.chance(0.05) else 1, room)
        shape = [*x.shape[:axis], count, *x.shape[axis + 1 :]]
        source = self.partner(x)
        first = self.random.randint(0, room - count)
        new = f"ops.narrow(ops.broadcast_to({source}, {x}.shape), {axis}, {first}, {count})"
        if self.chance(0.35):
            start, step = self.random.choice([(0, 1), (room - count, 1), (-1, -1)])
            return self.moved(f"ops.put_slice({x}, {new}, {axis}, {start}, {step})", x, source)
        # No index repeats, so there is one right answer.
        if self.chance(0.5):
            call, positions, starts = "put", f"g.iota([{count}])", []
        else:
            call, positions = "put_along_axis", f"g.iota({self.spell(shape)}, {axis})"
            starts = [*shape[:axis], 1, *shape[axis + 1 :]]
        indices = f"ops.fmod({positions} + {self.fresh('int64', starts)}, {x}.shape[{axis}])"
        return self.moved(f"ops.{call}({x}, {indices}, {new}, {axis})", x, source)

    def step_reduce(self, x):
        axes = sorted({self.axis(x) for _ in range(self.random.choice([1, 1, 2, 3]))})
        call = f"({x}, {axes}, keepdims={self.chance(0.6)})"
        if self.chance(0.5):
            terms = max(self.span([x.shape[axis] for axis in axes])[1], 1)
            return self.define(f"ops.sum{call}", x.bound * terms, x.noise and (x.noise + 4 * x.bound) * terms)
        # The extreme of nothing is infinite.
        return self.define(
            self.random.choice([f"ops.maximum(ops.max{call}, 0)", f"ops.minimum(ops.min{call}, 1)"]), x.bound, x.noise
        )

    def step_scan(self, x):
        axis = self.axis(x)
        terms = max(self.span([x.shape[axis]])[1], 1)
        return self.define(f"ops.cumsum({x}, {axis})", x.bound * terms, x.noise and (x.noise + 4 * x.bound) * terms)

    def step_position(self, x):
        require(x.noise == 0)
        return self.define(
            f"ops.{self.random.choice(['argmax', 'argmin'])}({x}, {self.axis(x, least=1)})", MAX_ELEMENTS
        )

    def step_normalize(self, x):
        require(x.is_float)
        axis = self.random.choice([self.axis(x), -1])
        noise = 4 * (x.noise + 4 * x.bound + 8)
        if self.chance(0.5):
            return self.define(f"ops.softmax({x}, {axis})", 1, noise)
        bound = math.sqrt(self.span([x.shape[axis]])[1]) + 1
        return self.define(
            f"ops.{self.random.choice(['layer_norm', 'rms_norm'])}({x}, {axis}, epsilon=1)", bound, noise * bound
        )

    def sliding(self, sizes):
        """A window that fits `sizes` in every run, and the options that move it."""
        window = [self.random.randint(1, 3) for _ in sizes]
        dilations = [self.random.choice([1, 1, 2]) for _ in sizes]
        padding = [(self.random.randint(0, extent - 1), self.random.randint(0, extent - 1)) for extent in window]
        for size, extent, dilation, ends in zip(sizes, window, dilations, padding, strict=True):
            require(self.span([size])[0] + sum(ends) > (extent - 1) * dilation)
        return (
            window,
            f"strides={[self.random.choice([1, 1, 2]) for _ in sizes]}, padding={padding}, dilations={dilations}",
        )

    def step_pool(self, x):
        window, options = self.sliding(x.shape[self.axis(x) :][-2:])
        if self.chance(0.5):
            return self.moved(f"ops.relu(ops.pool({x}, 'max', {window}, {options}))", x)
        terms = math.prod(window)
        return self.define(
            f"ops.pool({x}, 'sum', {window}, {options})", x.bound * terms, x.noise and (x.noise + 4 * x.bound) * terms
        )

    def step_matmul(self, x):
        require(x.shape)
        batch = x.shape[:-2] if self.chance(0.4) else []
        w = self.fresh(x.dtype, [*batch, x.shape[-1], self.size()])
        return self.product(f"{x} @ {w}", x, w, self.span(x.shape[-1:])[1])

    def step_dot_general(self, x):
        axis, y = self.axis(x), self.random.choice(self.tensors)
        require(y.dtype == x.dtype and x.shape[axis] in y.shape)
        contracted = ([axis], [y.shape.index(x.shape[axis])])
        free = [
            (i, j)
            for i, a in enumerate(x.shape)
            for j, b in enumerate(y.shape)
            if a == b and i != axis and j != contracted[1][0]
        ]
        batch = tuple([side] for side in self.random.choice(free)) if free and self.chance(0.7) else None
        return self.product(f"ops.dot_general({x}, {y}, {contracted}, {batch})", x, y, self.span([x.shape[axis]])[1])

    def step_attention(self, q):
        require(q.is_float and len(q.shape) > 1)
        keys = self.size()
        k, v = (
            self.fresh(q.dtype, [*q.shape[:-2], q.shape[-1], keys]),
            self.fresh(q.dtype, [*q.shape[:-2], keys, self.size()]),
        )
        logits = self.product(f"{q} @ {k}", q, k, self.span(q.shape[-1:])[1])
        return self.define(f"ops.softmax({logits} / 8) @ {v}", v.bound, v.bound * (logits.noise + logits.bound + 32))

    def step_convolution(self, x):
        require(len(x.shape) >= 3 and isinstance(x.shape[1], int))
        groups = self.random.choice([g for g in (1, 1, 2, x.shape[1]) if g and x.shape[1] % g == 0])
        window, options = self.sliding(x.shape[2:])
        shape = [groups * self.random.choice([1, 2, 5, 16]), x.shape[1] // groups, *window]
        w = self.fresh(x.dtype, shape)
        return self.product(f"ops.conv({x}, {w}, {options}, groups={groups})", x, w, math.prod(shape[1:]))
