//! Receive buffers, through the library.

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures::future::join_all;
use futures::{StreamExt, stream};
use penstock::{BufferError, ReceiveBuffers, ReceiveRequest};
use penstock_tests::simulator::{Fault, Queue, Simulator};

use crate::block_on;

const SECOND: Duration = Duration::from_secs(1);

fn one() -> ReceiveRequest {
    ReceiveRequest::new(1, Duration::ZERO)
}

async fn buffers(simulator: &Simulator, max: usize) -> ReceiveBuffers {
    simulator.host().await.build().unwrap().receive_buffers(max)
}

/// Leases are long, so that a stranded message stays in flight.
fn fill(simulator: &Simulator, queues: usize, messages: usize) -> Vec<String> {
    let fill = |queue: &mut Queue| {
        queue.visibility = 3600 * SECOND;
        (0..messages).for_each(|id| queue.send(&id.to_string(), None));
    };
    (0..queues)
        .map(|number| number.to_string())
        .inspect(|name| simulator.queue(name, fill))
        .map(|name| simulator.queue_url(&name))
        .collect()
}

fn in_flight(simulator: &Simulator) -> usize {
    simulator.state().queues.values_mut().map(|queue| queue.counts().1).sum()
}

#[test]
fn twenty_thousand_queues_pass_a_cap_of_ten_thousand_and_none_is_stranded() {
    let simulator = Simulator::start(7);
    let urls = fill(&simulator, 20_000, 3);
    block_on(async {
        let buffers = buffers(&simulator, ReceiveBuffers::MAX_BUFFERS).await;
        // A second request makes some of them prefetch, and so hold messages when they are evicted.
        let visits = stream::iter(urls.iter().enumerate()).map(async |(number, url)| {
            let requests = if number % 20 == 0 { 2 } else { 1 };
            stream::iter(0..requests)
                .then(|_| buffers.receive(url, one()))
                .map(|reply| reply.unwrap().len())
                .fold(0, async |sum, count| sum + count)
                .await
        });
        let handed_out = visits.buffer_unordered(64).fold(0, async |sum, count| sum + count).await;
        assert!(
            in_flight(&simulator) > handed_out && simulator.queue("0", Queue::counts) == (1, 2)
        );
        buffers.close().await;
        assert_eq!((handed_out, in_flight(&simulator)), (21_000, 21_000));
        drop(buffers);
        while tokio::runtime::Handle::current().metrics().num_alive_tasks() > 0 {
            tokio::time::sleep(SECOND / 100).await;
        }
    });
}

#[test]
fn under_races_with_cancels_evictions_and_the_close_each_message_is_handed_out_or_back() {
    for seed in 0..10 {
        let simulator = Simulator::start(seed);
        simulator.state().latency = Duration::from_millis(3);
        let (urls, taken) = (fill(&simulator, 6, 500), Mutex::new(Vec::new()));
        block_on(async {
            let buffers = buffers(&simulator, 3).await;
            let caller = async |number| {
                let mut random = fastrand::Rng::with_seed(seed * 100 + number);
                loop {
                    let (url, request) =
                        (&urls[random.usize(..6)], ReceiveRequest::new(random.usize(1..4), SECOND));
                    let request = if random.u8(..8) == 0 {
                        request.visibility(600 * SECOND)
                    } else {
                        request
                    };
                    match tokio::time::timeout(
                        Duration::from_millis(random.u64(1..80)),
                        buffers.receive(url, request),
                    )
                    .await
                    {
                        Ok(Ok(messages)) => taken
                            .lock()
                            .unwrap()
                            .extend(messages.iter().map(|message| (url, message.id().to_owned()))),
                        Ok(Err(BufferError::Closed)) => return,
                        Ok(Err(BufferError::Full(3))) | Err(_) => {}
                        Ok(Err(other)) => panic!("{other}"),
                    }
                }
            };
            let close = async {
                while taken.lock().unwrap().len() < 40 + seed as usize * 7 {
                    tokio::time::sleep(SECOND / 1000).await;
                }
                buffers.close().await;
                in_flight(&simulator)
            };
            let (_, held) = futures::join!(join_all((0..6).map(&caller)), close);
            let taken = taken.lock().unwrap();
            assert_eq!(
                (held, taken.iter().collect::<HashSet<_>>().len()),
                (taken.len(), taken.len()),
                "{seed}"
            );
        });
    }
}

#[test]
fn first_requests_share_one_load_and_a_failed_one_takes_no_slot() {
    let simulator = Simulator::start(7);
    let urls = fill(&simulator, 2, 20);
    block_on(async {
        let buffers = buffers(&simulator, 1).await;
        let missing = buffers.receive(&simulator.queue_url("later"), one()).await.unwrap_err();
        assert!(
            matches!(&missing, BufferError::Service { code: Some(code), .. } if code.contains("NonExistentQueue"))
        );
        assert!(
            join_all((0..20).map(|_| buffers.receive(&urls[0], one())))
                .await
                .iter()
                .all(|reply| reply.as_ref().unwrap().len() == 1)
        );
        assert_eq!(simulator.calls("GetQueueAttributes").len(), 2);
        let (waiting, other) = futures::join!(
            buffers.receive(&urls[0], ReceiveRequest::new(1, SECOND)),
            buffers.receive(&urls[1], one())
        );
        assert!(waiting.unwrap().is_empty() && matches!(other, Err(BufferError::Full(1))));
        simulator.queue("later", |queue| queue.send("here", None));
        assert_eq!(
            buffers.receive(&simulator.queue_url("later"), one()).await.unwrap()[0].body(),
            "here"
        );
    });
}

#[test]
fn prefetch_follows_demand_and_no_message_comes_near_the_end_of_its_lease() {
    let simulator = Simulator::start(7);
    let url = &fill(&simulator, 1, 100)[0];
    simulator.queue("0", |queue| queue.visibility = 4 * SECOND);
    block_on(async {
        let buffers = buffers(&simulator, 1).await;
        buffers.receive(url, one()).await.unwrap();
        assert_eq!(in_flight(&simulator), 1);
        for _ in 0..4 {
            buffers.receive(url, one()).await.unwrap();
        }
        assert!(in_flight(&simulator) > 5);
        tokio::time::sleep(3 * SECOND).await;
        assert!(in_flight(&simulator) <= 5);
        assert!(
            buffers.receive(url, one()).await.unwrap()[0].lease_end() > Instant::now() + 2 * SECOND
        );
    });
}

#[test]
fn separate_callers_share_batches_and_failed_entries_are_retried() {
    let simulator = Simulator::start(7);
    let url = &simulator.queue_url("events");
    block_on(async {
        let buffers = buffers(&simulator, 1).await;
        assert!(
            join_all((0..30).map(|id| buffers.send(url, id.to_string())))
                .await
                .iter()
                .all(Result::is_ok)
        );
        assert!(simulator.calls("SendMessageBatch").len() <= 4);
        let replies =
            join_all((0..3).map(|_| buffers.receive(url, ReceiveRequest::new(10, SECOND)))).await;
        let messages: Vec<_> = replies.into_iter().flat_map(Result::unwrap).collect();
        simulator.set_faults(|call, _| {
            (call.number == 0).then_some(Fault::FailEntries {
                chance: 0.5,
                code: "InternalError",
                sender_fault: false,
            })
        });
        assert!(
            join_all(messages[..20].iter().map(|message| buffers.delete(message)))
                .await
                .iter()
                .all(Result::is_ok)
        );
        assert!(
            join_all(
                messages[20..]
                    .iter()
                    .map(|message| buffers.change_visibility(message, Duration::ZERO))
            )
            .await
            .iter()
            .all(Result::is_ok)
        );
        assert!(simulator.left() == (10, 0) && simulator.calls("DeleteMessageBatch").len() <= 4);
        buffers.close().await;
        assert!(matches!(buffers.send(url, "late").await, Err(BufferError::Closed)));
    });
}
