//! Glue's JSON protocol, for reading, making and changing a table.
//! Tables and partitions are kept as the API spells them.

use bytes::Bytes;
use hyper::Response;
use serde_json::{Value, json};

use super::{Simulator, State, expression};

pub(super) fn error(status: u16, code: &str) -> Response<Bytes> {
    Response::builder().status(status).body(json!({"__type": code}).to_string().into()).unwrap()
}

pub(super) fn answer(operation: &str, body: &[u8], state: &mut State) -> Response<Bytes> {
    let input: Value = serde_json::from_slice(body).unwrap_or_default();
    let names = [&input["TableName"], &input["Name"], &input["TableInput"]["Name"]];
    let name = names.into_iter().find_map(Value::as_str).unwrap_or_default();
    match operation {
        "GetDatabase" if name == "default" => {
            let database = json!({"Name": name, "LocationUri": "s3://logs/lake/"});
            return Response::new(json!({"Database": database}).to_string().into());
        }
        "CreateTable" if state.tables.contains_key(name) => {
            return error(400, "AlreadyExistsException");
        }
        "CreateTable" if input["DatabaseName"] == "default" => {
            state.put_table(input["TableInput"].clone());
            return Response::new("{}".into());
        }
        _ => {}
    }
    let Some((table, partitions)) =
        state.tables.get(name).filter(|_| input["DatabaseName"] == "default")
    else {
        return error(400, "EntityNotFoundException");
    };
    let output = match operation {
        "GetTable" => json!({"Table": table}),
        "UpdateTable" if input["VersionId"] != table["VersionId"] => {
            return error(400, "ConcurrentModificationException");
        }
        "UpdateTable" => {
            state.put_table(input["TableInput"].clone());
            json!({})
        }
        "GetPartitions" => {
            let number = |value: &Value, default| value.as_u64().unwrap_or(default) as usize;
            let (segment, segments) = (
                number(&input["Segment"]["SegmentNumber"], 0),
                number(&input["Segment"]["TotalSegments"], 1),
            );
            let start = input["NextToken"].as_str().map_or(0, |token| token.parse().unwrap());
            let mut kept = Vec::from_iter(partitions);
            if let Some(text) = input["Expression"].as_str() {
                let matches =
                    |it: &Value| expression::matches(text, &table["PartitionKeys"], &it["Values"]);
                let Some(verdicts) = partitions.iter().map(matches).collect::<Option<Vec<_>>>()
                else {
                    return error(400, "InvalidStateException");
                };
                kept = partitions
                    .iter()
                    .zip(verdicts)
                    .filter_map(|(it, is_kept)| is_kept.then_some(it))
                    .collect();
                state.expressions.push(text.into());
            }
            let mut mine = kept.into_iter().skip(segment).step_by(segments).skip(start);
            let page: Vec<_> = mine.by_ref().take(number(&input["MaxResults"], 100)).collect();
            json!({"Partitions": page, "NextToken": mine.next().map(|_| (start + page.len()).to_string())})
        }
        _ => return error(400, "InvalidInputException"),
    };
    Response::new(output.to_string().into())
}

/// `columns` is such as `id int, name string`. `serde` is the last part of its class's name.
pub fn table(name: &str, columns: &str, keys: &str, serde: &str, parameters: Value) -> Value {
    let fields = |list: &str| {
        let pairs = list.split(", ").filter_map(|column| column.split_once(' '));
        pairs.map(|(name, kind)| json!({"Name": name, "Type": kind})).collect::<Value>()
    };
    let serde = json!({"SerializationLibrary": format!("org.example.{serde}")});
    let storage = json!({"Columns": fields(columns), "Location": format!("s3://logs/{name}"), "SerdeInfo": serde});
    json!({"Name": name, "StorageDescriptor": storage, "PartitionKeys": fields(keys), "Parameters": parameters})
}

pub fn partition(values: &[&str], location: &str) -> Value {
    json!({"Values": values, "StorageDescriptor": {"Location": location}})
}

impl Simulator {
    /// Adds or replaces a table in the database `default`.
    pub fn add_table(&self, table: Value, partitions: Vec<Value>) {
        *self.state().put_table(table) = partitions;
    }
}

impl State {
    /// Makes a table, or its next version. Returns its partitions.
    pub fn put_table(&mut self, mut table: Value) -> &mut Vec<Value> {
        let (old, partitions) =
            self.tables.entry(table["Name"].as_str().unwrap().into()).or_default();
        let version = old["VersionId"].as_str().map_or(0, |id| id.parse::<u64>().unwrap() + 1);
        table["VersionId"] = version.to_string().into();
        *old = table;
        partitions
    }
}
