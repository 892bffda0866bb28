"""Disposable Linux sandboxes in milliseconds, with no daemon. See cowfold-sdk(7)."""

from ._blocking import Pool, Sandbox, Stream, delete_snapshot, list_sandboxes, reap_sandboxes
from ._generated import CreateParams, SandboxInfo, StatResult
from ._provider import CowfoldError
from ._sandbox import (AsyncPool, AsyncSandbox, CommandResult, SandboxOptions,
                       async_delete_snapshot, async_list_sandboxes, async_reap_sandboxes)
from ._streams import AsyncStream, Chunk

__all__ = [
    "AsyncPool", "AsyncSandbox", "AsyncStream", "Chunk", "CommandResult", "CowfoldError",
    "CreateParams", "Pool", "Sandbox", "SandboxInfo", "SandboxOptions", "StatResult", "Stream",
    "async_delete_snapshot", "async_list_sandboxes", "async_reap_sandboxes", "delete_snapshot",
    "list_sandboxes", "reap_sandboxes",
]
