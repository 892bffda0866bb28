import { CowfoldError } from './errors.js';
import { Files } from './files.js';
import type * as api from './generated.js';
import { Process } from './process.js';
import type { Call, Options, Params, Provider } from './provider.js';
import { type Input, pieces, type Streamed, streamed } from './streams.js';

/** A line for `/bin/sh -c`, or a program and its arguments, which no shell reads. */
export type Command = string | readonly string[];
export type RunOptions = Options<'run', 'command' | 'argv' | 'stdin'> & { stdin?: Input };

export interface CommandResult extends api.RunResult {
  stdout: string;
  stderr: string;
  stdoutBytes: Uint8Array;
  stderrBytes: Uint8Array;
}

const commandParams = (command: Command): { command?: string; argv?: string[] } =>
  Array.isArray(command) ? { argv: command } : { command: command as string };

/** A live sandbox. `await using` closes it at the end of the block. */
export class Sandbox implements AsyncDisposable {
  readonly id: string;
  /** What it was when it was made or found: its image, limits, ports, warnings, and `reused`. */
  readonly info: api.SandboxInfo;
  readonly files: Files;
  readonly git: { clone(url: string, options?: Options<'clone', 'url'>): Promise<api.CloneResult> };
  /** Calls any method of `cowfold api` on this sandbox. */
  readonly call: Call;
  readonly #provider: Provider;
  readonly #release: () => void;
  #closing?: Promise<void>;
  #destroying?: Promise<unknown>;

  constructor(provider: Provider, info: api.SandboxInfo) {
    this.id = info.id;
    this.info = info;
    this.#provider = provider;
    this.#release = provider.hold();
    this.call = async (method, { signal, ...options }, streams) => {
      if (this.#closing) {
        throw new CowfoldError('not_found', 'the sandbox was closed', 'Create another, or find it by its key.');
      }
      const params = { ...options, sandbox: info.id } as Params<typeof method>;
      return provider.call(method, params, { signal, ...streams });
    };
    this.files = new Files(this.call);
    this.git = { clone: (url, options) => this.call('clone', { ...options, url }) };
  }

  /** Runs a command to its end. Any exit status is a result, and so is a timeout. */
  run(command: Command, { stdin, ...options }: RunOptions = {}): Streamed<CommandResult> {
    const input = stdin === undefined || stdin === null ? undefined : pieces(stdin);
    const params = { ...options, ...commandParams(command), stdin: Boolean(input) };
    return streamed((streams) => this.call('run', params, { ...streams, input }),
      // The bytes are not enumerable, so that a result is short to print or to send as JSON.
      (result, out, err) => Object.defineProperties(
        { ...result, stdout: out.toString(), stderr: err.toString() } as CommandResult,
        { stdoutBytes: { value: out }, stderrBytes: { value: err } }),
      options.signal);
  }

  /** Starts a process in the background. With `port`, it waits until that port listens. */
  async start(command: Command, options?: Options<'start', 'command' | 'argv'>): Promise<Process> {
    const { name, url } = await this.call('start', { ...options, ...commandParams(command) });
    return new Process(this.call, name, url);
  }

  /** Refers to a process that was started earlier, perhaps by another program. */
  process(name: string): Process {
    return new Process(this.call, name);
  }

  /** Waits until a port listens, and returns its URL on the loopback of cowfold's machine. */
  async preview(port: number, options?: Options<'preview', 'port'>): Promise<string> {
    return (await this.call('preview', { ...options, port })).url;
  }

  /** Saves the files. The result's `image` makes new sandboxes, until the snapshot is deleted. */
  snapshot(name?: string): Promise<api.SnapshotResult> {
    return this.call('snapshot', { name });
  }

  /** Puts the files back as they were in a snapshot, and kills the processes. */
  async restore(name: string): Promise<void> {
    await this.call('restore', { name });
  }

  /** Makes another sandbox with a copy of the files. */
  async fork(options: Options<'fork'> = {}): Promise<Sandbox> {
    return new Sandbox(this.#provider, await this.call('fork', options));
  }

  /** Lists what differs from the host's project, and with `patch` gives a unified diff too. */
  diff(options: Options<'diff'> = {}): Promise<api.DiffResult & { patch: string }> {
    return streamed((streams) => this.call('diff', options, streams),
      (result, patch) => ({ ...result, patch: patch.toString() }), options.signal);
  }

  /** Writes the changes to the host's project. Read `refused` in the result. */
  apply(options: Options<'apply'> = {}): Promise<api.ApplyResult> {
    return this.call('apply', options);
  }

  /** Merges the host's edits into the sandbox's copies. */
  sync(): Promise<api.SyncResult> {
    return this.call('sync', {});
  }

  /** Destroys the sandbox, unless it has a key: then it only lets go of it. */
  close(): Promise<void> {
    return this.#closing ??= this.call('close', {}).then(() => {}, ignoreLost).finally(this.#release);
  }

  async destroy(): Promise<void> {
    // Without a key, closing is destroying, and may have been done already.
    if (this.info.persistent) await (this.#destroying ??= this.call('destroy', {}));
    await this.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

/** A connection that has ended has closed all that it had. */
export function ignoreLost(error: { code?: string }): void {
  if (error.code !== 'disconnected') throw error;
}
