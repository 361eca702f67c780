//! What the readiness check costs as partitions multiply, beside a scan of them all.

use std::collections::{HashMap, VecDeque};
use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::clock::timed;
use crate::report::Report;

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

pub fn run(report: &mut Report) {
    report.table("Routes | Adaptive | The check | An unkeyed batch | A scan of all");
    let names = [
        "the check at 1,000",
        "an unkeyed batch at 1,000",
        "a scan at 1,000",
        "the check at 1,000,000",
        "an unkeyed batch at 1,000,000",
        "a scan at 1,000,000",
    ];
    let ratios = [(1, "Yes"), (1, "No"), (100, "Yes"), (100, "No")].map(|(routes, adaptive)| {
        let mut sizes = [1_000, 1_000_000].map(|known| prepare(known, routes, adaptive == "Yes"));
        let subject = format!("Nanoseconds with {routes} routes; adaptive: {adaptive}");
        let round = || sizes.each_mut().map(|measure| measure()).concat().try_into().unwrap();
        let costs = report.measure(&subject, names, 31, round);
        let (few, many) = costs.split_at(3);
        let both = [0, 1, 2].map(|part| format!("{:.0} / {:.0}", few[part], many[part]));
        report.row(format!("{routes} | {adaptive} | {}", both.join(" | ")));
        many[0] / few[0]
    });
    let worst = ratios.into_iter().fold(0.0, f64::max);
    report.at_most("The check at 1,000,000 partitions, over 1,000", worst, 1.5);
}
