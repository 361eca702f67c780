//! Ways to time a contestant.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use penstock_tests::simulator::Simulator;

pub fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let start = Instant::now();
    (work(), start.elapsed().as_secs_f64())
}

/// The processor time, in seconds, of the programs that `work` runs to their end.
pub fn with_cpu<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let ticks = || {
        let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
        let of_children = stat.rsplit_once(") ").unwrap().1.split(' ').skip(13).take(2);
        of_children.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>()
    };
    let (before, output) = (ticks(), work());
    (output, (ticks() - before) / 100.0)
}

/// Starts a service, and drops it once it has emptied the queue. Returns the seconds from the first
/// receive to the last delete.
pub fn draining<T>(simulator: &Simulator, start: impl FnOnce() -> T) -> f64 {
    let ((mut left, _), (emptied, empty)) = (simulator.left(), mpsc::channel());
    simulator.on_delete(move |_| {
        left -= 1;
        if left == 0 {
            emptied.send(()).unwrap();
        }
    });
    let service = start();
    empty.recv_timeout(Duration::from_secs(600)).unwrap();
    assert_eq!(simulator.left(), (0, 0));
    drop(service);
    let last_delete = simulator.queue("events", |queue| queue.last_delete.unwrap());
    (last_delete - simulator.calls("ReceiveMessage")[0].arrived).as_secs_f64()
}
