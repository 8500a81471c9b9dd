import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from support import table

import dataraft_core as dr
from dataraft_core.storage import disk

PRODUCT = dr.Product("p", table(kg=[1]), outputs="out/p.csv")


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444, 0o666])
def test_a_file_port_keeps_who_may_read_its_file(mode, monkeypatch):
    def encode(self, delivery, path):
        drafts.append(stat.S_IMODE(path.stat().st_mode))
        path.write_text("kg\n2\n")

    dr.run(PRODUCT)
    path, drafts = Path("out/p.csv"), []
    path.chmod(mode)
    if os.geteuid() == 0:
        os.chown(path, 1234, 4321)
    os.utime(path, (0, 0))
    before = path.stat()
    monkeypatch.setattr(dr.Csv, "encode", encode)
    dr.run(PRODUCT)
    after = path.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)
    assert after.st_mtime > before.st_mtime
    assert drafts == [0o600]


def test_a_port_that_is_a_link_replaces_the_file_behind_it():
    Path("out").mkdir()
    Path("real.csv").write_text("kg\n0\n")
    Path("out/p.csv").symlink_to("../real.csv")
    dr.run(PRODUCT)
    assert Path("real.csv").read_text() == "kg\n1\n"
    assert Path("out/p.csv").is_symlink()


def test_the_next_write_removes_the_draft_of_a_killed_process_and_no_other_file():
    dying = (
        "import os; from dataraft_core.storage.folder import Folder\n"
        "with Folder('out').writing('p.csv') as path: path.write_text('rows'); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", dying], check=False).returncode == -signal.SIGKILL
    assert len(list(Path("out").iterdir())) == 1
    Path("out/.theirs.tmp").touch()
    with disk.draft(Path("out"), private=False) as in_use:
        dr.run(PRODUCT)
        assert {path.name for path in Path("out").iterdir()} == {"p.csv", ".theirs.tmp", in_use.name}
