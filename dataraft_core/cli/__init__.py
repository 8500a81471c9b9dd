"""The `dataraft` command. Its modules import the heavy libraries only inside a command, so `--help` is quick."""
