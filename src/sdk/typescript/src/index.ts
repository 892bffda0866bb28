/// <reference lib="esnext.disposable" preserve="true" />
// Disposable Linux sandboxes. See cowfold-sdk(7).

import { connect, type ConnectOptions } from './connection.js';
import type { SandboxInfo } from './generated.js';
import type { Cancellable, Options } from './provider.js';
import { ignoreLost, Sandbox } from './sandbox.js';

export type { ConnectOptions } from './connection.js';
export { type Code, CowfoldError } from './errors.js';
export type { Files } from './files.js';
export type * from './generated.js';
export type { Process } from './process.js';
export type { Provider } from './provider.js';
export type { Command, CommandResult, RunOptions, Sandbox } from './sandbox.js';
export type { Chunk, Input, Streamed } from './streams.js';

export type SandboxOptions = Options<'create'> & ConnectOptions;

export interface Pool extends AsyncDisposable {
  /** Returns a sandbox that nobody has used. It is the caller's to close. */
  take(options?: Cancellable): Promise<Sandbox>;
  /** Destroys the sandboxes that were not taken. */
  close(): Promise<void>;
}

/** Makes a sandbox, or finds the one with this `key`. Options are those of `cowfold create`. */
export async function createSandbox(options: SandboxOptions = {}): Promise<Sandbox> {
  const [provider, { signal, ...params }] = connect(options);
  return new Sandbox(provider, await provider.call('create', params, { signal }));
}

/** Keeps `size` sandboxes ready, made with `options.options`, until none is taken for `idleTimeout`. */
export async function createPool(options: Options<'pool'> & ConnectOptions): Promise<Pool> {
  const [provider, { signal, ...params }] = connect(options);
  const { pool } = await provider.call('pool', params, { signal });
  const release = provider.hold();
  let closing: Promise<void> | undefined;
  const close = (): Promise<void> =>
    closing ??= provider.call('drain', { pool }).then(() => {}, ignoreLost).finally(release);
  return {
    take: async (how) => new Sandbox(provider, await provider.call('take', { pool }, how)),
    close,
    [Symbol.asyncDispose]: close,
  };
}

export async function listSandboxes(
  options: Options<'list'> & ConnectOptions = {},
): Promise<SandboxInfo[]> {
  const [provider, { signal, ...params }] = connect(options);
  return (await provider.call('list', params, { signal })).sandboxes;
}

/** Destroys the sandboxes that have every `label` and are `olderThan` that. Returns their ids. */
export async function reapSandboxes(options: Options<'reap'> & ConnectOptions): Promise<string[]> {
  const [provider, { signal, ...params }] = connect(options);
  return (await provider.call('reap', params, { signal })).removed;
}

export async function deleteSnapshot(name: string, options: ConnectOptions = {}): Promise<void> {
  const [provider, params] = connect(options);
  await provider.call('deleteSnapshot', { ...params, name });
}
