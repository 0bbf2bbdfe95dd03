//! The settings that a member runs with, those that it should, and what may not change.

use serde_json::{Value, json};

use crate::engine::Context;
use crate::error::{Error, Result};
use crate::host::Record;
use crate::steps::kubeadm::documents;
use crate::steps::kubespray;

/// The documents of [`Record::applied`]. One that is null is not known.
#[derive(Clone, PartialEq)]
pub struct Settings {
    /// The host's InitConfiguration or JoinConfiguration.
    pub own: Value,
    pub cluster: Value,
    pub kubelet: Value,
    pub kube_proxy: Value,
}

impl Settings {
    pub fn recorded(record: &Record) -> Self {
        let at = |index: usize| record.applied.get(index).cloned().unwrap_or_default();
        Self {
            own: at(0),
            cluster: at(1),
            kubelet: at(2),
            kube_proxy: at(3),
        }
    }

    /// A host keeps to the table that it began with: `[kubeadm.init]` or `[kubeadm.join]`.
    pub fn wanted(context: &Context) -> Self {
        let recorded = context.facts.record.as_ref().map(Self::recorded);
        let founded = recorded.is_some_and(|now| now.own["kind"] == "InitConfiguration");
        Self {
            own: if founded {
                documents::init(context)
            } else {
                documents::join(context)
            },
            cluster: documents::cluster(context),
            kubelet: documents::kubelet(context),
            kube_proxy: documents::kube_proxy(context),
        }
    }

    /// What kubeadm gives a host that joins or upgrades, since it reads the cluster's ConfigMaps.
    /// The last control plane to take a change updates those, so they are known only while all
    /// control planes agree.
    pub fn published(context: &Context, own: Value) -> Self {
        let planes: Vec<Self> = (context.view.member_planes())
            .map(|record| Self::recorded(record).at_version(context))
            .collect();
        // The cluster starts in this run.
        if planes.is_empty() {
            return Self {
                own,
                ..Self::wanted(context)
            };
        }
        let agreed = |part: fn(&Self) -> &Value| {
            let first = planes.first().map(part);
            let same = first.filter(|first| planes.iter().all(|other| part(other) == *first));
            same.cloned().unwrap_or_default()
        };
        Self {
            own,
            cluster: agreed(|plane| &plane.cluster),
            kubelet: agreed(|plane| &plane.kubelet),
            kube_proxy: agreed(|plane| &plane.kube_proxy),
        }
    }

    /// The version is the upgrade's concern, and no change of settings.
    pub fn at_version(mut self, context: &Context) -> Self {
        if !self.cluster.is_null() {
            let version = &context.cluster.versions.kubernetes;
            self.cluster["kubernetesVersion"] = json!(format!("v{version}"));
        }
        self
    }

    pub fn shared(&self) -> [&Value; 3] {
        [&self.cluster, &self.kubelet, &self.kube_proxy]
    }

    pub fn documents(self) -> Vec<Value> {
        vec![self.own, self.cluster, self.kubelet, self.kube_proxy]
    }

    pub fn kubelet_flags(&self) -> &Value {
        &self.own["nodeRegistration"]["kubeletExtraArgs"]
    }

    /// For `kubeadm init phase`, which rewrites a host's files without asking the API.
    pub fn for_phases(&self, context: &Context) -> Vec<Value> {
        let mut init = documents::init(context);
        init["nodeRegistration"] = self.own["nodeRegistration"].clone();
        let own = Self {
            own: init,
            ..self.clone()
        };
        own.documents()
    }
}

/// Refuses a change that a running cluster cannot take. `context` is a member's.
pub fn check_fixed(context: &Context) -> Result<()> {
    let Some(record) = &context.facts.record else {
        return Ok(());
    };
    let (mut now, wanted) = (Settings::recorded(record), Settings::wanted(context));
    if kubespray::moves_etcd(context) {
        now.cluster["etcd"] = wanted.cluster["etcd"].clone();
    }
    fixed(&now, &wanted)
}

fn fixed(now: &Settings, wanted: &Settings) -> Result<()> {
    let cluster = (&now.cluster, &wanted.cluster);
    let (own, kubelet) = ((&now.own, &wanted.own), (&now.kubelet, &wanted.kubelet));
    let keys = [
        (cluster, "/networking/podSubnet", "network.pods"),
        (cluster, "/networking/serviceSubnet", "network.services"),
        (cluster, "/networking/dnsDomain", "networking.dnsDomain"),
        (cluster, "/etcd/local/dataDir", "etcd.local.dataDir"),
        (own, "/nodeRegistration/criSocket", "the runtime's socket"),
        (own, "/localAPIEndpoint/bindPort", "bindPort"),
        (own, "/controlPlane/localAPIEndpoint/bindPort", "bindPort"),
        (kubelet, "/cgroupDriver", "kubelet.cgroupDriver"),
    ];
    let refusal = |message: String| {
        Err(Error::usage(message).with_hint("put it back in cluster.toml, or build a new cluster"))
    };
    for ((now, wanted), pointer, name) in keys {
        if !now.is_null() && now.pointer(pointer) != wanted.pointer(pointer) {
            let shown = |document: &Value| {
                let value = document.pointer(pointer);
                value.map_or("unset".to_owned(), Value::to_string)
            };
            return refusal(format!(
                "{name} cannot change on a running cluster: it is {}, and the folder asks for {}",
                shown(now),
                shown(wanted)
            ));
        }
    }
    let external = |settings: &Settings| settings.cluster["etcd"]["external"].is_object();
    if !now.cluster.is_null() && external(now) != external(wanted) {
        return refusal(
            "a running cluster cannot move between its own and an external etcd".into(),
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(cluster: Value) -> Settings {
        Settings {
            own: json!({}),
            cluster,
            kubelet: json!({}),
            kube_proxy: json!({}),
        }
    }

    #[test]
    fn what_cannot_change_is_named_with_both_values() {
        let subnet = |text: &str| with(json!({ "networking": { "podSubnet": text } }));
        let error = fixed(&subnet("10.1.0.0/16"), &subnet("10.2.0.0/16")).unwrap_err();
        assert_eq!(
            error.message,
            "network.pods cannot change on a running cluster: it is \"10.1.0.0/16\", \
             and the folder asks for \"10.2.0.0/16\""
        );
        let external = with(json!({ "etcd": { "external": {} } }));
        assert!(fixed(&with(json!({})), &external).is_err());
        assert!(fixed(&with(Value::Null), &subnet("10.2.0.0/16")).is_ok());
    }
}
