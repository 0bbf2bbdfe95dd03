//! What a member is checked for. The numbers are those of the CIS Kubernetes Benchmark 1.11 and 1.12.

use serde_json::Value;

use super::Finding;
use crate::config::STRONG_CIPHERS;
use crate::host::Posture;

const HARDENING: &str = "set hardening = \"cis\" under [security]";
const AUDIT: &str = "set audit = true under [security]";
const OWN_FLAG: &str = "take the flag out of [kubeadm.cluster], and run `boot apply`";
const API: &str = "kube-apiserver";
const MANAGER: &str = "kube-controller-manager";
const SCHEDULER: &str = "kube-scheduler";

/// A flag's value, or nothing where it is unset.
type Test = fn(&str) -> bool;

/// The id, the component, its flag, the test, what a failure means, and its fix.
#[rustfmt::skip]
const FLAGS: &[(&str, &str, &str, Test, &str, &str)] = &[
    ("1.2.2", API, "token-auth-file", str::is_empty, "accepts tokens that never expire", OWN_FLAG),
    ("1.2.5", API, "kubelet-certificate-authority", is_set, "does not verify kubelets", "set kubelet_ca = true"),
    ("1.2.6", API, "authorization-mode", |modes| !has(modes, "AlwaysAllow"), "allows every request", OWN_FLAG),
    ("1.2.14", API, "enable-admission-plugins", |all| has(all, "NodeRestriction"), "lets a node edit other nodes",
        "add NodeRestriction to that flag in [kubeadm.cluster]"),
    ("1.2.15", API, "profiling", is_false, "serves profiles", HARDENING),
    ("1.2.16", API, "audit-log-path", is_set, "keeps no audit log", AUDIT),
    ("1.2.17", API, "audit-log-maxage", |days| at_least(days, 30), "is not set to keep audit logs for 30 days", AUDIT),
    ("1.2.18", API, "audit-log-maxbackup", |files| at_least(files, 10), "is not set to keep 10 audit logs", AUDIT),
    ("1.2.19", API, "audit-log-maxsize", |size| at_least(size, 100), "is not set to rotate audit logs at 100 MB", AUDIT),
    ("1.2.29", API, "tls-cipher-suites", |all| is_set(all) && all.split(',').all(is_strong), "offers weak ciphers", HARDENING),
    ("3.2.1", API, "audit-policy-file", is_set, "has no audit policy", AUDIT),
    ("1.3.1", MANAGER, "terminated-pod-gc-threshold", is_set, "keeps up to 12,500 ended pods", HARDENING),
    ("1.3.2", MANAGER, "profiling", is_false, "serves profiles", HARDENING),
    ("1.3.7", MANAGER, "bind-address", is_loopback, "listens on the network", OWN_FLAG),
    ("1.4.1", SCHEDULER, "profiling", is_false, "serves profiles", HARDENING),
    ("1.4.2", SCHEDULER, "bind-address", is_loopback, "listens on the network", OWN_FLAG),
    ("2.2", "etcd", "client-cert-auth", |on| on == "true", "asks clients for no certificate", OWN_FLAG),
    ("2.5", "etcd", "peer-client-cert-auth", |on| on == "true", "asks peers for no certificate", OWN_FLAG),
];

fn is_set(value: &str) -> bool {
    !value.is_empty()
}

fn is_false(value: &str) -> bool {
    value == "false"
}

fn is_loopback(value: &str) -> bool {
    value
        .parse::<std::net::IpAddr>()
        .is_ok_and(|address| address.is_loopback())
}

fn is_strong(suite: &str) -> bool {
    STRONG_CIPHERS.contains(&suite)
        || suite.starts_with("TLS_AES_")
        || suite.starts_with("TLS_CHACHA20_")
}

fn has(list: &str, item: &str) -> bool {
    list.split(',').any(|own| own == item)
}

fn at_least(value: &str, least: u64) -> bool {
    value.parse().is_ok_and(|number: u64| number >= least)
}

fn finding(id: &'static str, message: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding {
        id: Some(id),
        message: message.into(),
        fix: fix.into(),
        advice: false,
        hosts: Vec::new(),
    }
}

pub(super) fn keys_in_the_clear() -> Finding {
    let fix = "set `recipients`, or save_keys = false, under [security]";
    Finding {
        id: None,
        advice: true,
        ..finding("", "this folder holds the cluster's keys in the clear", fix)
    }
}

/// `etcd_data` is the folder of etcd's data.
pub(super) fn all(host: &Posture, encrypts: bool, etcd_data: &str) -> Vec<Finding> {
    let mut found = Vec::new();
    for (id, component, flag, passes, meaning, fix) in FLAGS {
        if let Some(flags) = host.flags.get(*component)
            && !passes(flags.get(*flag).map_or("", String::as_str))
        {
            found.push(finding(
                id,
                format!("{component} {meaning} (--{flag})"),
                *fix,
            ));
        }
    }
    if let Some(flags) = host.flags.get(API) {
        let fix = "set encrypt_secrets = true under [security]";
        found.extend(
            (!encrypts).then(|| finding("1.2.27", "Secrets are stored in plain text", fix)),
        );
        let fix = "set pod_security = \"baseline\" under [security]";
        let open = Finding {
            advice: true,
            ..finding(
                "5.2.1",
                "a namespace without a label admits privileged pods",
                fix,
            )
        };
        found.extend((!flags.contains_key("admission-control-config-file")).then_some(open));
    }
    found.extend(kubelet(&host.kubelet));
    found.extend(files(host, etcd_data));
    found
}

fn kubelet(settings: &Value) -> impl Iterator<Item = Finding> {
    const OWN: &str = "take that setting out of [kubelet], and run `boot apply`";
    let mut ciphers = settings["tlsCipherSuites"]
        .as_array()
        .into_iter()
        .flatten()
        .peekable();
    let has_weak_ciphers =
        ciphers.peek().is_none() || !ciphers.all(|suite| suite.as_str().is_some_and(is_strong));
    let checks = [
        (
            "4.2.1",
            settings["authentication"]["anonymous"]["enabled"] == true,
            "accepts anonymous requests",
            OWN,
        ),
        (
            "4.2.2",
            settings["authorization"]["mode"] == "AlwaysAllow",
            "allows every request",
            OWN,
        ),
        (
            "4.2.4",
            settings["readOnlyPort"].as_u64() > Some(0),
            "has a port that needs no login",
            OWN,
        ),
        ("4.2.12", has_weak_ciphers, "offers weak ciphers", HARDENING),
        (
            "4.2.13",
            settings["podPidsLimit"].as_i64() <= Some(0),
            "lets one pod use every process id",
            HARDENING,
        ),
    ];
    let failed = checks.into_iter().filter(|check| check.1);
    failed.map(|(id, _, meaning, fix)| finding(id, format!("the kubelet {meaning}"), fix))
}

fn files(host: &Posture, etcd_data: &str) -> Vec<Finding> {
    let mut found = Vec::new();
    for (path, (mode, owner)) in &host.files {
        let own_fix = format!("run `chmod 600 {path}` on the host");
        let (id, fix) = match path.rsplit_once('.').unwrap_or_default().1 {
            _ if path == etcd_data => {
                let is_wrong =
                    host.flags.contains_key("etcd") && (owner != "etcd:etcd" || mode & 0o077 != 0);
                found.extend(is_wrong.then(|| {
                    finding(
                        "1.1.12",
                        format!("{path} is not the user etcd's alone"),
                        HARDENING,
                    )
                }));
                continue;
            }
            "service" => ("4.1.1", HARDENING),
            "yaml" if path.starts_with("/var/") => ("4.1.9", HARDENING),
            "yaml" => ("1.1.1", &*own_fix),
            "key" => ("1.1.21", &*own_fix),
            _ => ("1.1.13", &*own_fix),
        };
        found.extend(
            (mode & 0o077 != 0).then(|| finding(id, format!("other users can read {path}"), fix)),
        );
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_is_judged_by_its_kubelet_and_files_alone() {
        let probe = "\n== flags kubelet\n--v=2\n== kubelet\nreadOnlyPort: 10255\npodPidsLimit: 9\n\
                     tlsCipherSuites: [TLS_RSA_WITH_RC4_128_SHA]\n== files\n644 root:root /var/lib/kubelet/config.yaml\n\
                     600 root:root /etc/kubernetes/kubelet.conf\n755 root:root /var/lib/etcd\n== end\n";
        let found = all(&Posture::parse(probe).unwrap(), false, "/var/lib/etcd");
        assert_eq!(
            Vec::from_iter(found.iter().flat_map(|own| own.id)),
            ["4.2.4", "4.2.12", "4.1.9"]
        );
    }
}
