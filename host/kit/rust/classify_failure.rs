use penstock_guest::{ClassifyFailure, Failure, FailureClass};

#[derive(serde::Deserialize)]
struct Plugin;

/// Waits a little for an object that is still being replicated.
fn class(code: &str, attempt: u32) -> Option<FailureClass> {
    (code == "NoSuchKey" && attempt < 5).then_some(FailureClass::Retry)
}

impl ClassifyFailure for Plugin {
    fn classify_failure(&mut self, failure: &Failure) -> Option<FailureClass> {
        class(failure.code.as_ref()?, failure.attempt)
    }
}

penstock_guest::export!(Plugin: ClassifyFailure);

#[test]
fn a_missing_object_is_tried_a_few_times() {
    assert_eq!(
        [1, 5].map(|attempt| class("NoSuchKey", attempt)),
        [Some(FailureClass::Retry), None]
    );
}
