import sys
from pathlib import Path

import pytest
from support import program

import dataraft_core as dr

pytestmark = pytest.mark.slow


def test_two_workers_share_a_lake_and_one_finishes_what_the_other_began(home, start, free_port, eventually):
    port = free_port()
    url = f"redis://127.0.0.1:{port}/0"
    start(program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", "")
    for name in "ab":
        celery = ["celery", "-A", "dagster_celery.app", "--broker", url, "--result-backend", url]
        start(*celery, "worker", "-P", "solo", "-Q", name, "-n", name, "-l", "info", WORKER=name, REDIS_URL=url)
    eventually(lambda: all("ready." in (home / f"{number}.log").read_text() for number in (1, 2)))

    assert start(sys.executable, Path(__file__).with_name("celery_location.py"), REDIS_URL=url).wait(120) == 0

    lake = dr.Lake(home / "lake")
    assert ((home / "reads").read_text(), (home / "writes").read_text()) == ("a", "b")
    assert (lake.products(), len(lake.releases("base"))) == (["base", "total"], 1)
    assert lake.release("total").collect().to_pylist() == [{"kg": 3}]
