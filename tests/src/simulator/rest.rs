//! Iceberg's REST catalog, at `/rest`, with the namespace `default`. Like a real one, it checks a
//! commit's requirements and applies its updates in one step.

use std::collections::HashMap;

use bytes::Bytes;
use hyper::http::request::Parts;
use hyper::{Method, Response};
use iceberg::spec::{
    FormatVersion, SortOrder, TableMetadata, TableMetadataBuilder, UnboundPartitionSpec,
};
use iceberg::{TableRequirement, TableUpdate};
use serde_json::{Value, from_value, json};

use super::State;

/// Clients must learn it from the catalog's settings.
const PREFIX: &str = "main";

#[derive(Default)]
pub struct RestCatalog {
    /// By name: the URL of the table's metadata file, and its content.
    pub tables: HashMap<String, (String, TableMetadata)>,
    /// If set, every call needs this bearer token. OAuth issues it for the credential `id:secret`.
    pub token: Option<String>,
}

pub(super) struct Request {
    pub operation: &'static str,
    pub table: String,
    authorization: Option<String>,
    body: Bytes,
}

pub(super) fn error(status: u16, message: &str) -> Response<Bytes> {
    let body = json!({"error": {"message": message, "type": "RESTException", "code": status}});
    Response::builder().status(status).body(body.to_string().into()).unwrap()
}

impl Request {
    /// `None` if it is for another service.
    pub fn new(head: &Parts, body: Bytes) -> Option<Self> {
        let names: Vec<_> = head.uri.path().strip_prefix("/rest/v1/")?.split('/').collect();
        let (operation, table) = match (&names[..], head.method == Method::POST) {
            (["config"], false) => ("GetConfig", ""),
            (["oauth", "tokens"], true) => ("GetToken", ""),
            ([PREFIX, "namespaces", "default"], false) => ("LoadNamespace", ""),
            ([PREFIX, "namespaces", "default", "tables"], true) => ("CreateTable", ""),
            ([PREFIX, "namespaces", "default", "tables", table], false) => ("GetTable", *table),
            ([PREFIX, "namespaces", "default", "tables", table], true) => ("UpdateTable", *table),
            _ => ("Unknown", ""),
        };
        let authorization = head.headers.get("authorization");
        let authorization = authorization.and_then(|value| Some(value.to_str().ok()?.into()));
        Some(Self { operation, table: table.into(), authorization, body })
    }

    pub fn answer(&self, state: &mut State) -> Response<Bytes> {
        match self.output(state) {
            Ok(output) => Response::new(output.to_string().into()),
            Err((status, message)) => error(status, &message),
        }
    }

    fn output(&self, state: &mut State) -> Result<Value, (u16, String)> {
        let input: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let (token, form) = (state.rest.token.clone(), String::from_utf8_lossy(&self.body));
        let has = |pair| form.split('&').any(|given| given == pair);
        let name = input["name"].as_str().unwrap_or(&self.table);
        match (self.operation, state.rest.tables.get(name)) {
            ("GetToken", _) if has("client_id=id") && has("client_secret=secret") => {
                return Ok(json!({"access_token": token, "token_type": "bearer"}));
            }
            _ if token.is_some_and(|it| self.authorization != Some(format!("Bearer {it}"))) => {
                return Err((401, format!("{:?} is not valid", self.authorization)));
            }
            ("GetConfig", _) => {
                return Ok(json!({"defaults": {}, "overrides": {"prefix": PREFIX}}));
            }
            ("LoadNamespace", _) => return Ok(json!({"namespace": ["default"], "properties": {}})),
            ("CreateTable", Some(_)) => return Err((409, "the table exists".into())),
            ("CreateTable", None) => state.put_rest_table(name, created(name, &input)?),
            ("UpdateTable", Some((url, base))) => {
                let next = updated(url, base, &input)?;
                state.put_rest_table(name, next);
            }
            ("GetTable", Some(_)) => {}
            _ => return Err((404, "there is no such thing".into())),
        }
        let (url, metadata) = &state.rest.tables[name];
        Ok(json!({"metadata-location": url, "metadata": metadata}))
    }
}

fn bad(error: impl ToString) -> (u16, String) {
    (400, error.to_string())
}

fn created(name: &str, input: &Value) -> Result<TableMetadata, (u16, String)> {
    let schema = from_value(input["schema"].clone()).map_err(bad)?;
    let spec: UnboundPartitionSpec = from_value(input["partition-spec"].clone()).map_err(bad)?;
    let location =
        input["location"].as_str().map_or(format!("s3://logs/lake/{name}"), String::from);
    let mut properties: HashMap<_, _> = from_value(input["properties"].clone()).unwrap_or_default();
    properties.remove("format-version");
    let order = SortOrder::unsorted_order();
    let builder =
        TableMetadataBuilder::new(schema, spec, order, location, FormatVersion::V2, properties);
    Ok(builder.and_then(TableMetadataBuilder::build).map_err(bad)?.metadata)
}

fn updated(url: &str, base: &TableMetadata, input: &Value) -> Result<TableMetadata, (u16, String)> {
    let requirements: Vec<TableRequirement> =
        from_value(input["requirements"].clone()).map_err(bad)?;
    for requirement in requirements {
        requirement.check(Some(base)).map_err(|error| (409, error.to_string()))?;
    }
    let updates: Vec<TableUpdate> = from_value(input["updates"].clone()).map_err(bad)?;
    let builder = base.clone().into_builder(Some(url.into()));
    let builder = updates.into_iter().try_fold(builder, |builder, update| update.apply(builder));
    Ok(builder.and_then(TableMetadataBuilder::build).map_err(bad)?.metadata)
}

impl State {
    /// Makes a table, or its next version. It is stored in the bucket `logs`, or in a local folder.
    fn put_rest_table(&mut self, name: &str, metadata: TableMetadata) {
        let folder = format!("{}/metadata", metadata.location());
        let url = format!("{folder}/{:016x}.metadata.json", self.random.u64(..));
        let content = serde_json::to_vec(&metadata).unwrap();
        if let Some(key) = url.strip_prefix("s3://logs/") {
            self.buckets.get_mut("logs").unwrap().put(key, content);
        } else {
            std::fs::create_dir_all(folder.trim_start_matches("file://")).unwrap();
            std::fs::write(url.trim_start_matches("file://"), content).unwrap();
        }
        self.rest.tables.insert(name.into(), (url, metadata));
    }
}
