import os

from tune_magic.server import discovery
from tune_magic.server.discovery import Discovery
from tune_magic.server.root import Root


def plant(store):
    (store / "demo" / "runs" / "1").mkdir(parents=True)
    (store / "demo" / "experiment.db").touch()
    return store


def walk(finder):
    while True:
        stores = finder.advance([])
        if finder.has_seen_all:
            return stores


def listed(monkeypatch):
    paths, scandir = [], os.scandir
    monkeypatch.setattr(discovery.os, "scandir", lambda path: paths.append(path) or scandir(path))
    return paths


def test_stores_are_found_at_any_depth_and_under_any_name(tmp_path):
    stores = [plant(tmp_path / "a" / "b" / "c" / "d" / "e" / "sweeps"), plant(tmp_path / "tune_results")]
    assert walk(Discovery(Root(tmp_path))) == stores


def test_the_walk_stays_out_of_environments_hidden_folders_links_and_experiments(tmp_path, monkeypatch):
    root = tmp_path / "root"
    for place in ("env/lib", ".cache", "web/node_modules", "../outside"):
        plant(root / place / "results")
    (root / "env" / "pyvenv.cfg").touch()
    (root / "link").symlink_to(tmp_path / "outside")
    (root / "tune_results").symlink_to(tmp_path / "outside" / "results")
    (root / "loop").symlink_to(root)
    store = plant(root / "results")
    paths = listed(monkeypatch)

    assert walk(Discovery(Root(root))) == [store]
    assert set(paths) == {root, root / "env", root / "web", store, store / "demo"}


def test_a_store_beside_an_open_notebook_is_found_before_the_walk_gets_there(tmp_path, monkeypatch):
    for index in range(50):
        (tmp_path / str(index)).mkdir()
    store = plant(tmp_path / "deep" / "down" / "tune_results")
    finder, paths = Discovery(Root(tmp_path)), listed(monkeypatch)

    assert finder.advance(["deep/down"], seconds=0) == [store]
    assert (paths, finder.has_seen_all) == ([tmp_path], False)


def test_a_data_set_is_not_read_to_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr(discovery, "MOST_ENTRIES", 10)
    for index in range(200):
        (tmp_path / "data" / str(index)).mkdir(parents=True)
    store = plant(tmp_path / "data" / "tune_results")
    paths = listed(monkeypatch)

    assert walk(Discovery(Root(tmp_path))) == [store]
    assert len(paths) <= 14


def test_a_finished_walk_rests_until_asked_and_forgets_what_is_gone(tmp_path):
    old = plant(tmp_path / "old")
    finder = Discovery(Root(tmp_path))
    walk(finder)
    old.rename(tmp_path / "new")

    assert finder.advance([]) == []
    finder.look_again()
    assert finder.advance([], seconds=60) == [tmp_path / "new"]
