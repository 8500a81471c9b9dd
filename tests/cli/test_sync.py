"""`dataraft sync`, which sends ports what they have missed or lost."""

from pathlib import Path

from support import file


def test_sync_sends_what_a_port_has_missed(dataraft, deliver):
    deliver(1, 1), deliver(2, 2)
    file("outbox")
    assert [dataraft(f"run -d 2026-05-0{day}").code for day in (1, 2)] == [4, 4]
    assert dataraft("sync").code == 4
    Path("outbox").unlink()
    assert dataraft("sync").code == 0
    assert sorted(path.name for path in Path("outbox").glob("*.csv")) == [
        "sales_2026-05-01.csv",
        "sales_2026-05-02.csv",
    ]
    assert "retry" not in dataraft("status -d 2026-05-02").out


def test_a_file_that_was_taken_away_is_sent_again_only_on_request(dataraft, deliver):
    deliver(1, 1), dataraft("run -d 2026-05-01")
    sent = Path("outbox/sales_2026-05-01.csv")
    content = sent.read_bytes()
    sent.unlink()
    assert (dataraft("sync").code, sent.exists()) == (0, False)
    assert dataraft("sync sales --port partner --date 2026-05-01").code == 0
    assert sent.read_bytes() == content


def test_a_port_that_the_product_lacks_is_refused_with_those_it_has(dataraft, deliver):
    answer = dataraft("sync sales --port partners --reset")
    assert (answer.code, "partner" in answer.err) == (2, True)
