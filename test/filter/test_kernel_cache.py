"""The disk cache of compiled kernels, and `nsc precompile`."""

import importlib
import os
import resource
import stat
import subprocess
import sys
from contextlib import contextmanager

import pytest
from numba import config

from node_safety_controller import precompile
from node_safety_controller.errors import InputError
from node_safety_controller.jit import cache, source_digest

KERNEL_SOURCE = """
from node_safety_controller.jit.decorators import kernel
from .gains import GAIN

@kernel
def scale(x):
    return GAIN * x
"""
MODULES = ("sample", "sample.constants", "sample.gains", "sample.kernels")


def run_python(code, directory=None, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, cwd=directory, env=os.environ | environment, capture_output=True, text=True
    )


def reset_process_state():
    for name in MODULES:
        sys.modules.pop(name, None)
    importlib.invalidate_caches()
    cache.get_cache_store.cache_clear()
    source_digest.compute_source_digest.cache_clear()
    source_digest._read_module.cache_clear()


def run_sample_kernel():
    """Return scale(3) as a new process would compute it, and whether it was a cache hit."""
    reset_process_state()
    scale = importlib.import_module("sample.kernels").scale
    return scale(3), bool(scale.stats.cache_hits)


@contextmanager
def fill_disk():
    """Make every write to a file fail."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    """Create the package `sample`, and an empty cache for it."""
    package = tmp_path / "sample"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "constants.py").write_text("BASE_GAIN = 2\n")
    (package / "gains.py").write_text("from . import constants\nGAIN = constants.BASE_GAIN\n")
    (package / "kernels.py").write_text(KERNEL_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    monkeypatch.setattr(cache, "PACKAGE_DIRECTORY", package)
    config.reload_config()
    reset_process_state()
    yield tmp_path / "cache/nsc"
    monkeypatch.undo()
    config.reload_config()
    reset_process_state()


def test_second_start_is_cache_hit(cache_directory):
    assert [run_sample_kernel(), run_sample_kernel()] == [(6, False), (6, True)]


def test_entry_permissions_follow_umask(cache_directory, tmp_path):
    run_sample_kernel()
    (entry,) = cache_directory.iterdir()
    reference = tmp_path / "sample/kernels.py"
    assert stat.S_IMODE(entry.stat().st_mode) == stat.S_IMODE(reference.stat().st_mode)


def test_edit_of_transitively_imported_constant_replaces_entry(cache_directory, tmp_path):
    run_sample_kernel()
    (tmp_path / "sample/constants.py").write_text("BASE_GAIN = 5\n")
    assert run_sample_kernel() == (15, False)
    assert len(list(cache_directory.iterdir())) == 1


def test_edit_of_unrelated_module_keeps_entry(cache_directory, tmp_path):
    run_sample_kernel()
    (tmp_path / "sample/unrelated.py").write_text("BASE_GAIN = 5\n")
    assert run_sample_kernel() == (6, True)


@pytest.mark.parametrize(
    "corrupt",
    [
        pytest.param(lambda content: b"", id="empty"),
        pytest.param(lambda content: content[: len(content) // 2], id="truncated"),
        pytest.param(lambda content: content[:512] + bytes(512) + content[1024:], id="zero_block"),
    ],
)
def test_corrupt_entry_is_recompiled_and_repaired(cache_directory, corrupt):
    run_sample_kernel()
    (entry,) = cache_directory.iterdir()
    entry.write_bytes(corrupt(entry.read_bytes()))
    assert [run_sample_kernel(), run_sample_kernel()] == [(6, False), (6, True)]


def test_unreadable_entry_is_cache_miss(cache_directory):
    run_sample_kernel()
    (entry,) = cache_directory.iterdir()
    entry.unlink()
    entry.mkdir()
    assert run_sample_kernel() == (6, False)


def test_full_disk_logs_one_warning_and_leaves_no_file(cache_directory, caplog):
    with fill_disk():
        result = run_sample_kernel()
        sys.modules["sample.kernels"].scale(1.5)
    assert result == (6, False)
    assert len(caplog.records) == 1 and "NUMBA_CACHE_DIR" in caplog.text
    assert list(cache_directory.iterdir()) == []


def test_filled_read_only_cache_is_used(cache_directory, monkeypatch, caplog):
    run_sample_kernel()
    monkeypatch.setattr(cache, "_is_writable", lambda directory: False)  # chmod cannot stop root
    assert run_sample_kernel() == (6, True)
    assert caplog.text == ""


def test_unwritable_directory_falls_back_to_next_candidate(cache_directory, tmp_path):
    (tmp_path / "cache").touch()
    (tmp_path / "sample/__pycache__").touch()
    assert [run_sample_kernel(), run_sample_kernel()] == [(6, False), (6, True)]
    assert len(list((tmp_path / "user").rglob("*.nbc"))) == 1


def test_kernel_runs_without_any_writable_directory(cache_directory, tmp_path, caplog):
    for name in ("cache", "sample/__pycache__", "user"):
        (tmp_path / name).touch()
    assert run_sample_kernel() == (6, False)
    assert "NUMBA_CACHE_DIR" in caplog.text


@pytest.mark.parametrize(("features", "is_hit"), [("", True), ("-crc32", False)])
def test_only_portable_code_from_other_cpu_is_loaded(cache_directory, tmp_path, features, is_hit):
    code = "from sample.kernels import scale; scale(3)"
    target = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    assert run_python(code, directory=tmp_path, **target).returncode == 0
    assert run_sample_kernel() == (6, is_hit)


def test_precompile_adds_host_code_to_portable_cache(cache_directory, tmp_path):
    code = "from sample.kernels import scale; scale(3)"
    run_python(code, NUMBA_CPU_NAME="generic", directory=tmp_path)
    scale = importlib.import_module("sample.kernels").scale
    assert precompile.fill_cache([lambda: scale(3)], host_only=True) == cache_directory
    assert len(list(cache_directory.iterdir())) == 2


def test_precompile_fails_on_full_disk(cache_directory):
    scale = importlib.import_module("sample.kernels").scale
    with pytest.raises(InputError, match="incomplete"), fill_disk():
        precompile.fill_cache([lambda: scale(3)], host_only=True)


def test_nothing_is_compiled_or_logged_after_precompile(nsc):
    pytest.importorskip("pybullet")
    precompiled = nsc("precompile", "--host-only")
    assert precompiled.returncode == 0 and "cache is complete" in precompiled.stdout
    code = """
import os
from node_safety_controller import Fleet, load_config
from node_safety_controller.jit.compile_events import install_compile_listener

with install_compile_listener(lambda: os._exit(9)):
    Fleet([load_config("f1tenth")])
"""
    startup = run_python(code)
    assert (startup.returncode, startup.stderr) == (0, "")
