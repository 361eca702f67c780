/**
 * Return KEEP, DROP, a new record or an array of them. An exception rejects the record.
 * @param {{ json(): any }} record
 */
export function transform(record) {
  return { ...record.json(), seen: true };
}
