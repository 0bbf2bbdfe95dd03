//! A kubeconfig file, seen through its current context.

use std::{fmt, iter};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{Certificate, Pair};
use crate::error::{Error, Result};
use crate::local::MIB;

const LIMIT: u64 = 4 * MIB;

/// Keeps the fields that it does not know.
#[derive(Clone)]
pub struct Kubeconfig {
    document: Value,
    /// Positions of the current context's entries in `clusters` and `users`.
    cluster: usize,
    user: Option<usize>,
}

impl Kubeconfig {
    /// Errors never quote the text, which holds a private key.
    pub fn parse(text: &str) -> Result<Self> {
        let document = read_yaml(text)?;
        let position = |list: &str, name: &Value| {
            let mut entries = document[list].as_array()?.iter();
            entries.position(|entry| !name.is_null() && entry["name"] == *name)
        };
        let context = position("contexts", &document["current-context"])
            .ok_or_else(|| invalid("`current-context` names none of its contexts"))?;
        let context = &document["contexts"][context]["context"];
        let cluster = position("clusters", &context["cluster"])
            .filter(|&index| document["clusters"][index]["cluster"].is_object())
            .ok_or_else(|| invalid("its current context names none of its clusters"))?;
        let user = position("users", &context["user"]);
        Ok(Self {
            document,
            cluster,
            user,
        })
    }

    pub fn new(cluster_name: &str, server: &str, ca_pem: &[u8], user: &str, client: &Pair) -> Self {
        let context = format!("{user}@{cluster_name}");
        let document = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{
                "name": cluster_name,
                "cluster": {"server": server, "certificate-authority-data": STANDARD.encode(ca_pem)},
            }],
            "users": [{
                "name": user,
                "user": {
                    "client-certificate-data": STANDARD.encode(&client.cert),
                    "client-key-data": STANDARD.encode(&client.key),
                },
            }],
            "contexts": [{"name": context, "context": {"cluster": cluster_name, "user": user}}],
            "current-context": context,
        });
        Self {
            document,
            cluster: 0,
            user: Some(0),
        }
    }

    pub fn server(&self) -> Option<&str> {
        self.cluster()["server"].as_str()
    }

    pub(crate) fn has_tls_server_name(&self) -> bool {
        self.cluster()["tls-server-name"].is_string()
    }

    /// The embedded CA, in PEM.
    pub fn ca(&self) -> Option<Vec<u8>> {
        decode(&self.cluster()["certificate-authority-data"])
    }

    /// The embedded client certificate.
    pub fn client_certificate(&self) -> Option<Certificate> {
        let user = &self.document["users"][self.user?]["user"];
        Certificate::parse(&decode(&user["client-certificate-data"])?).ok()
    }

    /// `tls_server_name` is the name to expect in the certificate, if not the URL's own.
    pub fn set_server(&mut self, url: &str, tls_server_name: Option<&str>) {
        if let Some(cluster) = self.document["clusters"][self.cluster]["cluster"].as_object_mut() {
            cluster.insert("server".into(), url.into());
            match tls_server_name {
                Some(name) => cluster.insert("tls-server-name".into(), name.into()),
                None => cluster.remove("tls-server-name"),
            };
        }
    }

    /// The same server, for `user` with a token. It has no other entry of this file.
    pub(crate) fn for_token(
        &self,
        cluster: &str,
        user: &str,
        token: &str,
        namespace: Option<&str>,
    ) -> Self {
        self.alone(cluster, user, json!({ "token": token }), namespace.into())
    }

    fn alone(&self, cluster: &str, user: &str, login: Value, namespace: Value) -> Self {
        let name = format!("{user}@{cluster}");
        let mut context = json!({ "cluster": cluster, "user": name });
        if !namespace.is_null() {
            context["namespace"] = namespace;
        }
        let document = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{ "name": cluster, "cluster": self.cluster() }],
            "users": [{ "name": name, "user": login }],
            "contexts": [{ "name": name, "context": context }],
            "current-context": name,
        });
        Self {
            document,
            cluster: 0,
            user: Some(0),
        }
    }

    /// Whether kubectl would run a program to log in.
    pub(crate) fn runs_a_program(&self) -> bool {
        let mut users = self.document["users"].as_array().into_iter().flatten();
        users.any(|own| !(own["user"]["exec"].is_null() && own["user"]["auth-provider"].is_null()))
    }

    /// `text` with this file's current context added as `USER@CLUSTER`, and that context's name.
    /// If another server has the name `cluster` there, this one gets a number after it.
    pub(crate) fn merged_into(
        &self,
        text: &str,
        cluster: &str,
        user: &str,
    ) -> Result<(String, String)> {
        let mut document = match text.trim() {
            "" => json!({ "apiVersion": "v1", "kind": "Config" }),
            _ => read_yaml(text)?,
        };
        let lists = ["clusters", "users", "contexts"];
        if !document.is_object()
            || lists
                .iter()
                .any(|key| !(document[key].is_array() || document[key].is_null()))
        {
            return Err(invalid("`clusters`, `users` and `contexts` must be lists"));
        }
        let is_free = |name: &String| {
            let mut clusters = document["clusters"].as_array().into_iter().flatten();
            clusters.all(|own| {
                own["name"] != *name || own["cluster"]["server"] == self.cluster()["server"]
            })
        };
        let mut names =
            iter::once(cluster.to_owned()).chain((2..).map(|number| format!("{cluster}-{number}")));
        let login = self
            .user
            .map_or(json!({}), |at| self.document["users"][at]["user"].clone());
        let mut contexts = self.document["contexts"].as_array().into_iter().flatten();
        let current = contexts.find(|own| own["name"] == self.document["current-context"]);
        let namespace = current.map_or(Value::Null, |own| own["context"]["namespace"].clone());
        let own = self
            .alone(
                &names.find(is_free).unwrap_or_default(),
                user,
                login,
                namespace,
            )
            .document;
        for key in lists {
            let mut entries = document[key].as_array().cloned().unwrap_or_default();
            match entries
                .iter_mut()
                .find(|entry| entry["name"] == own[key][0]["name"])
            {
                Some(entry) => *entry = own[key][0].clone(),
                None => entries.push(own[key][0].clone()),
            }
            document[key] = entries.into();
        }
        let context = own["current-context"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        if document["current-context"]
            .as_str()
            .is_none_or(str::is_empty)
        {
            document["current-context"] = context.clone().into();
        }
        Ok((
            Self {
                document,
                cluster: 0,
                user: None,
            }
            .to_yaml(),
            context,
        ))
    }

    pub fn to_yaml(&self) -> String {
        // Scripts pick fields out of a kubeconfig by line, so long values are not folded.
        let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
        serde_saphyr::to_string_with_options(&self.document, options)
            .expect("every JSON value can be written as YAML")
    }

    fn cluster(&self) -> &Value {
        &self.document["clusters"][self.cluster]["cluster"]
    }
}

impl fmt::Debug for Kubeconfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kubeconfig")
            .field("server", &self.server())
            .finish_non_exhaustive()
    }
}

fn invalid(cause: &str) -> Error {
    Error::usage("the kubeconfig is not valid").because(cause)
}

fn read_yaml(text: &str) -> Result<Value> {
    if text.len() as u64 > LIMIT {
        return Err(invalid("it is larger than the limit of 4 MiB"));
    }
    serde_saphyr::from_str(text.trim_start_matches('\u{feff}')).map_err(|e| match e.location() {
        Some(at) => invalid(&format!("bad YAML at line {}", at.line())),
        None => invalid("bad YAML"),
    })
}

fn decode(field: &Value) -> Option<Vec<u8>> {
    let text: String = field.as_str()?.split_whitespace().collect();
    STANDARD.decode(text).ok()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::pki::Authority;

    const TWO_CLUSTERS: &str = "\
clusters:
- {name: old, cluster: {server: 'https://old:6443'}}
- name: prod
  cluster:
    server: https://prod:6443
    proxy-url: socks5://localhost:1080
contexts:
- {name: here, context: {cluster: prod, user: me, namespace: '007'}}
current-context: here
users:
- {name: me, user: {token: hunter2}}
";

    #[test]
    fn a_new_one_reads_back_and_keeps_each_value_on_one_line() {
        let ca = Authority::generate("kubernetes").unwrap();
        let authority = Authority::load(ca.cert.as_bytes(), ca.key.as_bytes()).unwrap();
        let client = authority
            .issue_client("admin", &[], Duration::from_secs(60))
            .unwrap();
        let yaml =
            Kubeconfig::new("no", "https://[::1]:6443", ca.cert.as_bytes(), "1", &client).to_yaml();
        let key = STANDARD.encode(&client.key);
        assert!(
            yaml.contains(&format!("client-key-data: {key}\n")),
            "{yaml}"
        );
        let config = Kubeconfig::parse(&yaml).unwrap();
        assert_eq!(config.document["clusters"][0]["name"], "no");
        assert_eq!(config.server(), Some("https://[::1]:6443"));
        assert_eq!(config.ca().unwrap(), ca.cert.as_bytes());
        assert_eq!(config.client_certificate().unwrap().common_name, "admin");
        assert!(!format!("{config:?}").contains(&key));
    }

    #[test]
    fn only_the_current_cluster_is_edited() {
        let original = Kubeconfig::parse(TWO_CLUSTERS).unwrap();
        let windows = format!("\u{feff}{}", TWO_CLUSTERS.replace('\n', "\r\n"));
        let mut config = Kubeconfig::parse(&windows).unwrap();
        config.set_server("https://203.0.113.1:6443", Some("kubernetes"));
        let mut config = Kubeconfig::parse(&config.to_yaml()).unwrap();
        assert_eq!(config.server(), Some("https://203.0.113.1:6443"));
        assert_eq!(config.cluster()["tls-server-name"], "kubernetes");
        config.set_server("https://prod:6443", None);
        assert_eq!(config.document, original.document);
    }

    #[test]
    fn errors_name_the_cause_without_quoting() {
        let cause = |text: &str| {
            let error = Kubeconfig::parse(text).unwrap_err();
            assert!(!format!("{error:?}").contains("hunter2"));
            error.causes[0].clone()
        };
        assert!(cause("a: b\nkey: hunter2: [").starts_with("bad YAML at line 2"));
        assert!(cause(&"[".repeat(100_000)).starts_with("bad YAML"));
        assert!(cause("hunter2").contains("current-context"));
        assert!(cause("").contains("current-context"));
        assert!(
            cause(&TWO_CLUSTERS.replace("cluster: prod", "cluster: x")).contains("its clusters")
        );
    }
}
