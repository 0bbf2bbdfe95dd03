//! What a bad `cluster.toml` says.

use super::{folder, shown};
use crate::config::Config;
use crate::error::Kind;

/// Each case is a file whose last line is at fault, and part of what the user must be told.
#[track_caller]
pub(super) fn refused(cases: &[(&str, &str)]) {
    let wrong = cases.iter().filter_map(|(text, expected)| {
        let text = format!("# first line\n{text}");
        let Err(error) = Config::parse(&text, &folder()) else {
            return Some(format!("accepted:\n{text}"));
        };
        let (place, shown) = (
            format!("cluster.toml:{}:", text.lines().count()),
            shown(&error),
        );
        let right = error.kind == Kind::Usage && shown.contains(&place) && shown.contains(expected);
        (!right || shown.contains("hunter2"))
            .then(|| format!("wanted {expected:?} at {place}\n{shown}"))
    });
    let wrong: Vec<_> = wrong.collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[test]
fn an_error_shows_the_line_and_a_caret() {
    let error = Config::parse(
        "name = 'a'\n[network]\n  servces = '10.0.0.0/16'\n",
        &folder(),
    );
    let expected = "unknown key `servces`\ncluster.toml:3:3\n3 |   servces = '10.0.0.0/16'\n  |   ^\ndid you mean `services`?";
    assert_eq!(shown(&error.unwrap_err()), expected);
}

#[test]
fn keys_and_types() {
    refused(&[
        ("kuberentes = '1.34'", "did you mean `kubernetes`?"),
        ("[kube-proxy]", "did you mean `kube_proxy`?"),
        ("[[host]]", "did you mean `hosts`?"),
        (
            "[[hosts]]\ntarget = 'a'\nroles = 'worker'",
            "did you mean `role`?",
        ),
        ("[ssh]\nvip = '10.0.0.1'", "top-level key"),
        ("[kubelet]\nswap = 'allow'", "top-level key"),
        ("cni = 'none'", "belongs under [network]"),
        ("[helm]\nbanana = 1", "expected one of: version"),
        ("[hosts]", "double brackets"),
        ("[[ssh]]", "single brackets"),
        ("[[hosts]]", "missing key `target`"),
        ("hosts = ['a']", "a table with a `target`"),
        ("os_updates = 'yes'", "true or false"),
        ("ssh.port = 70000", "up to 65535"),
        ("name = prod", "not valid TOML"),
        ("name = 'a'\nname = 'b'", "duplicate key"),
        ("<<<<<<< HEAD", "merge conflict"),
        ("future = 1\nformat = 2", "update boot"),
        ("format = '1'", "format = 1"),
    ]);
}

#[test]
fn top_level_values() {
    refused(&[
        ("kubernetes = 1.30", "in quotes"),
        ("kubernetes = 'latest'", "not a Kubernetes version"),
        ("kubernetes = '1.3'", "too old"),
        ("name = 'My Cluster'", "did you mean \"my-cluster\"?"),
        ("firewall = 'disabled'", "did you mean \"disable\"?"),
        ("swap = 'yes'", "use one of off, allow"),
        ("max_unavailable = '0%'", "from \"1%\""),
        ("endpoint = 'lb'\nvip = '10.0.0.1'", "cannot both"),
        ("vip = '10.0.0.1'\nbalancer = 'local'", "cannot both"),
        ("balancer = 'lb.example.com'", "set `endpoint`"),
        ("crio = { version = '1.34.1' }", "has no effect"),
        (
            "runtime = 'CRIO'\nkubernetes = '1.34'\n[crio]\nversion = '1.33.1'",
            "not for Kubernetes 1.34",
        ),
        (
            "runtime = 'cri-o'\ncontainerd = { version = '2.1.0' }",
            "go in [crio]",
        ),
        (
            "runtime = 'cri-o'\n[crio.config.crio.runtime]",
            "[crio.config.runtime]",
        ),
        ("endpoint = 'https://lb'", "give the port"),
        ("vip = '10.0.0.1/24'", "did you mean \"10.0.0.1\"?"),
        ("vip_router_id = 3", "needs `vip`"),
        ("vip = '10.0.0.1'\nvip_router_id = 0", "1 to 255"),
        (
            "cri_socket = '/run/crio/crio.sock'",
            "runtime = \"external\"",
        ),
        (
            "kubeconfig = 'k'\n[[hosts]]\ntarget = 'a'\nrole = 'master'",
            "only workers",
        ),
    ]);
}

#[test]
fn networks() {
    refused(&[
        ("[network]\npods = '10.96.0.0/16'", "overlaps `services`"),
        ("[network]\nservices = '10.244.1.0/24'", "overlaps `pods`"),
        ("[network]\nnodes = '10.0.0.0/8'", "overlaps"),
        (
            "[network]\nservices = '10.96.0.0/29'",
            "fewer than 10 addresses",
        ),
        ("[network]\nservices = '11.0.0.0/8'", "too large"),
        ("[network]\nservices = 'fd00::/64'", "/108 to /124"),
        ("[network]\npods = '10.1.0.0/25'", "too small"),
        ("[network]\npods = 'fd01::/32'", "too large"),
        (
            "[network]\npods = '10.1.2.0/16'",
            "did you mean \"10.1.0.0/16\"?",
        ),
        ("[network]\npods = '10.1.0.0/16,fd01::/56'", "as a list"),
        (
            "[network]\npods = ['10.1.0.0/16', '10.2.0.0/16']",
            "one IPv4 and one IPv6",
        ),
        (
            "[network]\npods = 'fd01::/56'\nservices = '10.96.0.0/16'",
            "same families",
        ),
        ("vip = '10.96.0.5'", "inside `services`"),
        ("vip = 'fd00::5'", "same family"),
        (
            "hosts = [{ target = 'cp[1:3]', role = 'control-plane' }]
            network.pods = ['10.244.0.0/16', 'fd01::/56']
            network.services = ['10.96.0.0/12', 'fd02::/112']
            vip = 'fd00::5'",
            "second family",
        ),
        (
            "hosts = [{ target = '10.0.0.5' }]\nvip = '10.0.0.5'",
            "address of the host",
        ),
    ]);
}

#[test]
fn hosts() {
    refused(&[
        (
            "[[hosts]]\ntarget = '-oProxyCommand=x'",
            "cannot start with -",
        ),
        ("[[hosts]]\ntarget = '-l@a'", "user name"),
        ("[[hosts]]\ntarget = 'a b'", "not a valid target"),
        (
            "[[hosts]]\ntarget = 'ops:hunter2@a'",
            "cannot hold a password",
        ),
        ("[[hosts]]\ntarget = '10.0.0.256'", "not an IPv4 address"),
        ("[[hosts]]\ntarget = 'a:0'", "from 1 to 65535"),
        ("[[hosts]]\ntarget = 'w[1-3]'", "w[1:3]"),
        ("[[hosts]]\ntarget = 'w[3:1]'", "is empty"),
        ("[[hosts]]\ntarget = 'w[0:4294967295]'", "limit of 10000"),
        (
            "[[hosts]]\ntarget = 'w[1:999][1:999][1:999]'",
            "limit of 10000",
        ),
        (
            "[[hosts]]\ntarget = 'w[1:3]'\nname = 'a'",
            "cannot share one `name`",
        ),
        (
            "[[hosts]]\ntarget = 'w[1:3]'\naddress = '10.0.0.1'",
            "cannot share one `address`",
        ),
        (
            "[[hosts]]\ntarget = 'w[1:3]'\n[[hosts]]\ntarget = 'ops@W2:22'",
            "also on line 3",
        ),
        (
            "[[hosts]]\ntarget = 'a'\n[[hosts]]\ntarget = 'b'\nname = 'A'",
            "two hosts are named a",
        ),
        (
            "hosts = [{ target = 'a', address = '10.0.0.1' },\n{ target = 'b', address = '10.0.0.1' }]",
            "two hosts have",
        ),
        (
            "[[hosts]]\ntarget = 'a'\naddress = '10.244.0.1'",
            "inside `pods`",
        ),
        (
            "[[hosts]]\ntarget = 'a'\nname = 'a_b'",
            "did you mean \"a-b\"?",
        ),
        (
            "[[hosts]]\ntarget = 'a'\nrole = 'wroker'",
            "did you mean \"worker\"?",
        ),
        (
            "[[hosts]]\ntarget = 'a'\nlabels = { 'a b' = 'c' }",
            "label key",
        ),
        (
            "[[hosts]]\ntarget = 'a'\n[hosts.labels]\na = 'b/c'",
            "label value",
        ),
        ("[[hosts]]\ntarget = 'a'\nlabels.v = 1.10", "in quotes"),
        ("[[hosts]]\ntarget = 'a'\ntaints = 'a=b'", "has no effect"),
        (
            "[[hosts]]\ntarget = 'a'\ntaints = ['a:NoExecute',\n'b:NoShedule']",
            "did you mean \"NoSchedule\"?",
        ),
        (
            "[[hosts]]\ntarget = 'a'\ntaints = ['a:NoExecute', 'a=b:NoExecute']",
            "listed twice",
        ),
        (
            "[[hosts]]\ntarget = 'a'\nbastion = '-x'",
            "cannot start with -",
        ),
    ]);
}

#[test]
fn files() {
    refused(&[
        ("[[files]]\ncontent = ''\npath = 'etc/a'", "absolute"),
        ("[[files]]\ncontent = ''\npath = '/etc/../a'", "without .."),
        ("[[files]]\ncontent = ''\npath = '/etc/'", "not a folder"),
        (
            "[[files]]\ncontent = ''\npath = \"/a\\nb\"",
            "control character",
        ),
        ("files = [{ path = '/a' }]", "needs `content` or `from`"),
        (
            "files = [{ path = '/a', content = 'hunter2', from.env = 'A' }]",
            "both",
        ),
        (
            "files = [{ path = '/a', from = 'b' }]",
            "{ file = \"PATH\" }",
        ),
        (
            "files = [{ path = '/a', from = { env = 'A', file = 'b' } }]",
            "exactly one",
        ),
        (
            "files = [{ path = '/a', from = { env = 'A', key = 'b' } }]",
            "go only with",
        ),
        ("files = [{ path = '/a', from.env = '$A' }]", "without $"),
        (
            "files = [{ path = '/a', from.configMap = 'a/b' }]",
            "did you mean `config_map`?",
        ),
        (
            "files = [{ path = '/a', from.secret = 'a/b' }]",
            "needs a valid `key`",
        ),
        (
            "files = [{ path = '/a', from = { secret = 'b', key = 'c' } }]",
            "NAMESPACE/NAME",
        ),
        (
            "files = [{ path = '/a', mode = 644, content = '' }]",
            "in quotes",
        ),
        (
            "files = [{ path = '/a', mode = '0688', content = '' }]",
            "not a file mode",
        ),
        (
            "files = [{ path = '/a', owner = 'a:b:c', content = '' }]",
            "USER:GROUP",
        ),
        (
            "files = [{ path = '/a', restart = 'a; b', content = '' }]",
            "systemd unit",
        ),
        (
            "files = [{ path = '/a', content = '' },\n{ path = '//a', roles = 'worker', content = '' }]",
            "also on line 2",
        ),
    ]);
}

#[test]
fn other_tables() {
    refused(&[
        ("ssh.wait = 30", "a number and a unit"),
        ("ssh.identity = '~ops/id'", "only ~/"),
        ("hooks.pre_kubeadm = \"a\\u0000\"", "NUL"),
        ("[addons.Metrics_Server]", "\"metrics-server\""),
        ("containerd.version = '1.7.24'", "2.0 and later"),
        ("helm.version = '4.2'", "all three numbers"),
        ("proxy.http = 'ops:hunter2@proxy:3128'", "must start with"),
        (
            "downloads.mirrors.runc = 'https://ops:hunter2@m'",
            "cannot hold a user",
        ),
        ("[registries.docker.io]", "in quotes"),
        ("[registries.'https://docker.io']", "not a registry"),
        ("registries.a = { password = 'hunter2' }", "go together"),
        (
            "registries.a = { username = 'u', password.evn = 'A' }",
            "did you mean `env`?",
        ),
    ]);
}

#[test]
fn pass_through_tables() {
    refused(&[
        (
            "[kubeadm.cluster.networking]\npodSubnet = '10.1.0.0/16'",
            "`pods` in [network]",
        ),
        (
            "[kubeadm.cluster]\nkubernetesVersion = 'v1.34.0'",
            "`kubernetes`",
        ),
        (
            "[kubeadm.cluster]\ncontrolPlaneEndpoint = 'lb'",
            "`endpoint`",
        ),
        ("[kubeadm.cluster]\ncertificatesDir = '/x'", "pki/"),
        (
            "kubeadm.join.nodeRegistration.kubeletExtraArgs = [{ name = 'node-ip', value = 'x' }]",
            "`address`",
        ),
        (
            "kubeadm.cluster.apiServer.extraArgs = ['--v=2']",
            "named items",
        ),
        (
            "kubeadm.cluster.apiServer.extraArgs.'--v' = 2",
            "did you mean \"v\"?",
        ),
        ("kubeadm.cluster.apiServer.certSANs = 'a'", "must be a list"),
        ("kubelet.kind = 'x'", "boot sets `kind`"),
        ("kubelet.a = nan", "finite"),
        (
            "[containerd.config]\nversion = '2.1.0'",
            "goes under [containerd]",
        ),
    ]);
}

#[test]
fn size_and_depth_are_limited() {
    let nested = |depth| format!("kubelet.a = {}{}", "[".repeat(depth), "]".repeat(depth));
    refused(&[
        (&nested(40), "limit of 32"),
        (&nested(100_000), "not valid TOML"),
    ]);
    let error = Config::parse(&"#".repeat(9 << 20), &folder()).unwrap_err();
    assert!(error.message.contains("limit of 8 MiB"));
}
