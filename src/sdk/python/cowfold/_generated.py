# Generated from the tables in src/api and src/spec by `make manual`. Do not edit.

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Optional, TypedDict, Union

Text = Union[str, 'os.PathLike[str]']
Size = Union[int, str]  # bytes, or such as '512m'
Duration = Union[float, str]  # seconds, or such as '1500ms' or '5m'
Items = Union[Text, int, Sequence[Union[Text, int]]]
Pairs = Union[Mapping[str, str], Sequence[str]]
ErrorCode = Literal['system', 'invalid_argument', 'not_found', 'exists', 'denied', 'timeout', 'cancelled', 'unsupported']

VERSION = 1
CHUNK = 65536
WINDOW = 16


@dataclass(frozen=True)
class SandboxPorts:
    port: int
    url: str


@dataclass(frozen=True)
class SandboxEnforced:
    memory: bool
    cpu: bool
    pids: bool
    disk: bool


@dataclass(frozen=True)
class SandboxInfo:
    id: str
    image: str
    status: str
    created_at: str
    network: str
    labels: dict[str, str]
    persistent: bool
    reused: bool
    ports: list[SandboxPorts]
    enforced: SandboxEnforced
    warnings: list[str]
    name: Optional[str] = None
    project: Optional[str] = None
    memory_limit_mb: Optional[int] = None
    cpu_limit: Optional[float] = None
    pids_limit: Optional[int] = None
    disk_limit_mb: Optional[int] = None


@dataclass(frozen=True)
class Denial:
    destination: str
    hint: str


class HelloParams(TypedDict, total=False):
    """The options of hello."""
    # Reach the outside through this proxy; HTTPS_PROXY or HTTP_PROXY unless set.
    proxy: Text
    # Hosts and domains to reach directly; NO_PROXY unless set.
    no_proxy: Text
    # Where images and sandboxes are kept.
    store: Text
    # Read this configuration file instead of the user's own.
    config: Text
    # How much to log; warn unless set.
    log_level: Literal['error', 'warn', 'info', 'debug']
    # Append the log to this file instead of standard error.
    log_file: Text


@dataclass(frozen=True)
class HelloResult:
    version: int
    release: str


class CreateParams(TypedDict, total=False):
    """The options of create."""
    # An image or snapshot:NAME; the configured default-image, or else host, unless set.
    image: Text
    # A name under which it outlives this program, and is found again.
    key: Text
    # Set a variable. A bare KEY takes its value from the caller, and PREFIX* takes all that begin so.
    env: Pairs
    # Read variables from a file of KEY=VALUE lines; --env wins.
    env_file: Items
    # The directory that commands start in.
    workdir: Text
    # Run as this user of the image, by name or number.
    user: Text
    # Kill a command, and all that it started, after this long.
    timeout: Duration
    # Limit memory, swap included.
    memory: Size
    # Limit CPU time to this many processors' worth.
    cpus: float
    # The weight when processors are contended; 1024 is usual.
    cpu_shares: int
    # Limit processes and threads.
    pids_limit: int
    # Kill the sandbox's processes when it has written more than this.
    disk: Size
    # 1 CPU and 1 GiB, 2 and 4, or 4 and 8; --memory and --cpus win.
    size: Literal['small', 'medium', 'large']
    # When the host cannot enforce a limit: refuse, refuse only if it was asked for (the default), or warn.
    limits: Literal['strict', 'auto', 'best-effort']
    # The kernel that commands run on: the host's (the default), or gVisor's, which is slower and keeps them further from the host.
    runtime: Literal['native', 'gvisor', 'runsc']
    # Where gVisor's runsc is, if not on PATH.
    runsc: Text
    # Take a capability away from root in the sandbox.
    cap_drop: Items
    # Give back one that was taken. No other can be added.
    cap_add: Items
    # Put commands in this group of the image too, by name or number.
    group_add: Items
    # Set a resource limit of each command, such as nofile=4096, up to your own hard limit.
    ulimit: Items
    # Make the root read-only, apart from /tmp and /workspace.
    read_only: bool
    # Let the image's setuid programs, such as sudo, make a user the sandbox's root.
    allow_setuid: bool
    # Leave the seccomp listener to the sandbox's programs. Renaming a directory of the image or the project then fails.
    no_supervisor: bool
    # Show this directory of the host at /workspace.
    project: Text
    # Keep changes in the sandbox, over the live tree (the default) or over a copy of it; or bind the tree itself.
    project_mode: Literal['overlay', 'copy', 'ro', 'rw']
    # Let the project's .git, or its alternates, lead to this directory of the host.
    git_dir: Items
    # Hide matching files of the project and of -v mounts. With no slash it matches a name at any depth.
    hide: Items
    # Show .env files, .netrc and .git-credentials.
    no_default_hide: bool
    # When changes are listed or applied, leave out what git ignores, unless a path names it.
    skip_ignored: bool
    # Show a directory or file of the host, or a named volume. As in Docker, it is writable unless it says otherwise.
    volume: Items
    # Mount a directory that the store keeps between sandboxes.
    cache: Items
    # Show the host image the installs behind your PATH, such as those of nvm, pyenv, uv, rustup and conda.
    toolchains: bool
    # Do so for this directory, whether or not it is on PATH.
    toolchain: Items
    # The sandbox's host name; the start of its id unless set.
    hostname: Text
    # Add a line to /etc/hosts. The address host-gateway is the host's. The network rules still decide what can be reached.
    add_host: Items
    # Mount an empty filesystem in memory. The options are size, mode, uid, gid, nr_inodes, exec and ro.
    tmpfs: Items
    # The size of /dev/shm; 64 MiB unless set.
    shm_size: Size
    # What the sandbox can reach: public unless a rule or a host directory is given, and then allowlist. bridge means public. A NAME means --private-network.
    network: Union[Literal['none', 'allowlist', 'public', 'bridge'], str]
    # Join a network that `network create` has made.
    private_network: Text
    # Another name by which the members of that network reach the sandbox.
    network_alias: Items
    # Allow a HOST[:PORT], *.DOMAIN, address, CIDR, URL prefix or preset (@npm @pypi @crates @go @maven @rubygems @conda @apt @apk @github).
    allow: Items
    # The methods that URL prefixes allow; GET,HEAD unless set.
    allow_methods: Text
    # Add a header, unseen by the sandbox, to requests beneath a URL prefix. VALUE may hold ${VAR} or be @FILE.
    inject_header: Items
    # Publish a port of the sandbox, or a range, on the host's loopback or on ADDRESS.
    publish: Items
    # Publish each port that the image exposes, on a free port.
    publish_all: bool
    # Count this port among those that the image exposes.
    expose: Items
    # Let the sandbox reach this port of the host's loopback, at host.cowfold.internal.
    host_port: Items
    # A name to use in place of the id.
    name: Text
    # Attach a label.
    label: Pairs
    # Remove the sandbox this long after it was made.
    ttl: Duration
    # Remove the sandbox after this long with no process and no call.
    idle_timeout: Duration
    # When to pull; missing unless set.
    pull: Literal['missing', 'always', 'never']
    # Which image of several to take; this machine's unless set.
    platform: Text
    # Accept any certificate, or plain HTTP, from this registry.
    insecure_registry: Items
    # Try this mirror first; of docker.io, unless REGISTRY is given.
    registry_mirror: Items
    # Also trust DIR/*.crt, and DIR/HOST[:PORT]/*.crt for that host.
    certs_dir: Items
    # Read registry credentials from this file instead of Podman's and Docker's.
    auth_file: Text
    # When a pull fails, get the image from a Docker or Podman engine.
    docker_fallback: bool
    # The engine for --docker-fallback; DOCKER_HOST unless set.
    docker_host: Text
    # Refuse an image that unpacks to more; 64 GiB unless set.
    max_image_size: Size
    # Refuse an image with more entries; 4000000 unless set.
    max_image_files: int
    # Refuse a layer that unpacks to 512 MiB more than N times its size; 200 unless set.
    max_image_expansion: int


class ForkParams(TypedDict, total=False):
    """The options of fork."""
    # A name under which it outlives this program, and is found again.
    key: Text
    # Set a variable. A bare KEY takes its value from the caller, and PREFIX* takes all that begin so.
    env: Pairs
    # Read variables from a file of KEY=VALUE lines; --env wins.
    env_file: Items
    # The directory that commands start in.
    workdir: Text
    # Run as this user of the image, by name or number.
    user: Text
    # Kill a command, and all that it started, after this long.
    timeout: Duration
    # Limit memory, swap included.
    memory: Size
    # Limit CPU time to this many processors' worth.
    cpus: float
    # The weight when processors are contended; 1024 is usual.
    cpu_shares: int
    # Limit processes and threads.
    pids_limit: int
    # Kill the sandbox's processes when it has written more than this.
    disk: Size
    # 1 CPU and 1 GiB, 2 and 4, or 4 and 8; --memory and --cpus win.
    size: Literal['small', 'medium', 'large']
    # When the host cannot enforce a limit: refuse, refuse only if it was asked for (the default), or warn.
    limits: Literal['strict', 'auto', 'best-effort']
    # The kernel that commands run on: the host's (the default), or gVisor's, which is slower and keeps them further from the host.
    runtime: Literal['native', 'gvisor', 'runsc']
    # Where gVisor's runsc is, if not on PATH.
    runsc: Text
    # Take a capability away from root in the sandbox.
    cap_drop: Items
    # Give back one that was taken. No other can be added.
    cap_add: Items
    # Put commands in this group of the image too, by name or number.
    group_add: Items
    # Set a resource limit of each command, such as nofile=4096, up to your own hard limit.
    ulimit: Items
    # Make the root read-only, apart from /tmp and /workspace.
    read_only: bool
    # Let the image's setuid programs, such as sudo, make a user the sandbox's root.
    allow_setuid: bool
    # Leave the seccomp listener to the sandbox's programs. Renaming a directory of the image or the project then fails.
    no_supervisor: bool
    # Show this directory of the host at /workspace.
    project: Text
    # Keep changes in the sandbox, over the live tree (the default) or over a copy of it; or bind the tree itself.
    project_mode: Literal['overlay', 'copy', 'ro', 'rw']
    # Let the project's .git, or its alternates, lead to this directory of the host.
    git_dir: Items
    # Hide matching files of the project and of -v mounts. With no slash it matches a name at any depth.
    hide: Items
    # Show .env files, .netrc and .git-credentials.
    no_default_hide: bool
    # When changes are listed or applied, leave out what git ignores, unless a path names it.
    skip_ignored: bool
    # Show a directory or file of the host, or a named volume. As in Docker, it is writable unless it says otherwise.
    volume: Items
    # Mount a directory that the store keeps between sandboxes.
    cache: Items
    # Show the host image the installs behind your PATH, such as those of nvm, pyenv, uv, rustup and conda.
    toolchains: bool
    # Do so for this directory, whether or not it is on PATH.
    toolchain: Items
    # The sandbox's host name; the start of its id unless set.
    hostname: Text
    # Add a line to /etc/hosts. The address host-gateway is the host's. The network rules still decide what can be reached.
    add_host: Items
    # Mount an empty filesystem in memory. The options are size, mode, uid, gid, nr_inodes, exec and ro.
    tmpfs: Items
    # The size of /dev/shm; 64 MiB unless set.
    shm_size: Size
    # What the sandbox can reach: public unless a rule or a host directory is given, and then allowlist. bridge means public. A NAME means --private-network.
    network: Union[Literal['none', 'allowlist', 'public', 'bridge'], str]
    # Join a network that `network create` has made.
    private_network: Text
    # Another name by which the members of that network reach the sandbox.
    network_alias: Items
    # Allow a HOST[:PORT], *.DOMAIN, address, CIDR, URL prefix or preset (@npm @pypi @crates @go @maven @rubygems @conda @apt @apk @github).
    allow: Items
    # The methods that URL prefixes allow; GET,HEAD unless set.
    allow_methods: Text
    # Add a header, unseen by the sandbox, to requests beneath a URL prefix. VALUE may hold ${VAR} or be @FILE.
    inject_header: Items
    # Publish a port of the sandbox, or a range, on the host's loopback or on ADDRESS.
    publish: Items
    # Publish each port that the image exposes, on a free port.
    publish_all: bool
    # Count this port among those that the image exposes.
    expose: Items
    # Let the sandbox reach this port of the host's loopback, at host.cowfold.internal.
    host_port: Items
    # A name to use in place of the id.
    name: Text
    # Attach a label.
    label: Pairs
    # Remove the sandbox this long after it was made.
    ttl: Duration
    # Remove the sandbox after this long with no process and no call.
    idle_timeout: Duration


class CloseParams(TypedDict, total=False):
    """The options of close."""


class DestroyParams(TypedDict, total=False):
    """The options of destroy."""


class ListParams(TypedDict, total=False):
    """The options of list."""
    # Only those with all of these.
    label: Pairs


@dataclass(frozen=True)
class ListResult:
    sandboxes: list[SandboxInfo]


class ReapParams(TypedDict, total=False):
    """The options of reap."""
    # Only those that were made at least this long ago.
    older_than: Duration


@dataclass(frozen=True)
class ReapResult:
    removed: list[str]


class PoolParams(TypedDict, total=False):
    """The options of pool."""
    # Destroy them when none has been taken for this long. The next take starts it again.
    idle_timeout: Duration
    # What each is made with.
    options: CreateParams


@dataclass(frozen=True)
class PoolResult:
    pool: str


class TakeParams(TypedDict, total=False):
    """The options of take."""


class DrainParams(TypedDict, total=False):
    """The options of drain."""


class RunParams(TypedDict, total=False):
    """The options of run."""
    # Variables, beside the sandbox's.
    env: Pairs
    # The directory to start in.
    workdir: Text
    # Run as this user, by name or number.
    user: Text
    # Kill it, and all that it started, after this long.
    timeout: Duration


@dataclass(frozen=True)
class RunResult:
    ok: bool
    exit_code: int
    timed_out: bool
    oom_killed: bool
    disk_exceeded: bool
    duration_ms: int
    denied_connections: list[Denial]
    warnings: Optional[list[str]] = None


class StartParams(TypedDict, total=False):
    """The options of start."""
    # Variables, beside the sandbox's.
    env: Pairs
    # The directory to start in.
    workdir: Text
    # Run as this user, by name or number.
    user: Text
    # A name to find it by. Made up if left out.
    name: Text
    # Wait until this port listens, and publish it on the host's loopback.
    port: int
    # How long to wait for the port.
    timeout: Duration
    # Keep its input open, for send.
    stdin: bool
    # Give it a terminal, which keeps its input open.
    tty: bool
    # The terminal's height.
    rows: int
    # The terminal's width.
    columns: int


@dataclass(frozen=True)
class StartResult:
    name: str
    url: Optional[str] = None


class LogsParams(TypedDict, total=False):
    """The options of logs."""
    # From an earlier result.
    cursor: int
    # Go on until the process ends.
    follow: bool


@dataclass(frozen=True)
class LogsResult:
    running: bool
    cursor: int
    skipped_bytes: int
    exit_code: Optional[int] = None


class SendParams(TypedDict, total=False):
    """The options of send."""
    # End its input afterwards.
    eof: bool


class ResizeParams(TypedDict, total=False):
    """The options of resize."""


class WaitParams(TypedDict, total=False):
    """The options of wait."""
    # Give up after this long, and leave it running.
    timeout: Duration


@dataclass(frozen=True)
class WaitResult:
    exit_code: int


class StopParams(TypedDict, total=False):
    """The options of stop."""


class PreviewParams(TypedDict, total=False):
    """The options of preview."""
    # How long to wait for the port.
    timeout: Duration


@dataclass(frozen=True)
class PreviewResult:
    url: str


class ReadParams(TypedDict, total=False):
    """The options of read."""
    # Act as this user.
    user: Text


class WriteParams(TypedDict, total=False):
    """The options of write."""
    # Act as this user.
    user: Text
    # The permission bits. Unless set, a file that exists keeps its own.
    mode: int


class StatParams(TypedDict, total=False):
    """The options of stat."""
    # Act as this user.
    user: Text


@dataclass(frozen=True)
class StatResult:
    name: str
    type: str
    size: int
    mode: int
    modified_ms: int


class ReaddirParams(TypedDict, total=False):
    """The options of readdir."""
    # Act as this user.
    user: Text


@dataclass(frozen=True)
class ReaddirResult:
    entries: list[StatResult]


class MkdirParams(TypedDict, total=False):
    """The options of mkdir."""
    # Act as this user.
    user: Text


class RemoveParams(TypedDict, total=False):
    """The options of remove."""
    # Act as this user.
    user: Text
    # Remove a directory with all that is in it.
    recursive: bool


class UploadParams(TypedDict, total=False):
    """The options of upload."""
    # Act as this user.
    user: Text


class DownloadParams(TypedDict, total=False):
    """The options of download."""
    # Act as this user.
    user: Text


@dataclass(frozen=True)
class DownloadResult:
    skipped: list[str]


class SnapshotParams(TypedDict, total=False):
    """The options of snapshot."""
    # Made up if left out.
    name: Text


@dataclass(frozen=True)
class SnapshotResult:
    name: str
    image: str


class RestoreParams(TypedDict, total=False):
    """The options of restore."""


class DeleteSnapshotParams(TypedDict, total=False):
    """The options of deleteSnapshot."""


class DiffParams(TypedDict, total=False):
    """The options of diff."""
    # Only these paths or globs of the project. An empty list chooses nothing.
    paths: Items
    # Leave out what git ignores, unless a path names it.
    skip_ignored: bool
    # Give a unified diff too.
    patch: bool


@dataclass(frozen=True)
class DiffChanges:
    path: str
    kind: str
    type: str
    conflict: bool
    merges: Optional[bool] = None
    mode: Optional[str] = None
    old_mode: Optional[str] = None
    unsafe: Optional[str] = None


@dataclass(frozen=True)
class DiffOmitted:
    path: str
    reason: str


@dataclass(frozen=True)
class DiffResult:
    changes: list[DiffChanges]
    repositories: list[str]
    omitted: list[DiffOmitted]
    truncated: int


class ApplyParams(TypedDict, total=False):
    """The options of apply."""
    # Only these paths or globs of the project. An empty list chooses nothing.
    paths: Items
    # Leave out what git ignores, unless a path names it.
    skip_ignored: bool


@dataclass(frozen=True)
class ApplyResult:
    applied: list[str]
    refused: list[DiffOmitted]
    complete: bool
    truncated: int


class SyncParams(TypedDict, total=False):
    """The options of sync."""


@dataclass(frozen=True)
class SyncResult:
    merged: list[str]
    conflicted: list[str]
    refused: list[DiffOmitted]


class CloneParams(TypedDict, total=False):
    """The options of clone."""
    # Relative to /workspace; the repository's name unless set.
    dir: Text
    # A branch or tag.
    branch: Text
    # Fetch only this many commits.
    depth: int


@dataclass(frozen=True)
class CloneResult:
    ok: bool
    exit_code: int
    stderr: str
    denied_connections: list[Denial]


class ToolParams(TypedDict, total=False):
    """The options of tool."""
    # What the model gave.
    arguments: Mapping[str, object]
    # A directory to take the place of /workspace.
    root: Text
