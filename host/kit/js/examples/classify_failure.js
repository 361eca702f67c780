/**
 * Return retry, throttled, backpressure, reject, fatal, or nothing for no opinion.
 * @param {{ code?: string, attempt: number }} failure
 */
export function classifyFailure(failure) {
  return failure.code === "NoSuchKey" && failure.attempt < 5 ? "retry" : undefined;
}
