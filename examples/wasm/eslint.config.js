import js from "@eslint/js";

export default [
  js.configs.recommended,
  // The type checker knows Node's globals, and reports undefined names.
  { rules: { "no-undef": "off" } },
];
