//! `boot kubeconfig`.

use std::time::Duration;

use serde_json::json;

use super::app::App;
use super::flags;
use crate::config::Config;
use crate::error::Result;
use crate::ops::access::{self, Grant};
use crate::ops::kubeconfig;
use crate::pki::Kubeconfig;
use crate::ui::count;

/// Print the administrator's kubeconfig, or one for someone else that expires
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  boot kubeconfig --merge\n  boot kubeconfig --for alice --role edit --namespace shop > alice.conf"
)]
pub struct Args {
    /// Give access to this person or job
    #[arg(long = "for", value_name = "NAME", requires = "role")]
    holder: Option<String>,
    /// What they may do
    #[arg(long, requires = "holder", ignore_case = true, value_parser = ["view", "edit", "admin", "cluster-admin"])]
    role: Option<String>,
    /// Only in this namespace
    #[arg(long, short, value_name = "NS", requires = "holder")]
    namespace: Option<String>,
    /// For how long [default: 8h]
    #[arg(long, value_name = "DURATION", requires = "holder", value_parser = flags::duration)]
    ttl: Option<Duration>,
    /// End all access that --for has given to this name
    #[arg(long, value_name = "NAME", conflicts_with_all = ["holder", "merge"])]
    revoke: Option<String>,
    /// Add a context to $KUBECONFIG or ~/.kube/config, instead of printing
    #[arg(long)]
    merge: bool,
    #[command(flatten)]
    ssh: flags::Ssh,
}

impl Args {
    pub async fn run(self, app: &App) -> Result<()> {
        let (config, env) = (Config::load(&app.folder)?, app.env(&self.ssh)?);
        if let Some(name) = &self.revoke {
            let ended = env
                .unless_interrupted(access::revoke(&env, &config, name.trim()))
                .await?;
            let text = format!("revoked {} of {name}", count(ended, "grant"));
            app.show("revoked", &json!({ "name": name, "grants": ended }), &text);
            return Ok(());
        }
        let (text, user, expires) = match self.holder.zip(self.role) {
            Some((name, role)) => {
                let grant = Grant {
                    name: name.trim().to_owned(),
                    role: role.to_ascii_lowercase(),
                    namespace: self.namespace,
                    lifetime: self.ttl.unwrap_or(Duration::from_secs(8 * 3600)),
                };
                let (granted, expires) = env
                    .unless_interrupted(access::grant(&env, &config, &grant))
                    .await?;
                let Grant {
                    name,
                    role,
                    namespace,
                    ..
                } = grant;
                let scope = namespace.map_or("the whole cluster".to_owned(), |name| {
                    format!("the namespace {name}")
                });
                app.notice(format!(
                    "{name} has the role {role} in {scope} until {expires}"
                ));
                (granted.to_yaml(), name, Some(expires))
            }
            None => {
                if let Some(login) = &self.ssh.user {
                    env.warn(
                        format!("this is the cluster administrator's credential; --user {login} is only the SSH login"),
                        Some(format!("for one that is {login}'s own, use --for {login} --role ROLE")),
                    );
                }
                (
                    env.unless_interrupted(kubeconfig::admin(&env, &config))
                        .await?,
                    "admin".to_owned(),
                    None,
                )
            }
        };
        if !self.merge {
            app.show(
                "kubeconfig",
                &json!({ "kubeconfig": text, "expires": expires }),
                &text,
            );
            return Ok(());
        }
        let (file, context) = access::merge(&Kubeconfig::parse(&text)?, &config.name, &user)?;
        let said = format!("{} has the context {context}", file.display());
        app.show(
            "merged",
            &json!({ "file": file, "context": context, "expires": expires }),
            &said,
        );
        Ok(())
    }
}
