from tests.support.stored import Scribe
from tune_magic.server.catalogue import Catalogue
from tune_magic.server.root import Root
from tune_magic.store import database


def test_a_folder_that_could_not_be_read_is_tried_again_although_it_has_not_changed(tmp_path, monkeypatch):
    def refuse(folder):
        raise OSError("Too many open files")

    def states():
        return [entry["summary"]["state"] for entry in catalogue.overview([], look_again=False)["experiments"]]

    Scribe(tmp_path / "tune_results" / "demo").close()
    catalogue = Catalogue(Root(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(database, "reading", refuse)
        assert states() == ["UNREADABLE"]

    assert states() == ["INTERRUPTED"]
