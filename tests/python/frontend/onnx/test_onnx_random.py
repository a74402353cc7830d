"""Random operators, by their distributions. Each bound is six standard deviations wide."""

import math

import numpy as np
import pytest

from onnx_models import around, floats, load, parse
from processes import output_of, python

COUNT = 200_000


def draw(nodes, device, **feeds):
    return load(around(nodes, feeds, {}), device).run(feeds)


def assert_share(hits, chance):
    assert abs(hits.mean() - chance) <= 6 * math.sqrt(chance * (1 - chance) / hits.size)


@pytest.mark.parametrize(("dtype", "code"), [(np.float32, 1), (np.float64, 11), (np.float16, 10)])
def test_uniform(device, dtype, code):
    y = draw(f"y = RandomUniform<shape = [{COUNT}], dtype = {code}>()", device)["y"]
    assert (y.dtype, y.min() >= 0, y.max() < 1) == (dtype, True, True)
    for limit in (1 / 64, 0.5, 0.875):
        assert_share(y < limit, limit)
    assert_share((y[::2] < 0.5) & (y[1::2] < 0.5), 0.25)


def test_normal_and_the_likes(device):
    nodes = "y0 = RandomNormalLike<mean = 3.0, scale = 2.0>(x) y1 = RandomUniformLike<low = -1.0, high = 3.0>(x)"
    outputs = draw(nodes, device, x=np.zeros((COUNT // 5, 5), np.float32))
    for z in (-3, -1, 0, 0.5, 2):
        assert_share(outputs["y0"] < 3 + 2 * z, (1 + math.erf(z / math.sqrt(2))) / 2)
    assert_share(outputs["y1"] < 0, 0.25)
    assert_share((outputs["y0"] < 3) & (outputs["y1"] < 1), 0.25)


def test_bernoulli_and_multinomial(device):
    chances = floats(0, 0.1, 0.6, 0.3)
    y = draw("y = Bernoulli(x)", device, x=np.tile(chances, (COUNT, 1)))["y"]
    with np.errstate(divide="ignore"):
        classes = draw(f"y = Multinomial<sample_size = {COUNT}>(x)", device, x=np.log(chances)[None] + 5)["y"]
    for column, chance in enumerate(chances):
        assert_share(y[:, column], chance)
        assert_share(classes == column, chance)


def test_dropout_in_training(device):
    x = np.arange(1, COUNT + 1, dtype=np.float32)
    outputs = draw("y0, y1 = Dropout(x, ratio, trains)", device, x=x, ratio=np.float32(0.75), trains=np.True_)
    assert_share(outputs["y1"], 0.25)
    np.testing.assert_array_equal(outputs["y0"], x * outputs["y1"] * 4)


def test_runs_models_and_trips_differ_unless_they_have_a_seed(device):
    model = parse("""(int64 n) => (float[?, 50] free, float[?, 50] seeded) {
        free, seeded = Loop(n, "") <body = body(int64 i, bool c) => (bool more, float[50] a, float[50] b) {
            more = Identity(c)
            a = RandomNormal<shape = [50]>()
            b = RandomNormal<shape = [50], seed = 7.0>()
        }>
    }""")
    first, second = load(model, device), load(model, device)
    assert [info.name for info in first.inputs] == ["n"]
    runs = [loaded.run({"n": np.int64(3)}) for loaded in (first, first, second)]
    assert len({row.tobytes() for run in runs for row in run["free"]}) == 9
    assert len({row.tobytes() for run in runs for row in run["seeded"]}) == 6
    np.testing.assert_array_equal(runs[0]["seeded"], runs[2]["seeded"])
    assert first.check({"n": np.int64(3)}).passed


WORKERS = """
import pickle
model = fusile.load(model_bytes('''(float[64] x, bool trains) => (float[64] free, float[64] kept, float[64] seeded) {
    free = RandomUniformLike(x)
    kept = Dropout(x, "", trains)
    seeded = RandomUniformLike<seed = 3.0>(x)
}'''))
def draw(model):
    print(*(y.tobytes().hex() for y in model.run(dict(x=floats(64), trains=np.True_)).values()), flush=True)
for _ in range(2):
    if os.fork() == 0:
        draw(model)
        os._exit(0)
    os.wait()
draw(pickle.loads(pickle.dumps(model)))
draw(model)
"""


def test_forked_and_unpickled_copies_differ_unless_they_have_a_seed():
    draws = [line.split() for line in output_of(python(WORKERS)).splitlines()]
    assert [len(set(output)) for output in zip(*draws, strict=True)] == [4, 4, 1]
