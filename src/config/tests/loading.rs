//! What a good `cluster.toml` means.

use serde_json::json;

use super::{labels, parse};
use crate::config::{Cni, Endpoint, Role, Selinux, Source, Window, merge};

const FLEET: &str = r#"
vip = "10.0.0.100"
hosts = [
  { target = "cp[1:3]", role = "master" },
  { target = "ops@w[08:10].example.com" },
  { target = "10.0.0.7:2222", name = "gpu" },
]
"#;

#[test]
fn an_empty_file_is_all_defaults() {
    let config = parse("");
    assert_eq!(
        (config.name.as_str(), config.network.cni),
        ("kubernetes", Cni::Flannel)
    );
    assert!(config.kubelet_ca && config.hosts.is_empty());
    assert_eq!(config.network.dns_address().to_string(), "10.96.0.10");
}

#[test]
fn an_unset_subnet_follows_the_families_of_the_other() {
    let network = parse("network.pods = ['fd00:1::/56', '10.1.0.0/16']").network;
    assert_eq!(
        format!("{:?}", network.services),
        "[fd00:10:96::/112, 10.96.0.0/12]"
    );
    assert_eq!(network.dns_address().to_string(), "fd00:10:96::a");
}

#[test]
fn a_smaller_node_mask_allows_a_smaller_pod_subnet() {
    let text = "network.pods = '10.1.0.0/25'\n[kubeadm.cluster.controllerManager]\nextraArgs.node-cidr-mask-size = 27";
    assert_eq!(parse(text).node_capacity(), 4);
}

#[test]
fn spelling_and_line_endings_make_no_difference() {
    let clean = "name = 'prod'\nselinux = 'leave'\n[hooks]\npre_kubeadm = ['''\na\nb''']\n[[hosts]]\ntarget = 'a'\nname = 'n'\nrole = 'control-plane'\n";
    let saved = "\u{feff}name = ' Prod'\nselinux = 'Enforcing'\n[hooks]\npre_kubeadm = '''\na\nb'''\n[[hosts]]\ntarget = ' a '\nname = 'N'\nrole = 'Control_Plane '";
    assert_eq!(parse(&saved.replace('\n', "\r\n")), parse(clean));
    assert_eq!(parse(saved).selinux, Selinux::Leave);
}

#[test]
fn a_file_is_secret_by_source_by_mode_or_by_choice() {
    let config = parse(
        r#"files = [
          { path = "//etc/./a", content = "x" },
          { path = "/b", from.env = "B" },
          { path = "/c", from.file = "c", mode = "640" },
          { path = "/d", content = "x", secret = true },
          { path = "/e", from.command = "sops -d e", mode = "0644" },
          { path = "/f", from = { config_map = "a/b", key = "c" }, roles = "worker" },
          { path = "/f", content = "x", roles = "control-plane" },
        ]"#,
    );
    let seen: Vec<_> = config
        .files
        .iter()
        .map(|file| (file.mode, file.secret))
        .collect();
    let (public, private) = ((0o644, false), (0o600, true));
    assert_eq!(
        seen,
        [
            public,
            private,
            (0o640, true),
            private,
            (0o644, true),
            public,
            public
        ]
    );
    assert_eq!(config.files[0].path, "/etc/a");
    assert_eq!(
        config.files[2].source,
        Source::File("/nonexistent/prod/c".into())
    );
}

#[test]
fn limits_take_names_globs_ranges_roles_and_exclusions() {
    let config = parse(FLEET);
    assert_eq!(
        labels(&config)[2..],
        [
            "cp3",
            "w08.example.com",
            "w09.example.com",
            "w10.example.com",
            "gpu"
        ]
    );
    assert_eq!(config.select(&[]).unwrap().len(), 7);
    let select = |limit: &str| config.select(&[limit.to_owned()]);
    for (limit, expected) in [
        ("GPU, cp2", &[1, 6][..]),
        ("10.0.0.7", &[6]),
        ("10.0.0.7:2222", &[6]),
        ("masters", &[0, 1, 2]),
        ("control-planes,!cp[1:2]", &[2]),
        ("!w0*,workers", &[5, 6]),
        ("!worker", &[0, 1, 2]),
    ] {
        assert_eq!(select(limit).unwrap(), expected, "{limit}");
    }
    assert_eq!(
        select("gpus").unwrap_err().hint.as_deref(),
        Some("did you mean gpu?")
    );
    for limit in ["", " , ", "cp1,nope", "!nope", "cp1,!cp*"] {
        assert_eq!(select(limit).unwrap_err().exit_code(), 2, "{limit}");
    }
}

#[test]
fn a_host_named_like_a_role_is_selected_alone() {
    let config = parse("hosts = [{ target = 'worker' }, { target = 'w2' }]");
    assert_eq!(config.select(&["worker".into()]).unwrap(), [0]);
    assert_eq!(config.select(&["workers".into()]).unwrap(), [0, 1]);
}

#[test]
fn a_selector_needs_both_its_roles_and_its_hosts() {
    let config = parse(&format!(
        "{FLEET}files = [{{ path = '/a', content = '', roles = 'worker', hosts = ['*p*'] }}]"
    ));
    let chosen = config
        .hosts
        .iter()
        .filter(|host| config.files[0].selector.matches(host));
    assert!(chosen.clone().all(|host| host.role == Role::Worker));
    assert_eq!(chosen.count(), 4);
}

#[test]
fn doubtful_configurations_get_warnings() {
    assert_eq!(parse(FLEET).warnings(), [""; 0]);
    for (text, expected) in [
        (
            "hosts = [{ target = 'cp[1:3]', role = 'master' }]",
            "single point of failure",
        ),
        (
            "endpoint = 'lb'\nhosts = [{ target = 'cp[1:2]', role = 'master' }]",
            "etcd stops",
        ),
        ("hosts = [{ target = 'w[1:300]' }]", "room for 256"),
        ("hosts = [{ target = '10.100.0.1' }]", "inside `services`"),
        (
            "hosts = [{ target = 'a' }]\nfiles = [{ path = '/a', content = '', hosts = 'b' }]",
            "none is listed",
        ),
        (
            "registries.a = { username = 'u', password = 'p' }",
            "out of git",
        ),
    ] {
        let warnings = parse(text).warnings();
        assert!(
            warnings.len() == 1 && warnings[0].contains(expected),
            "{warnings:?}"
        );
    }
}

#[test]
fn a_window_is_never_zero() {
    let of = |text: &str, workers| text.parse::<Window>().unwrap().of(workers);
    assert_eq!(
        [of("25%", 10), of("25%", 3), of("5", 3), of("2", 0)],
        [2, 1, 3, 1]
    );
    assert_eq!(
        parse("max_unavailable = 2").max_unavailable,
        Window::Count(2)
    );
}

#[test]
fn endpoints_show_their_port() {
    for (text, shown) in [
        ("LB.example.com", "lb.example.com:6443"),
        ("https://lb:443/", "lb:443"),
        ("2001:DB8::1", "[2001:db8::1]:6443"),
        ("[2001:db8::1]:8443", "[2001:db8::1]:8443"),
    ] {
        assert_eq!(text.parse::<Endpoint>().unwrap().to_string(), shown);
    }
}

#[test]
fn merging_keeps_what_boot_set() {
    let mut base = json!({
        "apiServer": {
            "extraArgs": [{ "name": "ours", "value": "1" }, { "name": "both", "value": "old" }],
            "extraVolumes": [{ "name": "ours", "hostPath": "/a" }, { "name": "both", "hostPath": "/b" }],
            "certSANs": ["a", "b"],
            "other": [1, 2],
        },
    });
    let user = parse(
        r#"
        [kubeadm.cluster.apiServer]
        extraArgs = { both = 2, twice = [true, "x"] }
        extraVolumes = [{ name = "both", hostPath = "/c" }]
        certSANs = ["b", "c"]
        other = [3]
        [kubeadm.cluster.etcd.local]
        extraArgs = [{ name = "n", value = 1 }, { name = "n", value = 2 }]
        "#,
    );
    merge(&mut base, &user.kubeadm.cluster);
    let argument = |name, value| json!({ "name": name, "value": value });
    let expected = json!({
        "apiServer": {
            "extraArgs": [argument("ours", "1"), argument("both", "2"), argument("twice", "true"), argument("twice", "x")],
            "extraVolumes": [{ "name": "ours", "hostPath": "/a" }, { "name": "both", "hostPath": "/c" }],
            "certSANs": ["a", "b", "c"],
            "other": [3],
        },
        "etcd": { "local": { "extraArgs": [argument("n", "1"), argument("n", "2")] } },
    });
    assert_eq!(base, expected);
}

#[test]
fn pods_may_be_left_to_the_users_own_network() {
    let text = "vip = '10.0.0.9'\n[network]\ncni = 'none'\npods = ' None'
        [[hosts]]\ntarget = 'cp1'\nrole = 'control-plane'\naddress = '10.0.0.1'";
    let config = parse(text);
    assert!(config.network.pods.is_empty());
    assert_eq!(config.network.families(), config.network.services);
    let refusal = crate::config::Config::parse(&text.replace("cni = 'none'", ""), &super::folder())
        .unwrap_err();
    assert!(refusal.to_string().contains("need a subnet"), "{refusal}");
}
