import runpy
import shlex
from pathlib import Path

import dagster as dg
import pyarrow as pa
import pytest
import yaml
from support import file, files_here

import dataraft_core as dr
from dataraft_core.config.draft import id_for

ORDERS = ("order_id,customer_id,zip,amount,day,note", "1,7,00420,9.5,2026-05-04,", "2,8,10001,12,2026-05-04,gift")


def drafted():
    [product] = dr.load_project().products.values()
    return {name: column.type + "?" * (not column.required) for name, column in product.columns.items()}


def test_from_a_file_to_a_release_and_to_dagster(dataraft, monkeypatch, tmp_path):
    answer = dataraft(f"init {file('orders.csv', *ORDERS)}")
    assert (answer.code, answer.suggested) == (0, "run orders")
    assert files_here() == ["dataraft.yaml", "definitions.py", "orders.csv", "workspace.yaml"]
    assert dataraft("run orders").code == 0
    assert dr.Lake("lake").release("orders").collect()["zip"].to_pylist() == ["00420", "10001"]

    [location] = yaml.safe_load(Path("workspace.yaml").read_text())["load_from"]
    Path("elsewhere").mkdir(), monkeypatch.chdir("elsewhere")
    defs = runpy.run_path(str(tmp_path / location["python_file"]))["defs"]
    dg.Definitions.validate_loadable(defs)
    assert defs.resolve_implicit_global_asset_job_def().execute_in_process().success
    assert (len(dr.Lake(tmp_path / "lake").releases("orders")), files_here()) == (2, [])


def test_the_draft_takes_another_delivery_but_not_a_broken_one(dataraft):
    dataraft(f"init {file('orders.csv', *ORDERS)}")
    assert list(drafted().values()) == ["int64", "int64?", "string?", "decimal(18,2)?", "date?", "string?"]
    later = file("later.csv", ORDERS[0], "90000000000,7,AB1 2CD,-3.12,2031-01-01,x", "4,7,1,0,2031-01-01,")
    assert dataraft(f"check --data {later}").code == 0
    assert dataraft(f"check --data {file('twice.csv', *ORDERS, ORDERS[1])}").code == 3


@pytest.mark.parametrize("ending", ["parquet", "xlsx", "jsonl", "tsv.gz"])
def test_other_formats(dataraft, ending):
    dr.publish(dr.Product("made", pa.table({"id": [1, 1], "kg": [1.5, None]})), f"boxes.{ending}")
    assert dataraft(f"init boxes.{ending}").code == dataraft("run boxes").code == 0
    assert drafted() == {"id": "int64?", "kg": "float64?"}


def test_spellings_with_two_readings_stay_text_and_are_pointed_out(dataraft):
    answer = dataraft(f"init {file('a.csv', 'nr;net;day', '00420;1.234,50;03.05.2026')}")
    assert set(drafted().values()) == {"string?"}
    assert all(part in answer.out for part in ("from 1 row\n", "like numbers: net.", "like dates: day."))


def test_odd_names_stay_text(dataraft):
    name = file("Übersicht [1] ${HOME} #1: May.CSV", "NO;1.10;[bold];null;a: b;${X}", "1;2,5;3;4;5;6")
    answer = dataraft(f"init {shlex.quote(name)}")
    assert ("[bold]" in answer.out, answer.suggested) == (True, "run ubersicht_1_home_1_may")
    assert dataraft(answer.suggested).code == 0
    assert list(drafted()) == ["NO", "1.10", "[bold]", "null", "a: b", "${X}"]
    assert list(map(id_for, ["订单.csv", "../-x.csv.gz", "2026-05-04.csv"])) == ["product", "x", "product"]


@pytest.mark.parametrize(
    ("country", "options", "columns"),
    [
        ("NO", "", {"kg": "int64?", "cc": "string?"}),
        ("NA", "", {"kg": "string?", "cc": "string?"}),
        ("NA", "--null NA", {"kg": "int64?", "cc": "string?"}),
    ],
)
def test_na_is_missing_only_where_it_cannot_be_a_value(dataraft, country, options, columns):
    answer = dataraft(f"init {file('a.csv', 'kg,cc', '1,DE', f'NA,{country}')} {options}")
    assert (drafted(), dataraft("run").code, "NA is" in answer.out) == (columns, 0, not options)


@pytest.mark.parametrize("taken", ["dataraft.yaml", "definitions.py", "workspace.yaml"])
def test_it_never_overwrites(dataraft, taken):
    file(taken, "mine")
    assert dataraft(f"init {file('orders.csv', *ORDERS)}").code == 2
    assert (Path(taken).read_text(), len(files_here())) == ("mine\n", 2)


@pytest.mark.parametrize(
    ("lines", "arguments", "code", "message"),
    [
        (["a,b"], "a.csv", 1, "has no rows"),
        (["a,b", "1,2", "1,2,3"], "a.csv", 3, "line 3"),
        (["a", "é"], "a.csv", 1, "Give --encoding, such as"),
        ([], "b.csv", 5, "There is no file"),
        ([], "a.docx", 2, "unknown"),
        (["a", "1"], "a.csv --sheet x", 2, "no such option"),
    ],
)
def test_a_file_that_cannot_be_drafted_leaves_nothing(dataraft, lines, arguments, code, message):
    file("a.csv", *lines, encoding="cp1252")
    answer = dataraft(f"init {arguments}")
    assert (answer.code, files_here()) == (code, ["a.csv"])
    assert message in answer.out + answer.err


def test_a_deleted_draft_can_be_made_again(dataraft):
    assert "delete the draft and give --null NA" in dataraft(f"init {file('a.csv', 'kg,cc', '1,DE', 'NA,NA')}").out
    assert "has a already. Delete that" in dataraft("init a.csv --null NA").err
    Path("dataraft.yaml").unlink()
    assert "Wrote dataraft.yaml.\n" in dataraft("init a.csv --null NA").out
    assert drafted()["kg"] == "int64?"


@pytest.mark.parametrize(
    ("lines", "written"),
    [
        (["A;1", "B;2", "C;3"], {"header": False}),
        (["Account,7", "", "sku,qty,kg", "A,1,2", "B,2,2", "C,3,2", "Total,6,6"], {"header": 3, "footer": 1}),
        (["# one", "# two", "sku,qty", "A,1", "B,2", "C,3"], {"comment": "#"}),
        (["sku,qty,kg", "text,pieces,kilos", "A,1,2", "B,2,2", "C,3,2"], {"header": [1, 2]}),
        (["sku,n,n", "A,1,2", "B,2,2", "C,3,2"], {"columns": ["sku", "n", "n 2"]}),
        (["day,amount", "Pending,£1.50", "02-Dec-2019,£2.50", "03-Dec-2019,£3.50"], {}),
    ],
)
def test_the_layout_is_guessed_written_down_and_shown(dataraft, lines, written):
    answer = dataraft(f"init {file('t.csv', *lines)}")
    source = yaml.safe_load(Path("dataraft.yaml").read_text())["products"]["t"]["source"]
    assert written.items() <= source.items()
    assert ("Skipped" in answer.out) == bool(written.keys() & {"footer", "comment", "columns"})
    assert dataraft("run t").code == 0
    assert dr.Lake("lake").release("t").rows == 3


@pytest.mark.parametrize(
    ("above", "below", "option"),
    [(["Decimals,4,4", "Unit,USD,EUR"], [], "--header 3"), ([], ["Year to date,5,5"], "--footer 1")],
)
def test_a_doubtful_guess_is_refused_until_an_option_settles_it(dataraft, above, below, option):
    path = file("t.csv", "year,a,b", *above, *(f"{2000 + n},{n},2" for n in range(12)), *below)
    refused = dataraft(f"init {path}")
    assert refused.code == 1 and f"Give {option.split()[0]}" in " ".join(refused.err.split())
    assert dataraft(f"init {path} {option} --columns year,a,b").code == dataraft("run t").code == 0
    assert dr.Lake("lake").release("t").rows == 12


@pytest.mark.parametrize(
    ("lines", "option"),
    [
        (["id,score", "A1,absent", "A2,2", "A3,3", "A4,4"], "--header 1"),
        (["task,who,when", "Shop,Al,today", "Cook,Bo,today", "Wash,Cy,never", "Clean up the garden,,"], "--footer 0"),
    ],
)
def test_a_line_that_could_be_a_row_is_not_guessed_away(dataraft, lines, option):
    assert option in " ".join(dataraft(f"init {file('t.csv', *lines)}").err.split())
    assert dataraft(f"init t.csv {option}").code == dataraft("run t").code == 0
    assert dr.Lake("lake").release("t").rows == 4


def test_it_asks_which_array_and_which_widths(dataraft):
    file("fires.json", '{"open": [{"a": 1}], "all": [{"b": 1}, {"b": 2}]}')
    assert "open (1 record), all (2 records). Give --records" in " ".join(dataraft("init fires.json").err.split())
    file("bank.txt", "account   status", *(f"{4711 + number}           5" for number in range(12)))
    assert "--widths" in dataraft("init bank.txt").err
    assert dataraft("init bank.txt --widths 10,6").code == 0
    assert (drafted(), dataraft("run").code) == ({"account": "int64?", "status": "int64?"}, 0)
