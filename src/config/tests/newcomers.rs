//! What someone who knows YAML and other tools is told.

use super::mistakes::refused;

#[test]
fn toml_written_like_yaml() {
    refused(&[
        ("name: prod", "key = value"),
        ("[[hosts]]\nlabels = { disk: 'ssd' }", "key = value"),
        ("vip = 10.0.0.100", "in \"quotes\""),
        ("drain_timeout = 5m", "in \"quotes\""),
        ("[[files]]\nmode = 0644", "in \"quotes\""),
        ("[ssh]\nidentity = \"C:\\Users\\me\"", "'single quotes'"),
        ("[[hosts]]\nlabels = { a.io/zone = 'a' }", "dot or a slash"),
        ("[[hosts]]\ntarget = 'a'\ntarget = 'b'", "own [[header]]"),
    ]);
}

#[test]
fn text_pasted_from_a_web_page() {
    refused(&[
        ("name = “prod”", "straight quotes"),
        ("name =\u{a0}'prod'", "invisible character, U+00A0"),
        ("```toml", "Markdown fence"),
        ("name = 'a'\rvip = 'b'", "LF or CRLF"),
    ]);
}

#[test]
fn other_tools_words() {
    refused(&[
        ("version = '1.36'", "did you mean `kubernetes`?"),
        ("[cluster]", "at the top of the file"),
        ("[[nodes]]", "its own [[hosts]]"),
        ("[ssh]\nusername = 'ops'", "did you mean `user`?"),
        ("[ssh]\nkeyPath = 'id'", "did you mean `identity`?"),
        ("[ssh]\npassword = 'hunter2'", "BOOT_SSH_PASSWORD"),
        ("[network]\npodCIDR = ''", "did you mean `pods`?"),
        ("[[hosts]]\nuser = 'ops'", "USER@HOST:PORT"),
        ("[[files]]\nfrom = { path = 'a' }", "did you mean `file`?"),
        ("[network]\ncni = 'weave'", "add-on of your own"),
        ("runtime = 'docker'", "uses the CRI-O"),
    ]);
}

#[test]
fn keys_one_level_too_high() {
    refused(&[
        ("[downloads]\nkubernetes = ''", "under [downloads.mirrors]"),
        ("[addons.kured]\nperiod = '1h'", "go in `values`"),
        ("[containerd]\nsnapshotter = 'a'", "[containerd.config]"),
        ("[kubeadm.apiServer]", "[kubeadm.cluster.apiServer]"),
        ("[helm]\ncni = 'none'", "or move it under [network]"),
        (
            "[registries]\nmirrors = ['https://a.test']",
            "[registries.\"HOST\"]",
        ),
        ("[downloads]\nmirrors = ['a']", "[downloads.mirrors]"),
        ("[addons]\nkured = [true]", "[addons.NAME]"),
    ]);
}

#[test]
fn values_of_the_wrong_type() {
    refused(&[
        ("swap = false", "expected \"off\" or \"allow\""),
        ("[ssh]\nport = '22'", "without quotes"),
        ("[helm]\nversion = 4.2", "put it in quotes"),
        (
            "[[hosts]]\ntarget = 'a'\nname = ['a', 'b']",
            "give one value",
        ),
        ("[[hosts]]\nlabels = ['a=b']", "{ key = value }"),
        ("[[hosts]]\nlabels = { a.io = 'b' }", "name has a dot"),
        ("[addons]\nkured = true", "{ enabled = true }"),
    ]);
}

#[test]
fn keys_that_kubernetes_would_ignore() {
    refused(&[
        ("[kubelet]\nmax_pods = 200", "camelCase"),
        ("[kube_proxy]\nMode = 'ipvs'", "camelCase"),
        ("[kubeadm.cluster.apiserver]", "did you mean `apiServer`?"),
        (
            "[kubeadm.cluster.apiServer]\nextra_args = { a = 'b' }",
            "did you mean `extraArgs`?",
        ),
    ]);
}

#[test]
fn a_misspelt_proxy_mode_gets_a_warning() {
    let warnings = |mode| super::parse(&format!("kube_proxy.mode = '{mode}'")).warnings();
    assert_eq!(warnings("nftables"), [""; 0]);
    assert!(warnings("ipvz")[0].contains("it has iptables, ipvs and nftables"));
}
