//! The crash sweep: one fault at a random moment, then the same command again.
//! See docs/reliability.md.

mod fault;
mod instants;
mod sweep;

use std::fs;

use self::fault::Fault::*;
use self::sweep::Sweep;
use crate::adopt::build_by_script;
use crate::lab::Lab;

/// Three control planes and a worker, for a command that can run on them again and again.
const RUNNING: Sweep = Sweep {
    name: "",
    kubernetes: "1.34.3",
    hosts: "cp1 cp2 cp3 w1",
    build: |lab| {
        describe(lab, "cp1 cp2 cp3 w1");
        lab.boot("apply").ok();
    },
    rewind: Some(|_| None),
    before: |_| {},
    command: "apply --yes",
    faults: &[Kill, Link, Power, FullDisk],
    victims: &["cp1", "cp2", "cp3", "w1"],
    states: &[
        "cp1 Ready healthy",
        "cp2 Ready healthy",
        "cp3 Ready healthy",
        "w1 Ready -",
    ],
    changes: None,
    loses_writes: false,
    replaces_ca: false,
};
const ENCRYPTED: &str = "[security]\nencrypt_secrets = true";
const PLANES: &[&str] = &["cp1", "cp2", "cp3"];
const PAIR: &[&str] = &["cp1 Ready healthy", "w1 Ready -"];
const WITH_DOWNLOADS: &[fault::Fault] = &[Kill, Link, Power, ShortDownload, FullDisk];

fn describe(lab: &Lab, hosts: &str) {
    lab.set(&format!("vip = \"{}\"", lab.addr("vip")));
    lab.append(ENCRYPTED);
    lab.list(hosts);
}

const UPGRADE: Sweep = Sweep {
    name: "upgrade",
    changes: Some("kubelet --version"),
    kubernetes: "1.33.4",
    rewind: None,
    before: |lab| lab.replace("\"1.33.4\"", "\"1.34.3\""),
    faults: WITH_DOWNLOADS,
    ..RUNNING
};

fn change_settings(lab: &Lab) {
    let (text, number) = (lab.read("cluster.toml"), fastrand::u16(200..60_000));
    let kept = Vec::from_iter(text.lines().filter(|line| !line.ends_with("# varies")));
    lab.write("cluster.toml", &kept.join("\n"));
    lab.replace(
        "[kubelet]",
        &format!("[kubelet]\nmaxPods = {number} # varies"),
    );
    let flag = format!("apiServer.extraArgs.event-ttl = '{number}s' # varies");
    lab.replace("[kubeadm.cluster]", &format!("[kubeadm.cluster]\n{flag}"));
}

const RECONFIGURE: Sweep = Sweep {
    name: "reconfigure",
    changes: Some("grep event-ttl /etc/kubernetes/manifests/kube-apiserver.yaml || true"),
    before: change_settings,
    ..RUNNING
};

const RENEW: Sweep = Sweep {
    name: "renew",
    changes: Some("cat /etc/kubernetes/pki/apiserver.crt"),
    command: "cert renew --yes",
    ..RUNNING
};

const ROTATE_CAS: Sweep = Sweep {
    name: "cas",
    changes: Some("cat /etc/kubernetes/pki/ca.crt"),
    command: "cert rotate --yes",
    replaces_ca: true,
    ..RUNNING
};

const ROTATE_KEY: Sweep = Sweep {
    name: "key",
    changes: Some("sha256sum /etc/kubernetes/pki/boot-encryption.yaml"),
    command: "secrets rotate-key --yes",
    victims: PLANES,
    ..RUNNING
};

/// The disk that fills would not outlast the reboot.
const REBOOT: Sweep = Sweep {
    name: "reboot",
    changes: Some("cat /proc/sys/kernel/random/boot_id"),
    command: "node reboot --yes",
    faults: &[Kill, Link, Power],
    ..RUNNING
};

fn back_up(lab: &Lab) {
    let archive = lab.folder.join("own.tar.gz");
    let _ = fs::remove_file(&archive);
    lab.boot(&format!("etcd backup {}", archive.display())).ok();
}

const RESTORE: Sweep = Sweep {
    name: "restore",
    before: back_up,
    command: "etcd restore FOLDER/own.tar.gz --yes",
    victims: PLANES,
    loses_writes: true,
    ..RUNNING
};

/// Sweeps a command on three control planes, and on one, where no other can stand in for it.
macro_rules! on_both_clusters {
    ($($test:ident: $sweep:expr),*) => {$(
        mod $test {
            use super::*;

            #[test]
            #[ignore = "needs the lab"]
            fn three_planes() {
                $sweep.run();
            }

            #[test]
            #[ignore = "needs the lab"]
            fn one_plane() {
                on_one_plane($sweep).run();
            }
        }
    )*};
}

fn on_one_plane(sweep: Sweep) -> Sweep {
    Sweep {
        hosts: "cp1 w1",
        build: |lab| {
            lab.append(ENCRYPTED);
            lab.list("cp1 w1");
            lab.boot("apply").ok();
        },
        // Most of the work is on the control plane.
        victims: if sweep.victims == PLANES {
            &["cp1"]
        } else {
            &["cp1", "cp1", "cp1", "w1"]
        },
        states: PAIR,
        ..sweep
    }
}

/// `make test-all` gives these three trials for each fault.
mod slow {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn bootstrap() {
        Sweep {
            name: "bootstrap",
            hosts: "cp1 w1",
            build: |lab| lab.list("cp1 w1"),
            rewind: None,
            faults: WITH_DOWNLOADS,
            victims: &["cp1", "w1"],
            states: PAIR,
            ..RUNNING
        }
        .run();
    }

    #[test]
    #[ignore = "needs the lab"]
    fn join() {
        Sweep {
            name: "join",
            hosts: "cp1 cp2",
            build: |lab| {
                describe(lab, "cp1");
                lab.boot("apply").ok();
            },
            rewind: Some(|lab| {
                lab.boot("node remove cp2 --yes").ok();
                lab.lab("add cp2");
                lab.boot("node forget-key cp2").ok();
                Some("cp2")
            }),
            command: "node join --role control-plane --target cp2",
            faults: WITH_DOWNLOADS,
            victims: &["cp2"],
            states: &["cp1 Ready healthy", "cp2 Ready healthy"],
            ..RUNNING
        }
        .run();
    }
}

/// These take hours, so `make test-all` runs them last, with one trial for each fault.
mod long {
    use super::*;

    on_both_clusters!(
        upgrade: UPGRADE,
        reconfigure: RECONFIGURE,
        renew: RENEW,
        rotate_cas: ROTATE_CAS,
        rotate_key: ROTATE_KEY,
        reboot: REBOOT,
        restore: RESTORE
    );

    #[test]
    #[ignore = "needs the lab"]
    fn start_of_six() {
        Sweep {
            name: "six",
            hosts: "cp1 cp2 cp3 w1 w2 w3",
            build: |lab| describe(lab, "cp1 cp2 cp3 w1 w2 w3"),
            rewind: None,
            faults: WITH_DOWNLOADS,
            states: &[
                "cp1 Ready healthy",
                "cp2 Ready healthy",
                "cp3 Ready healthy",
                "w1 Ready -",
                "w2 Ready -",
                "w3 Ready -",
            ],
            ..RUNNING
        }
        .run();
    }

    #[test]
    #[ignore = "needs the lab"]
    fn remove() {
        Sweep {
            name: "remove",
            rewind: Some(|lab| {
                lab.boot("node join --role control-plane --target cp3").ok();
                None
            }),
            command: "node remove cp3 --yes",
            victims: PLANES,
            states: &["cp1 Ready healthy", "cp2 Ready healthy", "w1 Ready -"],
            ..RUNNING
        }
        .run();
    }

    #[test]
    #[ignore = "needs the lab"]
    fn adopt() {
        Sweep {
            name: "adopt",
            hosts: "cp1 w1",
            build: |lab| build_by_script(lab, &["cp1", "w1"]),
            rewind: Some(|lab| {
                lab.write("cluster.toml", &lab.read("cluster.toml.orig"));
                for file in ["boot.lock", "admin.conf"] {
                    fs::remove_file(lab.folder.join(file)).unwrap();
                }
                fs::remove_dir_all(lab.folder.join("pki")).unwrap();
                for host in ["cp1", "w1"] {
                    lab.sh(host, "rm -r /var/lib/boot/*");
                }
                None
            }),
            command: "cluster adopt --target cp1",
            victims: &["cp1", "w1"],
            states: PAIR,
            ..RUNNING
        }
        .run();
    }

    #[test]
    #[ignore = "needs the lab"]
    fn move_from_kubespray() {
        Sweep {
            name: "kubespray",
            kubernetes: "1.33.4",
            build: |lab| {
                crate::kubespray::build(lab, PLANES, &["w1"], PLANES);
                lab.boot("cluster adopt --target cp1").ok();
            },
            rewind: None,
            faults: WITH_DOWNLOADS,
            ..RUNNING
        }
        .run();
    }
}
