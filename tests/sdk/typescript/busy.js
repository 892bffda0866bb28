// A program to kill, while it is in the middle of a call.

import { createSandbox } from 'cowfold';

import { settings } from './target.js';

const kept = await createSandbox({ ...settings, key: 'kept' });
await kept.files.write('note', 'kept');
const box = await createSandbox(settings);
await box.start(['sleep', '601']);
await box.run(['sleep', '602']);
