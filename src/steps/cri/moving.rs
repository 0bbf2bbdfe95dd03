//! What a member would lose if boot's containerd replaced the one that it came with.

use serde_json::Value;

use super::containerd::{RUNTIME_PLUGIN, settings, snapshotter};
use crate::config::Registry;
use crate::engine::{Context, Problem};
use crate::shell::join;
use crate::steps::kubeadm::documents;

/// Each is mended by stating the setting in `cluster.toml`.
pub(super) fn problems(context: &Context) -> Vec<Problem> {
    let (settings, snapshotter) = (settings(context), snapshotter(context));
    let root = settings["root"].as_str().unwrap_or("/var/lib/containerd");
    let runtimes = &settings["plugins"][RUNTIME_PLUGIN]["containerd"]["runtimes"];
    let handlers = runtimes.as_object().into_iter().flat_map(|all| all.keys());
    let check = |name: &str, message: &str, fix: &str, call: String| {
        Problem::error(name, message, fix).unless(format!("{}\n{call}", include_str!("moving.sh")))
    };
    let mut problems = vec![
        check(
            "RuntimeImages",
            "its containerd keeps images under another `root` or `snapshotter` than boot's would",
            "set both in [containerd.config] as `containerd config dump` shows them",
            format!("boot_keeps_images {}", join([root, &snapshotter])),
        ),
        check(
            "RuntimeHandlers",
            "its containerd has runtimes, such as nvidia, that boot's would lack",
            "copy their tables into [containerd.config]",
            format!("boot_keeps_handlers {}", join(handlers)),
        ),
    ];
    let stated = |has: fn(&Registry) -> bool| {
        let registries = context.config.registries.iter().filter(|(_, own)| has(own));
        Vec::from_iter(registries.map(|(name, _)| name.as_str())).join(" ")
    };
    let (mirrored, with_login) = (
        stated(|own| !own.mirrors.is_empty()),
        stated(|own| own.username.is_some() || own.ca.is_some()),
    );
    problems.push(check(
        "RuntimeRegistries",
        "its containerd has mirrors or logins outside /etc/containerd/certs.d, which boot's would not read",
        "state each in [registries]",
        format!("boot_keeps_registries {}", join([mirrored, with_login])),
    ));
    let plugin = &settings["plugins"][RUNTIME_PLUGIN];
    for (pointer, key, default) in [
        (
            "/containerd/default_runtime_name",
            "default_runtime_name",
            "runc",
        ),
        ("/cni/conf_dir", "conf_dir", "/etc/cni/net.d"),
        ("/cni/bin_dirs/0", "bin_dir", "/opt/cni/bin"),
    ] {
        let value = plugin
            .pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or(default);
        problems.push(check(
            "RuntimeDefaults",
            &format!("its containerd's `{key}` is not {value}, as boot's would be"),
            "set it in [containerd.config] as `containerd config dump` shows it",
            format!("boot_keeps_setting {}", join([key, value])),
        ));
    }
    let by_systemd = runtimes["runc"]["options"]["SystemdCgroup"] == Value::Bool(true);
    if by_systemd != (documents::kubelet(context)["cgroupDriver"] == "systemd") {
        problems.push(Problem::error(
            "RuntimeCgroupDriver",
            "boot's containerd would have another cgroup driver than the kubelet",
            "set runc's option SystemdCgroup in [containerd.config] to match",
        ));
    }
    if context.facts.unit("docker").exists {
        problems.push(Problem::warning(
            "DockerInstalled",
            "Docker will use boot's containerd from now on",
            "check Docker's own containers after the move",
        ));
    }
    problems
}
