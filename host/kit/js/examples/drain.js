/**
 * Keeps four receives in flight, and leaves the ending and failures to the standard policy.
 * Return { inFlight, waitSeconds }, { pause: milliseconds }, { end: reason }, or nothing.
 * @param {string} _event
 * @param {{ empties: number, failures: number }} snapshot
 */
export function drain(_event, snapshot) {
  return snapshot.empties + snapshot.failures === 0 ? { inFlight: 4 } : undefined;
}
