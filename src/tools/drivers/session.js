// What run_code runs in a sandbox's Node for a session. keeper/interpreter.h has the protocol, and
// the answer is {"value": TEXT}. Code runs as in a browser's console, through the inspector: it may
// await, and may declare a name again.
"use strict";

// The code may declare these names too.
const { Buffer, process, setImmediate } = globalThis;
const fs = require("fs");
const inspector = require("inspector");
const net = require("net");
const util = require("util");
const vm = require("vm");

const PIECE = 1000; // characters, of up to three bytes each
const VALUE_MOST = 32 << 10;
const SHOWN = { depth: 4, maxStringLength: null };
const AsyncFunction = (async () => {}).constructor;
// The inspector has no `import`, so both forms become calls of $cowfold.load.
const IMPORT =
  /(?<![\w$.])import(?:(?=\s*\()|\s*(?:([\w$\s,*{}]+?)\s*from\s*)?("[^"\n]*"|'[^'\n]*')(?:\s*with\s*(\{[^}]*\}))?)/g;

const own = { load: (name, options) => import(name, options), step: null, received: undefined };
const session = new inspector.Session();
let calls = 0;
let interrupt = () => {};

function write(fd, data) {
  for (let done = 0; done < data.length; ) {
    try {
      done += fs.writeSync(fd, data, done);
    } catch (error) {
      if (error.code !== "EAGAIN" && error.code !== "EINTR") throw error;
    }
  }
}

// A stream that is interrupted in the middle of a write would never write again.
function writeDirectly(stream) {
  stream._handle?.setBlocking(true);
  stream.write = (data, ...rest) => {
    const encoding = rest.find((item) => typeof item === "string");
    const callback = rest.find((item) => typeof item === "function");
    write(stream.fd, Buffer.from(data, encoding));
    if (callback) process.nextTick(callback, null);
    return true;
  };
}

function translateImport([text, clause, name, attributes]) {
  if (!name) return "$cowfold.load";
  const loaded = `await $cowfold.load(${name}${attributes ? `, { with: ${attributes} }` : ""})`;
  const bindings = (clause?.match(/\{[^}]*\}|\*\s*as\s+[\w$]+|[\w$]+/g) ?? []).map((part) => {
    if (part[0] === "{") return part.replace(/\s+as\s+/g, ": ").replace(/\n/g, " ");
    return part[0] === "*" ? part.split(/\s/).pop() : `{ default: ${part} }`;
  });
  const declared = bindings.map((binding) => `${binding} = ${loaded}`).join(", ");
  return (clause ? `const ${declared}` : `void ${loaded}`) + text.replace(/[^\n]/g, "");
}

function compiles(source) {
  try {
    return Boolean(new AsyncFunction(source));
  } catch {
    return false;
  }
}

// An "@" is legal only in a string, a comment or the like, so the parser tells which are code.
function translateImports(source) {
  const replace = (choose) => source.replace(IMPORT, (...match) => choose(match, match[4]));
  const isText = (place) =>
    compiles(replace((match, at) => (at === place ? "@" : "") + translateImport(match)));
  return replace((match, at) => (isText(at) ? match[0] : translateImport(match)));
}

function post(method, params) {
  return new Promise((resolve, reject) =>
    session.post(method, params, (error, reply) => (error ? reject(error) : resolve(reply))),
  );
}

function interruptibly(step) {
  own.step = step;
  return vm.runInThisContext("$cowfold.step()", { breakOnSigint: true, displayErrors: false });
}

async function evaluate(source) {
  const objectGroup = `call-${++calls}`;
  const { result, exceptionDetails } = await interruptibly(() => {
    const expression = `${translateImports(source)}\n//# sourceURL=${objectGroup}`;
    return post("Runtime.evaluate", { expression, objectGroup, replMode: true });
  });
  const holder = await post("Runtime.evaluate", { expression: "$cowfold", objectGroup });
  await post("Runtime.callFunctionOn", {
    objectId: holder.result.objectId,
    functionDeclaration: "function (value) { this.received = value; }",
    arguments: [result],
  });
  const value = own.received;
  await post("Runtime.releaseObjectGroup", { objectGroup });
  if (!exceptionDetails) return value;
  if (value instanceof SyntaxError && !exceptionDetails.stackTrace)
    write(2, Buffer.from(`${objectGroup}:${exceptionDetails.lineNumber + 1}\n`));
  throw value;
}

function report(error) {
  const ours = /\n +at (\S*Session\.post|.*\[eval\]|sigintHandlersWrap)[^\n]*(\n +at [^\n{]*)*/g;
  write(2, Buffer.from(`Uncaught ${util.inspect(error).replace(ours, "")}\n`));
}

function shorten(text) {
  const omitted = text.length - VALUE_MOST;
  if (omitted <= 0) return text;
  const [head, tail] = [text.slice(0, VALUE_MOST / 2), text.slice(-VALUE_MOST / 2)];
  return `${head}\n[... ${omitted} characters omitted ...]\n${tail}`;
}

async function answer(token, source) {
  let status = 0;
  let value;
  try {
    const interrupted = new Promise((_, reject) => (interrupt = () => reject("interrupt")));
    const result = await Promise.race([evaluate(source), interrupted]);
    if (result !== undefined)
      value = shorten(interruptibly(() => util.inspect(result, SHOWN)));
  } catch (error) {
    status = 1;
    report(error);
  }
  // A rejection that nothing handles is told on the next turn.
  await new Promise(setImmediate);
  const text = JSON.stringify({ value }).replace(
    /[\ud800-\udfff]/g,
    (half) => `\\u${half.charCodeAt(0).toString(16)}`,
  );
  for (let at = 0; at < text.length; at += PIECE)
    write(1, Buffer.from(`\0${token}+${text.slice(at, at + PIECE)}\n`));
  for (const fd of [2, 1]) write(fd, Buffer.from(`\0${token}=${status}\n`));
}

function serve(requests) {
  let chunks = [];
  let missing = 0;
  let token = null;
  requests.on("data", (chunk) => {
    // The header is shorter than what a pipe takes in one piece.
    if (!token) {
      const end = chunk.indexOf("\n");
      [token, missing] = chunk.toString("latin1", 0, end).split(" ");
      chunk = chunk.subarray(end + 1);
    }
    chunks.push(chunk);
    missing -= chunk.length;
    if (missing > 0) return;
    answer(token, Buffer.concat(chunks).toString());
    [token, chunks] = [null, []];
  });
}

const requests = fs.openSync("/dev/stdin", fs.constants.O_RDONLY | fs.constants.O_NONBLOCK);
fs.closeSync(0);
fs.openSync("/dev/null", "r");
delete process.env.COWFOLD_DRIVER;
process.execArgv = [];
Object.defineProperty(globalThis, "$cowfold", { value: own });
[process.stdout, process.stderr].forEach(writeDirectly);
process.on("SIGINT", () => interrupt());
process.on("uncaughtException", report);
session.connect();
serve(new net.Socket({ fd: requests, readable: true, writable: false }));
