"""A cache entry is whole or absent, and built once."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from saltern.common.errors import SalternError
from saltern_lab import artifacts


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SALTERN_CACHE", str(tmp_path))
    return tmp_path


def test_the_directory_follows_the_environment(cache, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache / "xdg"))
    monkeypatch.setenv("HOME", str(cache / "home"))
    assert artifacts.cache_dir() == cache
    monkeypatch.delenv("SALTERN_CACHE")
    assert artifacts.cache_dir() == cache / "xdg/saltern"
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert artifacts.cache_dir() == cache / "home/.cache/saltern"


def test_an_interrupted_build_leaves_no_entry(cache):
    def interrupted(directory):
        (directory / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        artifacts.cached("entry", interrupted)
    assert not list(cache.rglob("half"))

    entry = artifacts.cached("entry", lambda directory: (directory / "whole").touch())
    assert [path.name for path in entry.iterdir()] == ["whole"]


def test_concurrent_callers_share_one_build():
    builds, together = [], threading.Barrier(8)

    def build(directory):
        builds.append(directory)
        for number in range(200):
            (directory / str(number)).touch()

    def fetch(_):
        together.wait()
        return len(list(artifacts.cached("entry", build).iterdir()))

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(fetch, range(8))) == {200}
    assert len(builds) == 1


def test_an_etcd_that_debian_lacks_is_refused():
    with pytest.raises(SalternError, match=r"3\.4\.23 and 3\.5\.16, not 3\.6\.0"):
        artifacts.etcd_bin("3.6.0")
