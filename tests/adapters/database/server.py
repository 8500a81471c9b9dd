"""Real database servers on loopback, each in a folder of its own."""

import contextlib
import getpass
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from support import program

PASSWORD = "hunter2-marker"


@contextlib.contextmanager
def running_postgres():
    """Gives the server's address, without a database."""
    installed = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    tools = Path(program("initdb", search=os.pathsep.join(installed))).parent
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as home:
        port = free_port()
        Path(home, "password").write_text(PASSWORD)
        if user:
            subprocess.run(["chown", "-R", user, home], check=True)

        def run(tool, *arguments):
            # With `user=`, Python would fork, for which a large process may lack the memory.
            as_user = ["setpriv", f"--reuid={user}"] if user else []
            subprocess.run([*as_user, tools / tool, "-D", f"{home}/data", *arguments], cwd=home, check=True)

        run("initdb", "-U", "tester", "-A", "password", "--pwfile=password", "-E", "UTF8", "--no-locale", "--no-sync")
        settings = f"-h 127.0.0.1 -p {port} -k '' -c fsync=off -c timezone=Asia/Kolkata"
        run("pg_ctl", "-o", settings, "-l", "log", "-w", "start")
        try:
            yield f"postgresql://tester:{PASSWORD}@127.0.0.1:{port}"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


@contextlib.contextmanager
def running_mariadb():
    """Gives the server's address for SQLAlchemy."""
    server, install = program("mariadbd", search="/usr/sbin"), program("mariadb-install-db")
    with tempfile.TemporaryDirectory() as home:
        port, shared = free_port(), ["--no-defaults", f"--datadir={home}/data", f"--user={getpass.getuser()}"]
        subprocess.run([install, *shared, "--auth-root-authentication-method=normal"], check=True, capture_output=True)
        settings = [f"--socket={home}/socket", f"--port={port}", "--bind-address=127.0.0.1", f"--log-error={home}/log"]
        quick = ["--character-set-server=utf8mb4", "--innodb-flush-log-at-trx-commit=0", "--debug-no-sync"]
        with subprocess.Popen([server, *shared, *settings, *quick]) as process:
            try:
                while not Path(home, "socket").exists():
                    assert process.poll() is None, Path(home, "log").read_text()
                    time.sleep(0.1)
                yield f"mysql+pymysql://root@127.0.0.1:{port}/mysql"
            finally:
                process.kill()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
