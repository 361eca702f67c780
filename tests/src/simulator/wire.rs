//! HTTP: tells the services apart, logs each call, and applies latency and faults.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::StreamExt;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use super::{Call, Fault, State, glue, rest, s3, sqs};

/// The shape of the log-normal latency.
const SIGMA: f64 = 0.8;

type Body = UnsyncBoxBody<Bytes, io::Error>;

pub(super) async fn serve(listener: TcpListener, state: Arc<Mutex<State>>) {
    while let Ok((stream, _)) = listener.accept().await {
        stream.set_nodelay(true).unwrap();
        let state = state.clone();
        let service = service_fn(move |request| answer(state.clone(), request));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

/// Counts a call as in flight until its reply is ready or its client has gone.
struct InFlight(Arc<Mutex<State>>, String);

impl Drop for InFlight {
    fn drop(&mut self) {
        if let Ok(mut state) = self.0.lock() {
            state.call_counts.entry(self.1.clone()).or_default().1 -= 1;
        }
    }
}

fn arrive(
    state: &mut State,
    operation: &str,
    resource: String,
    headers: &HeaderMap,
) -> (Duration, Option<Fault>) {
    let counts = state.call_counts.entry(operation.into()).or_default();
    *counts = (counts.0 + 1, counts.1 + 1);
    let (number, alike_in_flight) = (counts.0 - 1, counts.1);
    let all_in_flight = state.call_counts.values().map(|(_, in_flight)| in_flight).sum();
    let normal = (-2.0 * (1.0 - state.random.f64()).ln()).sqrt()
        * (std::f64::consts::TAU * state.random.f64()).cos();
    let latency = state.latency.mul_f64((SIGMA * normal - SIGMA * SIGMA / 2.0).exp());
    // Copied, since the originals would pin the connection's buffer.
    let kept = headers.iter().filter(|(name, _)| {
        matches!(name.as_str(), "range" | "if-match" | "authorization")
            || name.as_str().starts_with("x-amz-")
    });
    let headers =
        kept.map(|(name, value)| (name.clone(), value.as_bytes().try_into().unwrap())).collect();
    let call = Call {
        operation: operation.into(),
        resource,
        headers,
        number,
        alike_in_flight,
        all_in_flight,
        arrived: Instant::now(),
    };
    let mut faults = state.faults.take();
    let fault = faults.as_mut().and_then(|faults| faults(&call, state));
    state.faults = faults;
    state.calls.push(call);
    (latency, fault)
}

/// Timers fire on the first millisecond after their time, which adds half of one on average.
async fn delay(duration: Duration) {
    if !duration.is_zero() {
        tokio::time::sleep(duration.saturating_sub(Duration::from_micros(500))).await;
    }
}

async fn answer(
    state: Arc<Mutex<State>>,
    request: Request<Incoming>,
) -> io::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
    let target = head.headers.get("x-amz-target").and_then(|target| target.to_str().ok());
    let sqs = target
        .and_then(|target| target.strip_prefix("AmazonSQS."))
        .map(|operation| sqs::Request::new(operation, &body));
    let glue = target.and_then(|target| target.strip_prefix("AWSGlue."));
    let s3 = s3::Request::new(&head, body.clone());
    let rest = rest::Request::new(&head, body.clone());
    let (operation, resource) = match (&sqs, &rest) {
        (Some(sqs), _) => (sqs.operation, sqs.queue.clone()),
        (_, Some(rest)) => (rest.operation, rest.table.clone()),
        _ => (glue.unwrap_or(s3.operation()), s3.resource()),
    };
    let (latency, fault) = arrive(&mut state.lock().unwrap(), operation, resource, &head.headers);
    let _in_flight = InFlight(state.clone(), operation.into());
    delay(if let Some(Fault::Delay(extra)) = fault { latency + extra } else { latency }).await;

    if let Some(Fault::LandLate(time)) = fault {
        let (state, operation) = (state.clone(), operation.to_owned());
        tokio::spawn(async move {
            tokio::time::sleep(time).await;
            let state = &mut state.lock().unwrap();
            match rest {
                Some(rest) => rest.answer(state),
                None => glue::answer(&operation, &body, state),
            }
        });
        return Err(io::Error::other("the call lands late"));
    }
    let response = match (&fault, &sqs) {
        (Some(Fault::Error(status, code)), Some(_)) => sqs::error(*status, code),
        (Some(Fault::Error(status, code)), None) if glue.is_some() => glue::error(*status, code),
        (Some(Fault::Error(status, code)), None) if rest.is_some() => rest::error(*status, code),
        (Some(Fault::Error(status, code)), None) => s3::error(*status, code),
        _ if let Some(rest) = &rest => rest.answer(&mut state.lock().unwrap()),
        _ if glue.is_some() => glue::answer(operation, &body, &mut state.lock().unwrap()),
        (_, Some(sqs)) => sqs.answer(&state, &head.headers, fault.as_ref()).await,
        (_, None) => s3.answer(&mut state.lock().unwrap(), fault.as_ref()),
    };
    let (mut head, content) = response.into_parts();
    head.headers.insert("content-length", content.len().into());
    let rate = state.lock().unwrap().bytes_per_second;
    let body = match fault {
        Some(Fault::LoseReply) => return Err(io::Error::other("the reply is lost")),
        Some(Fault::CutBody(length)) if length < content.len() => paced(
            vec![Ok(content.slice(..length)), Err(io::Error::other("the body is cut"))],
            Duration::from_millis(10),
        ),
        Some(Fault::SlowBody(time)) => {
            let pieces = content
                .chunks(content.len().div_ceil(20).max(1))
                .map(|piece| Ok(content.slice_ref(piece)));
            paced(pieces.collect(), time / 20)
        }
        _ if let Some(rate) = rate => throttled(content, rate),
        _ => Full::new(content).map_err(|never| match never {}).boxed_unsync(),
    };
    Ok(Response::from_parts(head, body))
}

fn paced(pieces: Vec<io::Result<Bytes>>, pause: Duration) -> Body {
    let frames = futures::stream::iter(pieces).then(move |piece| async move {
        tokio::time::sleep(pause).await;
        piece.map(Frame::data)
    });
    StreamBody::new(frames).boxed_unsync()
}

fn throttled(content: Bytes, bytes_per_second: f64) -> Body {
    const PIECE_BYTES: usize = 256 << 10;
    let start = tokio::time::Instant::now();
    let frames =
        futures::stream::iter((0..content.len()).step_by(PIECE_BYTES)).then(move |offset| {
            let piece = content.slice(offset..content.len().min(offset + PIECE_BYTES));
            async move {
                tokio::time::sleep_until(
                    start
                        + Duration::from_secs_f64((offset + piece.len()) as f64 / bytes_per_second),
                )
                .await;
                Ok(Frame::data(piece))
            }
        });
    StreamBody::new(frames).boxed_unsync()
}
