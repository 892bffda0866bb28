import type { ErrorCode } from './generated.js';

/** cowfold's own codes, and the two for a cowfold that could not be started or has gone. */
export type Code = ErrorCode | 'unavailable' | 'disconnected';

/** Every failure of the library. `message` gives the cause, and ends with the remedy, `hint`. */
export class CowfoldError extends Error {
  override readonly name = 'CowfoldError';
  readonly code: Code;
  readonly hint: string;

  constructor(code: Code, cause: string, hint = '', options?: ErrorOptions) {
    super(hint ? `${cause}\nhint: ${hint}` : cause, options);
    this.code = code;
    this.hint = hint;
  }
}

export function cancelled(signal: AbortSignal): CowfoldError {
  return new CowfoldError('cancelled', 'the call was cancelled', '', { cause: signal.reason });
}
