// What only the fake does.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import { createSandbox } from 'cowfold';
import { memory } from 'cowfold/memory';

import { fails } from './target.js';

test('the most exact handler answers, and the calls are recorded', async () => {
  const provider = memory({ handlers: { 'git status': 'whole', git: 'word', '*': 'any' } });
  const box = await createSandbox({ provider });
  const results = await Promise.all(['git status', 'git log', 'constructor'].map((c) => box.run(c)));
  assert.deepEqual(results.map(({ stdout }) => stdout), ['whole', 'word', 'any']);
  assert.deepEqual(provider.calls.map(({ method }) => method), ['create', 'run', 'run', 'run']);
});

test('each sandbox has its own copy of the files, which handlers change', async () => {
  const provider = memory({
    files: { 'in.txt': 'a' },
    handlers: { make: ({ files }) => files.write('in.txt', `${files.read('in.txt')}b`) },
  });
  const [one, two] = [await createSandbox({ provider }), await createSandbox({ provider })];
  assert.ok((await one.run('make')).ok);
  assert.deepEqual([await one.files.readText('in.txt'), await two.files.readText('in.txt')], ['ab', 'a']);
});

test("a handler's exception reaches the test", async () => {
  const provider = memory({ handlers: { '*': () => assert.fail('unexpected') } });
  await assert.rejects((await createSandbox({ provider })).run('ls'), /unexpected/);
});

test('what it cannot imitate is unsupported', async () => {
  const box = await createSandbox({ provider: memory() });
  for (const call of [box.diff(), box.apply(), box.git.clone('https://example.test/a.git')]) {
    await fails(call, 'unsupported');
  }
});
