//! Links that are slow to come, quiet, or dead.

use std::time::Duration;

use boot::error::Kind;
use boot::ssh::Destination;
use tokio::io::{AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::server::{Server, lab};
use crate::workstation::{LIMIT, Workstation, assert_fails, connect, connect_all, printed};

const KEEPALIVE: Duration = Duration::from_millis(1500);

async fn listen(to: Destination) -> (TcpListener, Destination) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (host, port) = (
        "127.0.0.1".into(),
        Some(listener.local_addr().unwrap().port()),
    );
    (listener, Destination { host, port, ..to })
}

/// Carries one connection. Once the token is cancelled it passes nothing, and closes nothing.
async fn cable(server: &Server) -> (Destination, CancellationToken) {
    let (listener, to) = listen(server.to()).await;
    let (far, cut) = (
        (server.address.clone(), server.port),
        CancellationToken::new(),
    );
    let silenced = cut.clone();
    tokio::spawn(async move {
        let (mut near, _) = listener.accept().await.unwrap();
        let mut far = TcpStream::connect(far).await.unwrap();
        silenced
            .run_until_cancelled(copy_bidirectional(&mut near, &mut far))
            .await;
        std::future::pending::<()>().await;
    });
    (to, cut)
}

async fn until(condition: impl Fn() -> bool) {
    let poll = async {
        while !condition() {
            sleep(Duration::from_millis(50)).await;
        }
    };
    timeout(LIMIT, poll).await.unwrap();
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_link_that_goes_silent_is_noticed() {
    let me = Workstation::new();
    let server = Server::new("h2", &me, "");
    let connector = me.connector(|o| o.keepalive = KEEPALIVE);
    let (to, cut) = cable(&server).await;
    let host = connect(&connector, &to).await.unwrap();
    let mut watch = host.spawn("cat").await.unwrap();
    let mut upload = host.spawn("cat >/dev/null").await.unwrap();
    let pull_the_plug = |_, _: &str| cut.cancel();
    let lost = host.run_with("echo started; sleep 50", LIMIT, &pull_the_plug);
    let stuck = async {
        cut.cancelled().await;
        upload.send(&vec![0; 32 << 20]).await
    };
    let (lost, stuck) = tokio::join!(lost, stuck);
    assert_fails(lost, Kind::Link, &["lost the connection"]);
    assert_fails(stuck, Kind::Link, &[]);
    assert_fails(watch.next_line().await, Kind::Link, &[]);
    assert!(host.is_closed());
    connect(&connector, &server.to()).await.unwrap();
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_quiet_command_is_left_alone() {
    let me = Workstation::new();
    let server = Server::new("h2", &me, "ClientAliveInterval 3\nRekeyLimit 16K 4");
    let connector = me.connector(|o| o.keepalive = KEEPALIVE);
    let host = connect(&connector, &server.to()).await.unwrap();
    assert_eq!(printed(&host, "sleep 9; echo done").await, "done\n");
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn ipv6_works() {
    let me = Workstation::new();
    let server = Server::new("h2", &me, "");
    // The workstation need not have IPv6, so the first hop is made from a lab host.
    let (gate, host) = (Server::new("h1", &me, ""), lab(&["addr", "-6", "h2"]));
    let hops = format!("{},{}@[::1]:{}", gate.hop(), gate.user, gate.port);
    let to = Destination {
        host,
        bastion: Some(hops),
        ..server.to()
    };
    let connection = me.connect(&to).await.unwrap();
    assert_eq!(connection.peer().hostname, to.host);
    assert_eq!(server.logged(&format!("on {} port", to.host)), 1);
    assert!(
        me.read("known_hosts")
            .contains(&format!("[{}]:{} ", to.host, server.port))
    );
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn hosts_get_through_a_low_max_startups() {
    let me = Workstation::new();
    let server = Server::new("h2", &me, "MaxStartups 2");
    for host in connect_all(&me.connector(|_| {}), &vec![server.to(); 8]).await {
        host.unwrap();
    }
    assert!(server.logged("drop connection") > 0);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_new_machine_is_awaited_through_sshd_nologin_and_cloud_init() {
    let me = Workstation::new();
    let server = Server::stopped("h2", &me, "");
    let (connector, to) = (me.connector(|_| {}), server.to());
    assert_fails(
        connect(&connector, &to).await,
        Kind::Link,
        &["refused", "--wait"],
    );
    let brief = connector.connect(&to, Duration::from_millis(300)).await;
    assert_fails(brief, Kind::Link, &["gave up after 300ms"]);

    server.write(
        "$dir/nologin",
        "System is booting up. See pam_nologin(8).\n",
    );
    let booting = async {
        until(|| me.notices().len() == 2).await;
        server.start();
        assert_fails(connect(&connector, &to).await, Kind::Link, &["booting up"]);
        server.sh("mv $dir/authorized_keys $dir/later; rm $dir/nologin");
        until(|| server.logged("Connection closed by authenticating user") > 0).await;
        server.sh("mv $dir/later $dir/authorized_keys");
    };
    let (host, ()) = tokio::join!(connector.connect(&to, LIMIT), booting);
    assert_eq!(printed(&host.unwrap(), "echo up").await, "up\n");
    assert!(me.notices()[1].starts_with("waiting up to 1m for sshd"));
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_port_that_is_not_sshd_fails_with_a_reason() {
    let me = Workstation::new();
    me.configure("ConnectTimeout 2");
    let (_mute, to) = listen(Destination::default()).await;
    assert_fails(me.connect(&to).await, Kind::Link, &["no answer within 2s"]);

    for (reply, cause) in [
        ("HTTP/1.1 400 Bad Request\r\n", "not sshd"),
        ("", "without a word"),
    ] {
        let (listener, to) = listen(Destination::default()).await;
        tokio::spawn(async move {
            while let Ok((mut socket, _)) = listener.accept().await {
                socket.write_all(reply.as_bytes()).await.unwrap();
            }
        });
        assert_fails(me.connect(&to).await, Kind::Link, &[cause]);
    }
}
