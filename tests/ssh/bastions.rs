//! Bastions and ProxyCommand.

use boot::error::Kind;
use boot::ssh::Destination;

use crate::server::Server;
use crate::workstation::{LIMIT, Workstation, assert_fails, connect, connect_all};

fn came_from(server: &Server, gate: &Server) -> usize {
    server.logged(&format!("Connection from {} ", gate.address))
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn many_hosts_share_one_connection_to_a_bastion() {
    let me = Workstation::new();
    let gate = Server::new("h1", &me, "MaxStartups 1\nMaxSessions 0");
    let server = Server::new("h2", &me, "MaxStartups 50");
    me.sh("mv id named");
    let connector = me.connector(|o| {
        o.defaults.bastion = Some(gate.hop());
        o.defaults.identity = Some(me.path("named"));
    });
    for host in connect_all(&connector, &vec![server.to(); 12]).await {
        assert!(!host.unwrap().peer().direct);
    }
    assert_eq!(
        (gate.logged("Connection from"), came_from(&server, &gate)),
        (1, 12)
    );
    assert_eq!(me.read("known_hosts").lines().count(), 2);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn several_hops_work_by_commas_and_by_nesting() {
    let me = Workstation::new();
    let [a, b, c] = ["h1", "h2", "h3"].map(|host| Server::new(host, &me, ""));
    let (a_block, b_block, c_block) = (a.alias("a"), b.alias("b"), c.alias("c"));
    for config in [
        format!("{a_block}{c_block}ProxyJump a,{}", b.hop()),
        format!("{a_block}{b_block}ProxyJump a\n{c_block}ProxyJump b"),
    ] {
        me.configure(&config);
        let host = me.connect(&Destination::new("c")).await.unwrap();
        let mut upload = host.spawn("wc -c").await.unwrap();
        upload.send(&vec![0; 5_000_000]).await.unwrap();
        assert_eq!(upload.wait(LIMIT).await.unwrap().stdout, "5000000\n");
    }
    assert_eq!((came_from(&b, &a), came_from(&c, &b)), (2, 2));
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_lost_bastion_is_connected_again() {
    let me = Workstation::new();
    let [gate, server] = ["h1", "h2"].map(|host| Server::new(host, &me, ""));
    let connector = me.connector(|o| o.defaults.bastion = Some(gate.hop()));
    let host = connect(&connector, &server.to()).await.unwrap();
    gate.sh("kill $(sed -n 's/.*User child is on pid \\([0-9]*\\).*/\\1/p' $dir/log)");
    assert_fails(host.run("sleep 30", LIMIT).await, Kind::Link, &["lost"]);
    connect(&connector, &server.to()).await.unwrap();
    assert_eq!(gate.logged("Connection from"), 2);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn trouble_at_a_bastion_names_the_bastion() {
    let me = Workstation::new();
    let (gate, down) = (Server::new("h1", &me, ""), Server::stopped("h2", &me, ""));
    let closed = Server::new("h1", &me, "AllowTcpForwarding no");
    let through = |gate: &Server| Destination {
        bastion: Some(gate.hop()),
        ..down.to()
    };
    assert_fails(
        me.connect(&through(&gate)).await,
        Kind::Link,
        &["bastion", "cannot connect"],
    );
    assert_fails(
        me.connect(&through(&closed)).await,
        Kind::Failed,
        &["AllowTcpForwarding"],
    );

    gate.write("$dir/authorized_keys", "");
    for host in connect_all(&me.connector(|_| {}), &vec![through(&gate); 5]).await {
        assert_fails(host, Kind::Failed, &["bastion", &gate.user]);
    }
    assert_eq!(gate.logged("Failed publickey"), 1);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn proxy_commands_get_through_a_low_max_startups() {
    let me = Workstation::new();
    let gate = Server::new("h1", &me, "MaxStartups 2");
    let server = Server::new("h2", &me, "");
    me.configure(&format!(
        "{}StrictHostKeyChecking accept-new\n{}ProxyCommand ssh -F DIR/ssh_config -W %h:%p gate",
        gate.alias("gate"),
        server.alias("cp1"),
    ));
    for host in connect_all(&me.connector(|_| {}), &vec![Destination::new("cp1"); 6]).await {
        assert!(!host.unwrap().peer().direct);
    }
    assert_eq!(came_from(&server, &gate), 6);
    assert!(gate.logged("axstartups") + gate.logged("MaxStartups") > 0);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_failing_proxy_command_shows_what_it_said() {
    let me = Workstation::new();
    me.configure("ProxyCommand no-such-proxy %h");
    let failed = me.connect(&Destination::new("cp1")).await;
    assert_fails(failed, Kind::Link, &["ProxyCommand", "no-such-proxy"]);
}
