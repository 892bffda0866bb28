import { type Tool, tool } from '@openai/agents-core';

import type { Sandbox } from './sandbox.js';
import { listTools, type ToolOptions } from './tools.js';

/** Tools on one sandbox, for OpenAI Agents. */
export function sandboxTools(box: Sandbox, options?: ToolOptions): Tool[] {
  return listTools(box, options).map(({ name, description, inputSchema, execute }) => tool({
    name,
    description,
    // A strict schema can have no optional argument. cowfold checks the arguments itself.
    strict: false,
    parameters: { required: [], ...inputSchema, additionalProperties: true } as never,
    execute: (input, _, details) => execute(input, details?.signal),
  }));
}
