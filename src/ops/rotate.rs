//! `boot cert rotate` and `boot secrets rotate-key`.

use super::Env;
use super::apply::{Request, maintain};
use super::keys::Goal;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::steps::{playbooks, secrets};

pub(crate) async fn cas(
    env: &Env,
    config: &Config,
    request: Request,
    names: Vec<&'static str>,
    keep_old: bool,
) -> Result<()> {
    if config.kubeconfig.is_some() {
        return Err(Error::usage(
            "the CAs of a hosted control plane belong to whoever runs it",
        ));
    }
    maintain(
        env,
        config,
        request,
        &playbooks::rotate_cas(keep_old)?,
        Goal::NewCas(names),
    )
    .await
}

pub(crate) async fn secrets_key(env: &Env, config: &Config, mut request: Request) -> Result<()> {
    if secrets::wanted(config, &[]) != Some(true) {
        return Err(Error::usage("boot has no key for this cluster's Secrets")
            .with_hint("set encrypt_secrets = true under [security], and run `boot apply`"));
    }
    request.limit = config.control_planes().map(|host| host.label()).collect();
    maintain(
        env,
        config,
        request,
        &playbooks::rotate_key()?,
        Goal::NewSecretsKey,
    )
    .await
}
