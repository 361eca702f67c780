//! A table in a REST catalog, which checks our requirements and applies our updates itself.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use iceberg::spec::TableMetadata;
use reqwest::Method;
use reqwest::header::HeaderMap;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Mutex, OnceCell};
use tokio::time::Instant;
use url::Url;

use super::{Catalog, Change, Version};
use crate::aws::{Call, CallError, region_in};
use crate::error::Secret;
use crate::http::{Client, Reply, Request};
use crate::iceberg::CatalogOptions;
use crate::iceberg::address::RestAddress;
use crate::iceberg::store::{MAX_FILE_BYTES, Result, Store};

const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Rest {
    store: Store,
    address: RestAddress,
    options: CatalogOptions,
    client: Client,
    /// The URL of the table's namespace. It includes a prefix that the catalog's `/v1/config`
    /// gives.
    namespace: OnceCell<Url>,
    /// The token that the credential was exchanged for, and when to renew it.
    token: Mutex<Option<(Secret, Instant)>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Loaded {
    metadata_location: Option<String>,
    metadata: TableMetadata,
}

fn below<'a>(url: &Url, names: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = url.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(names);
    }
    url
}

impl Rest {
    pub async fn open(
        store: &Store,
        address: &RestAddress,
        options: &CatalogOptions,
    ) -> crate::error::Result<Self> {
        let call = Call {
            service: "iceberg",
            operation: "Call",
            resource: store.address.to_string().into(),
            action: "",
        };
        let mut client = Client::new(
            &address.base,
            call,
            HeaderMap::new(),
            &options.tls,
            TIMEOUT,
            &store.context,
        )?;
        let host = address.base.host_str().unwrap_or_default();
        let service = ["glue", "s3tables"].into_iter().find(|name| host.starts_with(name));
        if let Some(service) = service.filter(|_| region_in(host).is_some()) {
            client.signer = Some(store.aws.signer(service, host).await?);
        }
        let (address, options) = (address.clone(), options.clone());
        Ok(Self {
            store: store.clone(),
            address,
            options,
            client,
            namespace: OnceCell::new(),
            token: Mutex::default(),
        })
    }

    /// Signs in with OAuth2 client credentials. A refusal is not quoted, since it may repeat the
    /// secret.
    async fn sign_in(&self, Secret(credential): &Secret) -> Result<(Secret, Instant)> {
        let RestAddress { base, parameters, .. } = &self.address;
        let url = match parameters.get("oauth2-server-uri") {
            Some(url) => Url::parse(url)
                .map_err(|_| self.store.fault("its `oauth2-server-uri` is not a URL"))?,
            None => below(base, ["v1", "oauth", "tokens"]),
        };
        let (id, secret) = credential
            .split_once(':')
            .map_or((None, &**credential), |(id, secret)| (Some(id), secret));
        let form = url::form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "client_credentials")
            .append_pair("scope", parameters.get("scope").map_or("catalog", String::as_str))
            .append_pair("client_secret", secret)
            .extend_pairs(id.map(|id| ("client_id", id)))
            .finish();
        let request = Request::new("application/x-www-form-urlencoded", form.into());
        let reply = self.client.send(Method::POST, &url, request).await?;
        let answer: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        let Some(token) = answer["access_token"].as_str().filter(|_| reply.is_success()) else {
            let call = Call { operation: "Signing in", ..self.client.call.clone() };
            return Err(
                call.status_error(if reply.status < 404 { 401 } else { reply.status }, None)
            );
        };
        let life = Duration::from_secs(answer["expires_in"].as_u64().unwrap_or(3600).min(86_400));
        Ok((Secret(token.into()), Instant::now() + life / 2))
    }

    async fn token(&self) -> Result<Option<Secret>> {
        let Some(credential) = &self.options.credential else {
            return Ok(self.options.token.clone());
        };
        let mut token = self.token.lock().await;
        if token.as_ref().is_none_or(|(_, until)| *until <= Instant::now()) {
            *token = Some(self.sign_in(credential).await?);
        }
        Ok(token.as_ref().map(|(token, _)| token.clone()))
    }

    /// One try, and one more if the token has expired. Any status but a success or one in
    /// `expected` is an error.
    async fn send(&self, url: &Url, body: Option<&Value>, expected: &[u16]) -> Result<Reply> {
        let mut may_sign_in = self.options.credential.is_some();
        loop {
            let (method, token) =
                (if body.is_some() { Method::POST } else { Method::GET }, self.token().await?);
            let mut request = Request::new(
                "application/json",
                body.map(Value::to_string).unwrap_or_default().into(),
            );
            request.max_reply_bytes = MAX_FILE_BYTES;
            if let Some(Secret(token)) = &token {
                request = request.with_header("authorization", &format!("Bearer {token}"));
            }
            let reply = self.client.send(method, url, request).await?;
            if matches!(reply.status, 401 | 419) && std::mem::take(&mut may_sign_in) {
                self.token.lock().await.take();
            } else if !reply.is_success() && !expected.contains(&reply.status) {
                return Err(self.failure(&reply, token));
            } else if !reply.is_whole {
                return Err(self.client.unconfirmed(&reply, "").without_reply());
            } else {
                return Ok(reply);
            }
        }
    }

    fn failure(&self, reply: &Reply, token: Option<Secret>) -> CallError {
        let answer: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        let words = answer["error"]["message"].as_str().unwrap_or_default();
        let words = token.map_or_else(|| words.into(), |Secret(token)| words.replace(&token, "…"));
        self.client.failure_saying(reply, &words)
    }

    async fn namespace(&self) -> Result<&Url> {
        let ask = || async {
            let RestAddress { base, namespace, parameters, .. } = &self.address;
            let mut url = below(base, ["v1", "config"]);
            if let Some(warehouse) = parameters.get("warehouse") {
                url.query_pairs_mut().append_pair("warehouse", warehouse);
            }
            let reply = self.store.call(|| self.send(&url, None, &[])).await?;
            let settings: Value = serde_json::from_slice(&reply.body).map_err(|_| {
                self.store.fault("the server at that address is not a REST catalog; check the URL")
            })?;
            let prefix = settings["overrides"]["prefix"]
                .as_str()
                .or(settings["defaults"]["prefix"].as_str());
            // The prefix comes encoded already.
            let mut root = below(base, ["v1"]);
            root.set_path(&format!("{}/{}", root.path(), prefix.unwrap_or_default()));
            Ok(below(&root, ["namespaces", &namespace.replace('.', "\x1f")]))
        };
        self.namespace.get_or_try_init(ask).await
    }

    async fn table(&self) -> Result<Url> {
        Ok(below(self.namespace().await?, ["tables", &self.address.table]))
    }
}

#[async_trait]
impl Catalog for Rest {
    async fn load(&self) -> Result<Option<Version>> {
        let url = self.table().await?;
        let reply = self.store.call(|| self.send(&url, None, &[404])).await?;
        if !reply.is_success() {
            return Ok(None);
        }
        let parse = move || serde_json::from_slice::<Loaded>(&reply.body);
        let loaded = self.store.compute("the catalog's reply can't be read", parse).await?;
        Ok(Some(Version {
            metadata: Arc::new(loaded.metadata),
            url: loaded.metadata_location,
            described: None,
        }))
    }

    async fn place(&self, wanted: Option<&str>) -> Result<Option<String>> {
        let url = self.namespace().await?;
        if !self.store.call(|| self.send(url, None, &[404])).await?.is_success() {
            return Err(self.store.fault(format!(
                "the catalog has no namespace `{}`; create it",
                self.address.namespace
            )));
        }
        Ok(wanted.map(String::from))
    }

    async fn create(&self, metadata: TableMetadata) -> Result<()> {
        let mut body = json!({
            "name": self.address.table,
            "schema": metadata.current_schema().as_ref(),
            "partition-spec": metadata.default_partition_spec().as_ref(),
            "properties": {"format-version": "2"},
        });
        if !metadata.location().is_empty() {
            body["location"] = metadata.location().into();
        }
        let url = below(self.namespace().await?, ["tables"]);
        self.store.call(|| self.send(&url, Some(&body), &[409])).await.map(drop)
    }

    async fn swap(
        &self,
        base: &Version,
        Change { updates, requirements, .. }: Change,
    ) -> Result<bool> {
        let (url, RestAddress { namespace, table, .. }) = (self.table().await?, &self.address);
        let identifier =
            json!({"namespace": namespace.split('.').collect::<Vec<_>>(), "name": table});
        let body =
            json!({"identifier": identifier, "requirements": requirements, "updates": updates});
        let slot = self.store.context.share.slot(self.store.call_kind()).await;
        let reply = self.send(&url, Some(&body), &[409]).await;
        drop(slot);
        match reply {
            // The catalog answers 400 if our sequence number is taken, by a commit to another
            // branch or by one that was rolled back.
            Err(error) if error.status == Some(400) => {
                let has_moved = self.load().await?.is_some_and(|now| now.metadata != base.metadata);
                if has_moved { Ok(false) } else { Err(error) }
            }
            reply => Ok(reply?.is_success()),
        }
    }
}
