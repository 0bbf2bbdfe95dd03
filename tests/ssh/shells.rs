//! Login shells, start-up files and hardened hosts.

use boot::error::Kind;

use crate::server::Server;
use crate::workstation::{LIMIT, Workstation, assert_fails, printed};

#[tokio::test]
#[ignore = "needs the lab"]
async fn fish_can_be_the_login_shell() {
    let me = Workstation::new();
    let server = Server::new("h2", &me, "");
    server.sh("apt-get update -qq; apt-get install -qqy --no-install-recommends fish");
    server.sh("flock /run/boot-test.lock usermod --shell /usr/bin/fish $user");
    let host = me.connect(&server.to()).await.unwrap();
    assert_eq!(printed(&host, r"printf %s 'a\\b!'").await, r"a\\b!");
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn banners_and_start_up_noise_stay_out_of_the_output() {
    let me = Workstation::new();
    let server = Server::new("h2", &me, "Banner /etc/issue.net");
    for last in ["set -x", "exec 2>&2; umask 077; cd /tmp; PATH=/nowhere"] {
        let noise = "echo hello; printf 'no newline \\377'; printf 'Password: ' >&2";
        server.write("$home/.bashrc", &format!("{noise}\n{last}\n"));
        let host = me.connect(&server.to()).await.unwrap();
        assert_eq!(printed(&host, "umask").await, "0022\n");
        let process = host.spawn("echo only").await.unwrap();
        let output = process.wait(LIMIT).await.unwrap();
        assert_eq!((&*output.stdout, &*output.stderr), ("only\n", ""));
    }
}

/// On the RHEL family and SUSE, sh is bash.
#[tokio::test]
#[ignore = "needs the lab"]
async fn a_host_with_bash_as_sh_no_sftp_and_a_noexec_tmp_works() {
    let me = Workstation::new();
    let server = Server::stopped("h2", &me, "DisableForwarding yes\nPermitTTY no");
    server.start_after("mount -t tmpfs -o noexec,ro none /tmp; mount --bind /bin/bash /bin/dash");
    let host = me.connect(&server.to()).await.unwrap();
    let script = "[ -n \"$BASH_VERSION\" ] && grep -c ' /tmp .* ro,.*noexec' /proc/mounts";
    assert_eq!(printed(&host, script).await, "1\n");
    let script = format!("{} | wc -c", boot::shell::emit(vec![7; 4_000_000]));
    assert_eq!(printed(&host, &script).await, "4000000\n");
    assert_eq!(host.run("if '", LIMIT).await.unwrap().status, 2);
    let mut cat = host.spawn("cat").await.unwrap();
    cat.send("é".as_bytes()).await.unwrap();
    assert_eq!(cat.wait(LIMIT).await.unwrap().stdout, "é");
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn fips_algorithm_lists_work() {
    let me = Workstation::new();
    for (exchange, key, cipher) in [
        (
            "ecdh-sha2-nistp256",
            "ecdsa-sha2-nistp256",
            "aes256-gcm@openssh.com",
        ),
        (
            "ecdh-sha2-nistp384",
            "rsa-sha2-256",
            "aes128-gcm@openssh.com",
        ),
        (
            "diffie-hellman-group14-sha256",
            "rsa-sha2-512",
            "aes256-ctr",
        ),
    ] {
        let config = format!(
            "KexAlgorithms {exchange}\nHostKeyAlgorithms {key}\nCiphers {cipher}\nMACs hmac-sha2-256"
        );
        let server = Server::new("h2", &me, &config);
        me.connect(&server.to()).await.unwrap();
    }
    let server = Server::new("h2", &me, "Ciphers 3des-cbc");
    assert_fails(
        me.connect(&server.to()).await,
        Kind::Failed,
        &["in common", "3des-cbc"],
    );
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_login_that_gives_no_shell_shows_what_it_said() {
    let me = Workstation::new();
    let forced = Server::new("h2", &me, "ForceCommand echo Please login as ubuntu");
    assert_fails(
        me.connect(&forced.to()).await,
        Kind::Failed,
        &["login as ubuntu"],
    );
    let closed = Server::new("h2", &me, "MaxSessions 0");
    assert_fails(
        me.connect(&closed.to()).await,
        Kind::Failed,
        &["MaxSessions"],
    );
}
