//! Finds the nodes that a move to a VIP or load balancer has left at a control plane's own address.

use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::timeout;

use super::departing::Departing;
use crate::config::{Config, Endpoint, Host, Role};
use crate::engine::{Access, Machine};
use crate::error::{Error, Result};

/// A host that is down must not hold up a removal.
const LIMIT: Duration = Duration::from_secs(20);
const AT_ONCE: usize = 64;

/// Refuses to take away a control plane through which a listed host still reaches the API.
pub async fn refuse(access: &Access, config: &Config, departing: &Departing<'_>) -> Result<()> {
    let may_have_moved = config.vip.is_some() || config.endpoint.is_some();
    if !may_have_moved || departing.role != Role::ControlPlane || !departing.is_present() {
        return Ok(());
    }
    let is_behind = async |host: &Host| {
        let machine = Machine::new(host, access);
        let look = async { machine.connect(Duration::ZERO).await?.facts().await };
        let looked = timeout(LIMIT, look).await;
        machine.close().await;
        let facts = looked.ok()?.ok().filter(|facts| facts.is_member())?;
        let endpoint: Endpoint = facts.record?.endpoint.parse().ok()?;
        (Some(endpoint.host.parse().ok()?) == departing.address).then(|| host.label())
    };
    let others = (config.hosts.iter()).filter(|host| host.label() != departing.label);
    let answers = stream::iter(others).map(is_behind).buffered(AT_ONCE);
    let behind: Vec<String> = answers.flat_map(stream::iter).collect().await;
    if behind.is_empty() {
        return Ok(());
    }
    let (label, behind) = (&departing.label, behind.join(", "));
    let message = format!("these hosts still reach the API at the address of {label}: {behind}");
    Err(Error::failed(message).with_hint("finish the move with `boot apply`, then try again"))
}
