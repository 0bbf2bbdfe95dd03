//! Running scripts.

use std::sync::Mutex;
use std::time::Duration;

use boot::error::Kind;
use boot::ssh::{Connection, Destination, Output, Stream};
use boot::{local, shell};
use futures::future::join_all;

use crate::server::{Server, lab, lab_folder};
use crate::workstation::{LIMIT, Workstation, assert_fails, connect, printed};

async fn connected(config: &str) -> (Server, Connection) {
    let me = Workstation::new();
    let server = Server::new("h1", &me, config);
    let host = me.connect(&server.to()).await.unwrap();
    (server, host)
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_stock_host_gives_a_root_shell_with_a_fixed_environment() {
    let me = Workstation::new();
    let connector = me.connector(|o| o.config = Some(lab_folder().join("ssh_config")));
    let host = connect(&connector, &Destination::new("h1")).await.unwrap();
    let peer = host.peer();
    assert_eq!((&*peer.user, peer.port, peer.direct), ("ops", 22, true));
    assert_eq!(peer.hostname, lab(&["addr", "h1"]));
    assert_eq!(
        printed(&host, "echo $PATH $LC_ALL $HOME $PWD $(umask) $#").await,
        "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin C /root / 0022 0\n"
    );
    host.close().await;
    assert!(host.is_closed());
    assert_fails(host.run("true", LIMIT).await, Kind::Link, &["h1"]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn scripts_share_one_session_and_nothing_else() {
    let (server, host) = connected("").await;
    for (script, status, stdout, stderr) in [
        ("printf out; printf err >&2; exit 3", 3, "out", "err"),
        ("", 0, "", ""),
        ("cat; printf '\\n\\n'", 0, "\n\n", ""),
        ("printf 'é\\377\\0\\r\\n'", 0, "é\u{fffd}\0\r\n", ""),
        ("cat <<'END'\n$x\nEND", 0, "$x\n", ""),
        (
            "set -e; x=1; cd /etc; exec >&- 2>&-; false; true",
            1,
            "",
            "",
        ),
        ("echo $x$PWD; exec true", 0, "/\n", ""),
    ] {
        let (stdout, stderr) = (stdout.to_owned(), stderr.to_owned());
        let expected = Output {
            status,
            stdout,
            stderr,
        };
        assert_eq!(host.run(script, LIMIT).await, Ok(expected), "{script}");
    }
    assert_eq!(host.run("if '", LIMIT).await.unwrap().status, 2);
    assert_eq!(printed(&host, "echo fine").await, "fine\n");
    assert_eq!(server.logged("Connection from"), 1);
    assert_eq!(server.logged("Starting session"), 1);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_script_is_in_no_arguments_or_environment() {
    let (_server, host) = connected("").await;
    let script = "# hush-hush\ncat /proc/[0-9]*/cmdline /proc/[0-9]*/environ; journalctl -t sudo";
    let seen = host.run(script, LIMIT).await.unwrap().stdout;
    assert!(seen.contains("COMMAND=/bin/sh") && !seen.contains("hush-hush"));
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn megabytes_travel_both_ways() {
    let (_server, host) = connected("").await;
    let bytes: Vec<u8> = (0..8_000_000u32).map(|n| (n % 251) as u8).collect();
    let digest = format!("{}  -\n", local::sha256(&bytes));
    let script = format!("{} | sha256sum", shell::emit(&bytes));
    assert_eq!(printed(&host, &script).await, digest);

    let mut upload = host.spawn("sha256sum").await.unwrap();
    upload.send(&bytes).await.unwrap();
    assert_eq!(upload.wait(LIMIT).await.unwrap().stdout, digest);

    let mut full = host.spawn("echo disk full >&2; exit 4").await.unwrap();
    assert_fails(
        full.send(&bytes).await,
        Kind::Failed,
        &["status 4", "disk full"],
    );

    let output = host.run("seq 500000 >&2; seq 500000", LIMIT).await.unwrap();
    assert_eq!(output.stdout.lines().count(), 500_000);
    assert!(output.stdout == output.stderr);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn endless_output_is_refused() {
    let (_server, host) = connected("").await;
    for script in ["yes $(seq 200)", "cat /dev/zero >&2"] {
        assert_fails(host.run(script, LIMIT).await, Kind::Failed, &["64 MiB"]);
    }
    assert_eq!(printed(&host, "echo fine").await, "fine\n");
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn lines_are_reported_while_the_script_runs() {
    let (server, host) = connected("").await;
    let lines = Mutex::new(Vec::new());
    let on_line = |stream, line: &str| {
        lines.lock().unwrap().push((stream, line.to_owned()));
        server.sh("touch $home/seen");
    };
    let seen = format!("/home/{}/seen", server.user);
    let script = format!("echo a >&2; until [ -e {seen} ]; do sleep 0.1; done; printf 'b\\nc'");
    host.run_with(&script, LIMIT, &on_line).await.unwrap();
    let expected = [
        (Stream::Stderr, "a"),
        (Stream::Stdout, "b"),
        (Stream::Stdout, "c"),
    ];
    assert_eq!(
        *lines.lock().unwrap(),
        expected.map(|(s, l)| (s, l.to_owned()))
    );
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn an_abandoned_script_does_not_answer_for_the_next() {
    let (_server, host) = connected("").await;
    let (slow, moment) = ("sleep 30; echo late # secret", Duration::from_millis(300));
    let error = assert_fails(
        host.run(slow, moment).await,
        Kind::Failed,
        &["within 300ms"],
    );
    assert!(!format!("{error:?}").contains("secret"));
    assert_eq!(printed(&host, "echo second").await, "second\n");

    let dropped = tokio::time::timeout(moment, host.run(slow, LIMIT)).await;
    assert!(dropped.is_err());
    assert_eq!(printed(&host, "echo third").await, "third\n");

    assert_fails(
        host.run("kill -9 $$", LIMIT).await,
        Kind::Link,
        &["root shell"],
    );
    assert_eq!(printed(&host, "echo fourth").await, "fourth\n");
}

/// Each script waits until `together` of them have started.
async fn run_together(server: &Server, host: &Connection, count: usize, together: usize) {
    let home = format!("/home/{}", server.user);
    let run = |n| {
        let wait = format!("until [ $(ls {home} | wc -l) -ge {together} ]; do sleep 0.1; done");
        let (host, script) = (host.clone(), format!("touch {home}/{n}; {wait}; echo {n}"));
        tokio::spawn(async move { printed(&host, &script).await })
    };
    for (n, output) in join_all((0..count).map(run)).await.into_iter().enumerate() {
        assert_eq!(output.unwrap(), format!("{n}\n"));
    }
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn scripts_run_side_by_side_on_six_channels() {
    let (server, host) = connected("").await;
    run_together(&server, &host, 20, 6).await;
    assert_eq!(server.logged("Connection from"), 1);
    assert_eq!(server.logged("Starting session"), 6);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_low_max_sessions_costs_only_more_connections() {
    let (server, host) = connected("MaxSessions 1").await;
    run_together(&server, &host, 3, 3).await;
    assert_eq!(server.logged("Connection from"), 3);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_process_has_our_stdin_until_it_is_dropped() {
    let (server, host) = connected("").await;
    let script = "echo up; while read -r line; do echo \"<$line>\"; done; printf end; exit 7";
    let mut echo = host.spawn(script).await.unwrap();
    assert_eq!(echo.next_line().await, Ok(Some("up".into())));
    let cancelled = tokio::time::timeout(Duration::from_millis(50), echo.next_line()).await;
    assert!(cancelled.is_err());
    echo.send(b"a\n").await.unwrap();
    echo.close_stdin().await.unwrap();
    for line in [Some("<a>"), Some("end"), None] {
        assert_eq!(echo.next_line().await.unwrap().as_deref(), line);
    }
    assert_eq!(echo.wait(LIMIT).await.unwrap().status, 7);

    let file = format!("/run/{}.lock", server.user);
    let script = format!("exec 9>{file}; flock 9; echo held; cat");
    let mut holder = host.spawn(&script).await.unwrap();
    assert_eq!(holder.next_line().await, Ok(Some("held".into())));
    let taken = host.run(&format!("flock -n {file} true"), LIMIT).await;
    assert_eq!(taken.unwrap().status, 1);
    drop(holder);
    assert_eq!(
        printed(&host, &format!("flock {file} echo free")).await,
        "free\n"
    );
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn an_unread_process_stalls_nothing() {
    let (server, host) = connected("").await;
    let done = format!("/home/{}/done", server.user);
    let script = format!("seq 1500000; touch {done}");
    let unread = host.spawn(&script).await.unwrap();
    printed(&host, &format!("until [ -e {done} ]; do sleep 0.1; done")).await;
    assert!(
        unread
            .wait(LIMIT)
            .await
            .unwrap()
            .stdout
            .ends_with("\n1500000\n")
    );
}
