//! Kernel modules and parameters, now and after a reboot.

use super::adopted;
use super::kubeadm::documents;
use crate::engine::{Action, Context, Definition, File, Resource};
use crate::error::Result;
use crate::host::Script;

pub(super) const STEPS: &[Definition] = &[
    Definition::new(
        "kernel.check-modules",
        "Checks that each module is built in or loadable",
        |context| adopted::unless_as_found(context, check),
    ),
    Definition::new(
        "kernel.load-modules",
        "Loads the modules, now and at each boot",
        |context| adopted::unless_as_found(context, load),
    ),
    Definition::new(
        "kernel.configure-parameters",
        "Turns on forwarding and bridge filtering and raises the inotify limits, now and at each boot",
        |context| adopted::unless_as_found(context, configure),
    ),
];

/// The kubelet sets these itself; with `protectKernelDefaults` it exits unless they are so already.
const KUBELETS_OWN: [(&str, &str); 6] = [
    ("vm.overcommit_memory", "1"),
    ("vm.panic_on_oom", "0"),
    ("kernel.panic", "10"),
    ("kernel.panic_on_oops", "1"),
    ("kernel.keys.root_maxkeys", "1000000"),
    ("kernel.keys.root_maxbytes", "25000000"),
];

fn modules(context: &Context) -> Vec<&'static str> {
    let mut modules = vec!["overlay", "br_netfilter"];
    if context
        .config
        .kube_proxy
        .get("mode")
        .is_some_and(|mode| mode == "ipvs")
    {
        modules.extend(["ip_vs", "ip_vs_rr", "ip_vs_wrr", "ip_vs_sh", "nf_conntrack"]);
    }
    modules
}

/// The modules that the probe saw no sign of.
pub fn unloaded(context: &Context) -> Vec<&'static str> {
    let sign = |name: &str| match name {
        "br_netfilter" => "/proc/sys/net/bridge".to_owned(),
        _ => format!("/sys/module/{name}"),
    };
    let mut modules = modules(context);
    modules.retain(|name| !context.facts.exists(&sign(name)));
    modules
}

fn check(context: &Context) -> Result<Vec<Resource>> {
    let loadable = |name: &str| Resource::Module {
        name: name.to_owned(),
        load: false,
    };
    Ok(modules(context).into_iter().map(loadable).collect())
}

fn load(context: &Context) -> Result<Vec<Resource>> {
    let modules = modules(context);
    let list = format!("# Written by boot.\n{}\n", modules.join("\n"));
    let mut resources = vec![File::new("/etc/modules-load.d/boot.conf", list).into()];
    resources.extend(modules.into_iter().map(|name| Resource::Module {
        name: name.to_owned(),
        load: true,
    }));
    Ok(resources)
}

fn configure(context: &Context) -> Result<Vec<Resource>> {
    let mut settings = vec![
        ("net.ipv4.ip_forward".to_owned(), "1"),
        ("net.bridge.bridge-nf-call-iptables".to_owned(), "1"),
        ("net.bridge.bridge-nf-call-ip6tables".to_owned(), "1"),
    ];
    if context
        .node
        .addresses()
        .iter()
        .any(|address| address.is_ipv6())
    {
        // Forwarding makes the kernel drop the routes that routers advertised, unless this is 2.
        let facts = context.facts;
        let uplinks = facts.accepting_ra.iter().filter(|name| {
            let mut own = context.node.addresses().into_iter();
            facts.default_interfaces.contains(name)
                || own.any(|ip| facts.address(ip).is_some_and(|on| on.interface == **name))
        });
        settings.extend(uplinks.map(|name| {
            let name = name.replace('.', "/");
            (format!("net.ipv6.conf.{name}.accept_ra"), "2")
        }));
        settings.push(("net.ipv6.conf.all.forwarding".to_owned(), "1"));
    }
    if documents::kubelet_in_full(context)["protectKernelDefaults"] == true {
        settings.extend(KUBELETS_OWN.map(|(key, value)| (key.to_owned(), value)));
    }
    let lines: String = settings
        .iter()
        .map(|(key, value)| format!("{key} = {value}\n"))
        .collect();
    // The name sorts after 99-sysctl.conf, where hardened images turn forwarding off.
    let file = File::new(
        "/etc/sysctl.d/99-zz-boot.conf",
        format!("# Written by boot.\n{lines}"),
    );
    let live = settings.into_iter().map(|(key, value)| Resource::Sysctl {
        key,
        value: value.to_owned(),
    });
    let resources = [file.into()].into_iter().chain(live);
    Ok(resources.chain([raise_inotify().into()]).collect())
}

/// Not a `Sysctl`, which would lower a limit that the host has set higher.
fn raise_inotify() -> Action {
    let (summary, functions) = ("raise the inotify limits", include_str!("inotify.sh"));
    let script = Script::new(summary, format!("{functions}\ninotify_raise"));
    Action::new(summary, script).unless(format!("{functions}\ninotify_is_enough"))
}
