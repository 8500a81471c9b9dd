"""A real PostgreSQL on loopback, in a folder of its own."""

import contextlib
import os
import socket
import subprocess
import tempfile
from pathlib import Path

from support import program

PASSWORD = "hunter2-marker"


@contextlib.contextmanager
def running_postgres():
    """Gives the server's address, without a database."""
    installed = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    tools = Path(program("initdb", search=os.pathsep.join(installed))).parent
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as home, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        Path(home, "password").write_text(PASSWORD)
        if user:
            subprocess.run(["chown", "-R", user, home], check=True)

        def run(tool, *arguments):
            subprocess.run([tools / tool, "-D", f"{home}/data", *arguments], user=user, cwd=home, check=True)

        run("initdb", "-U", "tester", "-A", "password", "--pwfile=password", "-E", "UTF8", "--no-locale", "--no-sync")
        settings = f"-h 127.0.0.1 -p {port} -k '' -c fsync=off -c timezone=Asia/Kolkata"
        run("pg_ctl", "-o", settings, "-l", "log", "-w", "start")
        try:
            yield f"postgresql://tester:{PASSWORD}@127.0.0.1:{port}"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")
