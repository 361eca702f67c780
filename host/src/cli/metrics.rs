//! Serves Prometheus metrics, health and readiness. The names and routes may never change.

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::error::{Error, Result};
use crate::runtime::{Fleet, Status, Tenant};
use crate::stats::{Health, OutputStats, Stats, counters_of};

const MAX_CONNECTIONS: usize = 32;
const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) async fn listen(address: Option<&str>) -> Result<Option<TcpListener>> {
    let Some(address) = address else { return Ok(None) };
    let listener = TcpListener::bind(address).await;
    let listener = listener.map_err(|error| {
        Error::Config(format!(
            "`--metrics {address}` can't be served: {error}; give a free HOST:PORT"
        ))
    })?;
    listener
        .local_addr()
        .iter()
        .for_each(|address| tracing::info!("metrics are at http://{address}/metrics"));
    Ok(Some(listener))
}

pub(super) async fn serve(listener: TcpListener, fleet: Arc<Fleet>) {
    let turns = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(turn) = turns.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let fleet = fleet.clone();
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(answer(&request, &fleet)))
        });
        tokio::spawn(async move {
            let connection = http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), service);
            drop((tokio::time::timeout(TIMEOUT, connection).await, turn));
        });
    }
}

fn is_up(tenant: &Tenant) -> bool {
    matches!(*tenant.status.borrow(), Status::Running) && !tenant.store.context.halt.is_stopped()
}

fn answer<B>(request: &Request<B>, fleet: &Fleet) -> Response<Full<Bytes>> {
    let (tenants, mut kind) = (fleet.tenants(), "text/plain; charset=utf-8");
    let (status, body) = match request.uri().path() {
        "/health" | "/healthz" => (200, "ok\n".into()),
        // One tenant's failure must not take the others out of service.
        "/ready" | "/readyz" if tenants.iter().any(|tenant| is_up(tenant)) => {
            (200, "ready\n".into())
        }
        "/ready" | "/readyz" => (503, "no pipeline is running\n".into()),
        "/metrics" => {
            let (mut registry, mut text) = (Registry::with_prefix("penstock"), String::new());
            registry.register_collector(Box::new(Snapshot(tenants)));
            kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
            (
                prometheus_client::encoding::text::encode(&mut text, &registry)
                    .map_or(500, |()| 200),
                text,
            )
        }
        _ => (404, "try /metrics, /health or /ready\n".into()),
    };
    Response::builder()
        .status(status)
        .header("content-type", kind)
        .body(body.into())
        .unwrap_or_default()
}

struct Snapshot(Vec<Arc<Tenant>>);

impl fmt::Debug for Snapshot {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("pipelines")
    }
}

/// The encoder writes label values as they are.
fn escaped(value: &str) -> String {
    value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}

fn label(tenant: &Tenant) -> (&'static str, String) {
    ("pipeline", escaped(&tenant.config.name))
}

impl Snapshot {
    fn encode_outputs(&self, encoder: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let outputs: Vec<_> =
            self.0.iter().map(|tenant| tenant.stats().output_counters()).collect();
        for name in counters_of(&OutputStats::default()).keys() {
            let metric = format!("output_{name}");
            let mut family =
                encoder.encode_descriptor(&metric, "Of one output", None, MetricType::Counter)?;
            for (tenant, outputs) in self.0.iter().zip(&outputs) {
                for (output, counters) in outputs {
                    let labels = [label(tenant), ("output", escaped(output))];
                    ConstCounter::new(counters[name]).encode(family.encode_family(&labels)?)?;
                }
            }
        }
        Ok(())
    }

    fn encode_dropped_fields(&self, encoder: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let help = "Values that were left out, by their field";
        let mut family =
            encoder.encode_descriptor("dropped_field", help, None, MetricType::Counter)?;
        for tenant in &self.0 {
            for (name, count) in tenant.stats().dropped_fields() {
                let labels = [label(tenant), ("field", escaped(&name))];
                ConstCounter::new(count).encode(family.encode_family(&labels)?)?;
            }
        }
        Ok(())
    }

    fn encode_health(&self, encoder: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let of_tenant = |tenant: &Arc<Tenant>| {
            let (pipeline, outputs) = (label(tenant), tenant.stats().output_health().into_iter());
            outputs
                .map(move |(name, health)| (pipeline.clone(), ("output", escaped(&name)), health))
        };
        let outputs: Vec<_> = self.0.iter().flat_map(of_tenant).collect();
        let help = "1 for the state that the output is in";
        let mut family =
            encoder.encode_descriptor("output_state", help, None, MetricType::Gauge)?;
        for (pipeline, output, health) in &outputs {
            for state in Health::STATES {
                let labels = [pipeline.clone(), output.clone(), ("state", state.into())];
                ConstGauge::new(i64::from(state == health.state()))
                    .encode(family.encode_family(&labels)?)?;
            }
        }
        let (name, help) = (
            "output_last_error_timestamp_seconds",
            "When a call of the output last failed, and why",
        );
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for (pipeline, output, health) in outputs {
            if let Some((time, error)) = health.last_error {
                let seconds = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64;
                let labels = [pipeline, output, ("error", escaped(&error))];
                ConstGauge::new(seconds).encode(family.encode_family(&labels)?)?;
            }
        }
        Ok(())
    }
}

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let counters: Vec<_> = self.0.iter().map(|tenant| tenant.stats().counters()).collect();
        for name in Stats::default().counters().keys().filter(|name| *name != "retries") {
            let mut family =
                encoder.encode_descriptor(name, "As in the summary", None, MetricType::Counter)?;
            for (tenant, counters) in self.0.iter().zip(&counters) {
                ConstCounter::new(counters[name])
                    .encode(family.encode_family(&[label(tenant)])?)?;
            }
        }
        let mut family = encoder.encode_descriptor(
            "retries",
            "Calls that were tried again",
            None,
            MetricType::Counter,
        )?;
        for tenant in &self.0 {
            for (class, count) in ["retry", "throttled", "backpressure"]
                .into_iter()
                .zip(&tenant.stats().retries_by_class)
            {
                ConstCounter::new(count.get())
                    .encode(family.encode_family(&[label(tenant), ("class", class.into())])?)?;
            }
        }
        self.encode_outputs(&mut encoder)?;
        self.encode_dropped_fields(&mut encoder)?;
        self.encode_health(&mut encoder)?;
        let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks() as i64;
        ConstGauge::new(tasks).encode(encoder.encode_descriptor(
            "tasks",
            "Tasks in the whole process",
            None,
            MetricType::Gauge,
        )?)?;
        type Reading = fn(&Tenant) -> f64;
        let others: [(&str, &str, MetricType, Reading); 8] = [
            (
                "oldest_held_seconds",
                "Age of the oldest message or object that is not done",
                MetricType::Gauge,
                |tenant| tenant.stats().stalls.oldest().as_secs_f64(),
            ),
            ("plugin_seconds", "Time in plugins", MetricType::Counter, |tenant| {
                tenant.stats().plugin_micros.get() as f64 / 1e6
            }),
            (
                "pool_wait_seconds",
                "Time waited for slots and memory",
                MetricType::Counter,
                |tenant| tenant.stats().pool_wait_micros.get() as f64 / 1e6,
            ),
            ("restarts", "Starts after a failure", MetricType::Counter, |tenant| {
                tenant.stats().restarts.get() as f64
            }),
            ("up", "1 while the pipeline runs", MetricType::Gauge, |tenant| {
                u8::from(is_up(tenant)).into()
            }),
            (
                "backlog_messages",
                "Messages waiting, as SQS last said",
                MetricType::Gauge,
                |tenant| tenant.stats().backlog.get() as f64,
            ),
            (
                "lag_seconds",
                "Age of the oldest message of the last receive",
                MetricType::Gauge,
                |tenant| tenant.stats().lag_millis.get() as f64 / 1e3,
            ),
            ("held_messages", "Messages on their way to a commit", MetricType::Gauge, |tenant| {
                tenant.stats().held.get() as f64
            }),
        ];
        for (name, help, kind, read) in others {
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for tenant in &self.0 {
                let labels = [label(tenant)];
                match kind {
                    MetricType::Counter => {
                        ConstCounter::new(read(tenant)).encode(family.encode_family(&labels)?)?
                    }
                    _ => ConstGauge::new(read(tenant)).encode(family.encode_family(&labels)?)?,
                }
            }
        }
        Ok(())
    }
}
