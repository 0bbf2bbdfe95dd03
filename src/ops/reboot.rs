//! `boot node reboot`.

use super::Env;
use super::apply::{Request, maintain};
use super::keys::Goal;
use crate::config::Config;
use crate::error::Result;
use crate::steps::playbooks;
use crate::steps::reboot::Choice;

pub(crate) async fn reboot(
    env: &Env,
    config: &Config,
    request: Request,
    choice: Choice,
) -> Result<()> {
    maintain(
        env,
        config,
        request,
        &playbooks::reboot(choice)?,
        Goal::Unchanged,
    )
    .await
}
