//! Many objects of any kind, with one start of kubectl.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::run::{Call, TRANSIENT, is_noise};
use super::{Kube, secret, text};
use crate::error::{Cause, Error, Result};
use crate::template::{from_yaml, to_yaml};

const BULK_LIMIT: Duration = Duration::from_secs(180);
const UNKNOWN_KIND: &str = "no matches for kind";
const APPLY: [&str; 6] = [
    "apply",
    "--server-side",
    "--field-manager=boot",
    "--force-conflicts",
    "--validate=strict",
    "--filename=-",
];

/// Names an object.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ref {
    pub kind: String,
    /// Empty for a kind that has none, and possibly for `default`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
    pub api_version: String,
}

impl Ref {
    pub fn of(object: &Value) -> Self {
        Self {
            kind: text(object, "/kind").to_owned(),
            namespace: text(object, "/metadata/namespace").to_owned(),
            name: text(object, "/metadata/name").to_owned(),
            api_version: text(object, "/apiVersion").to_owned(),
        }
    }

    pub fn group(&self) -> &str {
        let split = self.api_version.split_once('/');
        split.map_or("", |(group, _)| group)
    }

    pub fn namespace_or_default(&self) -> &str {
        match self.namespace.as_str() {
            "" => "default",
            namespace => namespace,
        }
    }

    /// The same for every version of the object's API.
    pub fn identity(&self) -> [&str; 4] {
        let namespace = self.namespace_or_default();
        [self.group(), &self.kind, namespace, &self.name]
    }

    pub fn is_namespace(&self) -> bool {
        self.kind == "Namespace" && self.group().is_empty()
    }

    pub fn is_crd(&self) -> bool {
        self.kind == "CustomResourceDefinition"
    }

    fn stub(&self) -> Value {
        let metadata = json!({"name": self.name, "namespace": self.namespace});
        json!({"apiVersion": self.api_version, "kind": self.kind, "metadata": metadata})
    }
}

impl fmt::Display for Ref {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}

/// Objects as the API server returned them.
#[derive(Default)]
pub struct Found(BTreeMap<[String; 4], Value>);

impl Found {
    pub fn get(&self, wanted: &Ref) -> Option<&Value> {
        let at = |namespace: &str| {
            let key = [wanted.group(), &wanted.kind, namespace, &wanted.name];
            self.0.get(&key.map(str::to_owned))
        };
        // A manifest may give a namespace to a kind that has none.
        at(wanted.namespace_or_default()).or_else(|| at(""))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Value> {
        self.0.values()
    }

    fn parse(json: &str) -> Result<Self> {
        let documents = serde_json::Deserializer::from_str(json).into_iter();
        let documents: Result<Vec<Value>, _> = documents.collect();
        Ok(flatten(documents.or_failed("kubectl did not print JSON")?)
            .into_iter()
            .collect())
    }
}

impl Extend<Value> for Found {
    fn extend<I: IntoIterator<Item = Value>>(&mut self, objects: I) {
        for object in objects {
            let id = Ref::of(&object);
            let key = [id.group().to_owned(), id.kind, id.namespace, id.name];
            self.0.insert(key, object);
        }
    }
}

impl FromIterator<Value> for Found {
    fn from_iter<I: IntoIterator<Item = Value>>(objects: I) -> Self {
        let mut found = Self::default();
        found.extend(objects);
        found
    }
}

/// Replaces each `List` by its items.
pub fn flatten(documents: Vec<Value>) -> Vec<Value> {
    let open = |mut document: Value| {
        let is_list = text(&document, "/kind").ends_with("List");
        match document.get_mut("items").filter(|_| is_list) {
            Some(Value::Array(items)) => flatten(std::mem::take(items)),
            Some(Value::Null) => Vec::new(),
            _ => vec![document],
        }
    };
    documents.into_iter().flat_map(open).collect()
}

/// The lines of a refused dry run, without those that only miss a namespace or CRD.
pub fn complaints(refusal: &Error) -> impl Iterator<Item = &str> {
    let said = refusal.excerpt.as_ref().or(refusal.causes.first());
    let expected = [UNKNOWN_KIND, "ensure CRDs", "(NotFound): namespaces"];
    let lines = said.into_iter().flat_map(|text| text.lines());
    lines.filter(move |line| !expected.iter().any(|words| line.contains(words)))
}

fn on_each(args: &[&str], refs: &[Ref]) -> Call {
    let stubs: Vec<Value> = refs.iter().map(Ref::stub).collect();
    let args = [args, &["--filename=-"]].concat();
    Call::kubectl(&args).objects(&stubs).limit(BULK_LIMIT)
}

/// A kustomization of `objects.yaml`. A patch is an object to merge, or `target` and `patch`.
pub(super) fn kustomization(patches: &[Value]) -> (String, Vec<u8>) {
    let inline = |patch: &Value| match &patch["patch"] {
        _ if patch.get("kind").is_some() => json!({"patch": to_yaml(std::slice::from_ref(patch))}),
        Value::String(_) => patch.clone(),
        inner => {
            let mut entry = patch.clone();
            entry["patch"] = to_yaml(std::slice::from_ref(inner)).into();
            entry
        }
    };
    let patches: Vec<Value> = patches.iter().map(inline).collect();
    let document = json!({"resources": ["objects.yaml"], "patches": patches});
    ("kustomization.yaml".into(), to_yaml(&[document]).into())
}

impl Kube {
    /// Server-side and strict, taking over fields that others have set.
    pub async fn apply(&self, objects: &[Value]) -> Result<()> {
        if objects.is_empty() {
            return Ok(());
        }
        // Discovery lags a moment behind a CRD that has just been established.
        let passing = [TRANSIENT, &[UNKNOWN_KIND]].concat();
        let call = Call::kubectl(&APPLY).objects(objects).limit(BULK_LIMIT);
        self.succeed(&call.retry_on(&passing)).await.map(drop)
    }

    /// The objects as [`apply`](Self::apply) would leave them, or the API's refusal.
    pub async fn dry_run(&self, objects: &[Value]) -> Result<Result<Found>> {
        if objects.is_empty() {
            return Ok(Ok(Found::default()));
        }
        let args = [&APPLY[..], &["--dry-run=server", "--output=json"]].concat();
        let call = Call::kubectl(&args).objects(objects).limit(BULK_LIMIT);
        Ok(match self.attempt(&call).await? {
            output if output.status == 0 => Found::parse(&output.stdout),
            output => Err(call.failure(&output)),
        })
    }

    /// Those of `refs` that exist. An object of a kind that the API does not know does not exist.
    pub async fn find(&self, refs: &[Ref]) -> Result<Found> {
        if refs.is_empty() {
            return Ok(Found::default());
        }
        let call = on_each(&["get", "--ignore-not-found", "--output=json"], refs);
        let output = self.attempt(&call).await?;
        let harmless = |line: &str| {
            is_noise(line) || line.contains(UNKNOWN_KIND) || line.starts_with("ensure CRDs")
        };
        let only_unknown =
            output.stderr.contains(UNKNOWN_KIND) && output.stderr.lines().all(harmless);
        if output.status != 0 && !only_unknown {
            return Err(call.failure(&output));
        }
        Found::parse(&output.stdout)
    }

    /// `kinds` is kubectl's list, such as `pods,replicasets.apps`. No namespace means all of them.
    pub async fn list(
        &self,
        kinds: &str,
        namespace: Option<&str>,
        selector: &str,
    ) -> Result<Found> {
        let scope = namespace.map_or("--all-namespaces".into(), |n| format!("--namespace={n}"));
        let args = [
            "get",
            kinds,
            &scope,
            "--selector",
            selector,
            "--output=json",
        ];
        Found::parse(
            &self
                .succeed(&Call::kubectl(&args).limit(BULK_LIMIT))
                .await?,
        )
    }

    /// Everything that deleting the namespace would delete. Fails if an API cannot be asked.
    pub async fn contents(&self, namespace: &str) -> Result<Found> {
        let args = [
            "api-resources",
            "--namespaced",
            "--verbs=list,delete",
            "--output=name",
        ];
        let kinds = self.succeed(&Call::kubectl(&args)).await?;
        let kinds = kinds
            .lines()
            .filter(|kind| !["events", "events.events.k8s.io"].contains(kind));
        let kinds = kinds.collect::<Vec<_>>().join(",");
        self.list(&kinds, Some(namespace), "").await
    }

    /// Deletes the objects, and waits until they are gone.
    pub async fn remove(&self, refs: &[Ref], limit: Duration) -> Result<()> {
        if refs.is_empty() {
            return Ok(());
        }
        let timeout = format!("--timeout={}s", limit.as_secs().max(1));
        let call = on_each(&["delete", "--ignore-not-found", &timeout], refs);
        self.succeed(&call.limit(limit)).await.map(drop)
    }

    /// A JSON merge patch, which travels on stdin.
    pub(crate) async fn patch(&self, id: &Ref, patch: &Value) -> Result<()> {
        let (object, namespace) = (
            format!("{}/{}", id.kind.to_lowercase(), id.name),
            id.namespace_or_default(),
        );
        let mut call = Call::kubectl(&[
            "patch",
            &object,
            "--namespace",
            namespace,
            "--type=merge",
            "--patch-file=/dev/stdin",
        ]);
        call.stdin = Some(patch.to_string().into_bytes());
        self.succeed(&call).await.map(drop)
    }

    /// `annotation` is `key=value`.
    pub async fn annotate(&self, refs: &[Ref], annotation: &str) -> Result<()> {
        if refs.is_empty() {
            return Ok(());
        }
        let call = on_each(&["annotate", "--overwrite", annotation], refs);
        self.succeed(&call).await.map(drop)
    }

    /// `objects` after kustomize has applied `patches`.
    pub async fn kustomize(&self, objects: &[Value], patches: &[Value]) -> Result<Vec<Value>> {
        let mut call = Call::kubectl(&["kustomize", "."]).retry_on(&[]);
        let input = ("objects.yaml".into(), to_yaml(objects).into());
        call.files = vec![input, kustomization(patches)];
        call.secrets = secret::values(&[objects, patches].concat());
        from_yaml("kustomize's output", &self.succeed(&call).await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(api_version: &str, kind: &str, namespace: Option<&str>) -> Value {
        let metadata = json!({"name": "x", "namespace": namespace});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
    }

    #[test]
    fn objects_are_found_however_their_manifest_names_them() {
        let list = json!({"kind": "List", "items": [
            object("apps/v1", "Deployment", Some("default")),
            object("a.example/v1", "Wide", None),
        ]});
        let found = Found::parse(&list.to_string()).unwrap();
        let has = |wanted: Value| found.get(&Ref::of(&wanted)).is_some();
        assert!(has(object("apps/v1", "Deployment", None)));
        assert!(has(object("a.example/v2", "Wide", Some("ignored"))));
        assert!(!has(object("apps/v1", "Deployment", Some("other"))));
        assert!(!has(object("b.example/v1", "Wide", None)));
    }
}
