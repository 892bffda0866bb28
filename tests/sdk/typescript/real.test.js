// What only a real sandbox does.

import assert from 'node:assert/strict';
import * as fs from 'node:fs/promises';
import { test } from 'node:test';

import { createPool, createSandbox, listSandboxes } from 'cowfold';

import { fails, noise, sandbox, settings, until } from './target.js';

const sleeps = async (box) => (await box.run('pgrep -x sleep')).ok;

test("the options are the command line's, and a wrong one is refused", async (t) => {
  const box = await sandbox(t, { memory: '64m', hostname: 'mine', readOnly: true, pidsLimit: 50 });
  assert.equal(box.info.enforced.memory, true);
  assert.equal((await box.run('hostname')).stdout, 'mine\n');
  await fails(box.files.write('/etc/new', ''), 'denied');
  assert.equal((await box.run(['python3', '-c', 'b"x" * 200_000_000'])).oomKilled, true);
  await fails(createSandbox({ ...settings, memroy: '64m' }), 'invalid_argument', /memroy/);
  await fails(createSandbox({ ...settings, memory: 'much' }), 'invalid_argument', /much/);
  await fails(box.run('true', { timeoutMs: 5 }), 'invalid_argument', /timeoutMs/);
  await fails(box.run('true', { timeout: NaN }), 'invalid_argument', /'timeout' is NaN/);
});

test('a cancelled start leaves no process', async (t) => {
  const box = await sandbox(t), stop = new AbortController();
  const starting = box.start('sleep 600', { port: 8000, signal: stop.signal });
  await until(() => sleeps(box));
  stop.abort();
  await fails(starting, 'cancelled');
  assert.equal(await sleeps(box), false);
});

test('output arrives while the command runs, and leaving the loop kills it', async (t) => {
  const box = await sandbox(t), run = box.run('sleep 600 & echo first; wait');
  for await (const { text } of run) {
    assert.equal(text, 'first\n');
    await until(() => sleeps(box));
    break;
  }
  await fails(run, 'cancelled');
  await until(async () => !await sleeps(box));
});

test('a slow reader holds up its own command, and no other', async (t) => {
  const box = await sandbox(t);
  let total = 0;
  for await (const { bytes } of box.run('head -c 30000000 /dev/zero; touch finished')) {
    if (!total) assert.equal((await box.run('sleep 0.5; ls')).stdout, '');
    total += bytes.length;
  }
  assert.equal(total, 30_000_000);
});

test('a command that reads nothing holds up its input', async (t) => {
  const box = await sandbox(t), piece = noise(65_536);
  let taken = 0;
  function* endless() { for (;; taken++) yield piece; }
  assert.ok((await box.run('sleep 0.3', { stdin: endless() })).ok);
  assert.ok(taken < 100, `${taken} pieces were taken`);
});

test('closing a sandbox ends the calls on it', async () => {
  const box = await createSandbox(settings), run = box.run('sleep 600').then(({ ok }) => ok, () => false);
  await until(() => sleeps(box));
  await box.close();
  assert.equal(await run, false);
});

test('a terminal takes input and changes size', async (t) => {
  const box = await sandbox(t);
  const shell = await box.start('stty size; read name; stty size; echo "hi $name"',
    { tty: true, rows: 10, columns: 40 });
  await until(async () => (await shell.logs()).output === '10 40\r\n');
  await shell.resize({ rows: 20, columns: 90 });
  await shell.send('you\n');
  assert.match((await shell.logs({ follow: true })).output, /20 90\r\nhi you\r\n$/);
});

test('a server has a preview URL, and git clones from it', async (t) => {
  const box = await sandbox(t, { network: 'allowlist' });
  assert.ok((await box.run(`git init -q origin; cd origin; echo hello >file; git add file
    git -c user.name=A -c user.email=a@example.test commit -qm first; git update-server-info`)).ok);
  const server = await box.start('python3 -m http.server -b 127.0.0.1 8000', { port: 8000 });
  assert.equal(await box.preview(8000), server.url);
  assert.equal(await (await fetch(`${server.url}/origin/file`)).text(), 'hello\n');
  await fails(box.preview(8001, { timeout: '50ms' }), 'timeout');

  const cloned = await box.git.clone('http://127.0.0.1:8000/origin/.git', { dir: 'copy' });
  assert.ok(cloned.ok, cloned.stderr);
  assert.equal(await box.files.readText('copy/file'), 'hello\n');
  assert.equal((await box.git.clone('http://127.0.0.1:8000/absent')).ok, false);
});

test('the project changes only when the changes are applied', async (t) => {
  const box = await sandbox(t, { project: 'project' });
  await box.run('sed -i s/teh/the/ notes.txt');
  const { changes, patch } = await box.diff({ patch: true });
  assert.deepEqual(changes.map(({ path }) => path), ['notes.txt']);
  assert.match(patch, /^-teh\n\+the\n/m);
  assert.equal(await fs.readFile('project/notes.txt', 'utf8'), 'teh\n');
  assert.deepEqual((await box.sync()).conflicted, []);
  assert.deepEqual((await box.apply()).refused, []);
  assert.equal(await fs.readFile('project/notes.txt', 'utf8'), 'the\n');
});

test('a pool fills up, empties when idle, and still serves', async () => {
  const label = { pool: 'idle' }, count = async () => (await listSandboxes({ label })).length;
  const options = { ...settings, label };
  const full = await createPool({ size: 2, options });
  await until(async () => await count() === 2);
  await full.close();
  await until(async () => await count() === 0);

  const idle = await createPool({ size: 2, idleTimeout: '100ms', options });
  await (await idle.take()).close();
  await until(async () => await count() === 0);
  const box = await idle.take();
  assert.ok((await box.run('true')).ok);
  await Promise.all([box.close(), idle.close()]);
});

test('a sandbox that is never closed does not keep the program alive', async () => {
  assert.ok((await (await createSandbox(settings)).run('true')).ok);
});
