//! The keys in an API server's EncryptionConfiguration. No message quotes the file.

use std::collections::BTreeSet;
use std::fmt;

use serde_json::Value;

use super::{Remote, Script, etcd};
use crate::error::Result;
use crate::kube::{items, text};
use crate::shell::quote;
use crate::template::from_yaml;

const MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";
const SEALED: &str = "/var/lib/boot/sealed";

/// The default stands for an API server that encrypts nothing.
#[derive(Default)]
pub(crate) struct Keys(Vec<Rule>);

struct Rule {
    resources: Vec<String>,
    /// The first one writes, and all of them read.
    keys: Vec<Key>,
}

#[derive(Clone, PartialEq)]
struct Key {
    provider: String,
    name: String,
    secret: String,
}

impl Key {
    fn identity() -> Self {
        Self {
            provider: "identity".to_owned(),
            name: String::new(),
            secret: String::new(),
        }
    }

    fn of_provider(provider: &str, settings: &Value) -> Vec<Self> {
        let key = |named: &Value| Self {
            provider: provider.to_owned(),
            name: text(named, "/name").to_owned(),
            secret: text(named, "/secret").trim().to_owned(),
        };
        match provider {
            "identity" => vec![Self::identity()],
            "kms" => vec![key(settings)],
            _ => items(settings, "/keys").iter().map(key).collect(),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.provider.as_str() {
            "identity" => f.write_str("the provider identity"),
            provider => write!(f, "the {provider} key {:?}", self.name),
        }
    }
}

impl Keys {
    /// `None` unless every rule in the file has a resource and a key.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let documents = from_yaml("", std::str::from_utf8(bytes).ok()?).ok()?;
        let rule = |rule: &Value| {
            let providers = items(rule, "/providers").iter();
            let providers = providers.filter_map(Value::as_object).flatten();
            let providers = providers.filter(|(_, settings)| !settings.is_null());
            let keys = providers.flat_map(|(name, settings)| Key::of_provider(name, settings));
            let resources = items(rule, "/resources").iter();
            let rule = Rule {
                resources: resources.map(|name| text(name, "").to_owned()).collect(),
                keys: keys.collect(),
            };
            (!rule.resources.is_empty() && !rule.keys.is_empty()).then_some(rule)
        };
        let rules = items(documents.first()?, "/resources").iter().map(rule);
        let rules: Vec<Rule> = rules.collect::<Option<_>>()?;
        (!rules.is_empty()).then_some(Self(rules))
    }

    /// Those in the file that the host's API server is pointed to now.
    pub async fn on_disk(remote: &Remote) -> Result<Option<Self>> {
        Self::read(remote, ["", SEALED]).await
    }

    /// Those that the host's API server last came up with, which a rollback puts back.
    pub async fn last_good(remote: &Remote) -> Result<Option<Self>> {
        Self::read(remote, [SEALED, ""]).await
    }

    /// Each file comes from the first of `roots` under which it is whole.
    async fn read(remote: &Remote, roots: [&str; 2]) -> Result<Option<Self>> {
        let copies = async |path: &str| {
            let mut texts = Vec::new();
            for root in roots {
                let path = quote(format!("{root}{path}"));
                let cat = Script::line(format!("[ ! -f {path} ] || cat {path}"));
                texts.push(remote.read(&cat).await?);
            }
            Result::<_>::Ok(texts)
        };
        let pod = |text: &String| {
            let pod = from_yaml(MANIFEST, text).ok()?.into_iter().next()?;
            pod["spec"].is_object().then_some(pod)
        };
        let Some(pod) = copies(MANIFEST).await?.iter().find_map(pod) else {
            return Ok(None);
        };
        let Some(path) = etcd::encryption_path(&pod) else {
            return Ok(Some(Self::default()));
        };
        let texts = copies(&path).await?;
        Ok(texts.iter().find_map(|text| Self::parse(text.as_bytes())))
    }

    /// Whether new objects of this resource are written encrypted.
    pub fn encrypts(&self, resource: &str) -> bool {
        self.of(resource).first() != Some(&Key::identity())
    }

    /// Names each key of these that `reader` lacks.
    pub fn lost_in(&self, reader: &Self) -> Vec<String> {
        self.lacking(reader, usize::MAX)
    }

    /// Names each key that these write with, and that `reader` lacks.
    pub fn unreadable_by(&self, reader: &Self) -> Vec<String> {
        self.lacking(reader, 1)
    }

    fn lacking(&self, reader: &Self, most: usize) -> Vec<String> {
        let rules = self.0.iter().chain(&reader.0);
        let resources: BTreeSet<&String> = rules.flat_map(|rule| &rule.resources).collect();
        let mut lacking = Vec::new();
        for resource in resources {
            let known = reader.of(resource);
            let keys = self.of(resource).into_iter().take(most);
            let keys = keys.filter(|key| !known.contains(key));
            lacking.extend(keys.map(|key| format!("{key} for {resource}")));
        }
        lacking
    }

    /// The first rule that names a resource, or its group, is the only one that applies to it.
    fn of(&self, resource: &str) -> Vec<Key> {
        let group = resource.split_once('.').map_or("", |(_, group)| group);
        let names = [resource, &format!("*.{group}"), "*.*"];
        let applies = |rule: &&Rule| rule.resources.iter().any(|own| names.contains(&&**own));
        let rule = self.0.iter().find(applies);
        rule.map_or_else(|| vec![Key::identity()], |rule| rule.keys.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each provider is `identity` or an aescbc key, as `NAME=SECRET`.
    fn keys(resource: &str, providers: &str) -> Keys {
        let provider = |word: &str| match word.split_once('=') {
            Some((name, secret)) => {
                format!("aescbc: {{keys: [{{name: {name}, secret: {secret}}}]}}")
            }
            None => "identity: {}".to_owned(),
        };
        let providers: Vec<String> = providers.split(' ').map(provider).collect();
        let providers = providers.join("}, {");
        let text =
            format!("resources: [{{resources: ['{resource}'], providers: [{{{providers}}}]}}]");
        Keys::parse(text.as_bytes()).unwrap()
    }

    #[test]
    fn a_key_is_lost_if_it_is_dropped_changed_renamed_or_moved_to_another_resource() {
        let now = keys("secrets", "a=one");
        for next in [
            keys("secrets", "b=two"),
            keys("secrets", "a=two"),
            keys("secrets", "b=one"),
            keys("*.apps", "a=one identity"),
            Keys::default(),
        ] {
            assert_eq!(now.lost_in(&next), ["the aescbc key \"a\" for secrets"]);
        }
        for next in [keys("secrets", "b=two a=one"), keys("*.", "a=one identity")] {
            assert!(now.lost_in(&next).is_empty());
        }
    }

    #[test]
    fn what_was_stored_in_the_clear_needs_the_provider_identity() {
        let lost = Keys::default().lost_in(&keys("secrets", "a=one"));
        assert_eq!(lost, ["the provider identity for secrets"]);
        let next = keys("*.*", "a=one identity");
        assert!(Keys::default().lost_in(&next).is_empty());
    }

    #[test]
    fn only_the_first_key_writes() {
        let now = keys("secrets", "a=one");
        assert!(
            keys("secrets", "a=one b=two")
                .unreadable_by(&now)
                .is_empty()
        );
        assert_eq!(keys("secrets", "b=two a=one").unreadable_by(&now).len(), 1);
    }

    #[test]
    fn a_file_without_keys_is_not_one_that_encrypts_nothing() {
        let keyless = "resources: [{resources: [secrets], providers: [{aescbc: {}}]}]";
        for text in ["", "\n", "null", "resources: []", "{", keyless] {
            assert!(Keys::parse(text.as_bytes()).is_none(), "{text}");
        }
    }
}
