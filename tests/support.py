"""Small builders that keep each test case short."""

import os
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

import dataraft_core as dr
from examples.flights.vendor import daily_files

ROOT = Path(__file__).parent.parent


def table(**columns):
    return pa.table(columns)


def file(name, *lines, newline="\n", encoding="utf-8"):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(line + newline for line in lines).encode(encoding))
    return str(path)


def edited(day, edit, name=None):
    """The flight vendor's file for a day, after `edit(header, rows)`."""
    header, *rows = (line.split(",") for line in daily_files()[day].splitlines())
    edit(header, rows)
    return Path(file(name or f"inbox/flights_{day}.csv", *map(",".join, (header, *rows))))


def checked(data, columns=None, rules=None, **contract):
    return dr.check(dr.Product("p", data, contract=columns and dr.Contract(columns, **contract), rules=rules))


def failures(result):
    """The count of each check that some row broke."""
    return {name: check.failed for name, check in result.checks.items() if check.failed}


def statuses(result):
    return [receipt.status for receipt in result.ports.values()]


def files_here():
    return sorted(str(path) for path in Path().rglob("*") if path.is_file())


def slow(*values):
    """A test's parameters, for the slow tier."""
    return pytest.param(*values, marks=pytest.mark.slow)


def seeds(count):
    """The first is in the quick tier."""
    return [0, *map(slow, range(1, count))]


def program(*names, search=None):
    """The path of a program that a test needs. Its absence skips the test, except in CI, where it fails it."""
    path = os.pathsep.join(filter(None, [search, os.environ["PATH"]]))
    if not (found := next(filter(None, (shutil.which(name, path=path) for name in names)), None)):
        (pytest.fail if os.environ.get("DATARAFT_REQUIRE_PROGRAMS") else pytest.skip)(f"{names[0]} is not installed")
    return found


def public_data(name):
    """A folder of public test files, which are kept outside the repository."""
    folder = Path(os.environ.get("DATARAFT_TEST_DATA", ROOT.parent / "shared" / "data")) / name
    if not folder.is_dir():
        pytest.skip(f"the public test files of {name} are absent; set DATARAFT_TEST_DATA to their parent folder")
    return folder


class Killed(BaseException):
    """Like a kill, this lets nothing record the outcome."""


class Recorder:
    """A target that keeps what it is given, and raises while it is `broken`."""

    def __init__(self, broken=False):
        self.broken, self.written = broken, []

    def write(self, delivery, context):
        if self.broken:
            raise ConnectionError("the port is down")
        self.written.append(delivery.collect())
        return {"rows": delivery.rows}


class Breakable:
    """Any target, which raises instead of writing while it is `broken`."""

    def __init__(self, target, broken=True):
        self.target, self.broken = target, broken

    def write(self, delivery, context):
        if self.broken:
            raise ConnectionError("the port is down")
        return self.target.write(delivery, context)

    def __getattr__(self, name):
        return getattr(self.__dict__.get("target"), name)


class Mortal(Breakable):
    """It can also lose the reply to a write, or take its process down just after one."""

    then = None

    def write(self, delivery, context):
        receipt = super().write(delivery, context)
        if self.then:
            error, self.then = self.then, None
            raise error
        return receipt


class Counted:
    """A source that counts its reads."""

    def __init__(self, data):
        self.data, self.reads = data, 0

    def read(self, context):
        self.reads += 1
        return self.data
