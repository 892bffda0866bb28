// Does the job that each line of input names, and prints what it measured. See bench/topics/sdk.py.

import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { finished } from 'node:stream/promises';
import { setTimeout } from 'node:timers/promises';

import { createSandbox } from 'cowfold';
import Docker from 'dockerode';

const GIGABYTE = 1e9;
const settings = { image: 'busybox', memory: '512m', cpus: 1, pidsLimit: 256 };
const docker = new Docker({ socketPath: process.argv[2] });

async function timed(work) {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

/** Returns a function that calls a tool of a new `cowfold mcp`, with the least work that can be. */
async function mcp() {
  const server = spawn('cowfold', ['mcp', '--default-image', 'busybox'], { stdio: ['pipe', 'pipe', 2] });
  const replies = createInterface(server.stdout)[Symbol.asyncIterator]();
  const request = async (method, params) => {
    server.stdin.write(`${JSON.stringify({ jsonrpc: '2.0', id: 1, method, params })}\n`);
    return JSON.parse((await replies.next()).value).result;
  };
  await request('initialize',
    { protocolVersion: '2025-11-25', capabilities: {}, clientInfo: { name: 'bench', version: '1' } });
  return async (name, args) => (await request('tools/call', { name, arguments: args })).structuredContent;
}

async function create(options) {
  let box;
  const elapsed = await timed(async () => {
    box = await createSandbox({ ...settings, ...options });
    assert.ok((await box.run('true')).ok);
  });
  await setTimeout(20);
  await box.close();
  return elapsed;
}

async function execute(container) {
  const job = await container.exec({ Cmd: ['/bin/sh', '-c', 'true'], AttachStdout: true, AttachStderr: true });
  await finished((await job.start({})).resume());
  assert.equal((await job.inspect()).ExitCode, 0);
}

const peakMegabytes = (pid) => /VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1] / 1000;

const live = await createSandbox(settings);
const api = readFileSync(`/proc/self/task/${process.pid}/children`, 'utf8').trim();
const tool = await mcp();
let connections = 0;

const jobs = {
  create: () => create(),
  // A command that differs gets a process of its own.
  createFirst: () => create({ command: [`${process.env.PATH}${'/'.repeat(++connections)}cowfold`] }),
  async createDocker() {
    let container;
    const elapsed = await timed(async () => {
      container = await docker.createContainer({
        Image: 'busybox', Cmd: ['sleep', '3600'], WorkingDir: '/workspace',
        HostConfig: { Memory: 512 << 20, NanoCpus: 1e9, PidsLimit: 256 },
      });
      await container.start();
      await execute(container);
    });
    await container.remove({ force: true });
    return elapsed;
  },
  run: () => timed(async () => assert.ok((await live.run('true')).ok)),
  runMcp: () => timed(async () => assert.equal((await tool('execute_command', { command: 'true' })).exitCode, 0)),
  async stream() {
    const piece = Buffer.alloc(1e6, 'stream');
    let total = 0;
    const elapsed = await timed(async () => {
      const stdin = Array(GIGABYTE / piece.length).fill(piece);
      for await (const { bytes } of live.run(['cat'], { stdin })) total += bytes.length;
    });
    assert.equal(total, GIGABYTE);
    return GIGABYTE / 1000 / elapsed;
  },
  peakOfNode: () => peakMegabytes('self'),
  peakOfCowfold: () => peakMegabytes(api),
};

for await (const name of createInterface(process.stdin)) console.log(await jobs[name]());
await live.close();
process.exit();
