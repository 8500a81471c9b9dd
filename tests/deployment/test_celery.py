from pathlib import Path

from support import program

import dataraft_core as dr


def test_two_workers_share_a_lake_and_a_retry_moves_to_the_other(home, start, free_port, eventually):
    port = free_port()
    url = f"redis://127.0.0.1:{port}/0"
    start(program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", "")
    workers = {}
    for name in "ab":
        celery = ["celery", "-A", "dagster_celery.app", "--broker", url, "--result-backend", url]
        workers[name] = start(
            *celery, "worker", "-P", "solo", "-Q", "dagster", "-n", name, "-l", "info", WORKER=name, REDIS_URL=url
        )
    eventually(lambda: all("ready." in (home / f"{number}.log").read_text() for number in (1, 2)))

    location = Path(__file__).with_name("celery_location.py")
    run = start("dagster", "job", "execute", "-f", location, "-j", "everything", REDIS_URL=url)
    workers[eventually(lambda: (home / "attempts").read_text())[0]].terminate()
    run.wait(300)

    lake = dr.Lake(home / "lake")
    assert {(home / "reads").read_text(), (home / "writes").read_text()} == {"a", "b"}
    assert (lake.products(), len(lake.releases("base"))) == (["base", "total"], 1)
    assert lake.release("total").collect().to_pylist() == [{"kg": 3}]
