//! Exit codes, messages and what lands in the folder.

use std::fs;
use std::net::TcpListener;

use serde_json::json;

use crate::{boot, folder_with};

/// A target on loopback where nothing listens.
fn closed_port() -> String {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .to_string()
}

#[test]
fn a_misspelt_key_exits_2_and_points_at_its_line() {
    let folder = folder_with("format = 1\n\n[network]\npdos = \"10.244.0.0/16\"\n");
    boot(folder.path(), "plan")
        .exits(2)
        .says("cluster.toml:4")
        .says("`pods`");
}

#[test]
fn render_warns_as_plan_does() {
    let file = "[[files]]\npath = '/a'\ncontent = ''\nhosts = ['w9']\n";
    let folder = folder_with(&format!("{file}[[hosts]]\ntarget = 'cp1'\nrole = 'master'"));
    let render = format!("render {}", folder.path().join("out").display());
    boot(folder.path(), &render).ok().says("none is listed");
}

#[test]
fn json_ends_with_a_summary_on_every_kind_of_failure() {
    let folder = folder_with("kubernetes = 7\n");
    for arguments in [
        "apply --output json",
        "apply --no-such-flag --output json",
        "apply --no-such-flag -o=JSON",
    ] {
        let summary = boot(folder.path(), arguments).exits(2).summary();
        assert_eq!(
            (&summary["hosts"], &summary["changed"]),
            (&json!(0), &json!(0))
        );
        assert_eq!(summary["error"]["kind"], "usage");
    }
}

#[test]
fn a_misspelt_step_is_refused_before_any_host() {
    let folder = tempfile::tempdir().unwrap();
    let arguments = format!(
        "node bootstrap --target {} --skip kubeadm.inti --dry-run",
        closed_port()
    );
    boot(folder.path(), &arguments)
        .exits(2)
        .says("did you mean `kubeadm.init`");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn an_unreachable_target_fails_and_does_not_stay_listed() {
    let folder = tempfile::tempdir().unwrap();
    let target = closed_port();
    let ran = boot(
        folder.path(),
        &format!("node bootstrap -t {target} -u ops --sudo --wait 0 --output json"),
    );
    assert_eq!(ran.exits(1).summary()["failed"], 1);
    let written = fs::read_to_string(folder.path().join("cluster.toml")).unwrap();
    assert!(
        written.contains("kubernetes = \"1.36\"") && !written.contains(&target),
        "{written}"
    );
    assert!(!folder.path().join("boot.lock").exists());
}

#[test]
fn a_join_needs_a_cluster() {
    let folder = tempfile::tempdir().unwrap();
    boot(
        folder.path(),
        &format!("node join --role master -t {}", closed_port()),
    )
    .exits(2)
    .says("boot node bootstrap");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn a_version_beyond_the_table_is_refused_with_the_way_around() {
    let hosts = format!(
        "[[hosts]]\ntarget = \"{}\"\nrole = \"control-plane\"\n",
        closed_port()
    );
    let folder = folder_with(&format!("kubernetes = \"1.99\"\n{hosts}"));
    boot(folder.path(), "plan")
        .exits(2)
        .says("allow_untested_version");
    let folder = folder_with(&format!("kubernetes = \"v1.31.4\"\n{hosts}"));
    boot(folder.path(), "plan").exits(1).says("end of life");
}

#[test]
fn cluster_init_imports_an_inventory_and_never_overwrites() {
    let folder = tempfile::tempdir().unwrap();
    let inventory = folder.path().join("hosts.ini");
    fs::write(
        &inventory,
        "[kube_control_plane]\ncp[1:2].test ansible_user=ops\n[kube_node]\nw[01:03].test\n",
    )
    .unwrap();
    let init = format!("cluster init prod --from {}", inventory.display());
    boot(folder.path(), &init)
        .ok()
        .says("5 hosts")
        .says("single point of failure");
    let ignored = fs::read_to_string(folder.path().join("prod/.gitignore")).unwrap();
    assert!(ignored.contains("pki") && ignored.contains("admin.conf"));
    boot(folder.path(), &init).exits(2).says("exists already");
}

#[test]
fn cluster_init_takes_skubas_flag_for_the_endpoint() {
    let folder = tempfile::tempdir().unwrap();
    boot(folder.path(), "cluster init --control-plane lb.test").ok();
    let written = fs::read_to_string(folder.path().join("cluster.toml")).unwrap();
    assert!(written.contains("endpoint = \"lb.test:6443\""), "{written}");
}

#[test]
fn steps_lists_the_users_own_in_their_places() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("playbooks")).unwrap();
    let step = |anchor: &str| {
        let text = format!(
            "[[steps]]\nname = \"site.ntp\"\nbefore = \"{anchor}\"\ncheck = \"true\"\ncommand = \"true\"\n"
        );
        fs::write(folder.path().join("playbooks/site.toml"), text).unwrap();
    };
    step("cri.install");
    let playbooks = boot(folder.path(), "steps --output json")
        .ok()
        .events("playbook");
    let names: Vec<_> = playbooks[0]["steps"]
        .as_array()
        .unwrap()
        .iter()
        .map(|step| &step["step"])
        .collect();
    assert!(
        names
            .windows(2)
            .any(|pair| pair == ["site.ntp", "cri.install"]),
        "{names:?}"
    );
    step("cri.instal");
    boot(folder.path(), "steps")
        .exits(2)
        .says("did you mean `cri.install`");
}

#[test]
fn a_low_limit_on_open_files_is_raised() {
    // The source's command inherits boot's limit, and fails so that no host is contacted.
    let folder = crate::folder_with(
        "[[hosts]]\ntarget = '127.0.0.1:1'\nrole = 'control-plane'\n\
        [[files]]\npath = '/etc/limit'\nfrom = { command = 'ulimit -Sn > limit; false' }",
    );
    let output = std::process::Command::new("sh")
        .args(["-c", "ulimit -Sn 64 && ulimit -Hn 200 && exec \"$0\" plan"])
        .arg(env!("CARGO_BIN_EXE_boot"))
        .current_dir(folder.path())
        .output();
    let limit = fs::read_to_string(folder.path().join("limit"));
    assert_eq!(limit.ok().as_deref(), Some("200\n"), "{output:?}");
}

#[test]
fn an_empty_variable_is_not_a_files_content() {
    let folder = crate::folder_with(
        "[[hosts]]\ntarget = '127.0.0.1:1'\nrole = 'control-plane'\n\
         [[files]]\npath = '/etc/keys.yaml'\nfrom = { env = 'KEYS' }",
    );
    for value in ["", " \n"] {
        let mut plan = crate::support::command(folder.path(), "plan");
        let ran = crate::support::Ran::from(plan.env("KEYS", value).output().unwrap());
        ran.exits(2).says("the environment variable KEYS is empty");
    }
}

#[test]
fn a_mistyped_command_suggests_nothing_that_destroys() {
    let folder = folder_with("");
    for typed in [
        "node restart",
        "node rest",
        "node remov",
        "node move",
        "cluster rest",
        "etcd restart",
        "restore",
        "reset",
    ] {
        let said = boot(folder.path(), typed).exits(2).text();
        let tips = said.lines().filter(|line| line.contains("tip:"));
        for word in ["'reset'", "'remove'", "'restore'"] {
            assert!(
                !tips
                    .clone()
                    .any(|tip| tip.contains(word) && !typed.contains(word.trim_matches('\''))),
                "{said}"
            );
        }
    }
    boot(folder.path(), "node jion").exits(2).says("'join'");
}

#[test]
fn a_plan_without_commands_refuses_what_would_run_one() {
    let host = format!(
        "[[hosts]]\ntarget = '{}'\nrole = 'control-plane'",
        closed_port()
    );
    let login = "current-context: a\ncontexts: [{name: a, context: {cluster: a, user: a}}]\n\
                 clusters: [{name: a, cluster: {server: 'https://127.0.0.1:1'}}]\n\
                 users: [{name: a, user: {exec: {command: touch, args: [ran]}}}]";
    let elsewhere = folder_with("");
    for (settings, content) in [
        (
            "[ssh]\nconfig = 'own'".to_owned(),
            "Match exec \"touch ran\"",
        ),
        (
            "[[files]]\npath = '/a'\nfrom = { secret = 'a/b', key = 'c', kubeconfig = 'own' }"
                .to_owned(),
            login,
        ),
        (
            format!(
                "[[files]]\npath = '/a'\nfrom.file = '{}/cluster.toml'",
                elsewhere.path().display()
            ),
            "",
        ),
    ] {
        let folder = folder_with(&format!("{settings}\n{host}"));
        fs::write(folder.path().join("own"), content).unwrap();
        boot(folder.path(), "plan --no-exec")
            .exits(2)
            .says("--no-exec cannot use");
    }
}
