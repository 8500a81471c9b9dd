"""dbt in a process of its own, which writes nothing to the project."""

import contextlib
import json
import os
import pickle
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dataraft_core.dbt import profile
from dataraft_core.dbt.place import Place, prune
from dataraft_core.errors import DbtError

LOG = "output.log"
PARTIAL_PARSE = "partial_parse.msgpack"
SUCCEEDED, FAILED, CUT_SHORT = 0, 1, 2
"""When dbt was cut short, its results do not tell all that it wrote."""
_CHILD = Path(__file__).with_name("child.py")
# With these, a build would succeed on part of the rows, or on another environment's tables.
_UNSAFE = ("EMPTY", "SAMPLE", "EVENT_TIME_START", "EVENT_TIME_END", "DEFER", "DEFER_TO_STATE", "FULL_REFRESH")


@dataclass
class Dbt(contextlib.AbstractContextManager["Dbt"]):
    """It starts when it is first asked something. Its profile, artifacts and output (`LOG`) are left in `home`."""

    place: Place
    home: Path
    variables: Mapping[str, Any]
    partial_parse: bytes = b""
    databases: Sequence[str] = ()
    """Those that are attached to a DuckDB file."""
    _process: subprocess.Popen[bytes] | None = field(default=None, init=False)

    @property
    def log(self) -> str:
        return str(self.home / LOG)

    def run(self, *arguments: str) -> int:
        """Run a command, and return its status."""
        try:
            return self.ask("run", self._command(arguments))
        except DbtError:
            return CUT_SHORT

    def selected(self, *arguments: str) -> list[str]:
        """Return the ids of the nodes that some selectors match."""
        return self.ask("selected", self._command(["ls", "--output=json", "--output-keys=unique_id", *arguments]))

    def ask(self, request: str, *arguments: Any) -> Any:
        """Call one of the functions of `child.py`. Raises `DbtError` if that fails."""
        process = self._process = self._process or self._started()
        assert process.stdin and process.stdout
        try:
            process.stdin.write(json.dumps([request, *arguments]).encode() + b"\n")
            process.stdin.flush()
            succeeded, answer = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            raise DbtError("dbt ended before it had answered.", log=self.log) from error
        if not succeeded:
            raise DbtError(f"dbt raised {answer}.", log=self.log)
        return answer

    def close(self, at_once: bool = False) -> None:
        """Let dbt close its connections and end. Otherwise it ends as soon as its input is closed."""
        process, self._process = self._process, None
        if process and process.stdin:
            with contextlib.suppress(OSError), process:
                if not at_once:
                    process.stdin.write(b"[]\n")
                    process.stdin.flush()
                    process.wait()

    def __exit__(self, kind: Any, *_: Any) -> None:
        self.close(at_once=kind is not None)

    def _command(self, arguments: Sequence[str]) -> list[str]:
        place = self.place
        options = {
            "project-dir": place.project,
            "profiles-dir": place.profiles or self.home,
            "profile": None if place.profiles else profile.NAME,
            "target": place.target,
            "target-path": self.home,
            "log-path": self.home,
            "vars": json.dumps(self.variables, default=str, sort_keys=True, ensure_ascii=False),
        }
        command = [*arguments, *(f"--{name}={value}" for name, value in options.items() if value)]
        return [*command, "--no-send-anonymous-usage-stats", "--no-use-colors", "--write-json"]

    def _started(self) -> subprocess.Popen[bytes]:
        if not self.home.exists():
            self.home.mkdir()
            prune(self.home.parent)
            (self.home / PARTIAL_PARSE).write_bytes(self.partial_parse)
        unsafe = {prefix + name for prefix in ("DBT_", "DBT_ENGINE_") for name in _UNSAFE}
        environment = {name: value for name, value in os.environ.items() if name not in unsafe} | {"DO_NOT_TRACK": "1"}
        if not self.place.profiles:
            settings, named = profile.generated(self.place, self.databases)
            (self.home / "profiles.yml").write_text(json.dumps(settings))
            environment |= named
        with (self.home / LOG).open("wb") as log:
            streams: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            return subprocess.Popen([sys.executable, "-P", _CHILD], cwd=self.place.project, env=environment, **streams)
