// What the tests run against, by $TARGET: the fake, cowfold through SSH, or cowfold itself.

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { mkdtempSync } from 'node:fs';
import { setTimeout } from 'node:timers/promises';

import { CowfoldError, createSandbox } from 'cowfold';
import { memory } from 'cowfold/memory';

// The fake's answers to the contract's commands.
const handlers = {
  'true': '',
  'echo out; echo err >&2; exit 3': { stdout: 'out\n', stderr: 'err\n', exitCode: 3 },
  'echo "$A $B"; pwd': ({ env, workdir }) => `${env.A} ${env.B}\n${workdir}\n`,
  'echo': ({ argv, command }) => `${(argv ?? command.split(' ')).slice(1).join(' ')}\n`,
  'cat': ({ argv, stdin, files }) => ({ stdout: argv ? files.read(argv[1]) : stdin }),
  'sleep': ({ signal }) => once(signal, 'abort').then(() => ''),
};

export const connection = {
  memory: { provider: memory({ handlers }) },
  ssh: { command: ['ssh', 'worker', 'cowfold'] },
}[process.env.TARGET] ?? {};

export const settings = { image: 'host', network: 'none', ...connection };

/** Makes a sandbox that is destroyed after the test. */
export async function sandbox(t, options) {
  const box = await createSandbox({ ...settings, ...options });
  t.after(() => box.destroy());
  return box;
}

export function fails(work, code, message = /./) {
  return assert.rejects(work, (error) => {
    assert.ok(error instanceof CowfoldError, error);
    assert.equal(error.code, code, error.message);
    assert.match(error.message, message);
    assert.ok(error.hint || code === 'cancelled', `no remedy: ${error.message}`);
    return true;
  });
}

export async function until(condition) {
  const deadline = Date.now() + 20_000 * process.env.COWFOLD_SLOWDOWN;
  while (!await condition()) {
    assert.ok(Date.now() < deadline, `timed out waiting until ${condition}`);
    await setTimeout(10);
  }
}

export const folder = () => mkdtempSync(`${process.env.HOME}/folder-`);

/** Bytes of every value, whose pattern does not repeat with the size of a chunk. */
export const noise = (size) =>
  Buffer.alloc(size, Uint8Array.from({ length: 257 }, (_, index) => index));
