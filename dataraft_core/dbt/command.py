"""Running one dbt command in a process of its own, with a generated profile and nothing written to the project."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dataraft_core.dbt.place import Place

LOG = "output.log"
SUCCEEDED, FAILED = 0, 1
"""With any other status dbt was cut short, and its results do not tell all that it wrote."""
_CHILD = Path(__file__).with_name("child.py")
# With these, a build would succeed on part of the rows, or on another environment's tables.
_UNSAFE = ("EMPTY", "SAMPLE", "EVENT_TIME_START", "EVENT_TIME_END", "DEFER", "DEFER_TO_STATE", "FULL_REFRESH")


def run_dbt(
    place: Place, home: Path, arguments: Sequence[str], variables: Mapping[str, Any], databases: Sequence[str] = ()
) -> int:
    """Run dbt and return its exit status. Its profile, artifacts and output (`LOG`) are left in `home`."""
    profile, paths = _profile(place, databases)
    (home / "profiles.yml").write_text(json.dumps(profile))
    options = {
        "project-dir": place.project,
        "profiles-dir": home,
        "profile": "dataraft",
        "target": place.target,
        "target-path": home,
        "log-path": home,
        "vars": json.dumps(variables, default=str, sort_keys=True, ensure_ascii=False),
    }
    command = [*arguments, *(f"--{name}={value}" for name, value in options.items())]
    command += ["--no-send-anonymous-usage-stats", "--no-use-colors", "--write-json"]
    unsafe = {prefix + name for prefix in ("DBT_", "DBT_ENGINE_") for name in _UNSAFE}
    inherited = {name: value for name, value in os.environ.items() if name not in unsafe}
    with (
        (home / LOG).open("wb") as log,
        subprocess.Popen(
            [sys.executable, "-P", _CHILD],
            cwd=place.project,
            env=inherited | paths | {"DO_NOT_TRACK": "1"},
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
        ) as process,
    ):
        assert process.stdin
        process.stdin.write(json.dumps(command).encode() + b"\n")
        process.stdin.flush()
        return process.wait()


def _profile(place: Place, databases: Sequence[str]) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the profile, and the environment variables that it names.

    dbt renders a profile as a template, so paths reach it through the environment.
    """
    paths: dict[str, str] = {}

    def passed(path: str) -> str:
        name = f"DATARAFT_DBT_PATH_{len(paths)}"
        paths[name] = path
        return f"{{{{ env_var('{name}') }}}}"

    output = {
        "type": "duckdb",
        "path": passed(str(place.database)),
        "attach": [{"path": passed(file), "alias": name} for name, file in place.attachments(databases).items()],
        "threads": min(os.cpu_count() or 1, 8),
        "settings": {"TimeZone": "UTC", "autoinstall_known_extensions": False},
    }
    return {"dataraft": {"target": place.target, "outputs": {place.target: output}}}, paths
