//! What preflight makes of whole hosts. The shell that some checks add is tested in `tests/shell`.

use super::*;
use crate::host::{Address, UnitState};
use crate::pki::{Authority, Certificate};
use crate::steps::fixture::Fixture;

fn problems(host: &Fixture) -> Vec<Problem> {
    let resources = check(&host.context()).unwrap().into_iter();
    let problem = |resource| match resource {
        Resource::Problem(problem) => Some(problem),
        _ => None,
    };
    resources.filter_map(problem).collect()
}

fn marked(problem: &Problem, text: &str) -> String {
    format!("{text}{}", if problem.fatal { "" } else { "?" })
}

/// The problems that the facts alone prove, with a question mark on warnings.
fn certain(host: &Fixture) -> String {
    let found = problems(host)
        .into_iter()
        .filter(|own| own.unless.is_none());
    let names: Vec<String> = found.map(|own| marked(&own, &own.name)).collect();
    names.join(" ")
}

/// The last word of each question that the check `name` puts to the host, marked likewise.
fn asked(host: &Fixture, name: &str) -> String {
    let found = problems(host).into_iter().filter(|own| own.name == name);
    let subject = |own: Problem| Some(marked(&own, own.unless.as_ref()?.rsplit(' ').next()?));
    found.filter_map(subject).collect::<Vec<String>>().join(" ")
}

fn resolving(settings: &str, servers: &[&str]) -> Fixture {
    let mut host = Fixture::worker(settings);
    host.facts.nameservers = servers.iter().map(|own| (*own).to_owned()).collect();
    host
}

#[test]
fn a_healthy_host_has_no_problem_and_needs_no_waiver() {
    let host = Fixture::control_plane("");
    assert_eq!(
        (certain(&host), waived(&host.context())),
        (String::new(), None)
    );
}

#[test]
fn every_folder_of_programs_must_allow_them() {
    let usual = "/usr/local/bin /opt/cni/bin /usr/local/sbin";
    let host = Fixture::control_plane("vip = '192.0.2.100'");
    assert_eq!(
        asked(&host, "NoExec"),
        format!("{usual} /usr/libexec/keepalived /var/lib/kubelet?")
    );
    assert_eq!(asked(&host, "Snapshotter"), "/var/lib/containerd");
    let moved = Fixture::worker(
        "[kubeadm.join]\nnodeRegistration.kubeletExtraArgs = { root-dir = '/data/kubelet' }\n\
         [containerd.config]\nroot = '/data/images'\nplugins.'io.containerd.cri.v1.images'.snapshotter = 'native'",
    );
    assert_eq!(
        asked(&moved, "NoExec"),
        format!("{usual} /data/kubelet? /data/images")
    );
    assert_eq!(asked(&moved, "ReadOnly"), usual);
    assert_eq!(
        asked(&Fixture::worker("runtime = 'external'"), "ReadOnly"),
        "/usr/local/bin"
    );
}

#[test]
fn dpkg_must_run_its_scripts_only_if_a_package_is_missing() {
    let asks = |host: &Fixture| {
        problems(host)
            .iter()
            .any(|own| own.message.starts_with("/var/lib/dpkg"))
    };
    let mut host = Fixture::worker("");
    assert!(!asks(&host));
    host.facts.programs.remove("iptables");
    assert!(asks(&host));
}

#[test]
fn a_resolver_on_loopback_is_of_no_use_to_pods() {
    for (servers, expected) in [
        (&["127.0.0.1"][..], "Resolver"),
        (&["::1", "127.0.1.1 # dnsmasq"], "Resolver"),
        (&["127.0.0.53"], "Resolver"),
        (&[], "Resolver"),
        (&["127.0.0.1", "192.0.2.53"], "Resolver?"),
        (&["fe80::1%eth0"], ""),
    ] {
        assert_eq!(certain(&resolving("", servers)), expected, "{servers:?}");
    }
}

#[test]
fn the_resolver_file_that_pods_get_is_the_one_judged() {
    let behind_stub = "/run/systemd/resolve/resolv.conf";
    let stub = resolving("", &["127.0.0.53"]).with_path(behind_stub);
    assert_eq!(
        [certain(&stub), asked(&stub, "Resolver")],
        ["", behind_stub]
    );
    let named = "[kubelet]\nresolvConf = '/etc/pods.conf'";
    let host = resolving(named, &["127.0.0.1"]);
    assert_eq!(
        [certain(&host), asked(&host, "Resolver")],
        ["", "/etc/pods.conf?"]
    );
    let supplied = format!("{named}\n[[files]]\npath = '/etc/pods.conf'\ncontent = ''");
    assert_eq!(asked(&resolving(&supplied, &["127.0.0.1"]), "Resolver"), "");
}

#[test]
fn a_dangling_resolver_file_is_named_once() {
    let mut host = resolving("", &[]);
    host.facts.paths.remove("/etc/resolv.conf");
    assert_eq!(certain(&host), "Resolver");
    assert!(
        problems(&host)
            .iter()
            .any(|own| own.message.contains("link to nothing"))
    );
}

#[test]
fn services_need_a_route() {
    let host = Fixture::worker("[network]\nservices = '10.96.0.0/12'");
    assert!(asked(&host, "DefaultRoute").starts_with("10.96.0."));
    assert_eq!(asked(&host.joined(), "DefaultRoute"), "");
}

#[test]
fn leftovers_are_named_as_kubeadm_names_them() {
    let left = |path| certain(&Fixture::worker("").with_path(path));
    assert_eq!(
        left("/etc/kubernetes/bootstrap-kubelet.conf"),
        "FileAvailable--etc-kubernetes-bootstrap-kubelet.conf"
    );
    assert_eq!(
        left("/etc/kubernetes/pki/ca.crt"),
        "FileAvailable--etc-kubernetes-pki-ca.crt"
    );
    assert_eq!(left("/etc/kubernetes/scheduler.conf"), "");
    let host = Fixture::control_plane("[kubeadm.cluster]\netcd.local.dataDir = '/data/etcd'");
    assert_eq!(asked(&host, "DirAvailable--data-etcd"), "/data/etcd");
}

#[test]
fn kubeadm_is_kept_from_refusing_what_is_harmless() {
    let mut host = Fixture::worker("").with_path("/etc/kubernetes/pki/ca.crt");
    assert_eq!(kubeadm_waivers(&host.context()), "");
    let ca = Authority::generate("kubernetes").unwrap();
    host.facts.ca = Some(Certificate::parse(ca.cert.as_bytes()).unwrap());
    assert_eq!(certain(&host), "");
    assert!(kubeadm_waivers(&host.context()).contains("=FileAvailable--etc-kubernetes-pki-ca.crt"));
    host.facts.kernel = "6.12.1".to_owned();
    assert_eq!(waived(&host.context()).unwrap(), "SystemVerification");
}

#[test]
fn another_pod_network_must_not_come_before_flannel() {
    let left = |settings, name| {
        certain(&Fixture::worker(settings).with_path(&format!("/etc/cni/net.d/{name}")))
    };
    assert_eq!(left("", "10-calico.conflist"), "PodNetwork");
    assert_eq!(left("", "87-podman.conflist"), "PodNetwork?");
    assert_eq!(left("", "10-flannel.conflist"), "");
    assert_eq!(left("", "05-cilium.conflist.bak"), "");
    assert_eq!(left("[network]\ncni = 'none'", "10-calico.conflist"), "");
    let mut host = Fixture::worker("");
    host.facts.addresses.push(Address {
        interface: "cni0".to_owned(),
        net: "10.244.7.1/24".parse().unwrap(),
    });
    assert_eq!(certain(&host), "PodNetwork");
}

#[test]
fn flannel_needs_its_module_and_its_port() {
    let busy = |settings| {
        let mut host = Fixture::control_plane(settings);
        host.facts.listening = [2381, 8081, 10248].into();
        host
    };
    assert_eq!(certain(&busy("")), "Port-10248 Port-8081 Port-2381");
    assert_eq!(asked(&busy(""), "KernelModule"), "vxlan");
    let without = busy(
        "[network]\ncni = 'none'\n[kubelet]\nhealthzPort = 10348\n[kubeadm.cluster]\n\
         etcd.local.extraArgs = { listen-metrics-urls = 'http://127.0.0.1:2481' }",
    );
    assert_eq!(
        [certain(&without), asked(&without, "KernelModule")],
        ["", ""]
    );
}

#[test]
fn modules_that_a_package_will_bring_are_no_problem() {
    let mut host = Fixture::worker("");
    host.facts.paths.remove("/proc/sys/net/bridge");
    assert_eq!(asked(&host, "KernelModule"), "br_netfilter vxlan");
    host.facts.kernel = "6.12.0-55.el10.x86_64".to_owned();
    host.facts.os.ids = vec!["rhel".to_owned()];
    host.facts.programs.insert("dnf".to_owned());
    assert_eq!(asked(&host, "KernelModule"), "");
}

#[test]
fn missing_programs_and_a_32_bit_userland_are_found() {
    let mut host = Fixture::worker("");
    host.facts
        .programs
        .retain(|name| !["losetup", "nsenter"].contains(&name.as_str()));
    assert_eq!(certain(&host), "FileExisting-losetup FileExisting-nsenter?");
    let bits = problems(&host)
        .into_iter()
        .find(|own| own.name == "Architecture");
    assert!(bits.is_some_and(|own| own.fatal && own.unless.unwrap().contains("LONG_BIT")));
}

#[test]
fn an_external_etcd_is_tried_before_kubeadm_tries_it() {
    let host = Fixture::control_plane(
        "[kubeadm.cluster.etcd.external]\nendpoints = ['https://192.0.2.7:2379']\ncaFile = '/e/ca'\n\
         certFile = '/e/crt'\nkeyFile = '/e/key'\n[[files]]\npath = '/e/ca'\ncontent = ''",
    );
    assert_eq!(
        asked(&host, "ExternalEtcdClientCertificates"),
        "/e/crt? /e/key?"
    );
    assert_eq!(
        asked(&host, "ExternalEtcdVersion"),
        "https://192.0.2.7:2379?"
    );
}

#[test]
fn none_of_these_stops_a_member() {
    let mut host = resolving("", &["127.0.0.1"]).with_path("/etc/cni/net.d/10-calico.conflist");
    let running = UnitState {
        active: true,
        ..UnitState::default()
    };
    host.facts.units.insert("fapolicyd".to_owned(), running);
    host.facts.default_interfaces.clear();
    assert_eq!(asked(&host, "Fapolicyd"), "/etc/fapolicyd");
    let found = problems(&host.joined());
    let mut names: Vec<String> = found.iter().map(|own| marked(own, &own.name)).collect();
    names.dedup();
    assert_eq!(
        names,
        ["Fapolicyd?", "NoExec?", "Resolver?", "DefaultRoute?"]
    );
}
