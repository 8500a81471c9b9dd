"""Announcing runs to an OpenLineage server, such as Marquez."""

from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Any

from dataraft_core.adapters.catalogs.http import HttpCatalog
from dataraft_core.definition.frozen import Text, definition
from dataraft_core.errors import require


@definition
class OpenLineage(HttpCatalog):
    """A catalog that gets START, then COMPLETE or FAIL. Each product is a job, and each port a dataset.

    Args:
        url: The server's address.
        token: Sent as a bearer token.
        timeout: Seconds for each request.
        namespace: That of the jobs.
        endpoint: The path under `url` that takes events.
    """

    _: KW_ONLY
    namespace: Text = "dataraft"
    endpoint: Text = "api/v1/lineage"

    def publish(self, record: Mapping[str, Any]) -> None:
        """Send a run's two events. Raises `BackendError` while the server is unavailable."""
        http = require("openlineage.client.transport.http", "The catalog OpenLineage", "catalogs")
        from dataraft_core.adapters.catalogs.openlineage_events import events_of

        # The transport is used alone: the client around it would add whatever the environment and git tell it.
        with self._session() as session:
            server, endpoint = self.url.rstrip("/") + "/", "./" + self.endpoint.lstrip("/")
            config = http.HttpConfig(server, endpoint, self.timeout, session=session, retry={"total": 0, "read": False})
            transport = http.HttpTransport(config)
            for event in events_of(record, self.namespace):
                transport.emit(event)
