// Generated from the tables in src/api and src/spec by `make manual`. Do not edit.

/** Bytes, or a string such as '512m'. */
export type Size = number | string;
/** Seconds, or a string such as '1500ms' or '5m'. */
export type Duration = number | string;
export type List = string | number | readonly (string | number)[];
export type Pairs = Readonly<Record<string, string | undefined>> | readonly string[];
export type ErrorCode = 'system' | 'invalid_argument' | 'not_found' | 'exists' | 'denied' | 'timeout' | 'cancelled' | 'unsupported';

export const VERSION = 1;
export const CHUNK = 65536;
export const WINDOW = 16;

export interface SandboxPorts {
  port: number;
  url: string;
}

export interface SandboxEnforced {
  memory: boolean;
  cpu: boolean;
  pids: boolean;
  disk: boolean;
}

export interface SandboxInfo {
  id: string;
  image: string;
  status: string;
  createdAt: string;
  network: string;
  labels: Record<string, string>;
  persistent: boolean;
  reused: boolean;
  ports: SandboxPorts[];
  enforced: SandboxEnforced;
  warnings: string[];
  name?: string;
  project?: string;
  memoryLimitMb?: number;
  cpuLimit?: number;
  pidsLimit?: number;
  diskLimitMb?: number;
}

export interface Denial {
  destination: string;
  hint: string;
}

export interface HelloParams {
  /** The oldest version of the API that will do. */
  version: number;
  /** Reach the outside through this proxy; HTTPS_PROXY or HTTP_PROXY unless set. */
  proxy?: string;
  /** Hosts and domains to reach directly; NO_PROXY unless set. */
  noProxy?: string;
  /** Where images and sandboxes are kept. */
  store?: string;
  /** Read this configuration file instead of the user's own. */
  config?: string;
  /** How much to log; warn unless set. */
  logLevel?: 'error' | 'warn' | 'info' | 'debug';
  /** Append the log to this file instead of standard error. */
  logFile?: string;
}

export interface HelloResult {
  version: number;
  release: string;
}

export interface CreateParams {
  /** An image or snapshot:NAME; the configured default-image, or else host, unless set. */
  image?: string;
  /** A name under which it outlives this program, and is found again. */
  key?: string;
  /** Set a variable. A bare KEY takes its value from the caller, and PREFIX* takes all that begin so. */
  env?: Pairs;
  /** Read variables from a file of KEY=VALUE lines; --env wins. */
  envFile?: List;
  /** The directory that commands start in. */
  workdir?: string;
  /** Run as this user of the image, by name or number. */
  user?: string;
  /** Kill a command, and all that it started, after this long. */
  timeout?: Duration;
  /** Limit memory, swap included. */
  memory?: Size;
  /** Limit CPU time to this many processors' worth. */
  cpus?: number;
  /** The weight when processors are contended; 1024 is usual. */
  cpuShares?: number;
  /** Limit processes and threads. */
  pidsLimit?: number;
  /** Kill the sandbox's processes when it has written more than this. */
  disk?: Size;
  /** 1 CPU and 1 GiB, 2 and 4, or 4 and 8; --memory and --cpus win. */
  size?: 'small' | 'medium' | 'large';
  /** When the host cannot enforce a limit: refuse, refuse only if it was asked for (the default), or warn. */
  limits?: 'strict' | 'auto' | 'best-effort';
  /** The kernel that commands run on: the host's (the default), or gVisor's, which is slower and keeps them further from the host. */
  runtime?: 'native' | 'gvisor' | 'runsc';
  /** Where gVisor's runsc is, if not on PATH. */
  runsc?: string;
  /** Take a capability away from root in the sandbox. */
  capDrop?: List;
  /** Give back one that was taken. No other can be added. */
  capAdd?: List;
  /** Put commands in this group of the image too, by name or number. */
  groupAdd?: List;
  /** Set a resource limit of each command, such as nofile=4096, up to your own hard limit. */
  ulimit?: List;
  /** Make the root read-only, apart from /tmp and /workspace. */
  readOnly?: boolean;
  /** Let the image's setuid programs, such as sudo, make a user the sandbox's root. */
  allowSetuid?: boolean;
  /** Leave the seccomp listener to the sandbox's programs. Renaming a directory of the image or the project then fails. */
  noSupervisor?: boolean;
  /** Show this directory of the host at /workspace. */
  project?: string;
  /** Keep changes in the sandbox, over the live tree (the default) or over a copy of it; or bind the tree itself. */
  projectMode?: 'overlay' | 'copy' | 'ro' | 'rw';
  /** Let the project's .git, or its alternates, lead to this directory of the host. */
  gitDir?: List;
  /** Hide matching files of the project and of -v mounts. With no slash it matches a name at any depth. */
  hide?: List;
  /** Show .env files, .netrc and .git-credentials. */
  noDefaultHide?: boolean;
  /** When changes are listed or applied, leave out what git ignores, unless a path names it. */
  skipIgnored?: boolean;
  /** Show a directory or file of the host, or a named volume. As in Docker, it is writable unless it says otherwise. */
  volume?: List;
  /** Mount a directory that the store keeps between sandboxes. */
  cache?: List;
  /** Show the host image the installs behind your PATH, such as those of nvm, pyenv, uv, rustup and conda. */
  toolchains?: boolean;
  /** Do so for this directory, whether or not it is on PATH. */
  toolchain?: List;
  /** The sandbox's host name; the start of its id unless set. */
  hostname?: string;
  /** Add a line to /etc/hosts. The address host-gateway is the host's. The network rules still decide what can be reached. */
  addHost?: List;
  /** Mount an empty filesystem in memory. The options are size, mode, uid, gid, nr_inodes, exec and ro. */
  tmpfs?: List;
  /** The size of /dev/shm; 64 MiB unless set. */
  shmSize?: Size;
  /** What the sandbox can reach: public unless a rule or a host directory is given, and then allowlist. bridge means public. A NAME means --private-network. */
  network?: 'none' | 'allowlist' | 'public' | 'bridge' | (string & {});
  /** Join a network that `network create` has made. */
  privateNetwork?: string;
  /** Another name by which the members of that network reach the sandbox. */
  networkAlias?: List;
  /** Allow a HOST[:PORT], *.DOMAIN, address, CIDR, URL prefix or preset (@npm @pypi @crates @go @maven @rubygems @conda @apt @apk @github). */
  allow?: List;
  /** The methods that URL prefixes allow; GET,HEAD unless set. */
  allowMethods?: string;
  /** Add a header, unseen by the sandbox, to requests beneath a URL prefix. VALUE may hold ${VAR} or be @FILE. */
  injectHeader?: List;
  /** Publish a port of the sandbox, or a range, on the host's loopback or on ADDRESS. */
  publish?: List;
  /** Publish each port that the image exposes, on a free port. */
  publishAll?: boolean;
  /** Count this port among those that the image exposes. */
  expose?: List;
  /** Let the sandbox reach this port of the host's loopback, at host.cowfold.internal. */
  hostPort?: List;
  /** A name to use in place of the id. */
  name?: string;
  /** Attach a label. */
  label?: Pairs;
  /** Remove the sandbox this long after it was made. */
  ttl?: Duration;
  /** Remove the sandbox after this long with no process and no call. */
  idleTimeout?: Duration;
  /** When to pull; missing unless set. */
  pull?: 'missing' | 'always' | 'never';
  /** Which image of several to take; this machine's unless set. */
  platform?: string;
  /** Accept any certificate, or plain HTTP, from this registry. */
  insecureRegistry?: List;
  /** Try this mirror first; of docker.io, unless REGISTRY is given. */
  registryMirror?: List;
  /** Also trust DIR/*.crt, and DIR/HOST[:PORT]/*.crt for that host. */
  certsDir?: List;
  /** Read registry credentials from this file instead of Podman's and Docker's. */
  authFile?: string;
  /** When a pull fails, get the image from a Docker or Podman engine. */
  dockerFallback?: boolean;
  /** The engine for --docker-fallback; DOCKER_HOST unless set. */
  dockerHost?: string;
  /** Refuse an image that unpacks to more; 64 GiB unless set. */
  maxImageSize?: Size;
  /** Refuse an image with more entries; 4000000 unless set. */
  maxImageFiles?: number;
  /** Refuse a layer that unpacks to 512 MiB more than N times its size; 200 unless set. */
  maxImageExpansion?: number;
}

export type CreateResult = SandboxInfo;

export interface ForkParams {
  /** Its id or name. */
  sandbox: string;
  /** A name under which it outlives this program, and is found again. */
  key?: string;
  /** Set a variable. A bare KEY takes its value from the caller, and PREFIX* takes all that begin so. */
  env?: Pairs;
  /** Read variables from a file of KEY=VALUE lines; --env wins. */
  envFile?: List;
  /** The directory that commands start in. */
  workdir?: string;
  /** Run as this user of the image, by name or number. */
  user?: string;
  /** Kill a command, and all that it started, after this long. */
  timeout?: Duration;
  /** Limit memory, swap included. */
  memory?: Size;
  /** Limit CPU time to this many processors' worth. */
  cpus?: number;
  /** The weight when processors are contended; 1024 is usual. */
  cpuShares?: number;
  /** Limit processes and threads. */
  pidsLimit?: number;
  /** Kill the sandbox's processes when it has written more than this. */
  disk?: Size;
  /** 1 CPU and 1 GiB, 2 and 4, or 4 and 8; --memory and --cpus win. */
  size?: 'small' | 'medium' | 'large';
  /** When the host cannot enforce a limit: refuse, refuse only if it was asked for (the default), or warn. */
  limits?: 'strict' | 'auto' | 'best-effort';
  /** The kernel that commands run on: the host's (the default), or gVisor's, which is slower and keeps them further from the host. */
  runtime?: 'native' | 'gvisor' | 'runsc';
  /** Where gVisor's runsc is, if not on PATH. */
  runsc?: string;
  /** Take a capability away from root in the sandbox. */
  capDrop?: List;
  /** Give back one that was taken. No other can be added. */
  capAdd?: List;
  /** Put commands in this group of the image too, by name or number. */
  groupAdd?: List;
  /** Set a resource limit of each command, such as nofile=4096, up to your own hard limit. */
  ulimit?: List;
  /** Make the root read-only, apart from /tmp and /workspace. */
  readOnly?: boolean;
  /** Let the image's setuid programs, such as sudo, make a user the sandbox's root. */
  allowSetuid?: boolean;
  /** Leave the seccomp listener to the sandbox's programs. Renaming a directory of the image or the project then fails. */
  noSupervisor?: boolean;
  /** Show this directory of the host at /workspace. */
  project?: string;
  /** Keep changes in the sandbox, over the live tree (the default) or over a copy of it; or bind the tree itself. */
  projectMode?: 'overlay' | 'copy' | 'ro' | 'rw';
  /** Let the project's .git, or its alternates, lead to this directory of the host. */
  gitDir?: List;
  /** Hide matching files of the project and of -v mounts. With no slash it matches a name at any depth. */
  hide?: List;
  /** Show .env files, .netrc and .git-credentials. */
  noDefaultHide?: boolean;
  /** When changes are listed or applied, leave out what git ignores, unless a path names it. */
  skipIgnored?: boolean;
  /** Show a directory or file of the host, or a named volume. As in Docker, it is writable unless it says otherwise. */
  volume?: List;
  /** Mount a directory that the store keeps between sandboxes. */
  cache?: List;
  /** Show the host image the installs behind your PATH, such as those of nvm, pyenv, uv, rustup and conda. */
  toolchains?: boolean;
  /** Do so for this directory, whether or not it is on PATH. */
  toolchain?: List;
  /** The sandbox's host name; the start of its id unless set. */
  hostname?: string;
  /** Add a line to /etc/hosts. The address host-gateway is the host's. The network rules still decide what can be reached. */
  addHost?: List;
  /** Mount an empty filesystem in memory. The options are size, mode, uid, gid, nr_inodes, exec and ro. */
  tmpfs?: List;
  /** The size of /dev/shm; 64 MiB unless set. */
  shmSize?: Size;
  /** What the sandbox can reach: public unless a rule or a host directory is given, and then allowlist. bridge means public. A NAME means --private-network. */
  network?: 'none' | 'allowlist' | 'public' | 'bridge' | (string & {});
  /** Join a network that `network create` has made. */
  privateNetwork?: string;
  /** Another name by which the members of that network reach the sandbox. */
  networkAlias?: List;
  /** Allow a HOST[:PORT], *.DOMAIN, address, CIDR, URL prefix or preset (@npm @pypi @crates @go @maven @rubygems @conda @apt @apk @github). */
  allow?: List;
  /** The methods that URL prefixes allow; GET,HEAD unless set. */
  allowMethods?: string;
  /** Add a header, unseen by the sandbox, to requests beneath a URL prefix. VALUE may hold ${VAR} or be @FILE. */
  injectHeader?: List;
  /** Publish a port of the sandbox, or a range, on the host's loopback or on ADDRESS. */
  publish?: List;
  /** Publish each port that the image exposes, on a free port. */
  publishAll?: boolean;
  /** Count this port among those that the image exposes. */
  expose?: List;
  /** Let the sandbox reach this port of the host's loopback, at host.cowfold.internal. */
  hostPort?: List;
  /** A name to use in place of the id. */
  name?: string;
  /** Attach a label. */
  label?: Pairs;
  /** Remove the sandbox this long after it was made. */
  ttl?: Duration;
  /** Remove the sandbox after this long with no process and no call. */
  idleTimeout?: Duration;
}

export type ForkResult = SandboxInfo;

export interface CloseParams {
  /** Its id or name. */
  sandbox: string;
}

export type CloseResult = Record<string, never>;

export interface DestroyParams {
  /** Its id or name. */
  sandbox: string;
}

export type DestroyResult = Record<string, never>;

export interface ListParams {
  /** Only those with all of these. */
  label?: Pairs;
}

export interface ListResult {
  sandboxes: SandboxInfo[];
}

export interface ReapParams {
  /** Only those with all of these. */
  label: Pairs;
  /** Only those that were made at least this long ago. */
  olderThan?: Duration;
}

export interface ReapResult {
  removed: string[];
}

export interface PoolParams {
  /** How many sandboxes to keep ready. */
  size: number;
  /** Destroy them when none has been taken for this long. The next take starts it again. */
  idleTimeout?: Duration;
  /** What each is made with. */
  options?: CreateParams;
}

export interface PoolResult {
  pool: string;
}

export interface TakeParams {
  /** Its id. */
  pool: string;
}

export type TakeResult = SandboxInfo;

export interface DrainParams {
  /** Its id. */
  pool: string;
}

export type DrainResult = Record<string, never>;

export interface RunParams {
  /** Its id or name. */
  sandbox: string;
  /** A line for /bin/sh. */
  command?: string;
  /** Or a program and its arguments. */
  argv?: List;
  /** Variables, beside the sandbox's. */
  env?: Pairs;
  /** The directory to start in. */
  workdir?: string;
  /** Run as this user, by name or number. */
  user?: string;
  /** Kill it, and all that it started, after this long. */
  timeout?: Duration;
  /** Input follows. */
  stdin?: boolean;
}

export interface RunResult {
  ok: boolean;
  exitCode: number;
  timedOut: boolean;
  oomKilled: boolean;
  diskExceeded: boolean;
  durationMs: number;
  deniedConnections: Denial[];
  warnings?: string[];
}

export interface StartParams {
  /** Its id or name. */
  sandbox: string;
  /** A line for /bin/sh. */
  command?: string;
  /** Or a program and its arguments. */
  argv?: List;
  /** Variables, beside the sandbox's. */
  env?: Pairs;
  /** The directory to start in. */
  workdir?: string;
  /** Run as this user, by name or number. */
  user?: string;
  /** A name to find it by. Made up if left out. */
  name?: string;
  /** Wait until this port listens, and publish it on the host's loopback. */
  port?: number;
  /** How long to wait for the port. */
  timeout?: Duration;
  /** Keep its input open, for send. */
  stdin?: boolean;
  /** Give it a terminal, which keeps its input open. */
  tty?: boolean;
  /** The terminal's height. */
  rows?: number;
  /** The terminal's width. */
  columns?: number;
}

export interface StartResult {
  name: string;
  url?: string;
}

export interface LogsParams {
  /** Its id or name. */
  sandbox: string;
  /** The process. */
  name: string;
  /** From an earlier result. */
  cursor?: number;
  /** Go on until the process ends. */
  follow?: boolean;
}

export interface LogsResult {
  running: boolean;
  cursor: number;
  skippedBytes: number;
  exitCode?: number;
}

export interface SendParams {
  /** Its id or name. */
  sandbox: string;
  /** The process. */
  name: string;
  /** End its input afterwards. */
  eof?: boolean;
}

export type SendResult = Record<string, never>;

export interface ResizeParams {
  /** Its id or name. */
  sandbox: string;
  /** The process. */
  name: string;
  /** The terminal's height. */
  rows: number;
  /** The terminal's width. */
  columns: number;
}

export type ResizeResult = Record<string, never>;

export interface WaitParams {
  /** Its id or name. */
  sandbox: string;
  /** The process. */
  name: string;
  /** Give up after this long, and leave it running. */
  timeout?: Duration;
}

export interface WaitResult {
  exitCode: number;
}

export interface StopParams {
  /** Its id or name. */
  sandbox: string;
  /** The process. */
  name: string;
}

export type StopResult = WaitResult;

export interface PreviewParams {
  /** Its id or name. */
  sandbox: string;
  /** Wait until this port listens, and publish it on the host's loopback. */
  port: number;
  /** How long to wait for the port. */
  timeout?: Duration;
}

export interface PreviewResult {
  url: string;
}

export interface ReadParams {
  /** Its id or name. */
  sandbox: string;
  /** Absolute, or relative to /workspace. */
  path: string;
  /** Act as this user. */
  user?: string;
}

export type ReadResult = Record<string, never>;

export interface WriteParams {
  /** Its id or name. */
  sandbox: string;
  /** Absolute, or relative to /workspace. */
  path: string;
  /** Act as this user. */
  user?: string;
  /** The permission bits. Unless set, a file that exists keeps its own. */
  mode?: number;
}

export type WriteResult = Record<string, never>;

export interface StatParams {
  /** Its id or name. */
  sandbox: string;
  /** Absolute, or relative to /workspace. */
  path: string;
  /** Act as this user. */
  user?: string;
}

export interface StatResult {
  name: string;
  type: string;
  size: number;
  mode: number;
  modifiedMs: number;
}

export interface ReaddirParams {
  /** Its id or name. */
  sandbox: string;
  /** Absolute, or relative to /workspace. */
  path: string;
  /** Act as this user. */
  user?: string;
}

export interface ReaddirResult {
  entries: StatResult[];
}

export interface MkdirParams {
  /** Its id or name. */
  sandbox: string;
  /** Absolute, or relative to /workspace. */
  path: string;
  /** Act as this user. */
  user?: string;
}

export type MkdirResult = Record<string, never>;

export interface RemoveParams {
  /** Its id or name. */
  sandbox: string;
  /** Absolute, or relative to /workspace. */
  path: string;
  /** Act as this user. */
  user?: string;
  /** Remove a directory with all that is in it. */
  recursive?: boolean;
}

export type RemoveResult = Record<string, never>;

export interface UploadParams {
  /** Its id or name. */
  sandbox: string;
  /** Absolute, or relative to /workspace. */
  path: string;
  /** Act as this user. */
  user?: string;
}

export type UploadResult = Record<string, never>;

export interface DownloadParams {
  /** Its id or name. */
  sandbox: string;
  /** Absolute, or relative to /workspace. */
  path: string;
  /** Act as this user. */
  user?: string;
}

export interface DownloadResult {
  skipped: string[];
}

export interface SnapshotParams {
  /** Its id or name. */
  sandbox: string;
  /** Made up if left out. */
  name?: string;
}

export interface SnapshotResult {
  name: string;
  image: string;
}

export interface RestoreParams {
  /** Its id or name. */
  sandbox: string;
  /** The snapshot. */
  name: string;
}

export type RestoreResult = Record<string, never>;

export interface DeleteSnapshotParams {
  /** The snapshot. */
  name: string;
}

export type DeleteSnapshotResult = Record<string, never>;

export interface DiffParams {
  /** Its id or name. */
  sandbox: string;
  /** Only these paths or globs of the project. An empty list chooses nothing. */
  paths?: List;
  /** Leave out what git ignores, unless a path names it. */
  skipIgnored?: boolean;
  /** Give a unified diff too. */
  patch?: boolean;
}

export interface DiffChanges {
  path: string;
  kind: string;
  type: string;
  conflict: boolean;
  merges?: boolean;
  mode?: string;
  oldMode?: string;
  unsafe?: string;
}

export interface DiffOmitted {
  path: string;
  reason: string;
}

export interface DiffResult {
  changes: DiffChanges[];
  repositories: string[];
  omitted: DiffOmitted[];
  truncated: number;
}

export interface ApplyParams {
  /** Its id or name. */
  sandbox: string;
  /** Only these paths or globs of the project. An empty list chooses nothing. */
  paths?: List;
  /** Leave out what git ignores, unless a path names it. */
  skipIgnored?: boolean;
}

export interface ApplyResult {
  applied: string[];
  refused: DiffOmitted[];
  complete: boolean;
  truncated: number;
}

export interface SyncParams {
  /** Its id or name. */
  sandbox: string;
}

export interface SyncResult {
  merged: string[];
  conflicted: string[];
  refused: DiffOmitted[];
}

export interface CloneParams {
  /** Its id or name. */
  sandbox: string;
  /** The repository. */
  url: string;
  /** Relative to /workspace; the repository's name unless set. */
  dir?: string;
  /** A branch or tag. */
  branch?: string;
  /** Fetch only this many commits. */
  depth?: number;
}

export interface CloneResult {
  ok: boolean;
  exitCode: number;
  stderr: string;
  deniedConnections: Denial[];
}

export interface ToolParams {
  /** Its id or name. */
  sandbox: string;
  /** The tool. */
  name: string;
  /** What the model gave. */
  arguments?: Record<string, unknown>;
  /** A directory to take the place of /workspace. */
  root?: string;
}

export type ToolResult = Record<string, unknown>;

export interface Methods {
  hello: { params: HelloParams; result: HelloResult };
  create: { params: CreateParams; result: CreateResult };
  fork: { params: ForkParams; result: ForkResult };
  close: { params: CloseParams; result: CloseResult };
  destroy: { params: DestroyParams; result: DestroyResult };
  list: { params: ListParams; result: ListResult };
  reap: { params: ReapParams; result: ReapResult };
  pool: { params: PoolParams; result: PoolResult };
  take: { params: TakeParams; result: TakeResult };
  drain: { params: DrainParams; result: DrainResult };
  run: { params: RunParams; result: RunResult };
  start: { params: StartParams; result: StartResult };
  logs: { params: LogsParams; result: LogsResult };
  send: { params: SendParams; result: SendResult };
  resize: { params: ResizeParams; result: ResizeResult };
  wait: { params: WaitParams; result: WaitResult };
  stop: { params: StopParams; result: StopResult };
  preview: { params: PreviewParams; result: PreviewResult };
  read: { params: ReadParams; result: ReadResult };
  write: { params: WriteParams; result: WriteResult };
  stat: { params: StatParams; result: StatResult };
  readdir: { params: ReaddirParams; result: ReaddirResult };
  mkdir: { params: MkdirParams; result: MkdirResult };
  remove: { params: RemoveParams; result: RemoveResult };
  upload: { params: UploadParams; result: UploadResult };
  download: { params: DownloadParams; result: DownloadResult };
  snapshot: { params: SnapshotParams; result: SnapshotResult };
  restore: { params: RestoreParams; result: RestoreResult };
  deleteSnapshot: { params: DeleteSnapshotParams; result: DeleteSnapshotResult };
  diff: { params: DiffParams; result: DiffResult };
  apply: { params: ApplyParams; result: ApplyResult };
  sync: { params: SyncParams; result: SyncResult };
  clone: { params: CloneParams; result: CloneResult };
  tool: { params: ToolParams; result: ToolResult };
}

export const TOOLS: { name: string; description: string; inputSchema: object }[] = [
  {"name":"run","description":"Run a command with /bin/sh (not bash) in /workspace, and return its output and exit code. Files and background children stay for later calls; variables and cd do not. Long output comes back as head and tail; process_logs pages through its outputLog. For a server, use start_process.","inputSchema":{"type":"object","properties":{"command":{"type":"string","description":"A shell command line."},"timeoutMs":{"type":"integer","description":"Then it is killed, with exit code 124. Default: 30000","minimum":1,"maximum":3600000,"default":30000},"workingDir":{"type":"string","description":"Relative to /workspace."},"stdin":{"type":"string","description":"Text for standard input."},"env":{"type":"object","description":"Environment variables for this command."},"reportChanges":{"type":"boolean","description":"Also list the files that it changed, anywhere."}},"required":["command"]}},
  {"name":"read_file","description":"Read up to 64 KiB of a file in /workspace: text, or base64 if it is not UTF-8. If truncated, go on from nextOffset or nextByteOffset.","inputSchema":{"type":"object","properties":{"path":{"type":"string","description":"Relative to /workspace."},"offset":{"type":"integer","description":"The first line, counting from 0.","minimum":0},"limit":{"type":"integer","description":"The most lines.","minimum":1},"byteOffset":{"type":"integer","description":"The first byte, instead of offset.","minimum":0},"encoding":{"type":"string","description":"base64 forces that encoding.","enum":["utf8","base64"]}},"required":["path"]}},
  {"name":"write_file","description":"Create or replace a file in /workspace, atomically, making its directories. To change part of a file, use edit_file. Fails if the user changed the file after you read it.","inputSchema":{"type":"object","properties":{"path":{"type":"string","description":"Relative to /workspace."},"content":{"type":"string","description":"What to write."},"encoding":{"type":"string","description":"Of content. Default: utf8","enum":["utf8","base64"],"default":"utf8"},"append":{"type":"boolean","description":"Add to the end instead of replacing."}},"required":["path","content"]}},
  {"name":"edit_file","description":"Replace exact text in a file in /workspace. find must match once, unless replaceAll is set. Line endings and the mode are kept, and a failed edit changes nothing.","inputSchema":{"type":"object","properties":{"path":{"type":"string","description":"Relative to /workspace."},"find":{"type":"string","description":"The exact text, with its indentation."},"replace":{"type":"string","description":"The new text."},"replaceAll":{"type":"boolean","description":"Replace every match, not exactly one."}},"required":["path","find","replace"]}},
  {"name":"start_process","description":"Start a server, a watcher or an interactive program in the background.","inputSchema":{"type":"object","properties":{"name":{"type":"string","description":"For the other tools."},"command":{"type":"string","description":"For /bin/sh."},"workingDir":{"type":"string","description":"Relative to /workspace."},"port":{"type":"integer","description":"Wait up to 45 s for it to listen, and publish it as url.","minimum":1,"maximum":65535},"until":{"type":"string","description":"Text to wait for, up to 30 s."},"waitMs":{"type":"integer","description":"The longest wait.","minimum":0,"maximum":3600000}},"required":["name","command"]}},
  {"name":"process_logs","description":"Read up to 32 KiB of a background process's output, and whether it still runs.","inputSchema":{"type":"object","properties":{"name":{"type":"string","description":"A process's name, or a command's outputLog."},"cursor":{"type":"string","description":"From a result, to get only what is new."},"tail":{"type":"integer","description":"Only the last lines.","minimum":1,"maximum":1000000},"until":{"type":"string","description":"Text to wait for, up to 30 s."},"waitMs":{"type":"integer","description":"Wait for until, else for output past cursor, else for the exit.","minimum":0,"maximum":3600000}},"required":["name"]}},
  {"name":"stop_process","description":"Stop a background process and all that it started: SIGTERM, then SIGKILL after 2 s.","inputSchema":{"type":"object","properties":{"name":{"type":"string","description":"As given to start_process."}},"required":["name"]}},
];
