// The tools for a model, before a framework's adapter gives them its own shape.

import { CowfoldError } from './errors.js';
import { TOOLS } from './generated.js';
import type { Sandbox } from './sandbox.js';

const FATAL = ['cancelled', 'disconnected'];

export interface ToolOptions {
  /** Takes the place of /workspace: commands start there, and the file tools stay inside it. */
  root?: string;
}

export interface SandboxTool {
  name: string;
  description: string;
  inputSchema: object;
  execute(input: unknown, signal?: AbortSignal): Promise<unknown>;
}

/** The model reads a refusal as `{ error }`, and can try again. A lost connection is thrown. */
export function listTools(box: Sandbox, { root }: ToolOptions = {}): SandboxTool[] {
  const rooted = (_: string, value: unknown): unknown =>
    root && typeof value === 'string' ? value.split('/workspace').join(root) : value;
  const tools: Omit<SandboxTool, 'execute'>[] = JSON.parse(JSON.stringify(TOOLS), rooted);
  return tools.map((tool) => ({
    ...tool,
    async execute(input, signal) {
      try {
        return await box.call('tool', { name: tool.name, arguments: input as never, root, signal });
      } catch (error) {
        if (!(error instanceof CowfoldError) || FATAL.includes(error.code)) throw error;
        return { error: error.message };
      }
    },
  }));
}
