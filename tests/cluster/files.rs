//! `[[files]]`, hooks and the user's own steps.

use std::process::Command;

use crate::lab::{Lab, eventually, path_with_kubectl};
use crate::render::assert_objects_are_kubeadms;
use crate::support::{Ran, command};

const SECRET: &str = "correct-horse-battery";

fn boot(lab: &Lab, arguments: &str) -> Ran {
    let mut boot = command(&lab.folder, &format!("{arguments} -v"));
    boot.env("FROM_ENV", SECRET)
        .env("PATH", path_with_kubectl());
    Ran::from(boot.output().unwrap()).never_says(SECRET)
}

fn assert_no_secret_in(lab: &Lab, folder: &str) {
    let mut grep = Command::new("grep");
    let found = grep.args(["-rl", SECRET]).arg(lab.folder.join(folder));
    Ran::from(found.output().unwrap()).exits(1);
}

const FILES: &str = r#"
[[files]]
path = "/srv/it's a \"file\"/$(touch pwned) `id` \\ * é"
content = "'$HOME' \"%s\" \\n {{ as.is }}\r\nEOF\nno last newline"
owner = "ops:ops"
mode = "0654"
[[files]]
path = "/srv/-empty"
content = ""
owner = "1234"
[[files]]
path = "/srv/base64"
content = "AAH/\n"
encoding = "base64"
[[files]]
path = "/srv/gzip"
from = { file = "files/hello.gz" }
encoding = "gzip"
[[files]]
path = "/srv/command"
from = { command = "printf 'key=%s' \"$FROM_ENV\" | gzip | base64" }
encoding = "gzip+base64"
[[files]]
path = "/srv/env"
from = { env = "FROM_ENV" }
[[files]]
path = "/srv/template"
content = "{{ node.name }} {{ node.role }} {{ cluster.name }}"
template = true
[[files]]
path = "/srv/chosen"
content = "by role"
roles = ["control-plane"]
[[files]]
path = "/srv/chosen"
content = "by host"
hosts = ["w*"]
restart = ["sleeper.service", "not-installed"]
"#;

#[test]
#[ignore = "needs the lab"]
fn files_hooks_and_steps_on_bare_hosts() {
    let lab = Lab::up("files", "cp1 w1");
    lab.list("cp1 w1");
    let plain = lab.read("cluster.toml");
    sources_are_resolved_first(&lab, &plain);
    lab.write("cluster.toml", &format!("{plain}{FILES}"));
    files_are_written_and_repaired(&lab);
    a_pre_command_stops_its_host(&lab);
    own_steps_behave_like_boots(&lab);
    assert_no_secret_in(&lab, "logs");
}

fn sources_are_resolved_first(lab: &Lab, plain: &str) {
    for (entry, why) in [
        ("from = { file = 'absent' }", "absent does not exist"),
        ("from = { env = 'NOT_SET' }", "NOT_SET is not set"),
        (
            "from = { command = 'echo $FROM_ENV; echo sealed >&2; exit 3' }",
            "sealed",
        ),
        (
            "from = { secret = 'a/b', key = 'c' }",
            "add this entry once the cluster runs",
        ),
        (
            "from = { secret = 'a/b', key = 'c', kubeconfig = 'absent' }",
            "absent does not exist",
        ),
        (
            "from = { env = 'FROM_ENV' }\nencoding = 'base64'",
            "not base64",
        ),
        (
            "from = { env = 'FROM_ENV' }\ncontent = ''",
            "both `content` and `from`",
        ),
        (
            "content = '{{ node.nme }}'\ntemplate = true",
            "cannot render /srv/b",
        ),
    ] {
        let good = "[[files]]\npath = '/srv/a'\ncontent = ''";
        lab.write(
            "cluster.toml",
            &format!("{plain}{good}\n[[files]]\npath = '/srv/b'\n{entry}"),
        );
        boot(lab, "apply").exits(2).says(why);
    }
    lab.sh("cp1", "test ! -e /srv/a; test ! -e /usr/local/bin/kubeadm");
}

fn files_are_written_and_repaired(lab: &Lab) {
    lab.write("files/hello", "hello");
    let zipped = Command::new("gzip")
        .arg(lab.folder.join("files/hello"))
        .status();
    assert!(zipped.unwrap().success());
    let sleeper = || lab.sh("w1", "systemctl show -p InvocationID sleeper");
    lab.sh("w1", "printf '[Service]\\nExecStart=sleep 900' >/etc/systemd/system/sleeper.service; systemctl start sleeper");
    let started = sleeper();

    let only = "--only files.upload";
    boot(lab, &format!("plan {only}"))
        .ok()
        .says("+by host")
        .says("/srv/env (content not shown)");
    boot(lab, &format!("apply {only} --output json")).ok();
    let restarted = sleeper();
    assert_ne!(started, restarted);
    for (script, expected) in [
        (
            "cat it*/*",
            "'$HOME' \"%s\" \\n {{ as.is }}\r\nEOF\nno last newline",
        ),
        (
            "printf %s it*/*",
            "it's a \"file\"/$(touch pwned) `id` \\ * é",
        ),
        ("stat -c '%a %U:%G' it*/*", "654 ops:ops"),
        ("stat -c '%a %u %s' ./-empty env", "644 1234 0\n600 0 21"),
        ("od -An -tx1 base64", "00 01 ff"),
        ("cat gzip template chosen", "hellow1 worker labby host"),
        ("cat env command", &format!("{SECRET}key={SECRET}")),
    ] {
        assert_eq!(lab.sh("w1", &format!("cd /srv; {script}")), expected);
    }
    assert_eq!(
        lab.sh("cp1", "cat /srv/template /srv/chosen"),
        "cp1 control-plane labby role"
    );
    boot(lab, &format!("plan --check {only}")).ok();

    lab.sh(
        "w1",
        "cd /srv; chmod 666 chosen; echo more >>env; echo more >>\"$(printf %s it*/*)\"",
    );
    boot(lab, &format!("plan --check {only}"))
        .exits(3)
        .says("-no last newlinemore");
    let repair = boot(lab, &format!("apply {only} --output json")).ok();
    assert_eq!(repair.steps(), ["w1 files.upload"]);
    assert_eq!(sleeper(), restarted);
    boot(lab, &format!("plan --check {only}")).ok();
}

fn a_pre_command_stops_its_host(lab: &Lab) {
    lab.append(
        r#"[hooks]
        pre_kubeadm = [
          "echo \"$BOOT_NODE_NAME's first\" >/srv/pre; exit 0",
          "cat /srv/command; echo; false; echo rest >>/srv/pre",
          "echo third >>/srv/pre",
        ]"#,
    );
    let only = "--limit cp1 --only hooks.pre-kubeadm --only kubeadm.init";
    let failed = boot(lab, &format!("apply {only}")).exits(1);
    failed.says("hooks.pre-kubeadm failed").says("***");
    assert_eq!(
        lab.sh("cp1", "cat /srv/pre; test ! -e /var/lib/boot/attempt"),
        "cp1's first"
    );
}

fn own_steps_behave_like_boots(lab: &Lab) {
    lab.write(
        "playbooks/site.toml",
        r#"[[steps]]
        name = "site.mark"
        check = "grep -qx $BOOT_NODE_NAME /srv/mark"
        command = "cat; echo $BOOT_NODE_NAME >/srv/mark # it's a comment"
        after = "files.upload"
        [[steps]]
        name = "site.covered"
        check = "test -e /srv/mark"
        command = "false"
        after = "site.mark"
        roles = ["worker"]
        [[steps]]
        name = "slow"
        check = "false"
        command = "sleep 60"
        timeout = "1s"
        before = "cri.install"
        hosts = ["cp1"]"#,
    );
    let steps = |arguments: &str| {
        boot(lab, &format!("{arguments} --output json"))
            .ok()
            .steps()
    };
    let all = ["cp1 site.mark", "w1 site.mark", "w1 site.covered"];
    assert_eq!(steps("plan --only 'site.*'"), all);
    assert_eq!(steps("plan --only 'site.*' --skip site.mark"), all[2..]);
    assert_eq!(steps("apply --only 'site.*'"), all);
    assert_eq!(steps("apply --only 'site.*'"), [""; 0]);
    let failed = boot(lab, "apply --only slow").exits(1);
    failed
        .says("cp1: slow failed")
        .says("within 1 seconds")
        .says("site.toml");
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn an_audit_policy_a_retried_hook_and_sources_in_a_cluster() {
        let lab = Lab::up("audit", "cp1");
        lab.set("schedule_on_control_plane = true");
        lab.write(
        "files/audit.yaml",
        "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules:\n- level: Metadata\n  resources: [{resources: [secrets]}]\n",
    );
        lab.append(&format!(
        r#"[kubeadm.cluster.apiServer]
        extraArgs = {{ audit-policy-file = "/etc/audit.yaml", audit-log-path = "/var/log/kubernetes/audit/log" }}
        extraVolumes = [
          {{ name = "policy", hostPath = "/etc/audit.yaml", mountPath = "/etc/audit.yaml", pathType = "File" }},
          {{ name = "log", hostPath = "/var/log/kubernetes/audit", mountPath = "/var/log/kubernetes/audit", pathType = "DirectoryOrCreate" }},
        ]
        [[files]]
        path = "/etc/audit.yaml"
        from = {{ file = "files/audit.yaml" }}
        roles = ["control-plane"]
        [hooks]
        pre_kubeadm = ["test ! -e /etc/kubernetes/admin.conf", "echo pre >>/srv/hooks"]
        post_kubeadm = ["echo one >>/srv/hooks", "test -e /srv/go", "echo two >>/srv/hooks"]
        [[hosts]]
        target = "cp1"
        role = "control-plane"
        address = "{}""#,
        lab.addr("cp1")
    ));
        boot(&lab, "apply")
            .exits(1)
            .says("hooks.post-kubeadm failed");
        assert_eq!(lab.sh("cp1", "touch /srv/go; xargs </srv/hooks"), "pre one");
        boot(&lab, "apply").ok();
        boot(&lab, "plan --check").ok();
        assert_eq!(lab.sh("cp1", "xargs </srv/hooks"), "pre one two");
        assert_objects_are_kubeadms(&lab, "cp1");

        lab.sh(
        "cp1",
        &format!(
            "grep -q -e --kubelet-certificate-authority= /etc/kubernetes/manifests/kube-apiserver.yaml
            kubectl create secret generic login --from-literal=word={SECRET}
            printf '\\377\\0' >/srv/binary
            kubectl create configmap site --from-literal=text=plain --from-file=/srv/binary"
        ),
    );
        eventually("the audit log names the Secret", 30, || {
            lab.try_sh(
                "cp1",
                "grep -q '\"name\":\"login\"' /var/log/kubernetes/audit/log",
            )
            .code
                == Some(0)
        });
        let sources = [
            "secret = 'default/login', key = 'word'",
            "secret = 'default/login', key = 'word', kubeconfig = 'admin.conf'",
            "config_map = 'default/site', key = 'text', kubeconfig = 'admin.conf'",
            "config_map = 'default/site', key = 'binary'",
        ];
        for (index, source) in sources.iter().enumerate() {
            lab.append(&format!(
                "[[files]]\npath = '/srv/{index}'\nfrom = {{ {source} }}"
            ));
        }
        boot(&lab, "plan").ok().says("+plain");
        assert_eq!(
            boot(&lab, "apply --output json").ok().steps(),
            ["cp1 files.upload"]
        );
        let written = lab.sh("cp1", "cd /srv; cmp 3 binary; cat 0 1 2");
        assert_eq!(written, format!("{SECRET}{SECRET}plain"));
        boot(&lab, &format!("render {}/rendered", lab.folder.display())).ok();
        assert_no_secret_in(&lab, "rendered");
        assert_no_secret_in(&lab, "logs");

        lab.replace("key = 'word'", "key = 'wrod'");
        boot(&lab, "apply")
            .exits(2)
            .says("has no key `wrod`")
            .says("it has: word");
        lab.replace("default/login", "default/logn");
        boot(&lab, "apply")
            .exits(2)
            .says("the Secret default/logn does not exist");
    }
}
