//! Becoming root.

use boot::error::Kind;

use crate::server::{PASSWORD, Server};
use crate::workstation::{LIMIT, Workstation, assert_fails, connect, connect_all};

/// `$user` in `rules` is the server's user.
fn with_sudoers(host: &'static str, me: &Workstation, rules: &str) -> Server {
    let server = Server::new(host, me, "");
    server.sh(&format!("echo \"{rules}\" >/etc/sudoers.d/$user"));
    server
}

fn wanting_a_password(me: &Workstation) -> [Server; 3] {
    ["h1", "h2", "h3"].map(|host| with_sudoers(host, me, "$user ALL=(ALL) ALL"))
}

fn failures(server: &Server) -> usize {
    let journal = server.sh("journalctl --sync; journalctl -t sudo -o cat");
    let failed = |line: &&str| line.contains("pam_unix(sudo:auth): authentication failure");
    let lines = journal.lines().filter(failed);
    lines.filter(|line| line.contains(&server.user)).count()
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_password_is_asked_once_and_never_logged() {
    let me = Workstation::new();
    let servers = wanting_a_password(&me);
    me.will_type(&[PASSWORD]);
    let all = servers.each_ref().map(Server::to);
    for host in connect_all(&me.connector(|_| {}), &all).await {
        let cat = host.unwrap().spawn("cat").await.unwrap();
        assert_eq!(cat.wait(LIMIT).await, Ok(Default::default()));
    }
    assert_eq!(me.prompts().len(), 1);
    assert!(
        !servers[0]
            .sh("journalctl -t sudo; cat $dir/log")
            .contains("$word")
    );
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_wrong_password_is_tried_once_across_all_hosts() {
    let me = Workstation::new();
    let servers = wanting_a_password(&me);
    let connector = me.connector(|o| o.sudo_password = Some("hunter2".into()));
    for host in connect_all(&connector, &servers.each_ref().map(Server::to)).await {
        let error = assert_fails(host, Kind::Failed, &["password", "refused"]);
        assert!(!format!("{error:?}").contains("hunter2"));
    }
    assert_eq!(servers.iter().map(failures).sum::<usize>(), 1);
    assert!(me.prompts().is_empty());
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_password_is_sent_only_where_sudo_asks() {
    let me = Workstation::new();
    let asks = with_sudoers("h1", &me, "$user ALL=(ALL) ALL");
    let trusts = Server::new("h2", &me, "");
    let connector = me.connector(|o| o.sudo_password = Some(format!("{PASSWORD}\r\n").into()));
    for server in [&trusts, &asks, &trusts] {
        let host = connect(&connector, &server.to()).await.unwrap();
        let cat = host.spawn("cat").await.unwrap();
        assert_eq!(cat.wait(LIMIT).await, Ok(Default::default()));
    }
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn with_no_terminal_the_error_names_the_ways_to_give_a_password() {
    let me = Workstation::new();
    let server = with_sudoers("h1", &me, "$user ALL=(ALL) ALL");
    let ways = ["--ask-sudo-password", "BOOT_SUDO_PASSWORD"];
    assert_fails(me.connect(&server.to()).await, Kind::Failed, &ways);
    assert_eq!(failures(&server), 0);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn requiretty_is_refused_by_name() {
    let me = Workstation::new();
    let rules = "Defaults:$user requiretty\n$user ALL=(ALL) NOPASSWD: ALL";
    let server = with_sudoers("h1", &me, rules);
    assert_fails(
        me.connect(&server.to()).await,
        Kind::Failed,
        &["!requiretty"],
    );
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_user_who_may_not_sudo_is_told_so() {
    let me = Workstation::new();
    let connector = me.connector(|o| o.sudo_password = Some(PASSWORD.into()));
    for rules in ["", "$user ALL=(ALL) NOPASSWD: /usr/bin/id"] {
        let server = with_sudoers("h1", &me, rules);
        let refused = connect(&connector, &server.to()).await;
        assert_fails(refused, Kind::Failed, &["does not let", "visudo"]);
    }
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn only_root_can_do_without_sudo() {
    let me = Workstation::new();
    let server = Server::stopped("h1", &me, "PermitRootLogin yes");
    server.start_after("mount --bind /dev/null /usr/bin/sudo");
    let mut to = server.to();
    assert_fails(me.connect(&to).await, Kind::Failed, &["install sudo"]);
    to.user = Some("root".into());
    assert_eq!(me.connect(&to).await.unwrap().peer().user, "root");
}
