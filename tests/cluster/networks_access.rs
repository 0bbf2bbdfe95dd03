//! Getting to a bare host, and back to it, through the real binary.

use crate::lab::{Lab, eventually};
use crate::support::{Ran, command};

/// Changes the host, in about a second.
const APPLY: &str = "apply --only kernel.configure-parameters";

#[test]
#[ignore = "needs the lab"]
fn a_host_is_reached_however_it_arrives() {
    let lab = Lab::up("access", "cp1 gate");
    lab.list("cp1");
    a_new_host_is_waited_for(&lab);
    a_replaced_host_is_refused_until_its_key_is_forgotten(&lab);
    a_bastion_and_a_sudo_password(&lab);
}

fn a_new_host_is_waited_for(lab: &Lab) {
    lab.sh(
        "cp1",
        "systemctl stop ssh
        printf '%s\\n' [Service] Type=oneshot \
            'ExecStart=/bin/sh -c \"until [ -e /run/finish ]; do sleep 0.2; done\"' \
            >/etc/systemd/system/cloud-final.service
        systemctl daemon-reload; systemctl start --no-block cloud-final",
    );
    lab.boot("plan").exits(1).says("refused");
    let mut boot = lab.watch(&format!("-v {APPLY} --wait 5m"));
    boot.until("connecting");
    lab.sh("cp1", "sleep 2; systemctl start ssh");
    boot.until("waiting for cloud-init");
    lab.sh(
        "cp1",
        "test ! -e /etc/sysctl.d/99-zz-boot.conf; touch /run/finish",
    );
    boot.finish().ok();
    lab.sh("cp1", "test -e /etc/sysctl.d/99-zz-boot.conf");
}

fn a_replaced_host_is_refused_until_its_key_is_forgotten(lab: &Lab) {
    lab.lab("add cp1");
    lab.boot(APPLY).exits(1).says("boot node forget-key");
    lab.sh("cp1", "test ! -e /run/boot");
    lab.boot("node forget-key cp1").ok().says("forgot the key");
    lab.boot(APPLY).ok();
}

fn a_bastion_and_a_sudo_password(lab: &Lab) {
    lab.sh(
        "cp1",
        &format!(
            "echo 'ops ALL=(ALL) ALL' >/etc/sudoers.d/ops; echo ops:sudo-s3cret | chpasswd
            echo 'AllowUsers ops@{}' >/etc/ssh/sshd_config.d/gate.conf; systemctl restart ssh
            rm /etc/sysctl.d/99-zz-boot.conf",
            lab.addr("gate")
        ),
    );
    let arguments = format!("-v {APPLY} --bastion gate");
    lab.boot(&arguments).exits(1).says("BOOT_SUDO_PASSWORD");
    let mut boot = command(&lab.folder, &arguments);
    let ran = Ran::from(
        boot.env("BOOT_SUDO_PASSWORD", "sudo-s3cret")
            .output()
            .unwrap(),
    );
    ran.ok().never_says("s3cret");
    assert!(!lab.logs().contains("s3cret"));
    lab.try_sh("cp1", "test -e /etc/sysctl.d/99-zz-boot.conf; journalctl")
        .ok()
        .says("COMMAND=")
        .never_says("s3cret");
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn a_hook_outlives_a_silent_link_and_runs_once() {
        let lab = Lab::up("silence", "cp1");
        lab.list("cp1");
        lab.append(
            "[hooks]\npre_kubeadm = [\
             'echo slow >>/root/ran; until [ -e /run/finish ]; do sleep 0.2; done', \
             'echo next >>/root/ran']",
        );
        let mut boot = lab.watch("apply --only hooks.pre-kubeadm");
        eventually("the hook has begun", 120, || {
            lab.try_sh("cp1", "test -e /root/ran").code == Some(0)
        });
        lab.lab("cut cp1");
        boot.until("looking again");
        lab.lab("mend cp1");
        boot.until("waiting for a command");
        lab.sh("cp1", "touch /run/finish");
        boot.finish().ok();
        assert_eq!(lab.sh("cp1", "cat /root/ran"), "slow\nnext");
    }
}
