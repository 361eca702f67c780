//! Kafka, with acknowledgements from all replicas. rskafka finds leaders and follows them itself.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZero;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use lru::LruCache;
use rskafka::BackoffConfig;
use rskafka::client::error::Error as KafkaError;
use rskafka::client::partition::{self, PartitionClient, UnknownTopicHandling};
use rskafka::client::{Client, ClientBuilder, Credentials, SaslConfig};
use rskafka::record::Record;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::sync::OnceCell;

use super::contract::{Blame, Profile, Sink, Written, screen_each};
use super::delivery::Delivery;
use super::lines::Compression;
use super::options::{KafkaOptions, Mechanism, SinkOptions};
use crate::aws::{Call, CallError};
use crate::batch::PartitionKey;
use crate::error::{Error, Result, printable, with_causes};
use crate::record::Batch;
use crate::sync::lock;

/// Kafka's own producer looks for new partitions as often.
const METADATA_AGE: Duration = Duration::from_secs(300);
/// Each has a connection of its own.
const MAX_CLIENTS: NonZero<usize> = NonZero::new(256).unwrap();

pub(super) struct Cluster {
    brokers: Vec<String>,
    topic: String,
    options: KafkaOptions,
    tls: Option<Arc<rustls::ClientConfig>>,
    compression: partition::Compression,
    timeout: Duration,
    client: OnceCell<Client>,
    partition_counts: Mutex<(HashMap<String, u32>, Instant)>,
    clients: Mutex<LruCache<PartitionKey, Arc<PartitionClient>>>,
}

pub(super) fn is_topic(name: &str) -> bool {
    (1..250).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

fn tls(options: &KafkaOptions) -> Result<Arc<rustls::ClientConfig>> {
    let wrong = |why: String| {
        Error::Config(format!("TLS for Kafka can't be set up: {why}; check `--kafka-ca`"))
    };
    let certificates = match &options.ca {
        Some(path) => CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect)
            .map_err(|error| wrong(error.to_string()))?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = rustls::RootCertStore::empty();
    if roots.add_parsable_certificates(certificates).0 == 0 {
        return Err(wrong("there is no certificate to trust".into()));
    }
    let builder = rustls::ClientConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ));
    let builder =
        builder.with_safe_default_protocol_versions().map_err(|error| wrong(error.to_string()))?;
    Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()))
}

impl Cluster {
    pub fn new(brokers: &[String], topic: &str, options: &SinkOptions) -> Result<Self> {
        Ok(Self {
            brokers: brokers.into(),
            topic: topic.into(),
            options: options.kafka.clone(),
            tls: (options.kafka.uses_tls || options.kafka.ca.is_some())
                .then(|| tls(&options.kafka))
                .transpose()?,
            compression: match options.compression.unwrap_or_default() {
                Compression::None => partition::Compression::NoCompression,
                Compression::Gzip => partition::Compression::Gzip,
                Compression::Zstd => partition::Compression::Zstd,
                Compression::Snappy => partition::Compression::Snappy,
                Compression::Lz4 => partition::Compression::Lz4,
            },
            timeout: options.request_timeout,
            client: OnceCell::new(),
            partition_counts: Mutex::new((HashMap::new(), Instant::now())),
            clients: Mutex::new(LruCache::new(MAX_CLIENTS)),
        })
    }

    fn topic<'a>(&'a self, route: &'a str) -> &'a str {
        if route.is_empty() { &self.topic } else { route }
    }

    fn call(&self, operation: &'static str, route: &str) -> Call {
        let resource = format!("kafka://{}/{}", self.brokers.join(","), self.topic(route)).into();
        Call { service: "kafka", operation, resource, action: "" }
    }

    /// The client retries without end under a quota, so each of its calls gets our timeout.
    async fn bounded<T>(
        &self,
        call: &Call,
        work: impl Future<Output = Result<T, KafkaError>>,
    ) -> Result<T, CallError> {
        let result = tokio::time::timeout(self.timeout, work).await;
        let error = match result.map_err(|_| call.transport_error("timeout", "no reply in time"))? {
            Ok(reply) => return Ok(reply),
            Err(KafkaError::ServerError { protocol_error, .. }) => {
                return Err(call.coded_error(&format!("{protocol_error:?}"), ""));
            }
            Err(error) => error,
        };
        // The client's errors don't always expose their causes as types.
        let (text, details) = (with_causes(&error), format!("{error:?}"));
        let code = ["UnknownTopicOrPartition", "SaslFailed"]
            .into_iter()
            .find(|code| details.contains(code));
        Err(match code {
            Some(code) => call.coded_error(code, text),
            None => {
                call.transport_error(if self.client.initialized() { "io" } else { "connect" }, text)
            }
        })
    }

    async fn client(&self) -> Result<&Client, KafkaError> {
        let connect = || {
            // Short, since longer waits are the policy's to decide.
            let backoff = BackoffConfig {
                deadline: Some(Duration::from_secs(1)),
                ..BackoffConfig::default()
            };
            let mut builder = ClientBuilder::new(self.brokers.clone())
                .client_id("penstock")
                .backoff_config(backoff);
            if let Some(tls) = &self.tls {
                builder = builder.tls_config(tls.clone());
            }
            if let Some(sasl) = &self.options.sasl {
                let credentials = Credentials::new(sasl.user.clone(), sasl.password.0.clone());
                builder = builder.sasl_config(match sasl.mechanism {
                    Mechanism::Plain => SaslConfig::Plain(credentials),
                    Mechanism::ScramSha256 => SaslConfig::ScramSha256(credentials),
                    Mechanism::ScramSha512 => SaslConfig::ScramSha512(credentials),
                });
            }
            builder.build()
        };
        self.client.get_or_try_init(connect).await
    }

    async fn partition_client(
        &self,
        key: &PartitionKey,
    ) -> Result<Arc<PartitionClient>, KafkaError> {
        if let Some(client) = lock(&self.clients).get(key) {
            return Ok(client.clone());
        }
        let (topic, partition) = (self.topic(&key.route), key.partition as i32);
        let client = Arc::new(
            self.client()
                .await?
                .partition_client(topic, partition, UnknownTopicHandling::Error)
                .await?,
        );
        lock(&self.clients).put(key.clone(), client.clone());
        Ok(client)
    }

    async fn produce(&self, delivery: &Delivery) -> Result<(), CallError> {
        let timestamp = chrono::Utc::now();
        let records = delivery.records().map(|(piece, position)| Record {
            key: piece.batch.keys.get(position).map(Vec::from),
            value: Some(piece.batch.records.get(position).into()),
            headers: BTreeMap::from([
                ("penstock-origin".into(), piece.provenance.origin.source.clone().into_bytes()),
                ("penstock-index".into(), piece.batch.indexes[position].to_string().into_bytes()),
            ]),
            timestamp,
        });
        let records = records.collect();
        let produce = async {
            self.partition_client(&delivery.key).await?.produce(records, self.compression).await
        };
        let result = self.bounded(&self.call("Produce", &delivery.key.route), produce).await;
        // A new client asks anew who leads, and shares no connection with a call that timed out.
        result.map(drop).inspect_err(|_| drop(lock(&self.clients).pop(&delivery.key)))
    }
}

#[async_trait]
impl Sink for Cluster {
    fn profile(&self) -> Profile {
        Profile {
            // With their headers, small records must still fit a broker's default of 1 MiB.
            batch_bytes: 512 << 10,
            batch_records: 2000,
            linger: Duration::from_millis(5),
            writes_in_flight: 1,
            has_routes: true,
            is_pooled: true,
            screens: true,
        }
    }

    fn screen(&self, batch: &mut Batch, _: &str) -> Vec<(usize, String)> {
        let allows = |topic: &str| {
            is_topic(topic)
                && self.options.allow_topics.as_ref().is_some_and(|allowed| allowed.is_match(topic))
        };
        let faults = screen_each(batch, |position, _| {
            let topic = String::from_utf8_lossy(batch.routes.get(position)?);
            (self.topic(&topic) != self.topic && !allows(&topic)).then(|| {
                printable(&format!("its route `{topic}` is no topic that `--allow-topics` admits"))
            })
        });
        // One topic must be one route, or two batches of a partition could be in flight.
        let routes = std::mem::take(&mut batch.routes);
        for position in (0..batch.len()).filter(|_| !routes.picks.is_empty()) {
            batch.routes.push(
                position,
                routes
                    .get(position)
                    .filter(|route| !route.is_empty() && *route != self.topic.as_bytes()),
            );
        }
        faults
    }

    fn known_partitions(&self, route: &str) -> Option<u32> {
        let (counts, listed_at) = &*lock(&self.partition_counts);
        counts.get(self.topic(route)).copied().filter(|_| listed_at.elapsed() < METADATA_AGE)
    }

    async fn partitions(&self, route: &str) -> Result<u32, CallError> {
        let call = self.call("Metadata", route);
        let list = async {
            // Asking for it by name makes the topic, where the cluster allows that.
            self.partition_client(&PartitionKey { route: route.into(), partition: 0 }).await?;
            self.client().await?.list_topics().await
        };
        let counts = self
            .bounded(&call, list)
            .await?
            .into_iter()
            .map(|topic| (topic.name, topic.partitions.len() as u32));
        *lock(&self.partition_counts) =
            (counts.filter(|(_, count)| *count > 0).collect(), Instant::now());
        self.known_partitions(route).ok_or_else(|| call.coded_error("UnknownTopicOrPartition", ""))
    }

    async fn write(&self, delivery: &Arc<Delivery>) -> Result<Written, CallError> {
        self.produce(delivery).await.map(|()| Written::default())
    }

    fn blame(&self, error: &CallError) -> Option<Blame> {
        match error.code.as_deref()? {
            "MessageTooLarge" | "RecordListTooLarge" => Some(Blame::Size),
            "InvalidRecord" => Some(Blame::Content),
            // To a write, a broker that is starting says the same of a topic that exists.
            "UnknownTopicOrPartition" if error.call.operation == "Metadata" => Some(Blame::Route),
            "InvalidTopicException" | "TopicAuthorizationFailed" => Some(Blame::Route),
            _ => None,
        }
    }
}
