import assert from "node:assert/strict";
import test from "node:test";
import { Record } from "./penstock.js";
import { transform } from "./plugin.js";

test("it marks objects", () => {
  assert.deepEqual(transform(new Record('{"id":1}')), { id: 1, seen: true });
});
