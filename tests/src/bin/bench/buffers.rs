//! Callers that take single messages from the receive buffers, beside direct calls.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use futures::future::join_all;
use penstock::{ReceiveBuffers, ReceiveRequest};
use penstock_tests::servers::config;
use penstock_tests::simulator::Simulator;

use crate::report::Report;

const TIME: Duration = Duration::from_millis(1500);
const MESSAGES: usize = 160_000;

/// Messages a second. Each caller goes round the queues.
fn measure(callers: usize, queues: usize, latency: u64, is_direct: bool) -> f64 {
    let simulator = Simulator::start(1);
    simulator.state().latency = Duration::from_millis(latency);
    let fill = |name: String| {
        simulator.queue(&name, |queue| {
            (0..MESSAGES / queues).for_each(|id| queue.send(&format!("{name} {id}"), None))
        });
        simulator.queue_url(&name)
    };
    let urls: Vec<_> = (0..queues).map(|number| fill(number.to_string())).collect();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let buffers =
            simulator.host().await.build().unwrap().receive_buffers(ReceiveBuffers::MAX_BUFFERS);
        let client = aws_sdk_sqs::Client::new(&config(&simulator.endpoint).await);
        let take = async |url: &String| {
            if is_direct {
                client.receive_message().queue_url(url).send().await.unwrap().messages()[0]
                    .body()
                    .unwrap()
                    .to_owned()
            } else {
                buffers.receive(url, ReceiveRequest::new(1, Duration::ZERO)).await.unwrap()[0]
                    .body()
                    .to_owned()
            }
        };
        join_all(urls.iter().map(&take)).await;
        let start = Instant::now();
        let caller = async |first: usize| {
            let mut bodies = Vec::new();
            for url in urls.iter().cycle().skip(first).take_while(|_| start.elapsed() < TIME) {
                bodies.push(take(url).await);
            }
            bodies
        };
        let bodies = join_all((0..callers).map(&caller)).await.concat();
        let rate = bodies.len() as f64 / start.elapsed().as_secs_f64();
        buffers.close().await;
        assert_eq!(bodies.iter().collect::<HashSet<_>>().len(), bodies.len());
        rate
    })
}

pub fn run(report: &mut Report) {
    report.table("Callers | Queues | 0 ms | 2 ms | 20 ms | 50 ms");
    let rows = [(1, 1), (1, 16), (16, 1), (16, 16)].map(|(callers, queues)| {
        let rates = [0, 2, 20, 50].map(|latency| {
            let subject =
                format!("Messages a second: {callers} callers, {queues} queues, {latency} ms");
            let both =
                || [false, true].map(|is_direct| measure(callers, queues, latency, is_direct));
            report.measure(&subject, ["buffered", "direct"], 1, both)
        });
        let cells = rates.map(|[buffered, direct]| format!("{buffered:.0} / {direct:.0}"));
        report.row(format!("{callers} | {queues} | {}", cells.join(" | ")));
        rates
    });
    let [buffered, direct] = rows[0][2];
    report.at_least("One caller at 20 ms, over direct calls", buffered / direct, 10.0);
}
