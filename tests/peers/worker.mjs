// One process of a careful Node.js worker: 16 consumers, parallel fetches, and a sync before each delete.

import { open } from "node:fs/promises";
import { Agent } from "node:http";
import { GetObjectCommand, S3Client } from "@aws-sdk/client-s3";
import { SQSClient } from "@aws-sdk/client-sqs";
import { Consumer } from "sqs-consumer";

const [queueUrl, folder] = process.argv.slice(2);
const requestHandler = { httpAgent: new Agent({ keepAlive: true, maxSockets: 256 }) };
const s3 = new S3Client({ requestHandler, forcePathStyle: true });
const sqs = new SQSClient({ requestHandler, md5: false });

/** @param {{ Body?: string }} message @returns {Promise<Uint8Array>} */
async function fetchObject(message) {
  const { bucket, object } = JSON.parse(message.Body ?? "").Records[0].s3;
  const Key = decodeURIComponent(object.key.replaceAll("+", " "));
  const reply = await s3.send(new GetObjectCommand({ Bucket: bucket.name, Key }));
  return (await reply.Body?.transformToByteArray()) ?? new Uint8Array();
}

for (let number = 0; number < 16; number++) {
  const file = await open(`${folder}/${process.pid}-${number}.ndjson`, "a");
  const consumer = Consumer.create({
    queueUrl,
    sqs,
    batchSize: 10,
    async handleMessageBatch(messages) {
      await file.writev(await Promise.all(messages.map(fetchObject)));
      await file.datasync();
      return messages;
    },
  });
  consumer.on("error", (error) => console.error(error));
  consumer.on("processing_error", (error) => console.error(error));
  consumer.start();
}
