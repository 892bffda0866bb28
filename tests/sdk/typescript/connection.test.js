// A command that is not a current cowfold.

import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { test } from 'node:test';

import { createSandbox } from 'cowfold';

import { fails, until } from './target.js';

const script = (text) => createSandbox({ image: 'host', command: ['sh', '-c', text] });

test('a missing binary', async () => {
  await fails(createSandbox({ command: ['/nonexistent'] }), 'unavailable', /ENOENT.*make setup install/s);
  process.env.COWFOLD_BIN = '/absent';
  await fails(createSandbox(), 'unavailable', /absent.*make setup install/s);
  delete process.env.COWFOLD_BIN;
});

test('the release that has no api', () =>
  fails(createSandbox({ command: [process.env.RELEASE] }), 'unavailable', /too old.*make setup install/s));

test('a binary with an older version of the protocol', () => fails(
  script(`sed -u '1s/"version":[0-9]*/"version":999/' | cowfold api`), 'unavailable', /too old/));

test('a login that prints a greeting', () =>
  fails(script('echo Welcome; exec cowfold api'), 'unavailable', /Welcome.*start-up files/s));

test('a command that is not a list', () =>
  fails(createSandbox({ command: 'ssh host cowfold' }), 'invalid_argument'));

test('a cowfold that dies fails its calls, and the next sandbox gets a new one', async () => {
  const start = () => script('echo $$ >pid; exec cowfold api');
  const box = await start(), run = box.run('sleep 600');
  process.kill(Number(await readFile('pid', 'utf8')), 'SIGKILL');
  await fails(run, 'disconnected');
  await box.close();
  const next = await start();
  assert.ok((await next.run('true')).ok);
  await next.close();
});

test('cowfold is let go when it has no sandbox, and only then', async () => {
  const kept = await script('exec cowfold api'), box = await script('echo $$ >idle; exec cowfold api');
  const pid = Number(await readFile('idle', 'utf8'));
  await box.close();
  await until(() => !existsSync(`/proc/${pid}`));
  assert.ok((await kept.run('true')).ok);
  await kept.close();
});
