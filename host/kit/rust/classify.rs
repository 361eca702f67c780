use penstock_guest::{ClassifyMessage, Message, MessageAction, Object, json::Json};

#[derive(serde::Deserialize)]
struct Plugin;

/// Reads messages such as `{"bucket":"logs","key":"a.gz"}`.
fn announced(body: &str) -> Option<Object> {
    let json = Json::parse(body).ok()?;
    Some(Object::new(json.text("bucket")?, json.text("key")?))
}

impl ClassifyMessage for Plugin {
    fn classify_message(&mut self, message: &Message) -> MessageAction {
        match announced(&message.body) {
            Some(object) => MessageAction::Objects(vec![object]),
            None => MessageAction::NoOpinion,
        }
    }
}

penstock_guest::export!(Plugin: ClassifyMessage);

#[test]
fn it_reads_its_own_shape_and_leaves_the_rest() {
    assert_eq!(announced(r#"{"bucket":"logs","key":"a"}"#), Some(Object::new("logs", "a")));
    assert_eq!(announced("something else"), None);
}
