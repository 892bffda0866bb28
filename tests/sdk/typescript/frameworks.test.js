// Each framework's own agent loop, with a scripted model and a real sandbox.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import { Agent as MastraAgent } from '@mastra/core/agent';
import { Agent, Runner } from '@openai/agents-core';
import { generateText, stepCountIs } from 'ai';
import * as forAi from 'cowfold/ai';
import { CowfoldSandbox } from 'cowfold/deepagents';
import * as forMastra from 'cowfold/mastra';
import * as forOpenai from 'cowfold/openai';
import { createDeepAgent } from 'deepagents';

import { aiModel, langchainModel, openaiModel } from './models.js';
import { noise, sandbox, until } from './target.js';

const loops = {
  ai: (box, options, ...script) => generateText({
    model: aiModel(...script), tools: forAi.sandboxTools(box, options), prompt: 'Go.',
    stopWhen: stepCountIs(30),
  }).then(({ text }) => text),
  openai: (box, options, ...script) => new Runner({ tracingDisabled: true }).run(new Agent({
    name: 'test', model: openaiModel(...script), tools: forOpenai.sandboxTools(box, options),
  }), 'Go.', { maxTurns: 30 }).then(({ finalOutput }) => finalOutput),
  mastra: (box, options, ...script) => new MastraAgent({
    id: 'test', name: 'test', instructions: 'Work.', model: aiModel(...script),
    tools: forMastra.sandboxTools(box, options),
  }).generate('Go.', { maxSteps: 30 }).then(({ text }) => text),
};

for (const [framework, loop] of Object.entries(loops)) {
  test(`${framework}: a model uses every tool`, async (t) => {
    const box = await sandbox(t), seen = {};
    assert.equal(await loop(box, undefined, [
      ['write_file', { path: 'a.sh', content: 'echo teh; exit 3' }],
      ['edit_file', { path: 'a.sh', find: 'teh', replace: 'the' }],
      ['read_file', { path: 'a.sh' }],
      ['run', { command: 'sh a.sh' }],
      ['run', { command: 'seq 100000' }],
      ['start_process', { command: 'echo up; sleep 600', name: 'server' }],
      ['process_logs', { name: 'server' }],
      ['stop_process', { name: 'server' }],
      ['read_file', { path: 'absent' }],
    ], seen), 'done');
    assert.deepEqual(seen.tools.map(({ name }) => name).sort(), [
      'edit_file', 'process_logs', 'read_file', 'run', 'start_process', 'stop_process', 'write_file']);
    assert.doesNotMatch(JSON.stringify(seen.tools), /sandboxId|execute_command|send_input/);
    const [, , read, run, long, , logs, , absent] = seen.results;
    assert.equal(read.content, 'echo the; exit 3');
    assert.deepEqual([run.stdout, run.exitCode], ['the\n', 3]);
    assert.ok(long.truncated && long.stdout.length < 40_000);
    assert.equal(logs.running, true);
    assert.equal((await box.process('server').logs()).running, false);
    assert.match(absent.error, /absent/);
  });

  test(`${framework}: the tools stay in their root and their sandbox`, async (t) => {
    const box = await sandbox(t), other = await sandbox(t, { key: 'other' }), seen = {};
    await box.files.write('/tmp/app/inside', 'inside');
    await box.files.write('/tmp/outside', 'outside');
    await loop(box, { root: '/tmp/app' }, [
      ['run', { command: 'pwd; ln -s /tmp/outside link' }],
      ['read_file', { path: 'inside' }],
      ...['../outside', '/tmp/outside', 'link'].map((path) => ['read_file', { path }]),
      ['run', { command: 'touch /workspace/reached', sandboxId: other.id }],
      ['run', { command: 'touch /workspace/reached', sandbox: other.id }],
    ], seen);
    const [run, inside, ...rest] = seen.results;
    assert.deepEqual([run.stdout, inside.content], ['/tmp/app\n', 'inside']);
    for (const refused of rest.slice(0, 3)) assert.deepEqual(Object.keys(refused), ['error']);
    assert.deepEqual(await other.files.list(), []);
    assert.doesNotMatch(JSON.stringify(seen.tools), /\/workspace/);
  });
}

test("aborting the agent kills its tool's command", async (t) => {
  const box = await sandbox(t), stop = new AbortController();
  const sleeps = async () => (await box.run('pgrep -x sleep')).ok;
  const agent = generateText({
    model: aiModel([['run', { command: 'sleep 600', timeoutMs: 600_000 }]]),
    tools: forAi.sandboxTools(box), prompt: 'Go.', abortSignal: stop.signal,
  }).catch(() => {});
  await until(sleeps);
  stop.abort();
  await agent;
  await until(async () => !await sleeps());
});

test('deepagents: a model uses its file and shell tools', async (t) => {
  const box = await sandbox(t), seen = {}, file_path = '/workspace/dir/a.sh';
  await createDeepAgent({
    backend: new CowfoldSandbox(box),
    model: langchainModel([
      ['write_file', { file_path, content: 'echo teh; exit 3\n' }],
      ['edit_file', { file_path, old_string: 'teh', new_string: 'the' }],
      ['read_file', { file_path }],
      ['execute', { command: 'sh dir/a.sh' }],
      ['ls', { path: '/workspace/dir' }],
      ['glob', { pattern: '**/*.sh', path: '/workspace' }],
      ['grep', { pattern: 'exit', path: '/workspace' }],
    ], seen),
  }).invoke({ messages: [{ role: 'user', content: 'Go.' }] }, { recursionLimit: 100 });
  const [, , read, executed, ...listings] = seen.results;
  assert.match(read, /echo the; exit 3/);
  assert.match(executed, /^the\n.*3/s);
  assert.deepEqual(listings.map((listing) => listing.includes('a.sh')), [true, true, true]);
});

test('deepagents: bytes, failures and limits', async (t) => {
  const box = await sandbox(t), backend = new CowfoldSandbox(box, { maxOutput: 4, workdir: '/tmp' });
  assert.deepEqual(await backend.uploadFiles([['bytes', noise(999)], ['/tmp', noise(1)]]),
    [{ path: 'bytes', error: null }, { path: '/tmp', error: 'is_directory' }]);
  const [bytes, absent] = await backend.downloadFiles(['/tmp/bytes', 'absent']);
  assert.ok(noise(999).equals(bytes.content));
  assert.equal(absent.error, 'file_not_found');
  assert.deepEqual(await backend.execute('seq 9'), { output: '1\n2\n', exitCode: 0, truncated: true });
  const hasty = new CowfoldSandbox(box, { timeout: '50ms' });
  assert.match((await hasty.execute('sleep 600')).output, /timed out/);
});
