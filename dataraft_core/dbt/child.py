"""The script that runs dbt. It ends with its parent, so that no build goes on once its lock has been freed."""

import json
import os
import sys
import threading


def end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    arguments = json.loads(sys.stdin.readline())
    threading.Thread(target=end_with_parent, daemon=True).start()

    from dbt.cli.main import cli

    cli(arguments)
