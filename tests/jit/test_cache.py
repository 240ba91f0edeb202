import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from kinestage.jit import cache
from kinestage.jit.targets.machine import Binary

BINARY = Binary(b"machine code" * 1000, 4096)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KINESTAGE_CACHE", str(tmp_path))


def must_not_build():
    pytest.fail("the entry should have been found")


def test_an_entry_is_found_under_its_own_key_only():
    assert cache.cached(("model", 1), lambda: BINARY) == BINARY
    assert cache.cached(("model", 1), must_not_build) == BINARY
    assert cache.cached(("model", 2), lambda: Binary(b"other", 1)) == Binary(b"other", 1)


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:99] + b"!" + data[100:]]
)
def test_a_damaged_entry_is_rebuilt(damage):
    cache.cached("key", lambda: BINARY)
    (path,) = cache.folder().iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.cached("key", lambda: Binary(b"rebuilt", 8)) == Binary(b"rebuilt", 8)
    assert cache.cached("key", must_not_build) == Binary(b"rebuilt", 8)


def test_the_entries_used_longest_ago_are_evicted(monkeypatch):
    monkeypatch.setattr(cache, "LIMIT", 2.5 * len(BINARY.code))
    for key in ("first", "second"):
        cache.cached(key, lambda: BINARY)
    for path in cache.folder().iterdir():
        os.utime(path, (0, 0))
    cache.cached("first", must_not_build)
    cache.cached("third", lambda: BINARY)
    assert len(list(cache.folder().iterdir())) == 2
    assert cache.cached("first", must_not_build) == cache.cached("third", must_not_build) == BINARY


def test_a_folder_that_cannot_be_made_only_costs_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("KINESTAGE_CACHE", str(tmp_path / "file"))
    assert cache.cached("key", lambda: BINARY) == BINARY


def test_concurrent_writers_and_evictions_never_yield_a_partial_entry(monkeypatch):
    monkeypatch.setattr(cache, "LIMIT", 1.5 * len(BINARY.code))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: cache.cached(i % 3, lambda: BINARY._replace(workspace=i % 3)), range(300)))
    assert results == [BINARY._replace(workspace=i % 3) for i in range(300)]
