// A fake for unit tests. Files are in a map, handlers answer commands, and nothing is started.

import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { PassThrough } from 'node:stream';

import { cancelled, CowfoldError } from './errors.js';
import type * as api from './generated.js';
import { collect, MemoryFiles } from './memory-files.js';
import type { Method, Params, Provider, Result, Streams } from './provider.js';

export type { MemoryFiles };

export interface Request {
  /** The shell line, or the words of `argv` with spaces between them. */
  command: string;
  argv?: readonly string[];
  env: Record<string, string>;
  workdir: string;
  /** All of it: a handler is called once its input has ended. */
  stdin: Buffer;
  files: MemoryFiles;
  /** Aborted on a timeout, a cancellation or a stop. */
  signal: AbortSignal;
}

export type Reply = Partial<api.RunResult> & Partial<Record<'stdout' | 'stderr', string | Uint8Array>>;
/** A string is the standard output of a command that succeeds. */
export type Handler = string | Reply | ((request: Request) => string | Reply | Promise<string | Reply>);

export interface MemoryOptions {
  /** By the whole command, else by its first word, else `*`. With none, the exit code is 127. */
  handlers?: Record<string, Handler>;
  /** What each new sandbox starts with. */
  files?: Record<string, string | Uint8Array>;
}

export interface Memory extends Provider {
  /** Every call so far, for a test to check. */
  readonly calls: { method: Method; params: object }[];
}

interface Job { stop: AbortController; done: Promise<Reply>; reply?: Reply; stdin?: PassThrough }
interface Box {
  info: api.SandboxInfo;
  env: Record<string, string>;
  files: MemoryFiles;
  jobs: Map<string, Job>;
}
type Table = { [M in Method]?: (params: Params<M>, streams: Streams) => unknown };

const UNITS: Record<string, number> = { ms: 1, s: 1e3, m: 6e4, h: 36e5, d: 864e5 };
const milliseconds = (duration: string | number): number => typeof duration === 'number'
  ? duration * 1000
  : [...duration.toLowerCase().matchAll(/([\d.]+)([a-z]+)?/g)]
    .reduce((sum, [, count, unit = 's']) => sum + Number(count) * UNITS[unit], 0);

const pairs = (given: object = {}): Record<string, string> => Array.isArray(given)
  ? Object.fromEntries(given.map((pair: string) => pair.split(/=(.*)/s, 2))) : { ...given };

function find<T>(map: Map<string, T>, what: string, name: string): T {
  const found = map.get(name);
  if (found) return found;
  throw new CowfoldError('not_found', `there is no ${what} '${name}'`, 'Check the name.');
}

function vacant(map: Map<string, unknown>, what: string, name: string): string {
  if (!map.has(name)) return name;
  throw new CowfoldError('exists', `there is a ${what} '${name}' already`, 'Choose another name.');
}

/** Settles as `work` does, unless the signal comes first. */
async function until<T>(work: Promise<T>, signal?: AbortSignal): Promise<T> {
  if (!signal) return work;
  const over = new AbortController();
  const aborted = signal.aborted ? Promise.resolve() : once(signal, 'abort', over);
  return Promise.race([aborted.then(() => Promise.reject(cancelled(signal))), work])
    .finally(() => over.abort());
}

/** Returns a `provider` for `createSandbox` and the library's other functions. */
export function memory({ handlers = {}, files = {} }: MemoryOptions = {}): Memory {
  const boxes = new Map<string, Box>();
  const snapshots = new Map<string, MemoryFiles>();
  const pools = new Map<string, api.CreateParams>();
  const answers = new Map(Object.entries(handlers));
  const box = ({ sandbox }: { sandbox: string }): Box => find(boxes, 'sandbox', sandbox);
  const job = (params: { sandbox: string; name: string }): Job =>
    find(box(params).jobs, 'process', params.name);
  const labelled = (label?: object): api.SandboxInfo[] => [...boxes.values()].map(({ info }) => info)
    .filter((info) => Object.entries(pairs(label)).every(([k, v]) => pairs(info.labels)[k] === v));

  function create(params: api.CreateParams, from?: MemoryFiles): api.SandboxInfo {
    const { image = 'host', key: name, network = 'none' } = params;
    const known = name && labelled().find((info) => info.name === name);
    if (known) return { ...known, reused: true };
    if (image.startsWith('snapshot:')) from ??= find(snapshots, 'snapshot', image.slice(9));
    const info = {
      id: randomUUID(), name, image, network, status: 'running', labels: pairs(params.label),
      createdAt: new Date().toISOString(), persistent: Boolean(name), reused: false, ports: [],
      enforced: { memory: false, cpu: false, pids: false, disk: false }, warnings: [],
    } as api.SandboxInfo;
    const own = from?.copy() ?? new MemoryFiles(files);
    boxes.set(info.id, { info, env: pairs(params.env), files: own, jobs: new Map() });
    return info;
  }

  function destroy(id: string): string {
    boxes.get(id)?.jobs.forEach(({ stop }) => stop.abort());
    boxes.delete(id);
    return id;
  }

  function launch(params: api.RunParams | api.StartParams, input?: Streams['input']): Job {
    const { env, files } = box(params), { workdir = '/workspace' } = params;
    const argv = params.argv === undefined ? undefined : [params.argv].flat().map(String);
    const command = params.command ?? argv?.join(' ') ?? '';
    const handler = answers.get(command) ?? answers.get(argv?.[0] ?? command.split(' ')[0])
      ?? answers.get('*') ?? { exitCode: 127, stderr: `no handler for: ${command}\n` };
    const stop = new AbortController();
    const answer = collect(input).then((stdin) => typeof handler !== 'function' ? handler : handler({
      command, argv, workdir, stdin, files, env: { ...env, ...pairs(params.env) }, signal: stop.signal,
    }));
    const stopped = once(stop.signal, 'abort').then(() => stop.signal.reason);
    const started: Job = {
      stop,
      done: Promise.race([stopped, answer]).then((reply) => started.reply = {
        exitCode: 0,
        ...typeof reply === 'string' ? { stdout: reply } : reply instanceof Error ? { exitCode: 143 } : reply,
      }),
    };
    started.done.catch(() => {}); // Whoever waits for it is told.
    return started;
  }

  const table: Table = {
    create: (params) => create(params),
    fork: (params) => create({ env: box(params).env, ...params }, box(params).files),
    close: ({ sandbox }) => boxes.get(sandbox)?.info.persistent || destroy(sandbox),
    destroy: ({ sandbox }) => destroy(sandbox),
    list: ({ label }) => ({ sandboxes: labelled(label) }),
    reap({ label, olderThan = 0 }) {
      if (!Object.keys(pairs(label)).length) {
        throw new CowfoldError('invalid_argument', 'reaping needs a label', 'Give one.');
      }
      const born = Date.now() - milliseconds(olderThan);
      const old = labelled(label).filter(({ createdAt }) => Date.parse(createdAt) <= born);
      return { removed: old.map(({ id }) => destroy(id)) };
    },
    pool({ options = {} }) {
      const pool = randomUUID();
      pools.set(pool, options);
      return { pool };
    },
    take: ({ pool }) => create(find(pools, 'pool', pool)),
    drain: ({ pool }) => pools.delete(pool),

    async run(params, { input, output, signal }) {
      const { stop, done } = launch(params, input);
      const timer = params.timeout ? setTimeout(
        () => stop.abort({ exitCode: 124, timedOut: true }), milliseconds(params.timeout)) : undefined;
      const { stdout, stderr, ...reply } = await until(done, signal)
        .finally(() => { clearTimeout(timer); stop.abort(); });
      if (stdout?.length) await output?.({ stream: 'stdout', bytes: Buffer.from(stdout) });
      if (stderr?.length) await output?.({ stream: 'stderr', bytes: Buffer.from(stderr) });
      return {
        ok: reply.exitCode === 0, timedOut: false, oomKilled: false, diskExceeded: false,
        durationMs: 0, deniedConnections: [], ...reply,
      };
    },
    start(params) {
      const { jobs } = box(params), { name = randomUUID(), port } = params;
      if (!jobs.get(name)?.reply) vacant(jobs, 'process', name);
      const stdin = params.stdin || params.tty ? new PassThrough({ objectMode: true }) : undefined;
      jobs.set(name, Object.assign(launch(params, stdin), { stdin }));
      return { name, url: port && `http://127.0.0.1:${port}` };
    },
    async logs(params, { output, signal }) {
      const { stdout = '', stderr = '', exitCode } =
        (params.follow ? await until(job(params).done, signal) : job(params).reply) ?? {};
      const log = Buffer.concat([Buffer.from(stdout), Buffer.from(stderr)]);
      const bytes = log.subarray(params.cursor);
      if (bytes.length) await output?.({ stream: 'stdout', bytes });
      return { running: exitCode === undefined, exitCode, cursor: log.length, skippedBytes: 0 };
    },
    async send(params, { input }) {
      const { stdin } = job(params), bytes = await collect(input);
      if (!stdin?.writable) {
        throw new CowfoldError('invalid_argument', 'its input is closed', 'Start it with `stdin`.');
      }
      stdin[params.eof ? 'end' : 'write']({ bytes });
    },
    resize: job,
    async wait(params, { signal }) {
      let timer: NodeJS.Timeout | undefined;
      const { done } = job(params), late = new Promise<never>((_, reject) => {
        if (!params.timeout) return;
        timer = setTimeout(reject, milliseconds(params.timeout),
          new CowfoldError('timeout', `'${params.name}' is still running`, 'Wait longer, or stop it.'));
      });
      const reply = await until(Promise.race([done, late]), signal).finally(() => clearTimeout(timer));
      return { exitCode: reply.exitCode };
    },
    stop(params) {
      job(params).stop.abort();
      return table.wait?.(params, {});
    },
    preview: (params) => box(params) && { url: `http://127.0.0.1:${params.port}` },

    read: (params, { output }) => output?.({ bytes: box(params).files.read(params.path) }),
    write: async (params, { input, signal }) =>
      box(params).files.write(params.path, await until(collect(input), signal), params.mode),
    stat: (params) => box(params).files.stat(params.path),
    readdir: (params) => ({ entries: box(params).files.list(params.path) }),
    mkdir: (params) => box(params).files.mkdir(params.path),
    remove: (params) => box(params).files.remove(params.path, params.recursive),
    upload: (params, { input }) => box(params).files.upload(params.path, input),
    async download(params, { output }) {
      for (const piece of box(params).files.download(params.path)) await output?.(piece);
      return { skipped: [] };
    },

    snapshot(params) {
      const name = vacant(snapshots, 'snapshot', params.name ?? randomUUID());
      snapshots.set(name, box(params).files.copy());
      return { name, image: `snapshot:${name}` };
    },
    restore(params) {
      box(params).files = find(snapshots, 'snapshot', params.name).copy();
      box(params).jobs.forEach(({ stop }) => stop.abort());
    },
    deleteSnapshot: ({ name }) => find(snapshots, 'snapshot', name) && snapshots.delete(name),
  };

  const calls: Memory['calls'] = [];
  return {
    calls,
    hold: () => () => {},
    async call<M extends Method>(method: M, params: Params<M>, streams: Streams = {}) {
      if (streams.signal?.aborted) throw cancelled(streams.signal);
      calls.push({ method, params });
      const serve: Table[M] = table[method];
      if (serve) return await serve(params, streams) as Result<M>;
      throw new CowfoldError('unsupported', `the memory fake cannot do '${method}'`,
        'Use a real sandbox in this test.');
    },
  };
}
