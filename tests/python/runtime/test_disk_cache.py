"""The disk cache may be damaged, shared, full or read-only, and stays within its limit."""

import os
from pathlib import Path

import pytest

import fusile
from processes import output_of, python
from small_models import DENSE

COUNT_COMPILED = "model = fusile.load(DENSE, fuse=False); run_dense(model, 20); print(model.stats.kernels_compiled)"


def kernels_compiled_in_a_new_process(cache, before=""):
    return int(output_of(python(before + COUNT_COMPILED, cache)))


def test_the_disk_cache_serves_later_processes_and_survives_damage(tmp_path):
    cold = kernels_compiled_in_a_new_process(tmp_path)
    assert cold > 0
    assert kernels_compiled_in_a_new_process(tmp_path) == 0

    def flip_a_bit(data):
        middle = len(data) // 2
        return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]

    for damage in (flip_a_bit, lambda data: data[: len(data) // 2], lambda data: b""):
        for entry in filter(Path.is_file, tmp_path.rglob("*")):
            entry.write_bytes(damage(entry.read_bytes()))
        assert kernels_compiled_in_a_new_process(tmp_path) == cold
    assert kernels_compiled_in_a_new_process(tmp_path) == 0


def test_processes_can_fill_one_cache_at_once(tmp_path):
    processes = [python(COUNT_COMPILED, tmp_path) for _ in range(3)]
    assert sum(int(output_of(process)) for process in processes) > 0
    assert kernels_compiled_in_a_new_process(tmp_path) == 0


def test_runs_without_a_usable_cache(tmp_path):
    (tmp_path / "file").touch()
    assert kernels_compiled_in_a_new_process(tmp_path / "file" / "cache") > 0


def test_a_full_disk_leaves_no_draft(tmp_path):
    no_room = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"
    cold = kernels_compiled_in_a_new_process(tmp_path, no_room)
    assert not list(tmp_path.iterdir())
    assert kernels_compiled_in_a_new_process(tmp_path) == cold > 0


def test_a_read_only_cache_still_serves(tmp_path):
    cache = tmp_path / "cache"
    kernels_compiled_in_a_new_process(cache)
    entries = sorted(cache.iterdir())
    cache.chmod(0o555)
    # The superuser may write anywhere, so the process gives that up once it has all that it needs.
    as_nobody = f"import numpy.random, numpy.testing; os.chdir({str(cache)!r}); os.environ['FUSILE_CACHE_DIR'] = '.'\n"
    as_nobody += "os.setuid(65534)\n" if os.getuid() == 0 else ""
    assert kernels_compiled_in_a_new_process(cache, as_nobody) == 0
    assert output_of(python(as_nobody + "run_dense(fusile.load(DENSE), 2)", cache)) == ""
    assert sorted(cache.iterdir()) == entries


def test_a_folder_that_others_can_write_serves_only_what_this_user_has_signed(tmp_path):
    cache = tmp_path / "cache"
    cold = kernels_compiled_in_a_new_process(cache)
    unsigned = {entry.read_bytes()[:32]: entry.read_bytes() for entry in cache.iterdir()}
    before = set(cache.iterdir())
    cache.chmod(0o1777)
    assert kernels_compiled_in_a_new_process(cache) == cold > 0
    signed = set(cache.iterdir()) - before
    as_another = f"os.environ['XDG_STATE_HOME'] = {str(tmp_path / 'another')!r}\n"
    assert kernels_compiled_in_a_new_process(cache, as_another) == cold
    assert kernels_compiled_in_a_new_process(cache) == 0
    for entry in signed:  # Each starts with its key.
        entry.write_bytes(unsigned[entry.read_bytes()[:32]])
    assert kernels_compiled_in_a_new_process(cache) == cold


def test_an_entry_that_others_can_write_is_a_miss_and_none_is_made(tmp_path):
    cache, careless = tmp_path / "cache", "os.umask(0)\n"
    cold = kernels_compiled_in_a_new_process(cache, careless)
    assert not any(path.stat().st_mode & 0o022 for path in [cache, *cache.iterdir()])
    for entry in cache.iterdir():
        entry.chmod(0o666)
    assert kernels_compiled_in_a_new_process(cache) == cold > 0


def test_the_cache_keeps_to_its_limit_and_to_its_own_files(tmp_path):
    (tmp_path / "notes.kernel").write_text("mine")
    script = """
for n in range(1, 60):
    run_dense(fusile.load(DENSE, shapes={"x": (n, 8)}), n)
"""
    output_of(python(script, tmp_path, FUSILE_CACHE_BYTES="65536"))
    sizes = [entry.stat().st_size for entry in tmp_path.iterdir()]
    assert len(sizes) > 2 and sum(sizes) <= 65536
    assert (tmp_path / "notes.kernel").read_text() == "mine"


def test_a_bad_limit_is_named(monkeypatch):
    monkeypatch.setenv("FUSILE_CACHE_BYTES", "lots")
    with pytest.raises(fusile.Error, match='FUSILE_CACHE_BYTES is "lots"'):
        fusile.load(DENSE, shapes={"x": (977, 8)}).prepare()
