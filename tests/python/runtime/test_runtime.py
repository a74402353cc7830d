"""When kernels are compiled."""

import pytest

import fusile
from small_models import DENSE, run_dense


def test_compiles_at_the_first_run_only(device):
    model = fusile.load(DENSE, device=device)
    assert (model.stats.variants, model.stats.kernels_compiled) == (0, 0)
    run_dense(model, 20)
    first = model.stats
    assert first.variants == 1
    assert first.weight_bytes >= 8 * 5 * 4
    run_dense(model, 20)
    assert repr(model.stats) == repr(first)


def test_many_sizes_share_few_variants(device):
    model = fusile.load(DENSE, device=device)
    for batch in range(1, 101):
        run_dense(model, batch)
    assert model.stats.variants <= 4


def test_prepare_compiles_pinned_sizes(device):
    model = fusile.load(DENSE, device=device, shapes={"x": (12, 8)})
    model.prepare()
    assert model.stats.variants == 1
    run_dense(model, 12)
    assert model.stats.variants == 1
    with pytest.raises(fusile.Error, match='"x".*13'):
        run_dense(model, 13)


@pytest.mark.parametrize("sizes", [range(1, 301), (1, 300)], ids=str)
def test_prepare_compiles_a_whole_range(device, sizes):
    model = fusile.load(DENSE, device=device, shapes={"x": (sizes, 8)})
    model.prepare()
    prepared = model.stats
    assert prepared.variants >= 1
    for batch in range(1, 301):
        run_dense(model, batch)
    assert (model.stats.variants, model.stats.kernels_compiled) == (prepared.variants, prepared.kernels_compiled)
