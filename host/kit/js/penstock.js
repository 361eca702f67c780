// What a plugin sees of penstock. It runs under plain Node.js too.

/** What `transform` returns, unless it returns new records. */
export const KEEP = Symbol("keep");
export const DROP = Symbol("drop");
/** What `classifyMessage` returns if the body is itself the record. */
export const BODY = Symbol("body");

const decoder = new TextDecoder("utf-8", { fatal: true });

/** Set `route` or `key` to label it, or the records that take its place. */
export class Record {
  /** @type {string | undefined} */
  route;
  /** @type {string | Uint8Array | undefined} */
  key;

  /** @param {Uint8Array | string} body */
  constructor(body, source = "-", index = 0n) {
    this.body = typeof body === "string" ? new TextEncoder().encode(body) : body;
    this.source = source;
    this.index = index;
  }

  /** @returns {string} */
  text() {
    return decoder.decode(this.body);
  }

  /** Integers beyond 2^53 lose digits here. @returns {any} */
  json() {
    return JSON.parse(this.text());
  }
}

/** @type {{ write: (level: string, message: string) => void }} */
export const logger = { write: (level, message) => console.error(`${level}: ${message}`) };

/** The levels are error, warn, info and debug. @param {unknown} message */
export function log(message, level = "info") {
  logger.write(level, String(message));
}
