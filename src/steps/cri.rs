//! The container runtime.

use serde_json::{Value, json};

use super::download;
use crate::config::merge;
use crate::engine::{Context, File, Resource, Step, Unit, UnitGoal};
use crate::error::{Cause, Result};
use crate::release::Artifact;
use crate::template;

pub const STEPS: &[Step] = &[
    Step::new(
        "cri.install",
        "Installs containerd, runc and the CNI plugins",
        install,
    ),
    Step::new(
        "cri.configure",
        "Writes containerd's configuration and unit",
        configure,
    ),
    Step::new(
        "cri.start",
        "Starts containerd, or restarts it if its files changed",
        start,
    ),
];

pub const IMAGES_PLUGIN: &str = "io.containerd.cri.v1.images";
pub const REGISTRY_HOSTS: &str = "/etc/containerd/certs.d";

pub fn socket(context: &Context) -> String {
    let own = || "unix:///run/containerd/containerd.sock".to_owned();
    context.config.cri_socket.clone().unwrap_or_else(own)
}

fn install(context: &Context) -> Result<Vec<Resource>> {
    let mut containerd = download(context, Artifact::Containerd, "/usr/local/bin");
    containerd.restart.push("containerd".to_owned());
    Ok(vec![
        download(context, Artifact::Runc, "/usr/local/sbin/runc").into(),
        containerd.into(),
        download(context, Artifact::CniPlugins, "/opt/cni/bin").into(),
    ])
}

pub fn settings(context: &Context) -> Value {
    let repository = context.config.kubeadm.cluster.get("imageRepository");
    let repository = repository
        .and_then(Value::as_str)
        .unwrap_or("registry.k8s.io");
    let mut settings = json!({
        "version": 3,
        "plugins": {
            IMAGES_PLUGIN: {
                "pinned_images": { "sandbox": format!("{repository}/pause:{}", context.cluster.minor().pause) },
                "registry": { "config_path": REGISTRY_HOSTS },
            },
            "io.containerd.cri.v1.runtime": { "containerd": { "runtimes": { "runc": {
                "runtime_type": "io.containerd.runc.v2",
                "options": { "SystemdCgroup": true },
            }}}},
        },
    });
    merge(&mut settings, &context.config.containerd.config);
    settings
}

fn configure(context: &Context) -> Result<Vec<Resource>> {
    let settings =
        toml::to_string(&settings(context)).or_usage("[containerd.config] is not valid")?;
    let unit = template::builtin("host/containerd.service", &json!({}))?;
    let files = [
        File::new(
            "/etc/containerd/config.toml",
            format!("# Written by boot.\n{settings}"),
        ),
        File::new("/etc/systemd/system/containerd.service", unit),
    ];
    Ok(files.map(|file| file.restarts("containerd").into()).into())
}

fn start(_: &Context) -> Result<Vec<Resource>> {
    Ok(vec![Unit::new("containerd", UnitGoal::Running).into()])
}
