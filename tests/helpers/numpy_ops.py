"""fusile.ops in NumPy, so that one function can both build a graph and say what it should compute."""

import itertools
import math

import numpy as np

floor, sqrt, exp, log, tanh = np.floor, np.sqrt, np.exp, np.log, np.tanh
minimum, maximum, where = np.minimum, np.maximum, np.where
reshape, transpose, broadcast_to, concat = np.reshape, np.transpose, np.broadcast_to, np.concatenate
take, take_along_axis, cumsum, einsum = np.take, np.take_along_axis, np.cumsum, np.einsum
sum, prod, max, min, mean, argmax, argmin = np.sum, np.prod, np.max, np.min, np.mean, np.argmax, np.argmin
erf = np.vectorize(math.erf, otypes=[np.float64])
sin, cos, sinh, cosh = np.sin, np.cos, np.sinh, np.cosh
real, imag, conj, angle = np.real, np.imag, np.conj, np.angle
fft, ifft, rfft, irfft = np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft


def widen(array):
    """Floats of any width become float64, and complex numbers complex128."""
    return (
        array if array.dtype.kind in "biu" else array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)
    )


def complex(real, imag):
    return real + 1j * imag


def polar(magnitude, angle):
    return magnitude * np.exp(1j * angle)


def as_real(z):
    return np.stack([z.real, z.imag], -1)


def as_complex(pairs):
    return complex(pairs[..., 0], pairs[..., 1])


def cast(x, dtype):
    return widen(np.asarray(x).astype(dtype))


def iota(shape, axis=0):
    return np.indices(shape)[axis]


def _ends(amount):
    return (amount, amount) if isinstance(amount, int) else amount


def pad(x, padding, fill=0):
    return np.pad(x, [(0, 0)] * (x.ndim - len(padding)) + [_ends(amount) for amount in padding], constant_values=fill)


def dot_general(a, b, contracted, batch=((), ())):
    a_labels, b_labels = list(range(a.ndim)), list(range(a.ndim, a.ndim + b.ndim))
    for a_axis, b_axis in [*zip(*batch, strict=True), *zip(*contracted, strict=True)]:
        b_labels[b_axis] = a_labels[a_axis]
    free = [label for label in a_labels + b_labels if (label in a_labels) != (label in b_labels)]
    return np.einsum(a, a_labels, b, b_labels, [a_labels[axis] for axis in batch[0]] + free, optimize=True)


def _taps(window, counts, strides, dilations):
    """For each position in a window, the index that selects it in every window."""
    for tap in itertools.product(*map(range, window)):
        steps = zip(tap, dilations, counts, strides, strict=True)
        yield tap, (..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, n, s in steps))


def _with_defaults(rank, strides, padding, dilations):
    return strides or [1] * rank, [_ends(amount) for amount in padding or [0] * rank], dilations or [1] * rank


def _spans(window, dilations):
    return (np.array(window) - 1) * dilations + 1


def conv(x, weights, *, strides=None, padding=None, dilations=None, groups=1):
    window = weights.shape[2:]
    strides, padding, dilations = _with_defaults(len(window), strides, padding, dilations)
    x = pad(x, padding)
    counts = (x.shape[2:] - _spans(window, dilations)) // strides + 1
    x = x.reshape(len(x), groups, -1, *x.shape[2:])
    weights = weights.reshape(groups, -1, *weights.shape[1:])
    total = 0
    for tap, index in _taps(window, counts, strides, dilations):
        total = total + np.einsum("ngc...,goc->ngo...", x[index], weights[(..., *tap)])
    return total.reshape(len(x), -1, *counts)


def conv_transpose(x, weights, *, strides=None, padding=None, dilations=None, groups=1):
    window, counts = weights.shape[2:], x.shape[2:]
    strides, padding, dilations = _with_defaults(len(window), strides, padding, dilations)
    sizes = (np.array(counts) - 1) * strides + _spans(window, dilations)
    x = x.reshape(len(x), groups, -1, *counts)
    weights = weights.reshape(groups, -1, *weights.shape[1:])
    total = np.zeros((len(x), groups, weights.shape[2], *sizes), x.dtype)
    for tap, index in _taps(window, counts, strides, dilations):
        total[index] += np.einsum("ngc...,gco->ngo...", x, weights[(..., *tap)])
    crop = (slice(low, size - high) for size, (low, high) in zip(sizes, padding, strict=True))
    return total.reshape(len(x), -1, *sizes)[(..., *crop)]


def pool(x, kind, window, *, strides=None, padding=None, dilations=None, ceil_mode=False):
    strides, padding, dilations = _with_defaults(len(window), strides, padding, dilations)
    sizes, (low, high) = np.array(x.shape[-len(window) :]), np.transpose(padding)
    room = sizes + low + high - _spans(window, dilations)
    counts = (np.minimum(-(-room // strides), (sizes + low - 1) // strides) if ceil_mode else room // strides) + 1
    overhang = [(0, stride) for stride in strides]
    present = pad(pad(np.ones(x.shape, bool), padding, kind == "mean_with_padding"), overhang)
    padded = np.ma.masked_array(pad(pad(x, padding), overhang), ~present)
    taps = np.ma.stack([padded[index] for _, index in _taps(window, counts, strides, dilations)])
    return np.ma.getdata(getattr(taps, kind.removesuffix("_with_padding"))(axis=0))


REDUCERS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def _assigned(x, index, updates, reduce):
    result = np.array(x)
    if reduce is None:
        result[index] = updates
    else:
        REDUCERS[reduce].at(result, index, updates)
    return result


def put(x, indices, updates, axis, reduce=None):
    return _assigned(x, (slice(None),) * (axis % x.ndim) + (indices,), updates, reduce)


def put_along_axis(x, indices, updates, axis, reduce=None):
    index = list(np.indices(indices.shape))
    index[axis] = indices
    return _assigned(x, tuple(index), updates, reduce)


def scatter_nd(x, indices, updates, axes=None, reduce=None):
    front = range(indices.shape[-1])
    moved = _assigned(np.moveaxis(x, axes or front, front), tuple(np.moveaxis(indices, -1, 0)), updates, reduce)
    return np.moveaxis(moved, front, axes or front)


def put_slice(x, updates, axis, start, step=1):
    return put(x, start % x.shape[axis] + step * np.arange(updates.shape[axis]), updates, axis)


def grouped_matmul(x, weights, offsets):
    product = np.zeros((len(x), weights.shape[2]))
    for matrix, begin, end in zip(weights, [0, *offsets], offsets, strict=False):
        product[begin:end] = x[begin:end] @ matrix
    return product


def argsort(x, axis=-1, *, descending=False):
    return np.argsort(-x if descending else x, axis, kind="stable")


def histogram(x, bins, low, high):
    return np.histogram(x, bins, (low, high))[0]


def scan(body, initial, scanned):
    carried, scanned = (list(x) if isinstance(x, list | tuple) else [x] for x in (initial, scanned))
    rows = []
    for slices in zip(*scanned, strict=True):
        results = body(*carried, *slices)
        results = list(results) if isinstance(results, list | tuple) else [results]
        carried = results[: len(carried)]
        rows.append(results[len(carried) :])
    return (*carried, *(np.stack(stack) for stack in zip(*rows, strict=True)))


def for_loop(count, body, initial):
    return scan(lambda *values: body(values[-1], *values[:-1]), initial, np.arange(count))
