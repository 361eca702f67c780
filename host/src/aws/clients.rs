//! Loads AWS settings the standard way, and only when a run first needs them.

use std::sync::Arc;
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::stalled_stream_protection::StalledStreamProtectionConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use tokio::sync::OnceCell;

use super::{ObjectAccess, S3};
use crate::error::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Aws {
    access: ObjectAccess,
    config: OnceCell<SdkConfig>,
    s3: OnceCell<Arc<S3>>,
}

impl Aws {
    pub fn new(access: ObjectAccess) -> Self {
        Self { access, config: OnceCell::new(), s3: OnceCell::new() }
    }

    /// `region` is that of a queue's URL, which the SDK does not look at.
    pub async fn sqs(&self, region: Option<&str>) -> Result<aws_sdk_sqs::Client> {
        let config = self.config().await;
        let region = match region {
            Some(region) => Region::new(region.to_owned()),
            None => required_region(config)?,
        };
        Ok(aws_sdk_sqs::Client::from_conf(
            aws_sdk_sqs::config::Builder::from(config).region(region).build(),
        ))
    }

    pub async fn s3(&self) -> Arc<S3> {
        let load = || async {
            let config = self.config().await;
            Arc::new(S3::new(config, has_custom_endpoint(config), self.access.clone()))
        };
        self.s3.get_or_init(load).await.clone()
    }

    async fn config(&self) -> &SdkConfig {
        let load = || async {
            // Credential providers keep the SDK's retries, since their calls are not in our loop.
            let loaded = aws_config::defaults(BehaviorVersion::v2026_12_14()).load().await;
            (loaded.into_builder())
                .retry_config(RetryConfig::disabled())
                .timeout_config(TimeoutConfig::builder().connect_timeout(CONNECT_TIMEOUT).build())
                .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
                .build()
        };
        self.config.get_or_init(load).await
    }
}

fn required_region(config: &SdkConfig) -> Result<Region> {
    let missing = || {
        Error::Config(
            "no AWS region is set; set `AWS_REGION`, or `region` in your AWS profile".into(),
        )
    };
    config.region().cloned().ok_or_else(missing)
}

/// Asks where the SDK does: the shared setting, then S3's own variable and profile section.
fn has_custom_endpoint(config: &SdkConfig) -> bool {
    let key = aws_types::service_config::ServiceConfigKey::builder()
        .service_id("S3")
        .env("AWS_ENDPOINT_URL")
        .profile("endpoint_url")
        .build();
    let own =
        config.service_config().zip(key.ok()).and_then(|(settings, key)| settings.load_config(key));
    config.endpoint_url().is_some() || own.is_some()
}
