// Loads the module and calls one of its exports: node run.js MODULE.wasm digests|conformance|speed

import { readFile } from "node:fs/promises";

const [path, task] = process.argv.slice(2);
if (path === undefined || task === undefined) {
  console.error("usage: node run.js MODULE.wasm digests|conformance|speed");
  process.exit(2);
}

/** @type {(start: number, length: number) => void} */
const print = (start, length) => {
  const memory = /** @type {WebAssembly.Memory} */ (instance.exports.memory);
  // Addresses arrive as signed 32-bit numbers.
  console.log(new TextDecoder().decode(new Uint8Array(memory.buffer, start >>> 0, length)));
};

/** @type {() => number} */
const seconds = () => performance.now() / 1000;

/** @type {WebAssembly.WebAssemblyInstantiatedSource} */
const { instance } = await WebAssembly.instantiate(await readFile(path), { host: { print, seconds } });
const entry = instance.exports[`kernels_${task}`];
if (typeof entry !== "function") {
  console.error(`${path} has no task named ${task}; try digests, conformance or speed`);
  process.exit(2);
}
process.exitCode = entry() ? 0 : 1;
