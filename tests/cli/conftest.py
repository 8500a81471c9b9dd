"""The command, run in this process."""

import json
import shlex
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import pytest
from support import file

from dataraft_core.cli.main import main

PROJECT = """
evidence: runs
products:
  sales:
    source: inbox/sales_{business_date}.csv
    contract:
      version: 1.0
      key: [day, id]
      columns: {day: date, id: int64, kg: {type: int32, min: 0}, note: {type: string, required: false}}
    rules:
      light: kg < 100
    partition_by: {column: day, start: 2026-05-01, timezone: America/New_York}
    outputs:
      lake: {lake: lake, sla: {available_by: 08:00, timezone: America/New_York, days_after: 1}}
      partner: outbox/sales_{business_date}.csv
metrics:
  weight: {expression: sum(kg), product: sales, approved_by: team:ops}
"""


@dataclass
class Answer:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def words(self):
        """The output with the padding of tables taken out."""
        return " ".join(self.out.split())

    @property
    def suggested(self):
        """The arguments of the command that the output suggests."""
        [command] = [line for line in self.out.splitlines() if line.startswith("  dataraft ")]
        return command.removeprefix("  dataraft ")

    @property
    def actions(self):
        """The arguments of the command that ends each line of a problem."""
        return [line.rpartition(" Run: dataraft ")[2] for line in self.out.splitlines() if " Run: dataraft " in line]


@pytest.fixture
def dataraft(capsys, monkeypatch):
    monkeypatch.delenv("DATARAFT_FILE", raising=False)

    def command(line):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main(shlex.split(line))
        return Answer(ended.value.code, *capsys.readouterr())

    return command


@pytest.fixture
def deliver():
    """Writes the project, and gives a function that drops the file of a day in May 2026."""
    Path("dataraft.yaml").write_text(PROJECT)

    def drop(day, *weights, note=""):
        rows = (f"2026-05-{day:02},{number},{kg},{note}" for number, kg in enumerate(weights))
        return file(f"inbox/sales_2026-05-{day:02}.csv", "day,id,kg,note", *rows)

    return drop


@pytest.fixture
def clock(monkeypatch):
    return lambda moment: monkeypatch.setattr(
        "dataraft_core.definition.sla.now", lambda: datetime.fromisoformat(moment)
    )
