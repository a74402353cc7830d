"""What the cost models know, and the plans that follow at real sizes. Nothing runs, so no GPU is needed."""

import json

import pytest

import fusile
from emulated_cards import DRIVER, NVRTC, idle_machine, install
from large_plans import attention, report_of
from processes import output_of, python


@pytest.fixture(scope="module")
def plans(tmp_path_factory):
    """By case, the kind and the estimate of each kernel on an H100."""
    folder = tmp_path_factory.mktemp("driver")
    install(folder, DRIVER, NVRTC)
    return json.loads(output_of(python("import large_plans; large_plans.print_all()", **idle_machine(folder, 90))))


def kinds(plan):
    return [kind for kind, _ in plan]


def time_of(plan):
    return sum(us for _, us in plan)


def test_arithmetic_hides_behind_memory(plans):
    assert time_of(plans["negation"]) < time_of(plans["gelu"]) < 1.1 * time_of(plans["negation"])


def test_a_stride_pays_for_whole_sectors(plans):
    assert time_of(plans["every eighth"]) > 3 * time_of(plans["the first eighth"])


def test_a_serial_loop_pays_for_its_waits(plans):
    assert kinds(plans["scan of few rows"]) == kinds(plans["scan of many rows"]) == ["scan"]
    assert time_of(plans["scan of few rows"]) > 3 * time_of(plans["scan of many rows"])


def test_a_tile_pays_for_its_padding(plans):
    assert time_of(plans["gemm of 9 columns"]) > 0.9 * time_of(plans["gemm of 16 columns"])
    assert time_of(plans["gemm of 16 columns"]) < 0.5 * time_of(plans["gemm of 2048 columns"])


@pytest.mark.parametrize("rows", [128, 16384])
def test_wide_products_are_not_chained_though_they_could_be(plans, rows):
    assert kinds(plans[f"mlp and norm of {rows} rows"]) == ["contract", "contract", "reduce"]


def test_a_bias_that_lies_across_the_keys_is_stored_once_for_all_layers(plans):
    assert kinds(plans["layers with a strided bias"]) == ["map", "chain", "chain", "chain"]


def test_a_bias_from_a_table_is_written_as_the_scores_read_it(plans):
    assert kinds(plans["looked-up bias"]) == ["map", "chain"]
    assert plans["looked-up bias"][-1] == plans["bias"][-1]


def test_the_few_blocks_of_a_gate_do_not_scale_the_image(plans):
    assert kinds(plans["squeeze and excitation"])[-1] == "map"


def test_a_product_that_nothing_sums_is_stored_rather_than_repeated(plans):
    assert kinds(plans["upsampled product"]) == ["contract", "map"]


def test_a_convolution_by_fft_keeps_its_spectrum_on_chip(plans):
    assert kinds(plans["fft convolution"]) == ["fft"]


def test_the_mean_of_a_loss_leaves_the_gather_to_the_rows(plans):
    assert kinds(plans["cross-entropy"]) == ["reduce", "reduce"]
    # It reads four times the bytes that the negation does, and writes none.
    assert time_of(plans["cross-entropy"]) < 4 * time_of(plans["negation"])


@pytest.mark.parametrize(("length", "head"), [(512, 128), (16384, 256)])
def test_the_cpu_stores_no_scores_whose_keys_outgrow_its_cache(length, head):
    report = report_of(lambda given: attention(*(given(8, length, head) for _ in "qkv")), "cpu", "float32")
    assert [kernel.kind for kernel in report.kernels] == ["chain"]


def test_the_cpu_chains_products_only_while_their_weights_stream():
    def kinds_at(width):
        def mlp(given):
            return fusile.ops.relu(given(4096, width) @ given(width, 4 * width)) @ given(4 * width, width)

        return [kernel.kind for kernel in report_of(mlp, "cpu", "float32").kernels]

    assert kinds_at(128) == ["chain"]
    assert kinds_at(1024) == ["contract", "contract"]
