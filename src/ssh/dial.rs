//! Opens a byte stream to a host's sshd: by TCP, through a bastion, or through a ProxyCommand.

use std::io;
use std::net::SocketAddr;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::select_ok;
use russh::ChannelOpenFailure;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpStream, lookup_host};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::route::{Route, Via};
use super::session::Session;
use super::spell;
use super::wire::Duplex;
use crate::error::{Cause, Error, Result};
use crate::local::held;

/// A name's addresses are tried side by side, so that a dead IPv6 route does not use up the time.
const STAGGER: Duration = Duration::from_millis(250);
const STDERR_LIMIT: usize = 16 * 1024;

/// What has to live as long as the stream does.
pub enum Carrier {
    Socket,
    Bastion { _session: Arc<Session> },
    Command(Box<Proxy>),
}

pub type Dialled = (Box<dyn Duplex>, Carrier);

pub fn unreachable(route: &Route) -> Error {
    Error::link(format!("cannot reach {}", route.place())).with_hint(
        "check the address and port, and that sshd runs; for a host that is starting, use --wait",
    )
}

pub fn silent(route: &Route) -> Error {
    let error = unreachable(route).because(format!("no answer within {}", spell(route.timeout)));
    if route.via != Via::Direct {
        return error;
    }
    error.with_hint(
        "check the address and any firewall; for a host that is starting use --wait, and for one on a private network --bastion",
    )
}

pub async fn direct(route: &Route) -> Result<Dialled> {
    let connect = |(address, place): (SocketAddr, u32)| {
        Box::pin(async move {
            if place > 0 {
                sleep(STAGGER * place).await;
            }
            TcpStream::connect(address).await
        })
    };
    let race = async {
        let addresses = lookup_host((route.hostname.as_str(), route.port)).await?;
        let attempts: Vec<_> = addresses.zip(0..).map(connect).collect();
        if attempts.is_empty() {
            return Err(io::Error::other("the name has no address"));
        }
        let (socket, _) = select_ok(attempts).await?;
        socket.set_nodelay(true)?;
        Ok(socket)
    };
    match timeout(route.timeout, race).await {
        Ok(Ok(socket)) => Ok((Box::new(socket), Carrier::Socket)),
        Ok(Err(error)) => Err(unreachable(route).because(error)),
        Err(_) => Err(silent(route)),
    }
}

pub async fn through(bastion: Arc<Session>, route: &Route) -> Result<Dialled> {
    let (host, port, gate) = (&route.hostname, route.port.into(), &bastion.route.name);
    let open = bastion
        .handle
        .channel_open_direct_tcpip(host, port, "127.0.0.1", 0);
    let channel = match timeout(route.timeout, open).await {
        Ok(Ok(channel)) => channel,
        Ok(Err(russh::Error::ChannelOpenFailure(
            ChannelOpenFailure::AdministrativelyProhibited,
        ))) => {
            let message = format!("the bastion {gate} may not forward to {}", route.place());
            return Err(Error::failed(message).with_hint(format!(
                "check AllowTcpForwarding, DisableForwarding and PermitOpen in sshd_config on {gate}"
            )));
        }
        Ok(Err(russh::Error::ChannelOpenFailure(_))) => {
            let cause = format!("the bastion {gate} cannot connect to it");
            return Err(unreachable(route).because(cause));
        }
        Ok(Err(_)) => return Err(bastion.lost()),
        Err(_) => return Err(silent(route)),
    };
    let carrier = Carrier::Bastion { _session: bastion };
    Ok((Box::new(channel.into_stream()), carrier))
}

/// A running ProxyCommand. Dropping it kills it.
pub struct Proxy {
    _child: Child,
    stderr: Arc<Mutex<Vec<u8>>>,
    reading: JoinHandle<()>,
}

impl Proxy {
    /// What the command printed, after a moment for it to finish.
    pub async fn complaint(&mut self) -> String {
        let _ = timeout(Duration::from_millis(500), &mut self.reading).await;
        String::from_utf8_lossy(&held(&self.stderr)).into_owned()
    }
}

pub fn command(command: &str) -> Result<Dialled> {
    let failed = "cannot start the ProxyCommand";
    let mut child = Command::new("/bin/sh")
        .args(["-c", &format!("exec {command}")])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .or_failed(failed)?;
    let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (Some(input), Some(output), Some(mut errors)) = pipes else {
        return Err(Error::failed(failed));
    };
    let stderr = Arc::new(Mutex::new(Vec::new()));
    let kept = stderr.clone();
    let reading = tokio::spawn(async move {
        let mut chunk = [0; 1024];
        while let Ok(size @ 1..) = errors.read(&mut chunk).await {
            let mut kept = held(&kept);
            kept.extend(&chunk[..size]);
            let excess = kept.len().saturating_sub(STDERR_LIMIT);
            kept.drain(..excess);
        }
    });
    let proxy = Proxy {
        _child: child,
        stderr,
        reading,
    };
    let stream = tokio::io::join(output, input);
    Ok((Box::new(stream), Carrier::Command(Box::new(proxy))))
}
