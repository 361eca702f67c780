//! Random faults for calls, and waiting for a run to recover from them.

use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::process::Running;
use crate::simulator::{Call, Fault};

/// Only a run that makes no progress gets near this.
pub const DEADLOCK_TIMEOUT: Duration = Duration::from_secs(240);

pub fn fault(call: &Call, random: &mut Rng) -> Fault {
    let pause = Duration::from_millis(random.u64(..300));
    match (call.operation.as_str(), random.u8(..6)) {
        ("GetObject", 0) => Fault::CutBody(random.usize(..400)),
        ("GetObject", 1) => Fault::SlowBody(pause),
        ("DeleteMessageBatch" | "ChangeMessageVisibilityBatch", 0 | 1) => {
            Fault::FailEntries { chance: 0.5, code: "InternalError", sender_fault: false }
        }
        ("UpdateTable" | "CreateTable", 0 | 1) => Fault::LandLate(pause),
        (_, 2) => Fault::LoseReply,
        // A delay also reorders replies.
        (_, 3) => Fault::Delay(pause),
        (_, 4) => Fault::Error(503, "SlowDown"),
        _ => Fault::Error(500, "InternalError"),
    }
}

pub fn wait_for(
    running: &mut Running,
    mut condition: impl FnMut(&mut Running) -> bool,
) -> Result<(), String> {
    let start = Instant::now();
    while !condition(running) {
        if start.elapsed() > DEADLOCK_TIMEOUT {
            return Err(format!("it makes no progress:\n{}", running.stderr()));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}
