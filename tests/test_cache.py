import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from kinestage import cache
from kinestage.jit.cache import Binary, cached

PAYLOAD = b"machine code" * 1000


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KINESTAGE_CACHE", str(tmp_path))


def must_not_build():
    pytest.fail("the entry should have been found")


def entry(key, build=must_not_build, kind="thing"):
    return cache.cached_bytes(kind, key, build)


def test_an_entry_is_found_under_its_own_kind_and_key_only():
    assert entry(("model", 1), lambda: PAYLOAD) == entry(("model", 1)) == PAYLOAD
    assert entry(("model", 2), lambda: b"") == entry(("model", 2)) == b""
    assert entry(("model", 1), lambda: b"other", kind="other") == b"other"


def test_a_kernel_keeps_its_workspace():
    assert cached("key", lambda: Binary(PAYLOAD, 2**40)) == cached("key", must_not_build) == Binary(PAYLOAD, 2**40)


def test_the_cache_does_not_load_the_compiler():
    code = "import sys, kinestage.jit.cache; sys.exit('llvmlite' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:99] + b"!" + data[100:]]
)
def test_a_damaged_entry_is_rebuilt(damage):
    entry("key", lambda: PAYLOAD)
    (path,) = cache.folder("thing").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert entry("key", lambda: b"rebuilt") == entry("key") == b"rebuilt"


def test_the_entries_of_a_kind_that_were_used_longest_ago_are_evicted(monkeypatch):
    monkeypatch.setattr(cache, "LIMIT", 2.5 * len(PAYLOAD))
    entry("first", lambda: PAYLOAD, kind="other")
    for key in ("first", "second"):
        entry(key, lambda: PAYLOAD)
    for path in cache.folder("thing").iterdir():
        os.utime(path, (0, 0))
    entry("first")
    entry("third", lambda: PAYLOAD)
    assert len(list(cache.folder("thing").iterdir())) == 2
    assert entry("first") == entry("third") == entry("first", kind="other") == PAYLOAD


def test_a_folder_that_cannot_be_made_only_costs_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("KINESTAGE_CACHE", str(tmp_path / "file"))
    assert entry("key", lambda: PAYLOAD) == PAYLOAD


def test_concurrent_writers_and_evictions_never_yield_a_partial_entry(monkeypatch):
    monkeypatch.setattr(cache, "LIMIT", 1.5 * len(PAYLOAD))
    payloads = [PAYLOAD + bytes([i % 3]) for i in range(300)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda payload: entry(payload[-1], lambda: payload), payloads)) == payloads
