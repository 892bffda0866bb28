"""Support for the integration tests. conftest.py shows how the parts fit."""

from .identity import as_identity, every_identity
from .waiting import SLOWDOWN, wait_until

__all__ = ["SLOWDOWN", "as_identity", "every_identity", "wait_until"]
