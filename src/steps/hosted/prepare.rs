//! Creates the objects that `kubeadm init` would have, and leaves everyone else's alone.

use serde_json::{Value, json};

use crate::engine::{BuiltinTask, Context, Resource, Session};
use crate::error::Result;
use crate::event::Change;
use crate::kube::{Found, Ref, text};
use crate::local::sha256;
use crate::steps::kubeadm::objects::{self, ControlPlane};
use crate::template::to_yaml;

/// A format, and the digest of what boot wrote. An object is boot's only while it still has that
/// content, so boot never fights a controller or a person who has taken it over.
const WRITTEN: &str = "boot/written";

pub fn declare(context: &Context) -> Result<Vec<Resource>> {
    // Each newcomer sees to it, so that none depends on another host's success.
    let concerned = context.duties.lead || !context.facts.is_member();
    let Some(hosted) = context.view.hosted.as_ref().filter(|_| concerned) else {
        return Ok(Vec::new());
    };
    let dns = hosted.dns_address;
    let plane = ControlPlane {
        version: &hosted.version,
        ca: context.view.pki.get("ca.crt").unwrap_or_default(),
        dns_address: (dns.unwrap_or(context.config.network.dns_address())).to_string(),
    };
    let wanted = objects::all(context, &plane)?;
    let changes: Vec<Change> = (wanted.iter())
        .filter_map(|object| Some(change(object, &need(object, &hosted.objects)?)))
        .collect();
    let needed = !changes.is_empty();
    let task = needed.then(|| Resource::task(Prepare { wanted, changes }));
    Ok(task.into_iter().collect())
}

enum Need<'a> {
    Create,
    Update(&'a Value),
}

fn need<'a>(wanted: &Value, found: &'a Found) -> Option<Need<'a>> {
    let Some(live) = found.get(&Ref::of(wanted)) else {
        return Some(Need::Create);
    };
    let own = live["metadata"]["annotations"][WRITTEN] == stamp(live);
    (own && content(live) != content(wanted)).then_some(Need::Update(live))
}

fn change(wanted: &Value, need: &Need) -> Change {
    let (verb, before) = match need {
        Need::Create => ("create", String::new()),
        Need::Update(live) => ("update", to_yaml(&[content(live)])),
    };
    Change::new(format!("{verb} {}", Ref::of(wanted)))
        .with_diff(&before, &to_yaml(&[content(wanted)]))
}

/// Without metadata, and without the signatures that the controller manager adds to cluster-info.
fn content(object: &Value) -> Value {
    let mut content = json!({});
    for key in ["data", "rules", "roleRef", "subjects"] {
        if let Some(value) = object.get(key) {
            content[key] = value.clone();
        }
    }
    if let Some(Value::Object(data)) = content.get_mut("data") {
        data.retain(|key, _| !key.starts_with("jws-kubeconfig-"));
    }
    content
}

fn stamp(object: &Value) -> String {
    format!("1:{}", sha256(to_yaml(&[content(object)])))
}

fn stamped(wanted: &Value) -> Value {
    let mut object = wanted.clone();
    object["metadata"]["annotations"][WRITTEN] = json!(stamp(wanted));
    object
}

struct Prepare {
    wanted: Vec<Value>,
    changes: Vec<Change>,
}

impl BuiltinTask for Prepare {
    fn changes(&self) -> Vec<Change> {
        self.changes.clone()
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let run = session.run;
        let kube = run.api.kube().await?;
        let _turn = run.control_plane_turn.lock().await;
        let names: Vec<Ref> = self.wanted.iter().map(Ref::of).collect();
        let found = kube.find(&names).await?;
        for (wanted, name) in self.wanted.iter().zip(&names) {
            let mut object = stamped(wanted);
            let written = match need(wanted, &found) {
                // Whoever made it in the meantime keeps it.
                Some(Need::Create) => kube.create(&object).await.map(drop),
                Some(Need::Update(live)) => {
                    object["metadata"]["resourceVersion"] =
                        json!(text(live, "/metadata/resourceVersion"));
                    kube.apply(&[object]).await
                }
                None => Ok(()),
            };
            written.map_err(|error| {
                let error = error.within(format!("cannot write {name}"));
                error.or_hint(
                    "the kubeconfig must be an administrator's; `boot render` shows the objects",
                )
            })?;
        }
        let found = std::sync::Arc::new(self.wanted.iter().cloned().collect());
        run.update_view(|view| {
            if let Some(hosted) = &mut view.hosted {
                hosted.objects = found;
            }
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(data: Value) -> Value {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "namespace": "b"}, "data": data})
    }

    #[test]
    fn only_what_boot_wrote_and_nobody_changed_is_updated() {
        let updates = |live: &Value| {
            let found: Found = [live.clone()].into_iter().collect();
            need(&map(json!({"k": "new"})), &found).is_some()
        };
        let theirs = map(json!({"k": "old"}));
        assert!(!updates(&theirs));
        let mut ours = stamped(&theirs);
        ours["data"]["jws-kubeconfig-abcdef"] = json!("signature");
        assert!(updates(&ours));
        ours["data"]["k"] = json!("edited");
        assert!(!updates(&ours));
    }
}
