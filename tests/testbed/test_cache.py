import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed.cache import cache_dir, cached_folder
from testbed.errors import TestbedError
from testbed.tools import tool


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ULLAGE_CACHE_DIR", str(tmp_path / "cache"))


def test_the_cache_falls_back_to_the_xdg_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("ULLAGE_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache_dir() == tmp_path.resolve() / "ullage"


def test_a_cache_that_cannot_be_made_names_the_setting(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(TestbedError, match="ULLAGE_CACHE_DIR"):
        cache_dir()


def test_an_interrupted_install_starts_again_from_nothing():
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached_folder("thing", interrupted)
    folder = cached_folder("thing", lambda folder: (folder / "whole").touch())
    assert {path.name for path in folder.iterdir()} == {"whole", ".complete"}


def test_concurrent_callers_install_once_and_all_see_the_result():
    installs = []

    def install(folder):
        installs.append(folder)
        time.sleep(0.1)
        (folder / "whole").touch()

    with ThreadPoolExecutor(4) as pool:
        seen = pool.map(lambda _: (cached_folder("thing", install) / "whole").exists(), range(4))
    assert all(seen)
    assert len(installs) == 1


def test_an_unknown_tool_lists_the_known_ones():
    with pytest.raises(TestbedError, match="kubectl"):
        tool("kubectll")
