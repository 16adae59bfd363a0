"""An edit takes effect without a restart, and a broken edit keeps the last good settings."""

import os

import pytest

from dicomnode.settings import Reload, SettingsWatcher
from dicomnode.settings import watcher as watcher_module
from tests.support.configs import SAMPLE, edited, write, write_model_header


@pytest.fixture
def watcher(tmp_path):
    return SettingsWatcher(write(tmp_path, SAMPLE))


def test_an_edit_is_taken_once_even_with_the_same_size_and_date(watcher, tmp_path):
    assert watcher.refresh() is None
    before = watcher.path.stat()
    write(tmp_path, edited("chest-lung", "chest-LUNG"))
    os.utime(watcher.path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert watcher.refresh() == Reload()
    assert watcher.current.rules[0].name == "chest-LUNG"
    assert watcher.refresh() is None


@pytest.mark.parametrize("broken", [edited("chest,", "chets,"), edited("rules:", "rules"), "", None])
def test_a_broken_or_deleted_file_is_reported_once_and_changes_nothing(watcher, tmp_path, broken):
    good = watcher.current
    watcher.path.unlink()
    if broken is not None:
        write(tmp_path, broken)
    assert watcher.refresh().error.startswith(str(watcher.path))
    assert watcher.refresh() is None
    assert watcher.current is good
    write(tmp_path, SAMPLE)
    assert watcher.refresh() == Reload()


def test_keys_that_need_a_restart_keep_their_running_values(watcher, tmp_path):
    write(
        tmp_path, edited("11112", "104").replace(": data ", ": spool ").replace("seconds: 10", "seconds: 3")
    )
    assert watcher.refresh() == Reload(needs_restart=("node.port", "node.data_dir"))
    node = watcher.current.node
    assert (node.port, node.data_dir, node.quiet_seconds) == (11112, tmp_path / "data", 3)
    write(tmp_path, SAMPLE)
    assert watcher.refresh() == Reload()


def test_a_file_that_is_still_being_written_is_not_taken(watcher, tmp_path, monkeypatch):
    whole = edited("chest-lung", "lungs")
    write(tmp_path, whole[: whole.index("  - name: neck")])
    monkeypatch.setattr(watcher_module.time, "sleep", lambda _: write(tmp_path, whole))
    assert watcher.refresh() is None
    assert watcher.refresh() == Reload()
    assert [rule.name for rule in watcher.current.rules] == ["lungs", "neck-cartilage"]


def test_a_model_file_that_arrives_late_or_is_replaced_is_taken_up(watcher, tmp_path):
    model = tmp_path / "site.safetensors"
    write(tmp_path, f"{SAMPLE}    model: site.safetensors\n")
    assert "site.safetensors" in watcher.refresh().error
    for sharp in ("siemens:B60f", "siemens:Bl57f"):
        write_model_header(model, "siemens:B30f", sharp)
        assert watcher.refresh() == Reload()
        assert watcher.current.rules[1].model.paths[0].sharp == sharp
        assert watcher.refresh() is None
    model.write_bytes(b"half a file")
    assert "not a whole safetensors file" in watcher.refresh().error
    assert watcher.current.rules[1].model.paths[0].sharp == "siemens:Bl57f"
