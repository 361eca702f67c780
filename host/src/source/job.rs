//! One unit of input, as a source hands it on, and the answer that it gets.

use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::{join_all, ready};
use futures::stream::BoxStream;

use crate::error::Result;
use crate::format::{DecodeOptions, Decoded, Format, Numbering};
use crate::ledger::{Done, Spans, Turn, Unit, UnitId};
use crate::objects::{Location, ObjectRef, Revision};
use crate::record::Origin;
use crate::sink::ReadAs;

/// Records that come ready-made, with rising indexes.
pub(crate) type Feed = BoxStream<'static, Result<(Decoded, Origin)>>;

/// Takes jobs to the outputs.
#[async_trait]
pub(crate) trait Consumer: Send + Sync {
    /// Returns once all of the job's records are on their way, in order.
    async fn deliver(&self, job: Job) -> Sent;

    /// Writes pending batches now, without waiting for the linger.
    fn flush(&self);
}

pub(crate) struct Job {
    pub content: Content,
    /// What is known of the origin before anything is read.
    pub origin: Origin,
    /// For records that no plugin gives a key.
    pub default_key: Option<Vec<u8>>,
    /// Its place in a FIFO group.
    pub turn: Option<Turn>,
    /// The name of the one output that it is for. By default it is for all.
    pub output: Option<String>,
}

pub(crate) enum Content {
    Object(ObjectJob),
    /// Records that are already in memory. `asked` has their indexes, or all indexes if they are
    /// the whole unit.
    Records {
        unit: Unit,
        decoded: Decoded,
        asked: Spans,
        read_as: Option<Arc<ReadAs>>,
    },
    Feed {
        unit: Unit,
        feed: Feed,
        /// If set, an error fails only this object. Otherwise it ends the run.
        is_object: bool,
    },
    /// A message that only the dead letters can take.
    Rejected {
        unit: Unit,
        reason: String,
        body: Vec<u8>,
    },
}

#[derive(Clone)]
pub(crate) struct ObjectJob {
    pub object: ObjectRef,
    pub format: Format,
    pub decode: Arc<DecodeOptions>,
    /// Identifies the notification. An object that is announced again is a new unit.
    pub notice: String,
    /// Read only these records, provided that the object still has this ETag.
    pub asked: Option<(Option<String>, Spans)>,
}

/// A job whose records are on their way.
pub(crate) struct Sent {
    /// Whether the job is already known to have failed.
    pub has_failed: bool,
    pub done: Done,
}

impl Job {
    pub fn new(content: Content, origin: Origin) -> Self {
        Self { content, origin, default_key: None, turn: None, output: None }
    }
}

impl ObjectJob {
    pub fn unit(&self, revision: &Revision) -> Unit {
        let numbering = Numbering::of(&self.decode).to_text();
        let settings = format!("{} {numbering} {}", self.format, self.decode.dialect());
        let id = object_id(&self.object, revision, &self.notice);
        id.unwrap_or_else(UnitId::random).numbered_by(&settings)
    }

    pub fn asked_of(&self, revision: &Revision) -> Spans {
        let asked = self.asked.as_ref().filter(|(etag, _)| *etag == revision.etag);
        asked.map_or_else(Spans::all, |(_, spans)| spans.clone())
    }
}

/// The object's unit id, or `None` if it could not be recognised again. Checkpoints store the id,
/// so it can never change. Only a requested version is hashed, since listings give no versions.
pub(super) fn object_id(object: &ObjectRef, revision: &Revision, notice: &str) -> Option<UnitId> {
    revision.etag.as_ref().or(object.version.as_ref())?;
    let name = match &object.location {
        Location::File(path) if path.to_str().is_none() => {
            crate::error::hex(path.as_os_str().as_encoded_bytes())
        }
        location => location.to_string(),
    };
    let [version, etag] =
        [&object.version, &revision.etag].map(|text| text.as_deref().unwrap_or_default());
    let modified = revision.modified.map(|seconds| seconds.to_string()).unwrap_or_default();
    Some(UnitId::of(&[&name, version, etag, &modified, notice]))
}

/// What a listing says that the object is.
pub(super) fn listed_revision(object: &ObjectRef) -> Revision {
    Revision { version: None, etag: object.etag.clone(), modified: object.modified }
}

impl Sent {
    /// For input that needs no delivery.
    pub fn nothing() -> Self {
        Self { has_failed: false, done: ready(true).boxed() }
    }

    pub fn failed() -> Self {
        Self { has_failed: true, done: ready(false).boxed() }
    }

    /// Combines jobs: done if every part is done. The answer waits for all the parts.
    pub fn all(mut parts: Vec<Self>) -> Self {
        if parts.len() == 1
            && let Some(only) = parts.pop()
        {
            return only;
        }
        let has_failed = parts.iter().any(|part| part.has_failed);
        let answers = join_all(parts.into_iter().map(|part| part.done));
        Self { has_failed, done: answers.map(|answers| !answers.contains(&false)).boxed() }
    }
}
