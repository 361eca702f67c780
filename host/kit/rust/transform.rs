use penstock_guest::{Output, Record, Reject, Transform, Verdict};

#[derive(serde::Deserialize)]
struct Plugin; // Give it fields, and they are read from `--plugin-config`.

impl Transform for Plugin {
    fn transform(&mut self, record: &Record<'_>, output: &mut Output) -> Result<Verdict, Reject> {
        Ok(output.emit(record.json()?.set("seen", true)?.to_string()))
    }
}

penstock_guest::export!(Plugin: Transform);

#[test]
fn it_marks_objects_and_rejects_the_rest() {
    let result = penstock_guest::testing::transform(&mut Plugin, &[r#"{"id":1}"#, "no JSON"]);
    assert_eq!(result.records, [r#"{"id":1,"seen":true}"#]);
    assert_eq!(result.rejects.len(), 1);
}
