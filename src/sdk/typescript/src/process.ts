import type { LogsResult, StopResult, WaitResult } from './generated.js';
import type { Call, Options } from './provider.js';
import { type Input, pieces, type Streamed, streamed } from './streams.js';

/** A process in the background. It runs until it exits, is stopped, or its sandbox ends. */
export class Process {
  readonly name: string;
  /** Where its `port` is published, if it was started with one. */
  readonly url: string | undefined;
  readonly #call: Call;

  constructor(call: Call, name: string, url?: string) {
    this.#call = call;
    this.name = name;
    this.url = url;
  }

  /** Reads its output from `cursor` on: what there is now, or with `follow`, until it ends. */
  logs(options: Options<'logs', 'name'> = {}): Streamed<LogsResult & { output: string }> {
    return streamed((streams) => this.#call('logs', { ...options, name: this.name }, streams),
      (result, output) => ({ ...result, output: output.toString() }), options.signal);
  }

  /** Writes to a process that was started with `stdin` or `tty`. `eof` then closes its input. */
  async send(input: Input, options: Options<'send', 'name'> = {}): Promise<void> {
    await this.#call('send', { ...options, name: this.name }, { input: pieces(input) });
  }

  async resize(size: Options<'resize', 'name'>): Promise<void> {
    await this.#call('resize', { ...size, name: this.name });
  }

  /** Waits for it to end. After `timeout` the call fails, and the process goes on. */
  wait(options: Options<'wait', 'name'> = {}): Promise<WaitResult> {
    return this.#call('wait', { ...options, name: this.name });
  }

  stop(): Promise<StopResult> {
    return this.#call('stop', { name: this.name });
  }
}
