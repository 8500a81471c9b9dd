import multiprocessing

import pytest

PRELOADED = [
    "pandas",
    "pyarrow.dataset",
    "dataraft_core.adapters.csv",
    "dataraft_core.adapters.database.database",
    "dataraft_core.api.retry",
    "dataraft_core.lake.merge",
    "dataraft_core.lake.publish",
]


@pytest.fixture(scope="session")
def processes():
    """New processes, forked from one that has imported the libraries. Having used deltalake, it could not fork."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    return context
