//! Objects under an S3 prefix. A retry writes the same key, so a lost reply makes no duplicate.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{Delivery, Profile, Sink};
use crate::aws::{CallError, S3, S3Path};
use crate::sync::joined;

pub(super) struct Bucket {
    s3: Arc<S3>,
    prefix: S3Path,
}

impl Bucket {
    pub fn new(s3: Arc<S3>, path: &S3Path) -> Self {
        Self { s3, prefix: path.as_folder() }
    }
}

#[async_trait]
impl Sink for Bucket {
    fn profile(&self) -> Profile {
        Profile {
            batch_bytes: 32 << 20,
            linger: Duration::from_secs(10),
            is_ordered: false,
            has_routes: true,
        }
    }

    async fn write(&self, delivery: &Arc<Delivery>) -> Result<(), CallError> {
        let path = self.prefix.with_key(format!(
            "{}{}{}",
            self.prefix.key,
            delivery.folder(),
            delivery.file_name()
        ));
        let delivery = delivery.clone();
        let gather = move || {
            let mut body = Vec::with_capacity(delivery.bytes());
            delivery.write_lines(&mut body).expect("writing to memory can't fail");
            body
        };
        self.s3.put(&path, joined(tokio::task::spawn_blocking(gather).await).into()).await
    }
}
