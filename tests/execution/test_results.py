import json
import pickle
import stat
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from support import Recorder, checked, file, files_here, table

import dataraft_core as dr

MARKER = "s3cr3t-marker"


class Leaky:
    def __init__(self, error=None):
        self.error = error

    def read(self, context):
        if self.error:
            raise self.error
        return table(name=[MARKER])

    def describe(self):
        return {"url": f"https://user:{MARKER}@example.org/data?token={MARKER}", "password": MARKER}


class Listener:
    def __init__(self, down=False):
        self.down, self.records = down, []

    def publish(self, record):
        if self.down:
            raise ConnectionError(MARKER)
        self.records.append(record)


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"source": Leaky(RuntimeError(MARKER))},
        {"contract": dr.Contract({"name": "int64"})},
        {"rules": {"r": "name::INT > 0"}},
        {"transform": "SELECT name::INT FROM input"},
        {"source": "headless.csv", "contract": dr.Contract({"name": "string"})},
    ],
)
def test_no_cell_value_exception_text_or_credential_is_recorded(change):
    file("headless.csv", MARKER, MARKER)
    catalog = Listener()
    product = dr.Product("p", Leaky(), outputs="lake", catalogs=catalog).replace(**change)
    result = dr.run(product, evidence="runs", stop_on_failure=False)
    told = [dr.inspect(product), dr.inspect(result), dr.list_runs("runs"), catalog.records, str(result.failure)]
    assert len(catalog.records) == 1
    assert MARKER not in json.dumps(told)


def test_an_adapters_exception_is_kept_unchanged_and_a_lost_connection_is_a_backend_error():
    cause = ConnectionRefusedError("no route")
    with pytest.raises(dr.SourceError) as caught:
        dr.run(dr.Product("p", Leaky(cause)))
    assert isinstance(caught.value, dr.BackendError)
    assert caught.value.__cause__ is caught.value.result.error is cause
    assert dr.last_failure(clear=True) is caught.value.result
    assert dr.last_failure() is None
    caught.value.result = None
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), dr.BackendError)


def test_a_blocked_run_touches_no_port_and_names_its_reject_file():
    port = Recorder()
    product = dr.Product("p", file("in.csv", "kg", "1", "2.6"), contract=dr.Contract({"kg": "int64"}), outputs=port)
    with pytest.raises(dr.ContractError, match="type:kg: 1 of 2") as caught:
        dr.run(product)
    result = caught.value.result
    assert (port.written, result.reject_file in str(caught.value)) == ([], True)
    assert pq.read_table(result.reject_file).select(["kg", "_line"]).to_pylist() == [{"kg": "2.6", "_line": 3}]
    assert (stat.S_IMODE(Path(".dataraft").stat().st_mode), Path(".dataraft/.gitignore").read_text()) == (0o700, "*\n")
    with pytest.raises(dr.BlockedError) as again:
        result.collect()
    assert again.value.checks["type:kg"].failed == 1


def test_evidence_is_one_versioned_record_for_each_run(monkeypatch):
    monkeypatch.setenv("DATARAFT_EVIDENCE", "runs")
    product = dr.Product("p", table(kg=[1]), transform="SELECT kg * 2 AS Twice FROM input", outputs="lake")
    results = [dr.run(product), dr.run(product, "absent.csv", stop_on_failure=False)]
    assert [(record["run_id"], record["status"]) for record in dr.list_runs()] == [
        (r.run_id, r.status) for r in results
    ]
    record = dr.read_run("runs", results[0].run_id)
    assert (record["format"], record["engine"], record["release"]["release"]) == (1, "local", results[0].release.id)
    assert record["column_lineage"] == {"Twice": [["input", "kg"]]}
    Path("runs/later.json").write_text('{"format": 2}')
    with pytest.raises(dr.DataRaftError, match="Upgrade"):
        dr.read_run("runs", "later")
    with pytest.raises(dr.DefinitionError):
        dr.read_run("runs", "../elsewhere")


def test_notify_is_called_once_and_only_warns():
    heard = []

    def notify(result):
        heard.append(result.status)
        raise RuntimeError

    with pytest.warns(UserWarning, match="notify failed"):
        dr.run(dr.Product("p", dr.Product("base", table(kg=[1]))), notify=notify)
    assert heard == ["completed"]


def test_a_catalog_that_is_down_only_warns_and_gets_the_record_later():
    catalog = Listener(down=True)
    product = dr.Product("p", table(kg=[1]), outputs="lake", catalogs=[catalog])
    with pytest.warns(UserWarning, match="missed run"):
        result = dr.run(product)
    catalog.down = False
    assert [dr.resend_catalogs(product) for _ in range(2)] == [0, 0]
    assert [(record["run_id"], record["status"]) for record in catalog.records] == [(result.run_id, "published")]


def test_the_report_shows_line_and_text_and_escapes_them():
    result = checked(file("in.csv", "kg", "<b>[red]\x1b"), {"kg": "int64"})
    assert "line 2  type:kg  kg='<b>[red]\\x1b'" in str(result)
    assert "&lt;b&gt;[red]" in result._repr_html_()
    assert files_here() == ["in.csv"]


def test_what_an_adapter_says_of_itself_cannot_break_a_run_or_leak():
    class Chatty:
        def write(self, delivery, context):
            return {"committed_at": "today", "dsn": "host=db password=MARKER", "mean": float("nan"), "passed": 3}

        def describe(self):
            return "a feed"

    product = dr.Product("p", table(kg=[1]), outputs=Chatty())
    record = dr.inspect(dr.run(product))
    assert json.loads(json.dumps(record, allow_nan=False))["ports"]["primary"]["details"] == {
        "committed_at": "today",
        "dsn": "host=db password=***",
        "mean": "nan",
        "passed": 3,
    }
    assert dr.inspect(product)["outputs"]["primary"]["target"]["description"] == "a feed"
    assert "MARKER" not in repr(dr.Lake("s3://user:MARKER@bucket/lake"))


def test_a_column_that_sounds_like_a_secret_keeps_its_lineage():
    result = dr.run(dr.Product("p", table(kg=[1]), transform="SELECT kg AS tokens, kg AS net FROM input"))
    lineage = dr.inspect(result)["column_lineage"]
    assert lineage["tokens"] == lineage["net"]


def test_a_path_that_a_transform_made_from_a_cell_is_not_repeated():
    result = dr.check(dr.Product("p", table(x=["MARKER"]), transform=lambda rows: Path(rows.x[0]).read_text()))
    assert (result.status, "MARKER" in json.dumps(dr.inspect(result))) == ("error", False)


def test_a_result_is_read_only():
    result = dr.run(dr.Product("p", table(kg=[1]), rules={"sign": "kg > 0"}, outputs="lake"))
    for name in ("status", "rows", "checks", "release"):
        with pytest.raises(AttributeError):
            setattr(result, name, None)
    for mapping in (result.checks, result.ports, result.upstream):
        with pytest.raises(TypeError):
            mapping["other"] = None
