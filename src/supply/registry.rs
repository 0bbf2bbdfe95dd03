//! Reads from image registries through `[registries]`, as the hosts' containerd would.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use reqwest::header::{ACCEPT, WWW_AUTHENTICATE};
use reqwest::{Client, Response, StatusCode, Url};
use serde_json::Value;

use super::image::{MANIFEST_TYPES, Reference};
use super::retry::Setback;
use super::{Origins, web};
use crate::error::{Cause, Error, Kind, Result};
use crate::local::{MIB, held};

pub struct Registries {
    plain: Client,
    /// By the name in `cluster.toml`.
    entries: BTreeMap<String, Entry>,
    /// The last that worked, by the repository's URL.
    passes: Mutex<BTreeMap<String, Pass>>,
    /// By the API's root. A mirror that only the hosts can reach goes last from then on.
    silent: Mutex<Vec<String>>,
}

struct Entry {
    mirrors: Vec<String>,
    client: Client,
    login: Option<(String, String)>,
}

struct Server<'a> {
    /// The API's root.
    root: String,
    is_mirror: bool,
    client: &'a Client,
    login: Option<&'a (String, String)>,
}

#[derive(Clone)]
enum Pass {
    Login,
    Token(String),
}

impl Registries {
    pub fn new(origins: &Origins, plain: &Client) -> Result<Self> {
        let mut entries = BTreeMap::new();
        for (name, registry) in &origins.config.registries {
            let entry = Entry {
                mirrors: registry.mirrors.clone(),
                client: match origins.cas.get(name) {
                    Some(pem) => web::client(Some(pem))?,
                    None => plain.clone(),
                },
                login: (registry.username.clone()).zip(origins.passwords.get(name).cloned()),
            };
            entries.insert(name.clone(), entry);
        }
        Ok(Self {
            plain: plain.clone(),
            entries,
            passes: Mutex::default(),
            silent: Mutex::default(),
        })
    }

    /// `path` is `manifests/…` or `blobs/…`. The error says what each server answered.
    pub async fn get(&self, name: &Reference, path: &str, from: u64) -> Result<Response, Setback> {
        let (mut causes, mut kind) = (Vec::new(), Kind::Failed);
        let mut waits: Vec<Duration> = Vec::new();
        for server in self.servers(&name.registry) {
            let Setback { error, retry_after } = match self.ask(&server, name, path, from).await {
                Ok(response) => return Ok(response),
                Err(setback) => setback,
            };
            if error.kind == Kind::Link {
                kind = Kind::Link;
                waits.extend(retry_after);
                let mut silent = held(&self.silent);
                silent.retain(|root| *root != server.root);
                silent.push(server.root.clone());
            }
            causes.push(format!("{}: {error}", server.root));
        }
        Err(Setback {
            error: Error::new(kind, causes.join("; ")),
            retry_after: waits.into_iter().min(),
        })
    }

    /// The mirrors, then the registry. The CA and the login are the mirrors', if there are any.
    fn servers(&self, registry: &str) -> Vec<Server<'_>> {
        let entry = self.entries.get(registry).or(self.entries.get("*"));
        let server = |root, is_mirror, entry: Option<_>| Server {
            root,
            is_mirror,
            client: entry.map_or(&self.plain, |entry: &Entry| &entry.client),
            login: entry.and_then(|entry| entry.login.as_ref()),
        };
        let mut servers = Vec::new();
        for url in entry.iter().flat_map(|entry| &entry.mirrors) {
            let is_root = url.split('/').skip(3).any(|part| part == "v2");
            let root = format!("{url}{}", if is_root { "" } else { "/v2" });
            servers.push(server(root, true, entry));
        }
        let host = match registry {
            "docker.io" => "registry-1.docker.io",
            other => other,
        };
        let own = entry.filter(|entry| entry.mirrors.is_empty());
        servers.push(server(format!("https://{host}/v2"), false, own));
        let silent = held(&self.silent);
        servers.sort_by_key(|server| silent.iter().position(|root| *root == server.root));
        servers
    }

    async fn ask(
        &self,
        server: &Server<'_>,
        name: &Reference,
        path: &str,
        from: u64,
    ) -> Result<Response, Setback> {
        let repository = format!("{}/{}", server.root, name.repository);
        let mut url = format!("{repository}/{path}");
        if server.is_mirror {
            url += &format!("?ns={}", name.registry);
        }
        let send = |pass: Option<&Pass>| {
            let request = server.client.get(&url);
            let request = match (pass, server.login) {
                (Some(Pass::Token(token)), _) => request.bearer_auth(token),
                (Some(_), Some((user, password))) => request.basic_auth(user, Some(password)),
                _ => request,
            };
            let types = MANIFEST_TYPES.join(", ") + ", */*";
            web::send(request.header(ACCEPT, types), from)
        };
        let known = held(&self.passes).get(&repository).cloned();
        let mut response = send(known.as_ref()).await?;
        // A challenge from wherever a redirect led must not be given the login.
        let is_own = Url::parse(&url).is_ok_and(|url| url.origin() == response.url().origin());
        if response.status() == StatusCode::UNAUTHORIZED && is_own {
            let challenge = response.headers().get(WWW_AUTHENTICATE);
            let challenge = challenge.and_then(|value| value.to_str().ok());
            let pass = answer(server, name, challenge.unwrap_or_default()).await?;
            response = send(Some(&pass)).await?;
            held(&self.passes).insert(repository, pass);
        }
        web::accepted(response)
    }
}

async fn answer(server: &Server<'_>, name: &Reference, challenge: &str) -> Result<Pass, Setback> {
    let is_bearer = challenge.to_ascii_lowercase().starts_with("bearer ");
    let Some(realm) = parameter(challenge, "realm").filter(|_| is_bearer) else {
        return Ok(Pass::Login);
    };
    let mut url = Url::parse(realm).or_failed("it names no valid token service")?;
    if url.scheme() != "https" && server.root.starts_with("https:") {
        return Err(Error::failed("its token service does not use HTTPS").into());
    }
    let pull = format!("repository:{}:pull", name.repository);
    url.query_pairs_mut()
        .extend_pairs(parameter(challenge, "service").map(|service| ("service", service)))
        .append_pair("scope", parameter(challenge, "scope").unwrap_or(&pull));
    let mut request = server.client.get(url);
    if let Some((user, password)) = server.login {
        request = request.basic_auth(user, Some(password));
    }
    let body = async { Ok(web::read(web::accepted(web::send(request, 0).await?)?, MIB).await?) };
    let body: Vec<u8> = body.await.map_err(|setback: Setback| Setback {
        error: setback.error.within("cannot get a token"),
        ..setback
    })?;
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let token = body["token"].as_str().or(body["access_token"].as_str());
    let token = token.ok_or_else(|| Error::failed("its token service sent no token"))?;
    Ok(Pass::Token(token.to_owned()))
}

fn parameter<'a>(challenge: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = challenge.split_once(&format!("{name}="))?;
    match rest.strip_prefix('"') {
        Some(quoted) => quoted.split('"').next(),
        None => rest.split(',').next(),
    }
}
