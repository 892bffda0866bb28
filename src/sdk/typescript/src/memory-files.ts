import { posix } from 'node:path';

import { CowfoldError } from './errors.js';
import type { StatResult } from './generated.js';
import type { Entry, Piece, Streams } from './provider.js';

interface Node extends Omit<Entry, 'path'> {
  parts: Uint8Array[];
  modifiedMs: number;
}

const absolute = (path: string): string => posix.resolve('/workspace', path);
const invalid = (path: string, what: string): CowfoldError =>
  new CowfoldError('invalid_argument', `'${path}' ${what}`, 'Check the path.');

export async function collect(input: Streams['input']): Promise<Buffer> {
  const parts = [];
  for await (const { bytes } of input ?? []) parts.push(Buffer.from(bytes));
  return Buffer.concat(parts);
}

/** The fake's files, by absolute path. Links are kept but not followed, and nobody owns a file. */
export class MemoryFiles {
  #nodes = new Map<string, Node>();

  constructor(files: Record<string, string | Uint8Array> = {}) {
    this.mkdir('/workspace');
    this.mkdir('/tmp');
    for (const [path, content] of Object.entries(files)) this.write(path, content);
  }

  read(path: string): Buffer {
    const { type, parts } = this.#find(path);
    if (type !== 'file') throw invalid(path, `is a ${type}`);
    return Buffer.concat(parts);
  }

  write(path: string, content: string | Uint8Array, mode?: number): void {
    mode ??= this.#nodes.get(absolute(path))?.mode ?? 0o644;
    this.#put(path, { type: 'file', mode }).parts.push(Buffer.from(content));
  }

  mkdir(path: string): void {
    if (this.#nodes.get(absolute(path))?.type === 'directory') return;
    this.#put(path, { type: 'directory', mode: 0o755 });
  }

  stat(path: string): StatResult {
    const { type, mode, parts, modifiedMs } = this.#find(path);
    const size = parts.reduce((sum, part) => sum + part.length, 0);
    return { name: posix.basename(absolute(path)), type, size, mode, modifiedMs };
  }

  list(path: string): StatResult[] {
    if (this.#find(path).type !== 'directory') throw invalid(path, 'is not a directory');
    return this.#tree(path).slice(1).filter((each) => posix.dirname(each) === absolute(path))
      .map((each) => this.stat(each));
  }

  remove(path: string, recursive = false): void {
    const tree = this.#tree(path);
    if (tree.length > 1 && !recursive) throw invalid(path, 'is not empty');
    tree.forEach((each) => this.#nodes.delete(each));
  }

  async upload(path: string, input: Streams['input']): Promise<void> {
    let node: Node | undefined;
    for await (const { entry, bytes } of input ?? []) {
      if (entry) node = this.#put(posix.join(path, entry.path), entry);
      node?.parts.push(bytes);
    }
  }

  download(path: string): Piece[] {
    return this.#tree(path).map((each) => {
      const { type, mode, target, parts } = this.#find(each);
      const entry = { path: posix.relative(absolute(path), each), type, mode, target };
      return { entry, bytes: Buffer.concat(parts) };
    });
  }

  /** A write replaces its node, so the copies can share them. */
  copy(): MemoryFiles {
    const copy = new MemoryFiles();
    copy.#nodes = new Map(this.#nodes);
    return copy;
  }

  #find(path: string): Node {
    const node = this.#nodes.get(absolute(path));
    if (node) return node;
    throw new CowfoldError('not_found', `there is no file '${path}'`, 'Check the path.');
  }

  /** Returns `path` and all that is beneath it, parents first. */
  #tree(path: string): string[] {
    this.#find(path);
    const prefix = posix.join(absolute(path), '/');
    return [...this.#nodes.keys()].filter((each) => `${each}/`.startsWith(prefix)).sort();
  }

  #put(path: string, entry: Omit<Entry, 'path'>): Node {
    const whole = absolute(path), old = this.#nodes.get(whole);
    if (old && (old.type === 'directory') !== (entry.type === 'directory')) {
      throw invalid(path, `is a ${old.type}`);
    }
    if (whole !== '/') this.mkdir(posix.dirname(whole));
    const node = { ...entry, parts: [], modifiedMs: Date.now() };
    this.#nodes.set(whole, node);
    return node;
  }
}
