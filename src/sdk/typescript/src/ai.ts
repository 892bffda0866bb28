import { jsonSchema, tool, type ToolSet } from 'ai';

import type { Sandbox } from './sandbox.js';
import { listTools, type ToolOptions } from './tools.js';

/** Tools on one sandbox, for the Vercel AI SDK. */
export function sandboxTools(box: Sandbox, options?: ToolOptions): ToolSet {
  return Object.fromEntries(listTools(box, options).map(
    ({ name, description, inputSchema, execute }) => [name, tool({
      description,
      inputSchema: jsonSchema(inputSchema),
      execute: (input, { abortSignal }) => execute(input, abortSignal),
    })]));
}
