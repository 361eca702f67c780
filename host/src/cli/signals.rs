//! SIGINT, SIGTERM and SIGHUP.

use tokio::signal::unix::{Signal, SignalKind, signal};

use super::FAILED;
use crate::error::{Error, Result};

const SIGXFSZ: i32 = 25;

pub(super) fn listen(kind: SignalKind) -> Result<Signal> {
    signal(kind).map_err(|error| Error::Failed(format!("signals can't be received: {error}")))
}

/// The first signal runs `stop`. The second exits at once, which loses nothing either.
pub(super) fn on_stop(stop: impl Future<Output = ()> + Send + 'static) -> Result<()> {
    let (mut interrupt, mut terminate) =
        (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    // With a handler, a file that passes its size limit is a failed write and not the end.
    drop(listen(SignalKind::from_raw(SIGXFSZ))?);
    tokio::spawn(async move {
        let mut next = async || {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        };
        next().await;
        tokio::spawn(stop);
        tracing::info!(
            "stopping: committing what is finished and handing the rest back; signal again to exit at once"
        );
        next().await;
        std::process::exit(FAILED.into());
    });
    Ok(())
}
