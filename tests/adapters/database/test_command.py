from pathlib import Path
from urllib.parse import urlsplit

import pytest
from support import file, files_here

from dataraft_core.cli.main import main


def test_a_wrong_password_is_retried_and_neither_is_shown_or_stored(postgres, monkeypatch, capsys):
    password = urlsplit(postgres.url).password
    port = f"{{database: '{postgres.url.replace(password, '${PASSWORD}')}', table: t}}"
    file("a.csv", "n", "1", "2")
    file("dataraft.yaml", "evidence: runs", f"products: {{p: {{source: a.csv, outputs: {{lake: lake, db: {port}}}}}}}")

    def dataraft(secret, *arguments):
        monkeypatch.setenv("PASSWORD", secret)
        with pytest.raises(SystemExit) as ended:
            main(arguments)
        shown = "".join(capsys.readouterr())
        assert secret not in shown
        assert not any(secret.encode() in Path(name).read_bytes() for name in files_here())
        return ended.value.code, shown

    code, shown = dataraft("wrong-marker", "run")
    assert code == 4
    assert dataraft(password, "retry", shown.split()[-1], "--json")[0] == 0
    assert postgres.rows() == [(1,), (2,)]
