// Lets a Python test drive a server through an official MCP SDK client.
//
//     node bridge.js 1.x|2.x COMMAND [ARGUMENT...]
//
// Each input line, {"method": NAME, "args": [...]}, calls that method of the SDK's Client. Each
// output line is {"result": ...} or {"error": TEXT}. The end of input closes the client.
//
// With ANSWERS, a JSON list in the environment, the client has elicitation and gives those results
// in turn. The method `questions` returns what it has been asked.

import { createInterface } from 'node:readline';

// The 2.x client calls this, and Debian 12's Node 18 lacks it.
Array.prototype.toReversed ??= function () {
  return [...this].reverse();
};

const SDKS = {
  '1.x': {
    client: '@modelcontextprotocol/sdk/client/index.js',
    stdio: '@modelcontextprotocol/sdk/client/stdio.js',
    options: {},
    elicitation: async () => (await import('@modelcontextprotocol/sdk/types.js')).ElicitRequestSchema,
  },
  '2.x': {
    client: '@modelcontextprotocol/client',
    stdio: '@modelcontextprotocol/client/stdio',
    options: { versionNegotiation: { mode: { pin: '2026-07-28' } } },
    elicitation: () => 'elicitation/create',
  },
};

const [name, command, ...args] = process.argv.slice(2);
const sdk = SDKS[name];
const { Client } = await import(sdk.client);
const { StdioClientTransport } = await import(sdk.stdio);

const answers = JSON.parse(process.env.ANSWERS ?? 'null');
const capabilities = answers ? { elicitation: { form: {} } } : {};
const client = new Client({ name: 'cowfold-tests', version: '1' }, { ...sdk.options, capabilities });
if (answers) {
  const questions = [];
  client.questions = () => questions;
  client.setRequestHandler(await sdk.elicitation(), (request) => {
    questions.push(request.params);
    return answers.shift();
  });
}
// The SDKs report a message that they cannot accept here, and carry on.
client.onerror = (error) => {
  console.error(error);
  process.exitCode = 1;
};
// The test has already stripped our environment to what a client passes on.
await client.connect(new StdioClientTransport({ command, args, env: process.env }));

for await (const line of createInterface({ input: process.stdin })) {
  const request = JSON.parse(line);
  try {
    console.log(JSON.stringify({ result: (await client[request.method](...request.args)) ?? null }));
  } catch (error) {
    console.log(JSON.stringify({ error: String(error) }));
  }
}
await client.close();
