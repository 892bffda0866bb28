import { createTool } from '@mastra/core/tools';

import type { Sandbox } from './sandbox.js';
import { listTools, type ToolOptions } from './tools.js';

/** Tools on one sandbox, for Mastra. */
export function sandboxTools(
  box: Sandbox, options?: ToolOptions,
): Record<string, ReturnType<typeof createTool>> {
  return Object.fromEntries(listTools(box, options).map(
    ({ name, description, inputSchema, execute }) => [name, createTool({
      id: name,
      description,
      inputSchema,
      execute: (input, context) => execute(input, context?.abortSignal),
    })]));
}
