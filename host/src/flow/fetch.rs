//! Opens a job's object, and judges a fetch that fails.

use penstock_guest::attribute;

use crate::aws::FailedCall;
use crate::format::Decoder;
use crate::ledger::UnitId;
use crate::objects::{Location, ObjectStore, ReadError, Reader};
use crate::policy::FailureClass;
use crate::record::Origin;
use crate::setup_check::SetupCheck;
use crate::source::ObjectJob;

/// Failures that are one object's own, and say nothing of the set-up.
const OBJECT_CODES: [&str; 3] = ["NoSuchKey", "NoSuchVersion", "InvalidObjectState"];

pub(super) struct Fetcher {
    store: ObjectStore,
    check: SetupCheck,
}

fn has_code(failed_call: &FailedCall, codes: &[&str]) -> bool {
    failed_call.error.code.as_deref().is_some_and(|code| codes.contains(&code))
}

/// Whether no retry and no permission cures it. Any other failure leaves its message on the queue.
pub(super) fn is_lasting(failed_call: &FailedCall) -> bool {
    has_code(failed_call, &OBJECT_CODES) || has_code(failed_call, &["NoSuchBucket"])
}

impl Fetcher {
    pub fn new(store: ObjectStore) -> Self {
        Self { store, check: SetupCheck::default() }
    }

    /// Where a notification leaves the spelling of a key open, the other spelling is tried too, and
    /// `job` and `origin` are changed to it.
    pub async fn open(
        &self,
        job: &mut ObjectJob,
        origin: &mut Origin,
    ) -> Result<Reader, ReadError> {
        let first = self.open_once(job).await;
        // Without the right to list a bucket, a missing key is reported as denied.
        let may_be_missing = matches!(&first, Err(ReadError::Refused(failed_call))
            if has_code(failed_call, &["NoSuchKey", "NoSuchVersion", "AccessDenied"]));
        let other_key = attribute(&origin.attributes, "fallback-key").filter(|_| may_be_missing);
        let (Location::S3(path), Some(key)) = (&job.object.location, other_key) else {
            return first;
        };
        let mut other = job.clone();
        other.object.location = Location::S3(path.with_key(key));
        match self.open_once(&other).await {
            // A denial of either key may hide the object, and must not end as a dead letter.
            Err(ReadError::Refused(failed_call)) if failed_call.error.status == Some(404) => first,
            second => {
                origin.attributes.retain(|(name, _)| name != "fallback-key");
                origin.source = other.object.location.to_string();
                *job = other;
                second
            }
        }
    }

    async fn open_once(&self, job: &ObjectJob) -> Result<Reader, ReadError> {
        let decoder =
            Decoder::new(job.decode.clone(), job.format.clone(), &job.object.location.name());
        Reader::open(&self.store, &job.object, decoder).await.inspect(|_| self.check.succeed())
    }

    /// One object's error fails only that object, unless nothing can be fetched at all.
    pub fn judge(&self, source: &str, failed_call: &FailedCall) {
        let halt = &self.store.context.halt;
        if failed_call.class == FailureClass::Fatal
            || !self.check.has_succeeded() && failed_call.error.is_unreachable()
        {
            halt.fail(failed_call);
        } else if !has_code(failed_call, &OBJECT_CODES) && self.check.fail(UnitId::of(&[source])) {
            halt.fail(format!(
                "{} objects failed and none could be fetched; the last: {failed_call}",
                SetupCheck::UNITS
            ));
        }
    }
}
