// A call's input and output, in the forms that the library's user gives and takes.

import { StringDecoder } from 'node:string_decoder';

import { cancelled, CowfoldError } from './errors.js';
import type { Piece, Streams } from './provider.js';

/** Text, bytes, or a series of either, such as a readable stream. */
export type Input = string | Uint8Array
  | Iterable<string | Uint8Array> | AsyncIterable<string | Uint8Array>;

export interface Chunk {
  stream: 'stdout' | 'stderr';
  bytes: Uint8Array;
  /** The bytes as UTF-8. A character that is split between two chunks is in the second. */
  text: string;
}

/** Await it for the result. Or loop over it for the output, which the result then lacks. */
export type Streamed<T> = Promise<T> & AsyncIterable<Chunk>;

export async function* pieces(input: Input): AsyncGenerator<Piece> {
  const series = typeof input === 'object' && !(input instanceof Uint8Array)
    && (Symbol.iterator in input || Symbol.asyncIterator in input);
  for await (const part of series ? input : [input]) {
    if (typeof part === 'string') yield { bytes: Buffer.from(part) };
    else if (part instanceof Uint8Array) yield { bytes: part };
    else throw new CowfoldError('invalid_argument', 'the input is neither text nor bytes',
      'Give a string, a Uint8Array, or a stream of either.');
  }
}

/** Starts a call. `finish` makes its result from the response and the output that no loop took. */
export function streamed<Response, T>(
  start: (streams: Streams) => Promise<Response>,
  finish: (response: Response, stdout: Buffer, stderr: Buffer) => T,
  signal?: AbortSignal,
): Streamed<T> {
  const queue: Piece[] = [];
  const stop = new AbortController();
  let looping = false, ended = false;
  let wakeLoop = (): void => {}, wakeSender = (): void => {};

  const abort = (): void => { stop.abort(signal?.reason); wakeSender(); };
  if (signal?.aborted) abort();
  signal?.addEventListener('abort', abort);
  const output = (piece: Piece): unknown => {
    if (stop.signal.aborted) throw cancelled(stop.signal);
    queue.push(piece);
    wakeLoop();
    return looping && new Promise<void>((go) => { wakeSender = go; });
  };
  const kept = (stream: string): Buffer => Buffer.concat(looping ? [] : queue
    .filter((piece) => (piece.stream ?? 'stdout') === stream).map((piece) => piece.bytes));
  const result = start({ output, signal: stop.signal })
    .then((response) => {
      try {
        return finish(response, kept('stdout'), kept('stderr'));
      } catch (cause) {
        throw new CowfoldError('unsupported', 'the output is too long for Node to hold at once',
          'Loop over the call with `for await`.', { cause });
      }
    })
    .finally(() => {
      signal?.removeEventListener('abort', abort);
      ended = true;
      wakeLoop();
    });

  async function* chunks(): AsyncGenerator<Chunk> {
    const decoders = { stdout: new StringDecoder(), stderr: new StringDecoder() };
    const over = result.catch(() => {});
    looping = true;
    try {
      while (queue.length || !ended) {
        if (!queue.length) await new Promise<void>((go) => { wakeLoop = go; wakeSender(); });
        for (const { stream = 'stdout', bytes } of queue.splice(0)) {
          yield { stream, bytes, text: decoders[stream].write(bytes as Buffer) };
        }
      }
      for (const stream of ['stdout', 'stderr'] as const) {
        const text = decoders[stream].end();
        if (text) yield { stream, bytes: new Uint8Array(), text };
      }
      await result;
    } finally {
      abort(); // Leaving the loop early ends the call.
      await over;
    }
  }
  return Object.assign(result, { [Symbol.asyncIterator]: chunks });
}
