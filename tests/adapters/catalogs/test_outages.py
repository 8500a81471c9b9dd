import json
import logging
import pickle
import socket
from pathlib import Path

import pytest
from support import file, files_here, table

import dataraft_core as dr

pytestmark = pytest.mark.parametrize("kind", [dr.OpenLineage, dr.OpenMetadata])
TOKEN, CELL = "t0ken-marker", "cell-marker"


def product_for(catalog, **changes):
    return dr.Product("p", table(code=[CELL]), outputs="lake", catalogs=catalog).replace(**changes)


@pytest.mark.parametrize(
    ("fault", "told"),
    [
        (500, "status 500"),
        (401, "Check the token"),
        (302, "redirect"),
        ("slow", "within 0.3 seconds"),
        ("drip", "more than"),
    ],
)
def test_a_faulty_server_only_warns_and_gets_the_record_later(kind, server, monkeypatch, fault, told):
    product, server.fault = product_for(kind(server.url, token=TOKEN, timeout=0.3 if fault == "slow" else 30)), fault
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match=told) as caught:
        if fault == "drip":
            patch.setattr("dataraft_core.execution.catalogs.CATALOG_TIMEOUT", 0.3)
        assert dr.run(product).status == "published"
        assert dr.resend_catalogs(product) == 1
    kept = [Path(name).read_text() for name in files_here() if "catalogs" in name]
    assert TOKEN not in str([str(warning.message) for warning in caught] + kept)

    product, server.fault = product.replace(catalogs=kind(server.url, token=TOKEN)), None
    assert dr.resend_catalogs(product) == 0
    sent = len(server.requests)
    assert dr.resend_catalogs(product) == 0 and len(server.requests) == sent > 0


def test_a_server_that_is_down_is_tried_once_by_a_resend(kind, server):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        product = product_for(kind(f"http://127.0.0.1:{unused.getsockname()[1]}"))
        with pytest.warns(UserWarning, match="no connection") as caught:
            assert [dr.run(product).status for _ in range(2)] == ["published"] * 2
            assert dr.resend_catalogs(product) == 2
    assert len(caught) == 3
    assert dr.resend_catalogs(product.replace(catalogs=kind(server.url))) == 0
    assert [name for name in files_here() if "catalogs/p" in name] == []


def test_a_refused_record_does_not_hold_up_the_next(kind, server, monkeypatch):
    product, server.fault = product_for(kind(server.url)), 503
    with pytest.warns(UserWarning):
        dr.run(product.replace(description="unwelcome"))
        dr.run(product)
        server.fault, answer = None, server.answer
        monkeypatch.setattr(server, "answer", lambda *call: (400, {}) if "unwelcome" in str(call) else answer(*call))
        assert dr.resend_catalogs(product) == 1


def test_no_cell_value_or_token_is_sent_described_or_logged(kind, server, caplog):
    def crash(rows):
        raise ValueError(CELL)

    caplog.set_level(logging.DEBUG)
    catalog = kind(server.url, token=TOKEN)
    changes = [
        {"partition_by": "code", "rules": {"short": dr.Rule("length(code) < 3", action="warn")}},
        {"contract": dr.Contract({"code": "int64"})},
        {"rules": {"cast": "code::INT > 0", "crash": crash}},
        {"transform": "SELECT code::INT AS code FROM input"},
        {"source": lambda: crash(None)},
    ]
    results = [dr.run(product_for(catalog, **change), stop_on_failure=False) for change in changes]
    assert [result.status for result in results] == ["published", "blocked", "blocked", "error", "error"]
    assert server.tokens == {f"Bearer {TOKEN}"}
    shown = json.dumps([server.requests, dr.inspect(product_for(catalog)), repr(catalog), caplog.text])
    assert CELL not in shown and TOKEN not in shown


def test_a_catalog_is_told_even_if_its_record_cannot_be_kept(kind, server):
    file(".dataraft/catalogs", "a file where the folder should be")
    assert dr.run(product_for(kind(server.url))).status == "published"
    assert server.requests


def test_a_trial_tells_no_catalog(kind, server):
    assert dr.check(product_for(kind(server.url))).status == "completed"
    assert server.requests == []


@pytest.mark.parametrize(
    ("url", "token"),
    [
        ("catalog", None),
        (f"http://me:{TOKEN}@catalog", None),
        (f"http://catalog?key={TOKEN}", None),
        ("http://catalog", f"{TOKEN}\n"),
    ],
)
def test_a_mistake_is_refused_without_repeating_the_secret(kind, url, token):
    with pytest.raises(dr.DefinitionError) as caught:
        kind(url, token=token)
    assert TOKEN not in str(caught.value)


def test_a_catalog_is_a_plain_value(kind):
    catalog = kind("https://catalog", token=TOKEN)
    assert pickle.loads(pickle.dumps(catalog)) == catalog and isinstance(catalog, dr.Catalog)
