//! Keys, certificates, the agent and passwords.

use std::process::Stdio;
use std::time::Duration;

use boot::error::Kind;
use boot::ssh::Destination;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::server::{PASSWORD, Server};
use crate::workstation::{Workstation, assert_fails, connect, connect_all};

const WITH_AGENT: &str = "IdentityAgent DIR/agent\n";

async fn agent(me: &Workstation, keys: &str) -> Child {
    let mut agent = Command::new("ssh-agent");
    agent.arg("-Da").arg(me.path("agent"));
    let mut agent = agent
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut listening = BufReader::new(agent.stdout.as_mut().unwrap()).lines();
    listening.next_line().await.unwrap();
    me.sh(&format!("SSH_AUTH_SOCK=agent ssh-add -q {keys}"));
    agent
}

fn with_key(server: &Server, me: &Workstation, key: &str) -> Destination {
    let identity = Some(me.path(key));
    Destination {
        identity,
        ..server.to()
    }
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn keys_of_every_type_and_format_work() {
    let me = Workstation::new();
    let server = Server::new("h3", &me, "");
    let public = me.sh(
        "ssh-keygen -q -N '' -f rsa -t rsa -b 2048; ssh-keygen -q -N '' -f ecdsa -t ecdsa
        cp rsa pem; ssh-keygen -q -p -N '' -m PEM -f pem >/dev/null
        cp rsa pkcs8; ssh-keygen -q -p -N '' -m PKCS8 -f pkcs8 >/dev/null
        cp rsa sealed; ssh-keygen -q -p -N phrase -m PEM -f sealed >/dev/null
        cat rsa.pub ecdsa.pub id.pub",
    );
    server.write("$dir/authorized_keys", &public);
    me.write(
        "untidy",
        &format!("\u{feff}{}", me.read("id").replace('\n', " \r\n")),
    );
    me.sh("rm id");
    me.will_type(&["phrase"]);
    for key in ["rsa", "ecdsa", "pem", "pkcs8", "sealed", "untidy"] {
        me.connect(&with_key(&server, &me, key)).await.expect(key);
    }
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_refused_missing_or_damaged_key_is_named() {
    let me = Workstation::new();
    let server = Server::new("h3", &me, "");
    me.write("junk", "not a key");
    for (key, cause) in [("absent", "does not exist"), ("junk", "cannot use the key")] {
        let refused = me.connect(&with_key(&server, &me, key)).await;
        assert_fails(refused, Kind::Usage, &[key, cause]);
    }
    server.write("$dir/authorized_keys", "");
    let refused = me
        .connector(|_| {})
        .connect(&server.to(), Duration::MAX)
        .await;
    assert_fails(refused, Kind::Failed, &[&server.user, "/id", "--identity"]);
    assert_eq!(server.logged("Connection from"), 1);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_passphrase_is_asked_once_and_only_for_a_key_that_fits() {
    let me = Workstation::new();
    let servers = ["h2", "h3"].map(|host| Server::new(host, &me, ""));
    me.sh("ssh-keygen -q -p -a 1 -N phrase -f id; rm id.pub; ssh-keygen -q -a 1 -N other -t ed25519 -f other");
    me.configure("IdentityFile DIR/other");
    let refused = me.connect(&servers[0].to()).await;
    assert_fails(refused, Kind::Failed, &["passphrase", "ssh-add"]);

    me.will_type(&["typo", "phrase"]);
    for host in connect_all(&me.connector(|_| {}), &servers.each_ref().map(Server::to)).await {
        host.unwrap();
    }
    let prompt = format!("passphrase for {}: ", me.path("id").display());
    assert_eq!(me.prompts(), [prompt.as_str(); 3]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_last_of_ten_agent_keys_gets_past_max_auth_tries() {
    let me = Workstation::new();
    let server = Server::new("h3", &me, "MaxAuthTries 6");
    me.sh(
        "for n in 1 2 3 4 5 6 7 8 9; do ssh-keygen -q -N '' -t ed25519 -f wrong$n; done
        mv id right; mv id.pub right.pub",
    );
    let _agent = agent(&me, "wrong? right").await;
    me.sh("rm wrong* right");
    me.configure(WITH_AGENT);
    let connector = me.connector(|_| {});
    connect(&connector, &server.to()).await.unwrap();
    assert_eq!(server.logged("Connection from"), 2);
    connect(&connector, &server.to()).await.unwrap();
    assert_eq!(server.logged("Connection from"), 3);
    assert_eq!(server.logged("Failed publickey"), 9);

    me.configure(&format!("{WITH_AGENT}IdentitiesOnly yes"));
    assert_fails(me.connect(&server.to()).await, Kind::Failed, &["no key"]);
    me.configure(&format!(
        "{WITH_AGENT}IdentitiesOnly yes\nIdentityFile DIR/right.pub"
    ));
    me.connect(&server.to()).await.unwrap();
    assert_eq!(server.logged("Failed publickey"), 9);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn user_certificates_work_from_files_and_from_the_agent() {
    let me = Workstation::new();
    let server = Server::new("h3", &me, "TrustedUserCAKeys DIR/ca.pub");
    server.write("$dir/ca.pub", &me.new_key("ca"));
    server.write("$dir/authorized_keys", "");
    let sign = format!("ssh-keygen -q -s ca -I test -n {}", server.user);
    me.sh(&format!(
        "ssh-keygen -q -N '' -t rsa -b 2048 -f rsa; {sign} id.pub rsa.pub"
    ));
    me.connect(&server.to()).await.unwrap();

    me.sh("mv id-cert.pub elsewhere");
    me.configure("CertificateFile DIR/elsewhere");
    me.connect(&server.to()).await.unwrap();

    let _agent = agent(&me, "id rsa").await;
    me.sh("rm id rsa rsa-cert.pub");
    me.configure(&format!("{WITH_AGENT}CertificateFile DIR/elsewhere"));
    me.connect(&server.to()).await.unwrap();
    assert_eq!(server.logged("Accepted certificate"), 6);

    me.configure(WITH_AGENT);
    me.connect(&server.to()).await.unwrap();
    assert!(server.logged("RSA-CERT") > 0);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_password_is_asked_once_for_every_kind_of_password_login() {
    let me = Workstation::new();
    let configs = [
        "PasswordAuthentication yes\nPubkeyAuthentication no",
        "KbdInteractiveAuthentication yes\nPubkeyAuthentication no",
        "PasswordAuthentication yes\nAuthenticationMethods publickey,password",
        "KbdInteractiveAuthentication yes\nAuthenticationMethods keyboard-interactive,publickey",
        "PasswordAuthentication yes\nAuthorizedKeysFile none\nMaxAuthTries 1",
    ];
    let all = configs.map(|config| Server::new("h3", &me, config).to());
    assert_fails(
        me.connect(&all[0]).await,
        Kind::Failed,
        &["BOOT_SSH_PASSWORD"],
    );
    me.will_type(&[PASSWORD]);
    for host in connect_all(&me.connector(|_| {}), &all).await {
        host.unwrap();
    }
    assert_eq!(me.prompts().len(), 2);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_wrong_password_is_tried_once_across_all_hosts() {
    let me = Workstation::new();
    for (method, failure) in [
        ("PasswordAuthentication", "Failed password"),
        (
            "KbdInteractiveAuthentication",
            "Failed keyboard-interactive",
        ),
    ] {
        let config = format!("{method} yes\nPubkeyAuthentication no");
        let servers = ["h2", "h3"].map(|host| Server::new(host, &me, &config));
        let connector = me.connector(|o| o.login_password = Some("hunter2".into()));
        for host in connect_all(&connector, &servers.each_ref().map(Server::to)).await {
            assert_fails(host, Kind::Failed, &["password", "refused"]);
        }
        assert_eq!(servers.iter().map(|s| s.logged(failure)).sum::<usize>(), 1);
    }
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_destination_wins_over_defaults_and_defaults_over_ssh_config() {
    let me = Workstation::new();
    let server = Server::new("h3", &me, "");
    me.write(
        "included",
        &format!("Match originalhost cp?\r\nHostName {}\r\n", server.address),
    );
    me.configure("Include DIR/included\nUser nobody\nPort 1");
    let connector = me.connector(|o| {
        o.defaults.port = Some(server.port);
        o.defaults.user = Some("daemon".into());
    });
    let user = Some(server.user.clone());
    let to = Destination {
        user,
        ..Destination::new("cp1")
    };
    let host = connect(&connector, &to).await.unwrap();
    assert_eq!(host.peer().hostname, server.address);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn bad_names_and_configuration_are_usage_errors() {
    let me = Workstation::new();
    me.configure("ProxyCommand touch DIR/ran %h");
    for host in ["-V", "a;b"] {
        let refused = me.connect(&Destination::new(host)).await;
        assert_fails(refused, Kind::Usage, &["not a valid host"]);
    }
    assert!(!me.path("ran").exists());
    for (config, cause) in [
        ("Hots a", "line 1"),
        ("\u{feff}Host a", "byte order mark"),
        ("Host a\nProxyJump b\nHost b\nProxyJump a", "loop"),
    ] {
        me.configure(config);
        assert_fails(
            me.connect(&Destination::new("a")).await,
            Kind::Usage,
            &[cause],
        );
    }
}
