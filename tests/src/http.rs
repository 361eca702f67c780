//! A local HTTP server whose answers a test chooses.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::TokioIo;

#[derive(Clone)]
pub struct Received {
    /// The path and the query.
    pub target: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub arrived: Instant,
    pub status: u16,
}

impl Received {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The body, decompressed if it is gzip.
    pub fn content(&self) -> Vec<u8> {
        if self.header("content-encoding") != Some("gzip") {
            return self.body.to_vec();
        }
        let mut content = Vec::new();
        io::copy(&mut flate2::read::GzDecoder::new(&*self.body), &mut content).unwrap();
        content
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, &'static str)>,
    pub body: Bytes,
    /// How long the server waits before it replies.
    pub stall: Duration,
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Bytes>) -> Self {
        Self { status, headers: Vec::new(), body: body.into(), stall: Duration::ZERO }
    }
}

/// A status, and how long to stall before it.
pub type Answer = (u16, Duration);

pub struct HttpServer {
    pub url: String,
    received: Arc<Mutex<Vec<Received>>>,
    _runtime: tokio::runtime::Runtime,
}

impl HttpServer {
    /// It answers each body at once, with the status that `status` gives.
    pub fn answering(status: impl Fn(&str) -> u16 + Send + Sync + 'static) -> Self {
        Self::start("".into(), move |_, body| {
            (status(&String::from_utf8_lossy(body)), Duration::ZERO)
        })
    }

    /// `answer` gets each request's number and body. Each reply has `content`. A 429 asks for a
    /// second's wait, and a 529 for 100.
    pub fn start(
        content: Bytes,
        answer: impl Fn(usize, &[u8]) -> Answer + Send + Sync + 'static,
    ) -> Self {
        Self::serving(move |number, request| {
            let (status, stall) = answer(number, &request.body);
            let wait = match status {
                429 => "1",
                529 => "100",
                _ => "0",
            };
            Reply { status, headers: vec![("retry-after", wait)], body: content.clone(), stall }
        })
    }

    /// `answer` gets each request with its number.
    pub fn serving(answer: impl Fn(usize, &Received) -> Reply + Send + Sync + 'static) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (url, received) = (
            format!("http://{}", listener.local_addr().unwrap()),
            Arc::<Mutex<Vec<Received>>>::default(),
        );
        let (log, answer) = (received.clone(), Arc::new(answer));
        let serve = move |request: Request<Incoming>| {
            let (log, answer) = (log.clone(), answer.clone());
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
                let (target, arrived) = (head.uri.to_string(), Instant::now());
                let request = Received { target, headers: head.headers, body, arrived, status: 0 };
                let reply = {
                    let mut log = log.lock().unwrap();
                    let reply = answer(log.len(), &request);
                    log.push(Received { status: reply.status, ..request });
                    reply
                };
                tokio::time::sleep(reply.stall).await;
                let response = Response::builder().status(reply.status);
                let response = (reply.headers.into_iter())
                    .fold(response, |response, (name, value)| response.header(name, value));
                response.body(Full::new(reply.body)).map_err(io::Error::other)
            }
        };
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let service = hyper::service::service_fn(serve.clone());
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(TokioIo::new(stream), service),
                );
            }
        });
        Self { url, received, _runtime: runtime }
    }

    /// The lines of the requests that got a 200, in the order of their arrival.
    pub fn accepted(&self) -> Vec<String> {
        let accepted = self.requests().into_iter().filter(|request| request.status == 200);
        accepted.flat_map(|request| crate::data::lines_of(&request.body)).collect()
    }

    pub fn requests(&self) -> Vec<Received> {
        self.received.lock().unwrap().clone()
    }
}

pub fn get(port: u16, path: &str) -> Option<(u16, String)> {
    request(port, "GET", path, "")
}

/// The status and the body, or `None` if nothing listens.
pub fn request(port: u16, method: &str, path: &str, json: &str) -> Option<(u16, String)> {
    exchange(port, &format!("{method} {path}"), "content-type: application/json", json.as_bytes())
}

/// `target` is the method and the path, and `header` one line.
pub fn exchange(port: u16, target: &str, header: &str, body: &[u8]) -> Option<(u16, String)> {
    let mut stream = std::net::TcpStream::connect(("127.0.0.1", port)).ok()?;
    let head = format!("{target} HTTP/1.0\r\n{header}\r\ncontent-length: {}\r\n\r\n", body.len());
    // A server may answer and close before it has read all of the body.
    let (mut reply, _) =
        (Vec::new(), io::Write::write_all(&mut stream, &[head.as_bytes(), body].concat()));
    _ = io::Read::read_to_end(&mut stream, &mut reply);
    let reply = String::from_utf8(reply).ok()?;
    Some((reply.split(' ').nth(1)?.parse().ok()?, reply.split_once("\r\n\r\n")?.1.into()))
}
