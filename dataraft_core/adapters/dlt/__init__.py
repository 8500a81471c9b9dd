"""dlt, as the way to other warehouses and as a source."""
