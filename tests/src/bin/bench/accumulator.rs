//! What the readiness check costs as partitions multiply, beside a scan of them all.

use std::collections::{HashMap, VecDeque};
use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::{Outcome, in_turns, timed};

// The product's own source, since the type is not public.
#[path = "../../../../host/src/batch/mod.rs"]
#[allow(dead_code, unused_imports)]
mod batch;
use batch::{Accumulator, PartitionKey, Rules, Size};

const ACTIVE: u32 = 100;
const LINGER: Duration = Duration::from_secs(1);

/// In nanoseconds a call.
fn cost(calls: u32, mut call: impl FnMut()) -> f64 {
    timed(|| (0..calls).for_each(|_| call())).1 * 1e9 / f64::from(calls)
}

/// Each call gives the cost of an idle check, of a whole unkeyed batch with its check, and of a scan.
fn prepare(known: u32, routes: u32, is_adaptive: bool) -> impl FnMut() -> [f64; 3] {
    let (one, full) = (Size { bytes: 1, records: 1 }, Size { bytes: 100, records: 1 });
    let mut batches = Accumulator::new(Rules {
        limit: Size { bytes: 100, records: 100 },
        linger: LINGER,
        max_in_flight: 1,
        is_adaptive,
    });
    let (now, names): (_, Vec<Arc<str>>) =
        (Instant::now(), (0..routes).map(|route| format!("topic-{route}").into()).collect());
    let first = names[0].clone();
    let key = move |number: u32| PartitionKey {
        route: names[(number % routes) as usize].clone(),
        partition: number / routes,
    };
    let mut scanned = HashMap::<_, VecDeque<Instant>>::new();
    for number in 0..known {
        batches.append(now, &key(number), (), full);
        let sent = batches.take(now, false).unwrap();
        batches.complete(&sent.key);
        scanned.entry(sent.key).or_default().extend((number < ACTIVE).then_some(now + LINGER));
    }
    (0..ACTIVE).for_each(|number| batches.append(now, &key(number), (), one));
    let mut random = fastrand::Rng::with_seed(1);
    move || {
        let check = cost(200_000, || {
            assert!(
                batches.take(black_box(now), false).is_none()
                    && batches.next_deadline() == Some(now + LINGER)
            )
        });
        let cycle = cost(5_000, || {
            let partition =
                batches.append_unkeyed(now, &first, known / routes, random.f64(), (), full);
            while let Some(sent) = batches.take(now, false) {
                batches.complete(&sent.key);
            }
            // The active ones stay so.
            if partition * routes < ACTIVE {
                batches.append(now, &key(partition * routes), (), one);
            }
        });
        let scan = cost(1_000_000 / known, || {
            assert_eq!(
                black_box(&scanned).values().filter_map(VecDeque::front).min(),
                Some(&(now + LINGER))
            )
        });
        [check, cycle, scan]
    }
}

pub fn run() -> Vec<Outcome> {
    println!(
        "Nanoseconds with {ACTIVE} active partitions, at 1,000 and at 1,000,000 known ones.\n"
    );
    println!(
        "| Routes | Adaptive | Check | Ratio | Unkeyed batch | Scan of all |\n|---|---|---|---|---|---|"
    );
    let ratios = [(1, true), (1, false), (100, true), (100, false)].map(|(routes, is_adaptive)| {
        // In turns, so that a slow spell of the machine meets both.
        let mut sizes = [1_000, 1_000_000].map(|known| prepare(known, routes, is_adaptive));
        let costs: [f64; 6] =
            in_turns(31, || sizes.each_mut().map(|measure| measure()).concat().try_into().unwrap());
        let (few, many) = costs.split_at(3);
        let (both, ratio) =
            (|part: usize| format!("{:.0} / {:.0}", few[part], many[part]), many[0] / few[0]);
        println!(
            "| {routes} | {is_adaptive} | {} | {ratio:.2} | {} | {} |",
            both(0),
            both(1),
            both(2)
        );
        ratio
    });
    vec![Outcome::at_most(
        "accumulator: check at 1,000,000 partitions over 1,000",
        ratios.into_iter().fold(0.0, f64::max),
        1.5,
    )]
}
