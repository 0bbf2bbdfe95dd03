//! Tables in upstream's own key names. Upstream checks those; boot checks only that they can be
//! merged and do not contradict its own keys.

use serde_json::{Number, Value};

use crate::config::document::At;
use crate::config::explain::{keys_of, slipped};
use crate::config::merge::{NAMED_LISTS, UNIONS, named_items};
use crate::config::spelling::fold;
use crate::config::{Table, shape};
use crate::error::Result;

#[derive(Clone, Copy)]
pub enum Kind {
    Kubelet,
    KubeProxy,
    Cluster,
    /// InitConfiguration and JoinConfiguration.
    Node,
    Containerd,
}

const PODS: &str = "set `pods` in [network] instead";
const SERVICES: &str = "set `services` in [network] instead";
const NAME: &str = "set `name` in [[hosts]] instead";
const ADDRESS: &str = "set `address` in [[hosts]], or `nodes` in [network], instead";
const SOCKET: &str = "set the top-level key `cri_socket` instead";
const REMOVE: &str = "remove it";
const COMPONENTS: [&str; 2] = ["apiServer", "controllerManager"];

impl Kind {
    /// Keys that boot sets and depends on, and what to do instead.
    fn owned(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Kubelet => &[("containerRuntimeEndpoint", SOCKET)],
            Self::KubeProxy => &[("clusterCIDR", PODS)],
            Self::Cluster => &[
                ("clusterName", "set the top-level key `name` instead"),
                (
                    "kubernetesVersion",
                    "set the top-level key `kubernetes` instead",
                ),
                (
                    "controlPlaneEndpoint",
                    "set the top-level key `endpoint` or `vip` instead",
                ),
                (
                    "certificatesDir",
                    "remove it; your own CA goes in the folder's pki/",
                ),
                ("networking.podSubnet", PODS),
                ("networking.serviceSubnet", SERVICES),
                ("apiServer.extraArgs.advertise-address", ADDRESS),
                ("apiServer.extraArgs.service-cluster-ip-range", SERVICES),
                ("controllerManager.extraArgs.cluster-cidr", PODS),
                (
                    "controllerManager.extraArgs.service-cluster-ip-range",
                    SERVICES,
                ),
            ],
            Self::Node => &[
                ("nodeRegistration.name", NAME),
                ("nodeRegistration.criSocket", SOCKET),
                ("nodeRegistration.kubeletExtraArgs.hostname-override", NAME),
                ("nodeRegistration.kubeletExtraArgs.node-ip", ADDRESS),
                ("localAPIEndpoint.advertiseAddress", ADDRESS),
                ("controlPlane.localAPIEndpoint.advertiseAddress", ADDRESS),
                ("discovery.bootstrapToken", REMOVE),
                ("discovery.tlsBootstrapToken", REMOVE),
                ("discovery.file", REMOVE),
                ("caCertPath", REMOVE),
            ],
            Self::Containerd => &[],
        }
    }

    pub fn convert(self, table: toml::Table, at: &At) -> Result<Table> {
        let table = to_json(table, at)?;
        // Upstream's own `proxy` is a table, and `authentication`, `dns` and the like are not ours.
        let top_level = keys_of::<shape::Cluster>();
        let stray = |(key, value): &(&String, &Value)| {
            top_level.contains(&key.as_str()) && !value.is_object()
        };
        if let Some((key, _)) = table.iter().find(stray) {
            return Err(at
                .at(key)
                .error(format!("`{key}` is not a key of this table"))
                .with_hint(slipped(key)));
        }
        if matches!(self, Self::Containerd) {
            return match table.get("version") {
                Some(Value::String(_)) => Err(at
                    .at("version")
                    .error("this `version` is the format of containerd's own file")
                    .with_hint("the version to install goes under [containerd]")),
                _ => Ok(table),
            };
        }
        // Upstream ignores a key that it does not know, and all of its own look like this.
        let camel_case = |key: &str| {
            key.starts_with(char::is_lowercase) && key.chars().all(char::is_alphanumeric)
        };
        if let Some(key) = table.keys().find(|key| !camel_case(key)) {
            return Err(at
                .at(key)
                .error(format!("Kubernetes has no key `{}`", key.escape_debug()))
                .with_hint("this table takes its own names, in camelCase, such as `maxPods`"));
        }
        check_lists(&table, at)?;
        for (path, instead) in [("apiVersion", REMOVE), ("kind", REMOVE)]
            .iter()
            .chain(self.owned())
        {
            if let Some(at) = find(&table, path, at) {
                return Err(at
                    .error(format!("boot sets `{path}` itself"))
                    .with_hint(*instead));
            }
        }
        Ok(table)
    }
}

/// Follows a dotted path through tables, and at its end through a list of named items.
fn find<'a>(table: &Table, path: &str, at: &At<'a>) -> Option<At<'a>> {
    let Some((key, rest)) = path.split_once('.') else {
        return table.contains_key(path).then(|| at.at(path));
    };
    match table.get(key)? {
        Value::Object(inner) => find(inner, rest, &at.at(key)),
        Value::Array(items) => Some(
            at.at(key)
                .at(items.iter().position(|item| item["name"] == rest)?),
        ),
        _ => None,
    }
}

/// A list that could not be merged would replace boot's own, and drop its flags unseen.
fn check_lists(table: &Table, at: &At) -> Result<()> {
    for (key, value) in table {
        let at = at.at(key);
        let mut merged = NAMED_LISTS.iter().chain(&UNIONS).chain(&COMPONENTS);
        if let Some(meant) = merged.find(|known| *known != key && fold(known) == fold(key)) {
            return Err(at
                .error(format!("Kubernetes has no key `{key}`"))
                .with_hint(format!("did you mean `{meant}`?")));
        }
        if NAMED_LISTS.contains(&key.as_str()) {
            let example = match key.as_str() {
                "extraVolumes" => {
                    "write [{ name = \"logs\", hostPath = \"/a\", mountPath = \"/a\" }]"
                }
                _ => "write { NAME = \"VALUE\" } or [{ name = \"NAME\", value = \"VALUE\" }]",
            };
            let items = named_items(key, value).ok_or_else(|| {
                at.error(format!("`{key}` is not a list of named items"))
                    .with_hint(example)
            })?;
            let mut names = items.iter().filter_map(|item| item["name"].as_str());
            if let Some(name) = names.find(|name| name.starts_with('-')) {
                return Err(at
                    .at(name)
                    .error(format!("{name:?} has leading dashes"))
                    .with_hint(format!("did you mean {:?}?", name.trim_start_matches('-'))));
            }
        } else if UNIONS.contains(&key.as_str()) && !value.is_array() {
            return Err(at
                .error(format!("`{key}` must be a list"))
                .with_hint("put it in [brackets]"));
        } else if let Value::Object(inner) = value {
            check_lists(inner, &at)?;
        }
    }
    Ok(())
}

pub fn to_json(table: toml::Table, at: &At) -> Result<Table> {
    let convert = |(key, item)| value(item, &at.at(&key)).map(|item| (key, item));
    table.into_iter().map(convert).collect()
}

fn value(item: toml::Value, at: &At) -> Result<Value> {
    Ok(match item {
        toml::Value::String(text) if text.contains('\0') => {
            return Err(at.error("a setting cannot hold a NUL character"));
        }
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) => Number::from_f64(number)
            .ok_or_else(|| at.error("a setting must be a finite number"))?
            .into(),
        toml::Value::Boolean(flag) => flag.into(),
        toml::Value::Datetime(moment) => moment.to_string().into(),
        toml::Value::Array(items) => {
            let items = items.into_iter().enumerate();
            items
                .map(|(index, item)| value(item, &at.at(index)))
                .collect::<Result<_>>()?
        }
        toml::Value::Table(table) => to_json(table, at)?.into(),
    })
}
