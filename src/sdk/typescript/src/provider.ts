// What the library calls: a connection to `cowfold api`, or the fake.

import type { Methods } from './generated.js';

/** One file, directory or link of a folder on its way in or out. */
export interface Entry {
  path: string;
  type: 'file' | 'directory' | 'link';
  mode: number;
  target?: string;
}

/** One step of a call's input or output. */
export interface Piece {
  bytes: Uint8Array;
  stream?: 'stdout' | 'stderr';
  entry?: Entry;
}

export interface Cancellable {
  signal?: AbortSignal;
}

export interface Streams extends Cancellable {
  input?: AsyncIterable<Piece>;
  /** Takes one piece at a time. While its promise is pending, the sender is held up. */
  output?: (piece: Piece) => unknown;
}

export type Method = keyof Methods;
export type Params<M extends Method> = Methods[M]['params'];
export type Result<M extends Method> = Methods[M]['result'];

export interface Provider {
  call<M extends Method>(method: M, params: Params<M>, streams?: Streams): Promise<Result<M>>;
  /** Keeps the provider open until the function that it returns is called. */
  hold(): () => void;
}

/** A method's optional part: its parameters, less the sandbox and those passed by position. */
export type Options<M extends Method, Positional extends string = never> =
  Omit<Params<M>, 'sandbox' | Positional> & Cancellable;

/** Calls a method on one sandbox. */
export type Call = <M extends Method>(
  method: M, options: Options<M>, streams?: Streams) => Promise<Result<M>>;
