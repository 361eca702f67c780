import assert from "node:assert/strict";
import test from "node:test";
import { classifyMessage } from "./plugin.js";

test("it reads its own shape", () => {
  assert.deepEqual(classifyMessage({ body: '{"bucket":"logs","key":"a"}' }), [{ bucket: "logs", key: "a" }]);
});
