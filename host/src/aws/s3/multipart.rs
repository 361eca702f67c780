//! The calls of a multipart upload. Each makes one attempt, and the caller retries.

use aws_sdk_s3::Client;
use aws_sdk_s3::config::RequestChecksumCalculation;
use aws_sdk_s3::types::{ChecksumAlgorithm, CompletedMultipartUpload, CompletedPart, RequestPayer};
use bytes::Bytes;

use super::{ObjectAccess, RequestKind, S3, S3Path, TIMEOUT, WriteOptions, upload_timeout};
use crate::aws::CallError;

pub(crate) struct Upload<'a> {
    s3: &'a S3,
    path: &'a S3Path,
    pub id: String,
    parts: Vec<CompletedPart>,
    /// The checksum that the upload has declared. Each part must then have it too.
    checksum: Option<ChecksumAlgorithm>,
    access: ObjectAccess,
}

impl S3 {
    pub async fn begin_upload<'a>(
        &'a self,
        path: &'a S3Path,
        options: &WriteOptions,
    ) -> Result<Upload<'a>, CallError> {
        let call = path.call("CreateMultipartUpload", "s3:PutObject");
        // By default the SDK adds a CRC-32 to each part, so the upload must declare it.
        let calculation = self.clients.home.config().request_checksum_calculation();
        let checksum = (calculation != Some(&RequestChecksumCalculation::WhenRequired))
            .then_some(ChecksumAlgorithm::Crc32);
        let send = |client: Client| {
            let request = new_object!(client.create_multipart_upload(), path, self.access, options);
            call.send(TIMEOUT, request.set_checksum_algorithm(checksum.clone()).send())
        };
        let id = self.in_region(path, RequestKind::Write, send).await?.upload_id;
        let id =
            id.ok_or_else(|| call.transport_error("response", "the reply has no upload id"))?;
        let mut access = self.access.clone();
        access.customer_key.take_if(|_| options.encryption.is_some());
        Ok(Upload { s3: self, path, id, parts: Vec::new(), checksum, access })
    }

    pub async fn abort_upload(&self, path: &S3Path, id: &str) -> Result<(), CallError> {
        let call = path.call("AbortMultipartUpload", "s3:AbortMultipartUpload");
        let send = |client: Client| {
            let request = in_bucket!(client.abort_multipart_upload(), path, self.access);
            call.send(TIMEOUT, request.key(&path.key).upload_id(id).send())
        };
        match self.in_region(path, RequestKind::Write, send).await {
            Err(error) if error.status != Some(404) => Err(error),
            _ => Ok(()),
        }
    }
}

impl Upload<'_> {
    pub async fn add(&mut self, body: Bytes) -> Result<(), CallError> {
        let (call, number) =
            (self.path.call("UploadPart", "s3:PutObject"), self.parts.len() as i32 + 1);
        let send = |client: Client| {
            let request =
                on_object!(client.upload_part(), self.path, self.access).upload_id(&self.id);
            call.send(
                upload_timeout(&body),
                request
                    .set_checksum_algorithm(self.checksum.clone())
                    .part_number(number)
                    .body(body.clone().into())
                    .send(),
            )
        };
        let reply = self.s3.in_region(self.path, RequestKind::Write, send).await?;
        let part = CompletedPart::builder().part_number(number).set_e_tag(reply.e_tag);
        self.parts.push(part.set_checksum_crc32(reply.checksum_crc32).build());
        Ok(())
    }

    pub async fn complete(&self) -> Result<(), CallError> {
        let call = self.path.call("CompleteMultipartUpload", "s3:PutObject");
        let send = |client: Client| {
            let parts =
                CompletedMultipartUpload::builder().set_parts(Some(self.parts.clone())).build();
            let request = on_object!(client.complete_multipart_upload(), self.path, self.access);
            call.send(4 * TIMEOUT, request.upload_id(&self.id).multipart_upload(parts).send())
        };
        self.s3.in_region(self.path, RequestKind::Write, send).await.map(drop)
    }
}
