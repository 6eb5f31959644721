import pytest

from frameloom.errors import UserError
from frameloom.models.catalog import preset, presets


@pytest.mark.parametrize("source", ["import no_such_package", "1 / 0", "def (", "NO_PRESETS = {}"])
def test_a_broken_plug_in_is_named_and_spoils_nothing_else(tmp_path, monkeypatch, caplog, source):
    known, module = set(presets()), tmp_path.name
    (tmp_path / f"{module}.py").write_text(source)
    (info := tmp_path / "broken-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[frameloom.models]\nbroken = {module}\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("frameloom.models.catalog.log.handlers", [caplog.handler])
    presets.cache_clear()

    assert set(presets()) == known
    assert "The plug-in broken" in caplog.text
    with pytest.raises(UserError, match=r"plug-in broken .* cannot be loaded: \w+Error"):
        preset("broken-tiny")
