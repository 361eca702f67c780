import assert from "node:assert/strict";
import test from "node:test";
import { classifyFailure } from "./plugin.js";

test("a missing object is tried again", () => {
  assert.equal(classifyFailure({ code: "NoSuchKey", attempt: 1 }), "retry");
});
