import {
  BaseSandbox, type ExecuteResponse, type FileDownloadResponse, type FileOperationError,
  type FileUploadResponse,
} from 'deepagents';

import { CowfoldError } from './errors.js';
import type { RunOptions, Sandbox } from './sandbox.js';

const FILE_ERRORS: Record<string, FileOperationError> = {
  not_found: 'file_not_found', denied: 'permission_denied', invalid_argument: 'invalid_path',
};

export interface BackendOptions extends Omit<RunOptions, 'stdin'> {
  /** The most characters kept of a command's output. */
  maxOutput?: number;
}

/** A back end for LangChain's deepagents. The options are those of every command that it runs. */
export class CowfoldSandbox extends BaseSandbox {
  readonly id: string;
  readonly #box: Sandbox;
  readonly #options: BackendOptions;

  constructor(box: Sandbox, options: BackendOptions = {}) {
    super();
    this.id = box.id;
    this.#box = box;
    this.#options = options;
  }

  async execute(command: string): Promise<ExecuteResponse> {
    const { maxOutput = 1_000_000, timeout = 120, ...options } = this.#options;
    const run = this.#box.run(command, { ...options, timeout });
    let output = '', truncated = false;
    for await (const { text } of run) {
      truncated ||= output.length + text.length > maxOutput;
      output += text.slice(0, maxOutput - output.length);
    }
    const { exitCode, timedOut, oomKilled } = await run;
    if (timedOut) output += '\ncowfold: the command timed out';
    if (oomKilled) output += '\ncowfold: a process was killed for lack of memory';
    return { output, exitCode, truncated };
  }

  async uploadFiles(files: [string, Uint8Array][]): Promise<FileUploadResponse[]> {
    const results: FileUploadResponse[] = [];
    for (const [path, content] of files) {
      const error = await this.#box.files.write(this.#locate(path), content, this.#as())
        .then(() => null, (failure) => this.#explain(path, failure));
      results.push({ path, error });
    }
    return results;
  }

  async downloadFiles(paths: string[]): Promise<FileDownloadResponse[]> {
    const results: FileDownloadResponse[] = [];
    for (const path of paths) {
      results.push(await this.#box.files.read(this.#locate(path), this.#as()).then(
        (content) => ({ path, content, error: null }),
        async (failure) => ({ path, content: null, error: await this.#explain(path, failure) })));
    }
    return results;
  }

  /** deepagents mixes commands with file calls, so both must see a path alike. */
  #locate(path: string): string {
    const { workdir } = this.#options;
    return workdir && !path.startsWith('/') ? `${workdir}/${path}` : path;
  }

  #as(): Pick<RunOptions, 'user' | 'signal'> {
    return { user: this.#options.user, signal: this.#options.signal };
  }

  async #explain(path: string, failure: unknown): Promise<FileOperationError> {
    const status = await this.#box.files.stat(this.#locate(path), this.#as()).catch(() => null);
    if (status?.type === 'directory') return 'is_directory';
    if (failure instanceof CowfoldError && FILE_ERRORS[failure.code]) return FILE_ERRORS[failure.code];
    throw failure;
  }
}
