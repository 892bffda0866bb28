// Folders on this program's machine, which may not be cowfold's.

import { randomUUID } from 'node:crypto';
import { createReadStream } from 'node:fs';
import * as fs from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';

import { type Code, CowfoldError } from './errors.js';
import type { Entry, Piece } from './provider.js';

const NOTHING = new Uint8Array();
const CODES: Record<string, Code> = {
  ENOENT: 'not_found', EACCES: 'denied', EPERM: 'denied', EEXIST: 'exists', EISDIR: 'exists',
};

/** Gives a failed system call the type that every other failure has. */
export function onHost<T>(work: Promise<T>): Promise<T> {
  return work.catch((error: NodeJS.ErrnoException) => {
    if (!error.syscall) throw error;
    throw new CowfoldError(CODES[error.code ?? ''] ?? 'system', error.message,
      "Check that path on this program's machine.", { cause: error });
  });
}

/** Whoever ends a path with a slash does not expect to find a file under that very name. */
export function checkDestination(path: string, isFolder: boolean): void {
  if (!String(path).endsWith('/') || isFolder) return;
  throw new CowfoldError('invalid_argument', `cannot copy a file to the directory '${path}'`,
    'End the path with the name that the file is to have.');
}

/** Yields a tree, parents first. Only `root` itself is followed if it is a link. */
export async function* walk(root: string, skipped: string[], path = ''): AsyncGenerator<Piece> {
  const source = join(root, path);
  const status = await (path ? fs.lstat : fs.stat)(source);
  const entry = (type: Entry['type'], target?: string): Piece =>
    ({ bytes: NOTHING, entry: { path, type, mode: status.mode & 0o777, target } });
  if (status.isSymbolicLink()) {
    yield entry('link', await fs.readlink(source));
  } else if (status.isFile()) {
    yield entry('file');
    for await (const bytes of createReadStream(source)) yield { bytes };
  } else if (status.isDirectory()) {
    yield entry('directory');
    for (const name of await fs.readdir(source)) {
      yield* walk(root, skipped, path ? `${path}/${name}` : name);
    }
  } else {
    skipped.push(path);
  }
}

/** Writes a tree that a sandbox chose. It never opens what is there, so it follows no link. */
export class HostTree {
  readonly #given: string;
  readonly #root: string;
  /** Those known to be directories and not links. Nothing is written anywhere else. */
  readonly #directories = new Set<string>();
  #file?: { handle: fs.FileHandle; draft: string; path: string };

  constructor(root: string) {
    this.#given = root;
    this.#root = resolve(root);
  }

  async add({ entry, bytes }: Piece): Promise<void> {
    if (entry) await this.#begin(entry);
    if (bytes.length) await this.#file?.handle.writeFile(bytes);
  }

  async finishFile(): Promise<void> {
    if (!this.#file) return;
    await this.#file.handle.close();
    await fs.rename(this.#file.draft, this.#file.path);
    this.#file = undefined;
  }

  async discardFile(): Promise<void> {
    if (!this.#file) return;
    await this.#file.handle.close();
    await fs.unlink(this.#file.draft);
  }

  async #begin(entry: Entry): Promise<void> {
    await this.finishFile();
    const path = join(this.#root, entry.path);
    if (entry.path && !this.#directories.has(dirname(path))) {
      throw new CowfoldError('denied', `${JSON.stringify(entry.path)} is no safe name here`,
        'Rename it in the sandbox.');
    }
    if (!entry.path) {
      checkDestination(this.#given, entry.type === 'directory');
      await fs.mkdir(dirname(path), { recursive: true });
    }
    const draft = join(dirname(path), `.cowfold-${randomUUID()}`);
    if (entry.type === 'file') {
      this.#file = { handle: await fs.open(draft, 'wx', entry.mode & 0o777), draft, path };
    } else if (entry.type === 'link') {
      await fs.symlink(entry.target ?? '', draft);
      await fs.rename(draft, path).finally(() => fs.rm(draft, { force: true }));
    } else {
      await fs.mkdir(path, entry.mode & 0o777 | 0o700).catch(async (error) => {
        // An earlier download may have left a link at the destination itself.
        const status = !entry.path && this.#given.endsWith('/') ? fs.stat : fs.lstat;
        if (error.code !== 'EEXIST' || !(await status(path)).isDirectory()) throw error;
      });
      this.#directories.add(path);
    }
  }
}
