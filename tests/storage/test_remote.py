"""Files on real SFTP and HTTPS servers, on loopback."""

import contextlib
import functools
import gzip
import itertools
import socket
import ssl
import subprocess
import threading
import time
import zipfile
from datetime import UTC, datetime, timedelta
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import paramiko
import pytest
from adapters.database.server import free_port
from dagster_support import Location
from support import file, files_here, program

import dataraft_core as dr
import dataraft_dagster as drd
from dataraft_core.storage import sftp as sftp_storage

SECRET = "hunter2-marker"


@pytest.fixture
def sftp(tmp_path):
    port, key = free_port(), paramiko.ECDSAKey.generate()
    key.write_private_key_file("host_key")
    Path("served").mkdir()
    known = file("known_hosts", f"[127.0.0.1]:{port} {key.get_name()} {key.get_base64()}")
    options = [f"--addr=127.0.0.1:{port}", "--user=ana", f"--pass={SECRET}", "--key=host_key", "--dir-cache-time=0"]
    with subprocess.Popen([program("rclone"), "serve", "sftp", "served", "--config=", *options]) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.05)
            yield f"sftp://ana@127.0.0.1:{port}", {"password": SECRET, "known_hosts": str(tmp_path / known)}
        finally:
            server.kill()


class Vendor(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] != f"Bearer {SECRET}":
            self.send_error(403)
        elif "key=a/" in self.path and not self.path.endswith("/"):
            self.send_error(400)
        elif answer := self.server.answers.get(self.path):
            answer(self)
        elif self.path.startswith("/cut.csv"):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 100\r\n\r\nkg\n1\n")
        elif self.path.startswith("/moved.csv"):
            self.wfile.write(b"HTTP/1.0 302 Found\r\nLocation: http://127.0.0.1:1/a.csv\r\n\r\n")
        else:
            super().do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def answers():
    """What the HTTPS server does for some paths, in place of serving a file."""
    return {}


@pytest.fixture
def https(tmp_path, answers):
    Path("served").mkdir()
    subject = ["-subj", "/CN=vendor", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", "key.pem", "-out", "cert.pem", "-newkey", "rsa:2048", "-nodes"]
    subprocess.run([program("openssl"), "req", "-x509", *files, *subject], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert.pem", "key.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Vendor, directory=tmp_path / "served")) as server:
        server.answers = answers
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield f"https://127.0.0.1:{server.server_port}", {"token": SECRET, "ca_file": str(tmp_path / "cert.pem")}
        server.shutdown()


@pytest.fixture(params=["sftp", "https"])
def server(request):
    return request.getfixturevalue(request.param)


def read(address, options):
    return dr.check(dr.Product("p", dr.Csv(address, storage_options=options)))


def test_plain_compressed_and_archived_files_are_read_and_an_absent_one_is_missing(server):
    address, options = server
    file("served/in box/a.csv", "kg", "1")
    Path("served/a.csv.gz").write_bytes(gzip.compress(b"kg\n1\n"))
    with zipfile.ZipFile("served/a.zip", "w") as archive:
        archive.writestr("b.csv", "kg\n1\n")
    for name in ("in box/a.csv", "a.csv.gz", "a.zip", "a.zip/b.csv"):
        assert read(f"{address}/{name}", options).collect().to_pylist() == [{"kg": 1}]
    assert read(f"{address}/absent.csv", options).status == "missing"


def test_sftp_has_folders_and_globs(sftp):
    address, options = sftp
    for name in ("in/a.csv", "in/deep/b.csv", "in/.c.csv"):
        file(f"served/{name}", "kg", str(len(name)))
    assert [read(f"{address}/{name}", options).rows for name in ("in", "in/*.csv", "~/in/*/*.csv")] == [2, 1, 1]


def test_a_port_on_sftp_is_replaced_whole(sftp, lake):
    address, options = sftp
    port = dr.Csv(f"{address}/out/new/a.csv", storage_options=options)
    product = dr.Product("p", outputs={"lake": lake, "partner": port})
    file("served/out/new/.a.csv.part", "what a killed run has left")
    dr.run(product, [{"kg": 1}]), dr.run(product, [{"kg": 2}, {"kg": 3}])
    assert [path.name for path in Path("served/out/new").iterdir()] == ["a.csv"]
    assert Path("served/out/new/a.csv").read_text().split()[1:] == ["2", "3"]
    assert dr.status(product).ok
    dr.erase(product, {"kg": 2}, by="team:privacy", reason="A request", apply=True)
    assert Path("served/out/new/a.csv").read_text().split()[1:] == ["3"]


def test_an_unknown_or_changed_host_key_is_refused(sftp):
    address, options = sftp
    file("served/a.csv", "kg", "1")
    host, other = Path("known_hosts").read_text().split()[0], paramiko.ECDSAKey.generate()
    for name, lines in {"none": [], "changed": [f"{host} {other.get_name()} {other.get_base64()}"]}.items():
        result = read(f"{address}/a.csv", {**options, "known_hosts": file(name, *lines)})
        assert (result.status, "host key" in str(result.failure)) == ("error", True)
    assert "login was refused" in str(read(f"{address}/a.csv", {**options, "password": "wrong"}).failure)


@pytest.mark.parametrize(
    ("name", "without", "said"),
    [
        ("a.csv", "ca_file", "certificate could not be verified"),
        ("a.csv", "token", "access was denied"),
        ("cut.csv", None, "ended before the file did"),
        ("moved.csv", None, "redirects to an address that is not https"),
    ],
)
def test_what_https_cannot_vouch_for_is_an_error(https, name, without, said):
    address, options = https
    file("served/a.csv", "kg", "1")
    result = read(f"{address}/{name}?key={SECRET}", {key: value for key, value in options.items() if key != without})
    assert result.status == "error"
    assert said in str(result.failure)
    assert SECRET not in str(result)


def test_an_authority_in_known_hosts_is_passed_over_and_a_revoked_key_is_refused(sftp):
    address, options = sftp
    file("served/a.csv", "kg", "1")
    own, other = Path("known_hosts").read_text().strip(), paramiko.ECDSAKey.generate()
    file("known_hosts", f"@cert-authority *.example.com {other.get_name()} {other.get_base64()}", own)
    assert read(f"{address}/a.csv", options).rows == 1
    revoked = read(f"{address}/a.csv", {**options, "known_hosts": file("revoked", own, f"@revoked {own}")})
    assert "host key" in str(revoked.failure)


def reply(body, *headers, status=200, length=True):
    head = [f"HTTP/1.0 {status} X", *headers, *([f"Content-Length: {len(body)}"] if length else [])]
    return lambda handler: handler.wfile.write("\r\n".join([*head, "", ""]).encode() + body)


def without_end(block, pause):
    def answer(handler):
        reply(b"kg\n", length=False)(handler)
        with contextlib.suppress(OSError):
            while True:
                handler.wfile.write(block)
                time.sleep(pause)

    return answer


ROWS = b"kg\n" + b"".join(b"%d\n" % number for number in range(5000))
PACKED, AS_GZIP = gzip.compress(ROWS), "Content-Encoding: gzip"
ABSENT_ON_S3 = reply(b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>", status=403)


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (reply(ROWS, length=False), "no sign that the file was whole"),
        (reply(PACKED[:-2000], AS_GZIP), "gzip encoding ends before the file does"),
        (reply(b"<!DOCTYPE html>\n<html><body>Sign in</body></html>"), "is a web page"),
        (reply(b"", "Retry-After: 0", status=429), "status 429"),
        (without_end(b"1\n", 0.05), "the server sent less than"),
        (without_end(b"1\n" * 50_000, 0), "raise the option max_bytes"),
    ],
)
def test_an_answer_that_is_not_the_whole_file_is_an_error(https, answers, monkeypatch, answer, said):
    address, options = https
    monkeypatch.setattr("dataraft_core.storage.https.PATIENCE", 1.0)
    answers["/a.csv"] = answer
    result = read(f"{address}/a.csv", {**options, "max_bytes": "3000000"})
    assert result.status == "error"
    assert said in str(result.failure)


def test_a_file_with_no_length_is_whole_if_its_connection_is_closed_in_order(https, answers):
    def answer(handler):
        reply(ROWS, length=False)(handler)
        with contextlib.suppress(OSError):
            handler.connection.unwrap()

    answers["/a.csv"] = answer
    assert read(f"{https[0]}/a.csv", https[1]).rows == 5000


@pytest.mark.parametrize(("name", "twice"), [("a.csv", False), ("a.csv.gz", False), ("a.csv.gz", True)])
def test_a_gzip_encoding_is_undone_unless_it_is_the_files_own(https, answers, name, twice):
    answers[f"/{name}"] = reply(gzip.compress(PACKED) if twice else PACKED, AS_GZIP)
    assert read(f"{https[0]}/{name}", https[1]).rows == 5000


def test_a_busy_server_is_asked_again(https, answers):
    replies = itertools.cycle([reply(b"", "Retry-After: 0", status=429), reply(ROWS)])
    answers["/a.csv"] = lambda handler: next(replies)(handler)
    assert read(f"{https[0]}/a.csv", https[1]).rows == 5000


def test_netrc_does_not_replace_a_token_even_after_a_redirect(https, answers, monkeypatch):
    monkeypatch.setenv("NETRC", file("netrc", "machine 127.0.0.1 login other password other"))
    answers |= {"/a.csv": reply(b"", "Location: /b.csv", status=302), "/b.csv": reply(ROWS)}
    assert read(f"{https[0]}/a.csv", https[1]).rows == 5000


def test_any_header_can_be_sent(https, answers):
    answers["/a.csv"] = lambda handler: reply(f"key\n{handler.headers['X-Api-Key']}\n".encode())(handler)
    result = read(f"{https[0]}/a.csv", {**https[1], "header.X-Api-Key": "k1"})
    assert result.collect().to_pylist() == [{"key": "k1"}]


@pytest.mark.parametrize("refusal", [ABSENT_ON_S3, reply(b"", status=500)])
def test_a_date_that_the_server_refuses_does_not_stop_the_sensor(https, answers, refusal):
    address, options = https
    today = datetime.now(UTC).date()
    answers[f"/{today - timedelta(1)}.csv"] = refusal
    file(f"served/{today}.csv", "day", str(today))
    source = dr.Csv(f"{address}/{{business_date}}.csv", storage_options=options)
    product = dr.Product("p", source, partition_by=dr.Daily("day", start="2026-05-01"), outputs="lake")
    location = Location([product], sensors=[drd.delivery_sensor(product, quiet_seconds=0)])
    assert [location.run_requested("p_deliveries") for _ in range(2)] == [[], [(str(today), True)]]
    yesterday = dr.check(product, business_date=today - timedelta(1))
    assert yesterday.status == ("missing" if refusal is ABSENT_ON_S3 else "error")


@pytest.mark.parametrize("by_day", [True, False])
def test_the_sensor_runs_each_delivery_once_and_no_secret_is_stored(server, by_day):
    address, options = server
    today, query = datetime.now(UTC).date(), f"?key=a/{SECRET}/" if address.startswith("https") else ""
    source = dr.Csv(f"{address}/p_{{business_date}}.csv{query}", storage_options=options)
    product = dr.Product(
        "p", source, partition_by=dr.Daily("day", start="2026-05-01") if by_day else None, outputs="lake"
    )
    location = Location([product], sensors=[drd.delivery_sensor(product, quiet_seconds=0)])
    for weights in ([1], [2, 3]):
        file(f"served/p_{today}.csv", "day,kg", *(f"{today},{kg}" for kg in weights))
        outcomes = [[ok for _, ok in location.run_requested("p_deliveries")] for _ in range(3)]
        assert outcomes == [[], [True], []]
        assert dr.Lake("lake").release("p").collect()["kg"].to_pylist() == weights
    assert SECRET not in f"{location.cursors} {[run.tags for run in location.instance.get_runs()]}"
    assert not [name for name in files_here() if SECRET.encode() in Path(name).read_bytes()]


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: dr.Csv("http://127.0.0.1/a.csv"), "Use https://"),
        (lambda: dr.Csv("https://127.0.0.1/*.csv"), "lists no files"),
        (lambda: dr.Csv(f"sftp://ana:{SECRET}@127.0.0.1/a.csv"), "in storage_options"),
        (lambda: dr.Csv("https://127.0.0.1/a.csv", storage_options={"verify": "false"}), "and not verify"),
        (lambda: dr.run(dr.Product("p", [{"a": 1}], outputs="https://127.0.0.1/a.csv")), "can only be read"),
    ],
)
def test_what_would_be_unsafe_or_impossible_is_refused(make, said):
    with pytest.raises(dr.DefinitionError, match=said) as raised:
        make()
    assert SECRET not in str(raised.value)


def test_an_sftp_session_that_was_cut_off_is_replaced(sftp):
    address, options = sftp
    file("served/a.csv", "kg", "1")
    assert read(f"{address}/a.csv", options).rows == 1
    for session in sftp_storage._sessions.values():
        session.get_transport().close()
    assert read(f"{address}/a.csv", options).rows == 1
