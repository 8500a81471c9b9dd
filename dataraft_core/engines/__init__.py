"""Where the gate's work runs: on this machine, or on Spark."""
