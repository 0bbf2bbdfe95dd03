//! known_hosts.

use std::fs;

use boot::error::{Kind, Result};
use boot::ssh::{Connection, Destination, Forgotten, Learn};
use futures::future::join_all;

use crate::server::Server;
use crate::workstation::{Workstation, assert_fails, connect};

async fn strictly(me: &Workstation, to: &Destination) -> Result<Connection> {
    connect(&me.connector(|o| o.learn = Learn::Strict), to).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_new_key_is_shown_and_recorded_for_openssh_to_read() {
    let me = Workstation::new();
    let server = Server::new("h3", &me, "");
    let fingerprint = server.fingerprint("ed25519");
    let parts = [&*fingerprint, "not on record"];
    assert_fails(strictly(&me, &server.to()).await, Kind::Failed, &parts);
    me.configure("StrictHostKeyChecking yes");
    assert_fails(me.connect(&server.to()).await, Kind::Failed, &parts);
    me.configure("");
    let looking = me.connector(|o| o.learn = Learn::Memory);
    connect(&looking, &server.to()).await.unwrap();
    connect(&looking, &server.to()).await.unwrap();
    assert!(!me.path("known_hosts").exists());

    for _ in 0..2 {
        let host = me.connect(&server.to()).await.unwrap();
        assert_eq!(host.peer().fingerprint, fingerprint);
    }
    let line = format!("{} {}\n", server.name(), server.key("ed25519"));
    assert_eq!(me.read("known_hosts"), line);
    let notices = me.notices();
    assert!(notices.len() == 2 && notices.iter().all(|n| n.contains(&fingerprint)));
    let options = "-o StrictHostKeyChecking=yes -o UserKnownHostsFile=known_hosts";
    me.sh(&format!(
        "ssh -F ssh_config {options} ssh://{} true",
        server.hop()
    ));
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn separate_runs_record_at_once_without_losing_a_key() {
    let me = Workstation::new();
    let server = Server::new("h3", &me, "");
    let aliases: String = (0..4)
        .map(|n| format!("Host n{n}\nHostKeyAlias Key{n}\n"))
        .collect();
    me.configure(&(aliases + &server.alias("*")));
    let all = [0, 1, 2, 3, 0, 1].map(|n| Destination::new(format!("n{n}")));
    for host in join_all(all.iter().map(|to| me.connect(to))).await {
        host.unwrap();
    }
    assert_eq!(
        me.sh("cut -d' ' -f1 known_hosts | sort | xargs"),
        "key0 key1 key2 key3"
    );
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn entries_are_read_as_openssh_reads_them() {
    let me = Workstation::new();
    let server = Server::new("h3", &me, "");
    let (name, key, other) = (server.name(), server.key("ed25519"), me.new_key("other"));
    me.write("hashed", &format!("{name} {key}\n"));
    let hashed = me.sh("ssh-keygen -qHf hashed >/dev/null 2>&1; cat hashed");
    assert!(hashed.starts_with("|1|"));
    for (file, text) in [
        ("user_hosts", hashed),
        ("system_hosts", format!("cp1,{name} {key} comment")),
        ("known_hosts", format!("[*]:22?? {key}")),
        ("known_hosts", format!("{} {key}", server.address)),
        ("known_hosts", format!("{name} {other}\n{name} {key}")),
        (
            "known_hosts",
            format!("\u{feff}{name}\t {key} \r\n\r\n# end\r\n"),
        ),
    ] {
        me.write(file, &text);
        strictly(&me, &server.to()).await.expect(&text);
        fs::remove_file(me.path(file)).unwrap();
    }
    for text in [
        format!("*,!{name},!{} {key}", server.address),
        format!("[*]:1 {key}"),
    ] {
        me.write("known_hosts", &text);
        assert_fails(
            strictly(&me, &server.to()).await,
            Kind::Failed,
            &["not on record"],
        );
    }
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn any_one_of_three_key_types_on_record_is_enough() {
    let me = Workstation::new();
    let server = Server::new("h3", &me, "");
    for kind in ["rsa", "ecdsa", "ed25519"] {
        me.write(
            "user_hosts",
            &format!("{} {}", server.name(), server.key(kind)),
        );
        let host = strictly(&me, &server.to()).await.unwrap();
        assert_eq!(host.peer().fingerprint, server.fingerprint(kind));
    }
    // A host with none of the types on record is not a new host.
    let server = Server::new("h3", &me, "HostKeyAlgorithms ssh-ed25519");
    me.write(
        "user_hosts",
        &format!("{} {}", server.name(), server.key("rsa")),
    );
    assert_fails(
        me.connect(&server.to()).await,
        Kind::Failed,
        &["has changed"],
    );
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_changed_key_stops_the_run_until_it_is_forgotten() {
    let me = Workstation::new();
    let server = Server::new("h3", &me, "");
    let old = format!("{} {}\n", server.name(), me.new_key("old"));
    me.write("known_hosts", &format!("# kept\n{old}"));
    me.write("user_hosts", &old);
    me.configure(&format!(
        "StrictHostKeyChecking no\n{}",
        server.alias("cp1")
    ));
    let (connector, to) = (me.connector(|_| {}), Destination::new("cp1"));
    let parts = [
        &*server.fingerprint("ed25519"),
        &me.sh("ssh-keygen -lf old | cut -d' ' -f2"),
        "known_hosts:2",
        "`boot node forget-key cp1`",
        "user_hosts -R",
    ];
    assert_fails(connect(&connector, &to).await, Kind::Failed, &parts);
    assert_eq!(server.logged("publickey"), 0);

    let elsewhere = vec![me.path("user_hosts")];
    assert_eq!(
        connector.forget_key(&to).await,
        Ok(Forgotten {
            removed: 1,
            elsewhere
        })
    );
    assert_eq!(
        (me.read("known_hosts"), me.read("user_hosts")),
        ("# kept\n".into(), old)
    );
    assert_fails(me.connect(&to).await, Kind::Failed, &["user_hosts:1"]);
    me.write("user_hosts", "");
    me.connect(&to).await.unwrap();
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_revoked_key_or_an_unreadable_file_is_refused() {
    let me = Workstation::new();
    let server = Server::new("h3", &me, "");
    me.connect(&server.to()).await.unwrap();
    me.write(
        "system_hosts",
        &format!("@revoked * {}", server.key("ed25519")),
    );
    assert_fails(
        me.connect(&server.to()).await,
        Kind::Failed,
        &["revoked", "system_hosts:1"],
    );
    fs::write(me.path("system_hosts"), b"\xff\xfe#\0").unwrap();
    assert_fails(
        me.connect(&server.to()).await,
        Kind::Usage,
        &["system_hosts", "UTF-8"],
    );
    me.sh("rm system_hosts; mkdir user_hosts");
    assert_fails(
        me.connect(&server.to()).await,
        Kind::Usage,
        &["cannot read", "user_hosts"],
    );
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn host_certificates_are_checked_against_their_authority() {
    let me = Workstation::new();
    let (ca, stranger) = (me.new_key("ca"), me.new_key("stranger"));
    let certified = |options: &str| {
        let server = Server::stopped("h3", &me, "HostCertificate DIR/cert.pub");
        me.write("host.pub", &server.key("ecdsa"));
        let options = options.replace("ADDRESS", &server.address);
        let sign = format!("ssh-keygen -q -h -s ca -I host {options} host.pub; cat host-cert.pub");
        server.write("$dir/cert.pub", &me.sh(&sign));
        server.start();
        server.to()
    };
    let good = certified("-n ADDRESS");
    let trusted = format!("@cert-authority * {ca}\n");
    me.write("user_hosts", &trusted);
    strictly(&me, &good).await.unwrap();
    assert_fails(
        me.connect(&certified("-n other")).await,
        Kind::Failed,
        &["not for"],
    );
    let expired = certified("-n ADDRESS -V -2d:-1d");
    assert_fails(me.connect(&expired).await, Kind::Failed, &["expired"]);

    me.write("user_hosts", &format!("{trusted}@revoked * {ca}"));
    assert_fails(me.connect(&good).await, Kind::Failed, &["revoked"]);
    for text in [
        format!("@cert-authority * {stranger}"),
        format!("@cert-authority *.lan {ca}"),
    ] {
        me.write("user_hosts", &text);
        assert_fails(strictly(&me, &good).await, Kind::Failed, &["not on record"]);
    }
    assert!(!me.path("known_hosts").exists());
}
