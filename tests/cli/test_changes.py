from change_support import held
from support import file

import dataraft_dagster as drd

PROJECT = """
products:
  orders:
    source: changes.csv
    contract: {key: id, columns: {id: int64, at: int64, kg: int64}}
    changes: {order_by: at, deleted: "op = 'D'", lag: 2, max_deleted: 0.25}
    runs: [{schedule: "*/5 * * * *"}, {schedule: "0 3 * * *", full: true}]
"""


def test_changes_are_run_read_in_full_compared_and_rolled_back(dataraft):
    file("dataraft.yaml", PROJECT)
    file("changes.csv", "id,at,kg,op", *(f"{id},1,1,I" for id in range(100)))
    assert "orders: published, 100 inserted" in dataraft("run").out
    assert "orders: cached, 100 unchanged" in dataraft("run").out

    file("changes.csv", "id,at,kg,op", "0,2,5,U", *(f"{id},1,1,I" for id in range(1, 70)))
    blocked = dataraft("run --full --report report.xlsx")
    assert blocked.code == 3
    assert "max_deleted failed 30 of 100" in blocked.words
    waived = dataraft(blocked.suggested.replace("WHO", "team:ops").replace("WHY", "Purged") + " --json")
    assert waived.json["changes"] == {"inserted": 0, "updated": 1, "deleted": 30, "unchanged": 69, "set_aside": 0}
    assert dataraft("diff --json").json["removed"] == 30

    assert dataraft("rollback --to 1 --by team:ops --reason Mistake").code == 0
    assert len(held()) == 100
    schedules = drd.definitions_from_project("dataraft.yaml").schedules
    assert [schedule.name for schedule in schedules] == ["orders_schedule", "orders_full_read"]
