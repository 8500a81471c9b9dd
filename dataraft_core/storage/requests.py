"""Making several requests to a store at the same time, since each takes as long as its way there and back."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from dataraft_core.storage.folder import Folder


def at_once(folder: Folder, first: Callable[[], Any], *others: Callable[[], Any]) -> list[Any]:
    """Return what some calls give. The first is made on this thread, and so are all if the folder is on a disk."""
    if folder.local or not others:
        return [call() for call in (first, *others)]
    with ThreadPoolExecutor(len(others), thread_name_prefix="dataraft") as pool:
        running = list(map(pool.submit, others))
        return [first(), *(call.result() for call in running)]
