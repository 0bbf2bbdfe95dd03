//! `[security]`, access that expires, and a folder that holds no key in the clear.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::lab::{Lab, eventually};
use crate::support::{Ran, command};

const ISSUER: &str = "https://files.lab.test/issuer";
const KEYS: &str = "/etc/kubernetes/pki/*.key /etc/kubernetes/pki/boot-encryption.yaml";
const CANARY: &str = "canary-in-a-secret";

/// The table of `[security]` with everything on, and a token of its issuer.
fn everything(lab: &Lab) -> (String, String) {
    let token = lab.sh(
        "cp1",
        &format!("issuer={ISSUER}\n{}", include_str!("security_issuer.sh")),
    );
    let files = lab.sh("cp1", "tar -c -C /root issuer | base64");
    lab.sh(
        "mirror",
        &format!("echo '{files}' | base64 -d | tar -x -C /srv/files"),
    );
    let oidc =
        format!("oidc = {{ issuer = '{ISSUER}', client_id = 'kubernetes', ca = 'lab-ca.crt' }}");
    (
        format!(
            "[security]\nencrypt_secrets = true\nhardening = 'cis'\npod_security = 'baseline'\n{oidc}"
        ),
        token,
    )
}

#[track_caller]
fn assert_in_force(lab: &Lab, host: &str, token: &str) {
    let whoami = format!(
        "kubectl --kubeconfig /dev/null -s https://localhost:6443 --insecure-skip-tls-verify --token {token} auth whoami"
    );
    eventually("the issuer's token is accepted", 60, || {
        lab.try_sh(host, &whoami).code == Some(0)
    });
    lab.try_sh(host, &whoami)
        .says("oidc:alice")
        .says("oidc:system:masters");
    lab.try_sh(
        host,
        "kubectl run root --image x --privileged --dry-run=server",
    )
    .says("violates PodSecurity");
    let create = format!(
        "kubectl -s https://{}:6443 create secret generic logged --from-literal k={CANARY}",
        lab.addr(host)
    );
    lab.sh(host, &create);
    let log = "/var/log/kubernetes/audit/audit.log";
    lab.sh(host, &format!("grep -q '\"name\":\"logged\"' {log}; ! grep -e {CANARY} -e $(printf {CANARY} | base64) {log}"));
}

fn is_readable_in_etcd(lab: &Lab, host: &str) -> bool {
    lab.try_sh(
        host,
        &format!("grep -qa {CANARY} /var/lib/etcd/member/snap/db"),
    )
    .code
        == Some(0)
}

/// Each file that holds a private key or an archive in the clear, apart from the lab's SSH key.
fn in_the_clear(folder: &Path) -> String {
    let search = "grep -rlE 'PRIVATE KEY|client-key-data|secretbox' . | xargs -r grep -L OPENSSH; find . -name '*.tar.gz'";
    Ran::from(
        Command::new("sh")
            .args(["-c", search])
            .current_dir(folder)
            .output()
            .unwrap(),
    )
    .stdout
}

/// A private key outside the folder, and the line of `[security]` that encrypts to it.
pub fn recipient(lab: &Lab) -> (PathBuf, String) {
    let identity = lab.folder.with_extension("identity");
    let mut keygen = Command::new("ssh-keygen");
    Ran::from(
        keygen
            .args(["-qt", "ed25519", "-N", "", "-f"])
            .arg(&identity)
            .output()
            .unwrap(),
    )
    .ok();
    let public = fs::read_to_string(identity.with_added_extension("pub")).unwrap();
    (identity, format!("recipients = ['{}']", public.trim()))
}

#[test]
#[ignore = "needs the lab"]
fn a_new_cluster_is_secure_and_gives_out_access() {
    let lab = Lab::up("security", "cp1");
    let ((security, token), (_, recipients)) = (everything(&lab), recipient(&lab));
    lab.list("cp1");
    lab.set("schedule_on_control_plane = true");
    lab.append(&format!("{security}\n{recipients}"));
    let built = lab.boot("apply -v").ok();
    lab.assert_never_shown("cp1", KEYS, &built.text());
    assert_eq!(in_the_clear(&lab.folder), "");
    assert!(lab.json("plan --check").ok().steps().is_empty());
    assert_in_force(&lab, "cp1", &token);
    assert!(!is_readable_in_etcd(&lab, "cp1"));
    lab.boot("security report --check").ok().says("0 findings");

    let admin = lab
        .boot("kubeconfig --user ops")
        .ok()
        .says("administrator's credential")
        .says("--for");
    lab.kubectl_as("cp1", &admin.stdout, "get nodes").ok();
    let alice = lab
        .boot("kubeconfig --for alice@example.com --role view -n default --ttl 1h")
        .ok()
        .stdout;
    let edits = lab
        .boot("kubeconfig --for alice@example.com --role edit")
        .ok()
        .stdout;
    lab.kubectl_as("cp1", &alice, "get pods").ok();
    lab.kubectl_as("cp1", &alice, "get secrets")
        .says("Forbidden");
    lab.kubectl_as("cp1", &alice, "get pods -n kube-system")
        .says("Forbidden");
    lab.kubectl_as("cp1", &edits, "create configmap hers").ok();
    lab.boot("kubeconfig --revoke Alice@example.com")
        .ok()
        .says("2 grants");
    lab.kubectl_as("cp1", &alice, "get pods").exits(1);
    lab.kubectl_as("cp1", &edits, "get pods").exits(1);
    lab.boot("kubeconfig --for bob --role view -n nowhere")
        .exits(2)
        .says("no namespace");

    let own = lab.folder.with_extension("kubeconfig");
    fs::write(&own, &alice).unwrap();
    let mut merge = command(&lab.folder, "kubeconfig --merge");
    Ran::from(merge.env("KUBECONFIG", &own).output().unwrap())
        .ok()
        .says("admin@lab");
    let merged = fs::read_to_string(own).unwrap();
    lab.kubectl_as("cp1", &merged, "config current-context")
        .says("alice@example.com@lab");
    lab.kubectl_as("cp1", &merged, "--context admin@lab get nodes")
        .ok();

    // CI: a fresh clone, a pull request, and an apply that leaves no key behind.
    lab.replace(&recipients, "");
    let clone = lab.copy("clone", &["pki", "logs", ".boot"]);
    lab.boot_in(&clone, "plan --check")
        .ok()
        .says("pki.download");
    lab.replace("[security]", "[security]\nsave_keys = false");
    lab.boot("apply").ok();
    assert_eq!(
        (
            in_the_clear(&lab.folder),
            lab.folder.join("pki/ca.key.age").exists()
        ),
        (String::new(), false)
    );
    lab.append("[[files]]\npath = '/root/new'\nfrom = { command = 'touch ran' }\n[[files]]\npath = '/root/seen'\ncontent = 'x'");
    lab.write("playbooks/own.toml", "[[steps]]\nname = 'own'\nafter = 'files.upload'\ncheck = 'touch /root/ran'\ncommand = 'true'");
    lab.boot("plan --no-exec")
        .ok()
        .says("/root/new, the step own")
        .says("create /root/seen");
    assert!(!lab.folder.join("ran").exists());
    lab.sh("cp1", "test ! -e /root/ran");
}

mod slow {
    use super::*;

    const PLANES: [&str; 3] = ["cp1", "cp2", "cp3"];

    /// Through each API server, since each has keys of its own.
    fn assert_readable(lab: &Lab, hosts: &[&str]) {
        for host in hosts {
            let get = format!(
                "kubectl -s https://{}:6443 get secret old -o jsonpath={{.data.k}} | base64 -d",
                lab.addr(host)
            );
            eventually("the old Secret can be read", 60, || {
                lab.try_sh(host, &get).stdout == CANARY
            });
            lab.sh(host, "! grep -rE 'no matching (prefix|key)|failed to decrypt' /var/log/pods/*kube-apiserver*");
        }
    }

    #[test]
    #[ignore = "needs the lab"]
    fn a_running_cluster_is_secured_rekeyed_restored_and_decrypted() {
        let lab = Lab::up("secure", "cp1 cp2 cp3");
        lab.set(&format!("vip = '{}'", lab.addr("vip")));
        lab.list("cp1 cp2 cp3");
        lab.boot("apply").ok();
        lab.sh("cp1", &format!("kubectl create secret generic old --from-literal k={CANARY}; kubectl patch secret old -p '{{\"immutable\": true}}'"));
        lab.boot("security report --check")
            .exits(3)
            .says("encrypt_secrets = true")
            .says("hardening = ");
        lab.boot("secrets rotate-key --yes")
            .exits(2)
            .says("encrypt_secrets");
        let plain = lab.folder.with_extension("plain");
        lab.boot(&format!("etcd backup {}", plain.display())).ok();
        assert!(is_readable_in_etcd(&lab, "cp1"));

        let (security, token) = everything(&lab);
        lab.append(&security);
        lab.boot("apply").exits(2).says("--allow restart");
        let mut first = lab.watch("apply --allow restart");
        first.until("secrets.use-key");
        first.kill();
        let mut said = lab.boot("apply --allow restart -v").ok().text();
        assert!(!PLANES.iter().any(|host| is_readable_in_etcd(&lab, host)));
        assert_readable(&lab, &PLANES);
        assert_in_force(&lab, "cp2", &token);
        lab.boot("security report --check").ok();
        assert!(lab.json("plan --check").ok().steps().is_empty());
        let (before, encrypted) = (
            lab.read("pki/boot-encryption.yaml"),
            lab.folder.with_extension("encrypted"),
        );
        lab.boot(&format!("etcd backup {}", encrypted.display()))
            .ok();
        lab.assert_never_shown("cp1", KEYS, &said);

        lab.boot("secrets rotate-key --allow restart")
            .exits(2)
            .says("--allow rotate");
        lab.boot("secrets rotate-key --yes --skip secrets.rewrite")
            .exits(2);
        let mut first = lab.watch("secrets rotate-key --allow rotate");
        first.until("secrets.add-key");
        first.kill();
        said += &lab.json("secrets rotate-key --allow rotate").ok().text();
        let after = lab.read("pki/boot-encryption.yaml");
        assert!(
            before.contains("key-0001")
                && after.contains("key-0002")
                && !after.contains("key-0001")
        );
        assert_readable(&lab, &PLANES);
        lab.assert_never_shown("cp1", KEYS, &said);

        // A control plane gets the key from the others, and a backup brings its own.
        lab.boot("node remove cp3 --yes").ok();
        fs::remove_dir_all(lab.folder.join("pki")).unwrap();
        lab.boot("node join --role control-plane --target cp3").ok();
        assert_eq!(lab.read("pki/boot-encryption.yaml"), after);
        assert_readable(&lab, &["cp3"]);
        lab.boot(&format!("etcd restore {} --yes", plain.display()))
            .ok();
        assert_readable(&lab, &PLANES);
        lab.boot("plan --check").exits(3).says("secrets.rewrite");
        lab.boot(&format!("etcd restore {} --yes", encrypted.display()))
            .ok();
        assert_readable(&lab, &PLANES);

        lab.replace("encrypt_secrets = true", "encrypt_secrets = false");
        lab.boot("apply --allow restart").ok();
        assert!(is_readable_in_etcd(&lab, "cp1"));
        assert_readable(&lab, &PLANES);
        assert!(lab.json("plan --check").ok().steps().is_empty());
    }
}
