import { stat } from 'node:fs/promises';

import type { DownloadResult, StatResult } from './generated.js';
import { checkDestination, HostTree, onHost, walk } from './host.js';
import type { Call, Options } from './provider.js';
import { type Input, pieces, type Streamed, streamed } from './streams.js';

/** A sandbox's files. A path is absolute, or relative to /workspace. */
export class Files {
  readonly #call: Call;

  constructor(call: Call) {
    this.#call = call;
  }

  /** Await it for the whole file, or loop over it to take a large one in chunks. */
  read(path: string, options: Options<'read', 'path'> = {}): Streamed<Uint8Array> {
    return streamed((streams) => this.#call('read', { ...options, path }, streams),
      (_, bytes) => bytes, options.signal);
  }

  async readText(path: string, options: Options<'read', 'path'> = {}): Promise<string> {
    return (await this.read(path, options) as Buffer).toString();
  }

  /** Replaces a file whole or not at all, and makes the directories above it. */
  async write(path: string, content: Input, options: Options<'write', 'path'> = {}): Promise<void> {
    await this.#call('write', { ...options, path }, { input: pieces(content) });
  }

  async list(path = '.', options: Options<'readdir', 'path'> = {}): Promise<StatResult[]> {
    return (await this.#call('readdir', { ...options, path })).entries;
  }

  stat(path: string, options: Options<'stat', 'path'> = {}): Promise<StatResult> {
    return this.#call('stat', { ...options, path });
  }

  async mkdir(path: string, options: Options<'mkdir', 'path'> = {}): Promise<void> {
    await this.#call('mkdir', { ...options, path });
  }

  async remove(path: string, options: Options<'remove', 'path'> = {}): Promise<void> {
    await this.#call('remove', { ...options, path });
  }

  /** Copies a file or folder of this program's machine to `path`. Special files are `skipped`. */
  async upload(
    from: string, path: string, options: Options<'upload', 'path'> = {},
  ): Promise<{ skipped: string[] }> {
    const skipped: string[] = [];
    checkDestination(path, (await onHost(stat(from))).isDirectory());
    await onHost(this.#call('upload', { ...options, path }, { input: walk(from, skipped) }));
    return { skipped };
  }

  /** Copies a file or folder to `to`, on this program's machine, and writes nowhere else. */
  download(
    path: string, to: string, options: Options<'download', 'path'> = {},
  ): Promise<DownloadResult> {
    const tree = new HostTree(to);
    return onHost(this.#call('download', { ...options, path }, { output: (piece) => tree.add(piece) })
      .then(async (result) => { await tree.finishFile(); return result; })
      .finally(() => tree.discardFile()));
  }
}
