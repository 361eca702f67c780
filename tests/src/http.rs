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
    pub headers: HeaderMap,
    pub body: Bytes,
    pub arrived: Instant,
    pub status: u16,
}

/// A status, and how long to stall before it.
pub type Answer = (u16, Duration);

pub struct HttpServer {
    pub url: String,
    pub received: Arc<Mutex<Vec<Received>>>,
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
            let (log, answer, content) = (log.clone(), answer.clone(), content.clone());
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
                let (status, stall) = {
                    let mut log = log.lock().unwrap();
                    let (status, stall) = answer(log.len(), &body);
                    log.push(Received {
                        headers: head.headers,
                        body,
                        arrived: Instant::now(),
                        status,
                    });
                    (status, stall)
                };
                tokio::time::sleep(stall).await;
                let wait = match status {
                    429 => "1",
                    529 => "100",
                    _ => "0",
                };
                Response::builder()
                    .status(status)
                    .header("retry-after", wait)
                    .body(Full::new(content))
                    .map_err(io::Error::other)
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

/// The status and the body, or `None` if nothing listens.
pub fn get(port: u16, path: &str) -> Option<(u16, String)> {
    let mut stream = std::net::TcpStream::connect(("127.0.0.1", port)).ok()?;
    io::Write::write_all(&mut stream, format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
    let reply = io::read_to_string(stream).ok()?;
    Some((reply.split(' ').nth(1)?.parse().ok()?, reply.split_once("\r\n\r\n")?.1.into()))
}
