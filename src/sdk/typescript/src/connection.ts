// JSON-RPC with one `cowfold api` process, which sandboxes made with the same settings share.

import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import type { Socket } from 'node:net';

import { cancelled, type Code, CowfoldError } from './errors.js';
import { CHUNK, type HelloParams, VERSION, WINDOW } from './generated.js';
import type { Method, Params, Piece, Provider, Result, Streams } from './provider.js';

const LINGER_MS = 1000;
const INSTALL = 'Install a current cowfold: run `make setup install` in its source. '
  + 'Then put it on the PATH, or name it in COWFOLD_BIN or the option `command`.';

export interface ConnectOptions extends Omit<HelloParams, 'version'> {
  /** How to start cowfold, such as `['ssh', 'host', 'cowfold']`. */
  command?: readonly string[];
  /** A stand-in for cowfold, from `cowfold/memory`. */
  provider?: Provider;
}

interface Message {
  id?: number;
  result?: unknown;
  error?: { message: string; data?: { code: Code; hint?: string } };
  method?: 'output' | 'ack';
  params?: Omit<Piece, 'bytes'> & { id: number; data?: string };
}

interface Pending {
  output(piece: Piece): void;
  ack(): void;
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

const connections = new Map<string, Connection>();

/** Returns the provider that the options choose, and the options that are left for the call. */
export function connect<T extends ConnectOptions>(
  options: T,
): [Provider, Omit<T, keyof ConnectOptions>] {
  const { provider, command, store, config, logLevel, logFile, proxy, noProxy, ...rest } = options;
  if (provider) return [provider, rest];
  const hello = { version: VERSION, store, config, logLevel, logFile, proxy, noProxy };
  // Options refer to the working directory and to variables, as they are at this moment.
  const key = JSON.stringify([command, hello, process.cwd(), process.env]);
  const connection = connections.get(key) ?? new Connection(key, command, hello);
  connections.set(key, connection);
  return [connection, rest];
}

/** JSON would turn NaN into null, so a timeout or a limit that was miscalculated would be none. */
function checkNumber(name: string, value: unknown): unknown {
  if (typeof value === 'bigint') return String(value);
  if (typeof value !== 'number' || Number.isFinite(value)) return value;
  throw new CowfoldError('invalid_argument', `'${name}' is ${value}`,
    'Give a finite number, or leave the option out.');
}

class Connection implements Provider {
  readonly #key: string;
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #pending = new Map<number | undefined, Pending>();
  #lastId = 0;
  #holds = 0;
  #linger?: NodeJS.Timeout;
  #greeted = false;
  #failure?: CowfoldError;

  constructor(key: string, command: readonly string[] | undefined, hello: HelloParams) {
    if (command && !(Array.isArray(command) && command.length)) {
      throw new CowfoldError('invalid_argument', 'the option `command` is not a list of words',
        "Write it as ['ssh', 'host', 'cowfold'].");
    }
    const [program, ...args] = command ?? [process.env.COWFOLD_BIN || 'cowfold'];
    // What Ctrl-C does is up to our caller. But ssh needs the terminal, to ask its questions.
    const child = this.#child = spawn(program, [...args, 'api'], { detached: !command });
    this.#key = key;

    let line = '', said = '';
    const lost = (cause: string): void => this.#fail(this.#greeted
      ? new CowfoldError('disconnected', cause, 'Create the sandbox again, or find it by its key.')
      : new CowfoldError('unavailable', `cowfold is missing or too old: ${cause}`, INSTALL));
    child.on('error', (error) => lost(error.message));
    child.on('close', (status, signal) =>
      lost(`\`${child.spawnargs.join(' ')}\` ended with ${signal ?? status}\n${said}`.trim()));
    child.stdin.on('error', () => {}); // 'close' follows, and has the reason.
    child.stderr.setEncoding('utf8').on('data', (text: string) => {
      said = (said + text).slice(-2000);
      if (hello.logLevel) process.stderr.write(text);
    });
    child.stdout.setEncoding('utf8').on('data', (text: string) => {
      const lines = text.split('\n');
      lines[0] = line + lines[0];
      line = lines.pop() ?? '';
      lines.forEach((whole) => this.#receive(whole));
    });
    this.#track(0, {
      output() {},
      ack() {},
      resolve: () => { this.#greeted = true; },
      reject: (error) => this.#fail((error as CowfoldError).code === 'unsupported'
        ? new CowfoldError('unavailable', 'cowfold is too old for this library', INSTALL)
        : error as CowfoldError),
    });
    this.#send({ id: 0, method: 'hello', params: hello });
  }

  async call<M extends Method>(
    method: M, params: Params<M>, { input, output, signal }: Streams = {},
  ): Promise<Result<M>> {
    if (this.#failure) throw this.#failure;
    if (signal?.aborted) throw cancelled(signal);
    const id = ++this.#lastId;
    const notify = (name: string, more = {}): void => {
      if (this.#pending.has(id)) this.#send({ method: name, params: { id, ...more } });
    };
    const cancel = (): void => notify('cancel');
    const faults: unknown[] = []; // Of the caller's own streams.
    const abandon = (error: unknown): void => { if (faults.push(error) === 1) cancel(); };
    let delivered = Promise.resolve(), room = WINDOW, wake = (): void => {};

    const feed = async (pieces: AsyncIterable<Piece>): Promise<void> => {
      for await (const { bytes, entry } of pieces) {
        for (let at = 0; at < bytes.length || (entry && !at); at += CHUNK) {
          if (!room && this.#pending.has(id)) await new Promise<void>((go) => { wake = go; });
          if (!this.#pending.has(id)) return;
          room--;
          const data = Buffer.from(bytes.subarray(at, at + CHUNK)).toString('base64');
          notify('input', { data: data || undefined, entry: at ? undefined : entry });
        }
      }
      if (!room && this.#pending.has(id)) await new Promise<void>((go) => { wake = go; });
      notify('input', { end: true });
    };

    this.#send({ id, method, params });
    const response = new Promise((resolve, reject) => this.#track(id, {
      resolve,
      reject,
      ack() { room++; wake(); },
      output(piece) {
        delivered = delivered.then(() => faults.length || output?.(piece))
          .catch(abandon).then(() => notify('ack'));
      },
    }));
    signal?.addEventListener('abort', cancel);
    if (input) feed(input).catch(abandon);
    const [outcome] = await Promise.allSettled([response]);
    signal?.removeEventListener('abort', cancel);
    wake();
    await delivered;
    if (faults.length) throw faults[0];
    if (outcome.status === 'rejected') throw outcome.reason;
    return outcome.value as Result<M>;
  }

  hold(): () => void {
    let held = true;
    this.#holds++;
    this.#review();
    return () => {
      if (held) this.#holds--;
      held = false;
      this.#review();
    };
  }

  #send(message: object): void {
    this.#child.stdin.write(`${JSON.stringify({ jsonrpc: '2.0', ...message }, checkNumber)}\n`);
  }

  #track(id: number, pending: Pending): void {
    this.#pending.set(id, pending);
    this.#review();
  }

  #receive(line: string): void {
    let message: Message;
    try {
      message = { ...JSON.parse(line) };
    } catch {
      return this.#fail(new CowfoldError('unavailable',
        `the command printed ${JSON.stringify(line.slice(0, 200))}, which is not from cowfold`,
        "Check the command. Over SSH, keep the shell's start-up files from printing."));
    }
    const { id, result, error, method, params } = message;
    const pending = this.#pending.get(params?.id ?? id);
    if (params) {
      const { stream, entry, data = '' } = params;
      if (method === 'ack') pending?.ack();
      if (method === 'output') pending?.output({ stream, entry, bytes: Buffer.from(data, 'base64') });
      return;
    }
    this.#pending.delete(id);
    if (error) {
      const failure = new CowfoldError(error.data?.code ?? 'system', error.message, error.data?.hint);
      // A request that cowfold could not read at all has no id, so nobody knows whose it was.
      if (pending) pending.reject(failure); else this.#fail(failure);
    } else {
      pending?.resolve(result);
    }
    this.#review();
  }

  /** Only a call in progress keeps our caller alive, and an unused cowfold is soon let go. */
  #review(): void {
    const { stdin, stdout, stderr } = this.#child;
    for (const handle of [this.#child, stdin as Socket, stdout as Socket, stderr as Socket]) {
      if (this.#pending.size) handle.ref(); else handle.unref();
    }
    clearTimeout(this.#linger);
    if (this.#pending.size || this.#holds) return;
    this.#linger = setTimeout(() => this.#fail(
      new CowfoldError('not_found', 'the pool was closed', 'Create another.')), LINGER_MS).unref();
  }

  #fail(error: CowfoldError): void {
    if (this.#failure) return;
    this.#failure = error;
    connections.delete(this.#key);
    this.#child.stdin.destroy();
    this.#pending.forEach((pending) => pending.reject(error));
    this.#pending.clear();
    this.#review();
  }
}
