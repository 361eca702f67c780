//! Runs the decisions together in virtual time, with no I/O: the ledger, the accumulator, the plan
//! of each batch, delivery deadlines, leases and FIFO order. A seed fixes everything, and
//! `PENSTOCK_SCHEDULES` sets how many are run.

mod queue;
mod world;

#[test]
fn no_schedule_loses_reorders_or_blocks_a_record() {
    let count = std::env::var("PENSTOCK_SCHEDULES").map_or(3000, |count| count.parse().unwrap());
    let mut seen = world::Seen::default();
    for seed in 0..count {
        if let Err(broken) = world::run(seed, &mut seen) {
            panic!("seed {seed}: {broken}");
        }
    }
    println!("{count} schedules: {seen:?}");
    let world::Seen { crashes, given_up, letters, lost_leases, barred, redelivered } = seen;
    assert!(![crashes, given_up, letters, lost_leases, barred, redelivered].contains(&0));
}
