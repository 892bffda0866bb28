// What the fake and the real thing both promise.

import assert from 'node:assert/strict';
import * as fs from 'node:fs/promises';
import { Readable } from 'node:stream';
import { test } from 'node:test';

import { createPool, createSandbox, deleteSnapshot, listSandboxes, reapSandboxes } from 'cowfold';

import { connection, fails, folder, noise, sandbox, settings } from './target.js';

const ids = async (label) => (await listSandboxes({ ...connection, label })).map(({ id }) => id);

test('a non-zero exit is a result', async (t) => {
  const box = await sandbox(t);
  const { ok, exitCode, stdout, stderr, timedOut, oomKilled } =
    await box.run('echo out; echo err >&2; exit 3');
  assert.deepEqual([ok, exitCode, stdout, stderr, timedOut, oomKilled],
    [false, 3, 'out\n', 'err\n', false, false]);
  assert.equal((await box.run('true')).ok, true);
  assert.equal((await box.run('no-such-program')).exitCode, 127);
});

test('no shell reads an argv', async (t) => {
  const box = await sandbox(t);
  assert.equal((await box.run(['echo', '$HOME; *', 'é"'])).stdout, '$HOME; * é"\n');
});

test("a command's variables and directory add to the sandbox's", async (t) => {
  const box = await sandbox(t, { env: { A: 'a=1', B: 'old' } });
  const line = 'echo "$A $B"; pwd';
  assert.equal((await box.run(line, { env: { B: 'b' }, workdir: '/tmp' })).stdout, 'a=1 b\n/tmp\n');
  assert.equal((await box.run(line)).stdout, 'a=1 old\n/workspace\n');
});

test('input and output are byte-exact, in every form', async (t) => {
  const box = await sandbox(t), bytes = noise(3_000_001);
  assert.ok(bytes.equals((await box.run('cat', { stdin: bytes })).stdoutBytes));
  for (const stdin of ['é\0\r\n', ['é\0', Buffer.from('\r\n')], Readable.from(['é', '\0\r\n'])]) {
    assert.equal((await box.run('cat', { stdin })).stdout, 'é\0\r\n');
  }
  assert.equal((await box.run('cat')).stdout, '');
  assert.equal((await box.run('cat', { stdin: '' })).stdout, '');
  await fails(box.run('cat', { stdin: 7 }), 'invalid_argument');
});

test('output can be streamed, and no character is cut', async (t) => {
  const box = await sandbox(t), seen = { stdout: '', stderr: '' };
  const run = box.run('echo out; echo err >&2; exit 3');
  for await (const { stream, text } of run) seen[stream] += text;
  assert.deepEqual(seen, { stdout: 'out\n', stderr: 'err\n' });
  assert.equal((await run).exitCode, 3);

  let copy = '';
  for await (const { text } of box.run('cat', { stdin: '€'.repeat(400_000) })) copy += text;
  assert.ok(copy === '€'.repeat(400_000));
});

test('a timeout is a result, and a cancellation an error', async (t) => {
  const box = await sandbox(t);
  const { ok, exitCode, timedOut } = await box.run('sleep 600', { timeout: '50ms' });
  assert.deepEqual([ok, exitCode, timedOut], [false, 124, true]);
  assert.ok((await box.run('sleep 600', { timeout: 1e-7 })).timedOut);
  const stop = new AbortController(), run = box.run('sleep 600', { signal: stop.signal });
  await box.run('true');
  stop.abort();
  await fails(run, 'cancelled');
  await fails(box.run('true', { signal: stop.signal }), 'cancelled');
  assert.ok((await box.run('true')).ok);
});

test('many calls run at once', async (t) => {
  const box = await sandbox(t), numbers = Array.from({ length: 30 }, (_, n) => `${n}`);
  const results = await Promise.all(numbers.map((n) => box.run('cat', { stdin: n })));
  assert.deepEqual(results.map(({ stdout }) => stdout), numbers);
});

test('files are text or bytes, anywhere', async (t) => {
  const box = await sandbox(t), { files } = box, bytes = noise(1_000_003);
  await files.write('/tmp/deep/er/bytes', bytes);
  assert.ok(bytes.equals(await files.read('/tmp/deep/er/bytes')));
  await files.write('a b/é.txt', '\ufeffone\r\n', { mode: 0o600 });
  assert.equal(await files.readText('/workspace/a b/é.txt'), '\ufeffone\r\n');
  assert.equal((await box.run(['cat', 'a b/é.txt'])).stdout, '\ufeffone\r\n');
  const { name, type, size, mode } = await files.stat('a b/é.txt');
  assert.deepEqual([name, type, size, mode], ['é.txt', 'file', 8, 0o600]);

  await files.write('a b/empty', '');
  await files.mkdir('a b/dir/sub');
  assert.deepEqual((await files.list('a b')).map(({ name, type }) => [name, type]),
    [['dir', 'directory'], ['empty', 'file'], ['é.txt', 'file']]);
  await fails(files.read('a b'), 'invalid_argument');
  await fails(files.remove('a b'), 'invalid_argument');
  await files.remove('a b', { recursive: true });
  for (const call of ['read', 'stat', 'list', 'remove']) await fails(files[call]('a b'), 'not_found');
});

test('a write whose input fails changes nothing', async (t) => {
  const { files } = await sandbox(t);
  await files.write('file', 'old');
  async function* broken() { yield noise(200_000); throw new Error('broken input'); }
  await assert.rejects(files.write('file', broken()), /broken input/);
  assert.equal(await files.readText('file'), 'old');
});

test('a folder goes in and comes out the same', async (t) => {
  const { files } = await sandbox(t), from = folder(), to = `${folder()}/new/out`;
  await fs.mkdir(`${from}/sub/empty`, { recursive: true });
  await fs.writeFile(`${from}/sub/large`, noise(700_001));
  await fs.writeFile(`${from}/run me`, '', { mode: 0o755 });
  await fs.symlink('sub/large', `${from}/link`);
  await files.upload(from, 'in');
  await files.download('in', to);
  assert.deepEqual((await fs.readdir(to)).sort(), ['link', 'run me', 'sub']);
  assert.deepEqual(await fs.readdir(`${to}/sub/empty`), []);
  assert.ok(noise(700_001).equals(await fs.readFile(`${to}/sub/large`)));
  assert.equal((await fs.stat(`${to}/run me`)).mode & 0o100, 0o100);
  assert.equal(await fs.readlink(`${to}/link`), 'sub/large');

  await files.upload(`${from}/sub/large`, '/tmp/one');
  await files.download('/tmp/one', `${to}/one`);
  assert.equal((await fs.stat(`${to}/one`)).size, 700_001);
  await fails(files.upload(`${from}/absent`, 'x'), 'not_found');
  await fails(files.download('absent', `${to}/x`), 'not_found');
  await fails(files.upload(`${to}/one`, 'dir/'), 'invalid_argument', /to the directory/);
  await fails(files.download('/tmp/one', `${to}/dir/`), 'invalid_argument', /to the directory/);
  await files.upload(from, 'dir/');
  await files.download('dir', `${to}/dir/`);
});

test('a download writes through no link of this machine', async (t) => {
  const { files } = await sandbox(t), to = folder(), outside = folder();
  await files.write('one/dir/file', 'planted');
  await files.write('two/file', 'planted');
  await fs.symlink(outside, `${to}/dir`);
  await fs.symlink(`${outside}/file`, `${to}/file`);
  await fails(files.download('one', to), 'exists');
  await files.download('two', to);
  await fails(files.download('two', `${to}/dir`), 'exists');
  assert.deepEqual(await fs.readdir(outside), []);
  await files.download('two', `${to}/dir/`);
  assert.deepEqual(await fs.readdir(outside), ['file']);
});

test('a background process has logs, and can be stopped', async (t) => {
  const box = await sandbox(t), short = await box.start('echo hello');
  assert.equal((await short.wait()).exitCode, 0);
  const { output, running, cursor } = await short.logs();
  assert.deepEqual([output, running], ['hello\n', false]);
  assert.equal((await short.logs({ cursor })).output, '');

  const long = await box.start(['sleep', '600'], { name: 'long' });
  assert.equal((await box.process('long').logs()).running, true);
  await fails(box.start('true', { name: 'long' }), 'exists');
  await fails(long.wait({ timeout: '50ms' }), 'timeout', /'long' is still running/);
  assert.equal((await long.stop()).exitCode, 143);
  assert.equal((await long.wait({ timeout: '1m' })).exitCode, 143);
  await fails(box.process('absent').logs(), 'not_found');
});

test('a background process takes input', async (t) => {
  const cat = await (await sandbox(t)).start('cat', { stdin: true });
  await cat.send('one ');
  await cat.send(Buffer.from('two'), { eof: true });
  assert.equal((await cat.logs({ follow: true })).output, 'one two');
});

test('snapshots and forks are copies', async (t) => {
  const box = await sandbox(t);
  await box.files.write('state', 'saved');
  const { name, image } = await box.snapshot();
  const fork = await box.fork();
  t.after(() => fork.close());
  await box.files.write('state', 'later');
  const copy = await sandbox(t, { image });
  assert.equal(await fork.files.readText('state'), 'saved');
  assert.equal(await copy.files.readText('state'), 'saved');
  await box.restore(name);
  assert.equal(await box.files.readText('state'), 'saved');
  await Promise.all([box, fork, copy].map((each) => each.close()));
  await deleteSnapshot(name, connection);
  await fails(createSandbox({ ...settings, image }), 'not_found');
});

test('leaving the block destroys the sandbox', async () => {
  const label = { test: 'block' }, box = await createSandbox({ ...settings, label });
  assert.deepEqual(await ids(label), [box.id]);
  await box[Symbol.asyncDispose]();
  assert.deepEqual(await ids(label), []);
  await fails(box.run('true'), 'not_found');
  await box.close();
  await box.destroy();
});

test('a key finds the sandbox again, until it is destroyed', async () => {
  const options = { ...settings, key: 'user-7', label: { test: 'key' } };
  const first = await createSandbox(options);
  await first.files.write('note', 'kept');
  await first.close();
  await fails(first.run('true'), 'not_found');
  const second = await createSandbox(options);
  assert.deepEqual([first.info.reused, second.info.reused, second.id], [false, true, first.id]);
  assert.equal(await second.files.readText('note'), 'kept');
  await second.destroy();
  await second.destroy();
  assert.deepEqual(await ids(options.label), []);
});

test('a pool gives out sandboxes that nobody has used', async () => {
  const options = { image: 'host', network: 'none', env: { A: 'a', B: 'b' } };
  const pool = await createPool({ ...connection, size: 2, idleTimeout: '5m', options });
  const boxes = await Promise.all([pool.take(), pool.take(), pool.take()]);
  assert.equal(new Set(boxes.map(({ id }) => id)).size, 3);
  await pool.close();
  await fails(pool.take(), 'not_found');
  for (const box of boxes) {
    assert.equal((await box.run('echo "$A $B"; pwd')).stdout, 'a b\n/workspace\n');
    await box.close();
  }
});

test('reaping goes by label and age', async (t) => {
  const label = { job: 'reap' }, other = await sandbox(t, { key: 'other', label: { job: 'other' } });
  const old = await createSandbox({ ...settings, key: 'old', label });
  await old.close();
  assert.deepEqual(await reapSandboxes({ ...connection, label, olderThan: '1h30m' }), []);
  await fails(reapSandboxes({ ...connection, label: {} }), 'invalid_argument');
  assert.deepEqual(await reapSandboxes({ ...connection, label, olderThan: 0 }), [old.id]);
  assert.deepEqual(await ids(label), []);
  assert.ok((await other.run('true')).ok);
});
