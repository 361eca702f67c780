/**
 * Reads messages such as {"bucket":"logs","key":"a.gz"}. Return objects, BODY, { skip: reason },
 * or nothing for no opinion.
 * @param {{ body: string }} message
 */
export function classifyMessage(message) {
  const { bucket, key } = message.body.startsWith("{") ? JSON.parse(message.body) : {};
  return bucket && key ? [{ bucket, key }] : undefined;
}
