// Scripted models. Each makes the `calls`, one a turn, and then says "done".
// `seen` gets the names of the tools on offer, and the result of each call as the model reads it.

import { AIMessage } from '@langchain/core/messages';
import { fakeModel } from '@langchain/core/testing';
import { Usage } from '@openai/agents-core';
import { MockLanguageModelV4 } from 'ai/test';

function script(calls, seen) {
  let turn = 0;
  seen.results = [];
  return (tools, lastResult) => {
    seen.tools = tools;
    if (turn) seen.results.push(lastResult());
    const [name, args] = calls[turn++] ?? [];
    return name && { id: `call-${turn}`, name, args };
  };
}

/** For the Vercel AI SDK and for Mastra. */
export function aiModel(calls, seen = {}) {
  const next = script(calls, seen);
  return new MockLanguageModelV4({
    async doGenerate({ tools, prompt }) {
      const call = next(tools, () => prompt.at(-1).content.at(-1).output.value);
      return {
        content: [call
          ? { type: 'tool-call', toolCallId: call.id, toolName: call.name, input: JSON.stringify(call.args) }
          : { type: 'text', text: 'done' }],
        finishReason: { unified: call ? 'tool-calls' : 'stop' },
        usage: { inputTokens: { total: 1 }, outputTokens: { total: 1 } },
        warnings: [],
      };
    },
  });
}

export function openaiModel(calls, seen = {}) {
  const next = script(calls, seen);
  return {
    async getResponse({ tools, input }) {
      const call = next(tools, () => JSON.parse(input.at(-1).output.text));
      const output = call
        ? { type: 'function_call', callId: call.id, name: call.name, arguments: JSON.stringify(call.args) }
        : { type: 'message', role: 'assistant', status: 'completed', content: [{ type: 'output_text', text: 'done' }] };
      return { usage: new Usage(), output: [output] };
    },
  };
}

export function langchainModel(calls, seen = {}) {
  const next = script(calls, seen), model = fakeModel();
  for (let turn = 0; turn <= calls.length; turn++) {
    model.respond((messages) => {
      const call = next([], () => messages.at(-1).text);
      return new AIMessage(call ? { content: '', tool_calls: [call] } : 'done');
    });
  }
  return model;
}
