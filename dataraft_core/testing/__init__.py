"""The conformance suite: `check_adapter` proves each capability that an adapter claims."""

from dataraft_core.testing.suite import ConformanceError, check_adapter

__all__ = ["ConformanceError", "check_adapter"]
