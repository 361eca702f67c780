import assert from "node:assert/strict";
import test from "node:test";
import { drain } from "./plugin.js";

test("it receives while messages come", () => {
  assert.deepEqual(drain("start", { empties: 0, failures: 0 }), { inFlight: 4 });
});
