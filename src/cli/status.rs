//! `boot status`.

use super::{App, flags};
use crate::config::{Config, Role};
use crate::error::Result;
use crate::ops::status::{self, Row, Status};
use crate::ui::table;

/// Show each node's state, etcd, certificates and the add-ons, even with the API down
#[derive(clap::Args)]
#[command(after_help = "Example:\n  boot status")]
pub struct Args {
    #[command(flatten)]
    ssh: flags::Ssh,
}

impl Args {
    pub async fn run(self, app: &App) -> Result<()> {
        let (config, env) = (Config::load(&app.folder)?, app.env(&self.ssh)?);
        let status = env
            .unless_interrupted(status::status(&env, &config))
            .await?;
        app.show("status", &status, &text(&status));
        for row in &status.nodes {
            if let Some(problem) = &row.problem {
                env.warn(format!("{}: {problem}", row.name), None);
            }
        }
        Ok(())
    }
}

fn api(status: &Status) -> &'static str {
    let role = Role::ControlPlane.to_string();
    let planes: Vec<&Row> = status.nodes.iter().filter(|row| row.role == role).collect();
    if status.api {
        "up"
    } else if !planes.is_empty() && planes.iter().all(|row| row.state == "unreachable") {
        "unknown, since boot could not log in to a control plane"
    } else if planes.iter().any(|row| row.state == "foreign") {
        "unknown, since the control plane is not this folder's; if boot did not build it, see `boot cluster adopt`"
    } else {
        "down"
    }
}

fn text(status: &Status) -> String {
    let header = [
        "NODE",
        "ROLE",
        "ADDRESS",
        "STATE",
        "KUBELET",
        "RUNTIME",
        "ETCD",
        "CERTIFICATES",
    ];
    let rows: Vec<Vec<String>> = status.nodes.iter().map(cells).collect();
    let addons: Vec<String> = (status.addons.iter())
        .map(|addon| {
            let version = addon.version.iter().map(|version| format!(" {version}"));
            format!(
                "{}{} ({})",
                addon.name,
                String::from_iter(version),
                addon.state
            )
        })
        .collect();
    format!(
        "{}\n\nAPI: {}\nAdd-ons: {}",
        table(&header, &rows).trim_end(),
        api(status),
        if addons.is_empty() {
            "none".to_owned()
        } else {
            addons.join(", ")
        },
    )
}

fn cells(row: &Row) -> Vec<String> {
    let notes = [
        (true, row.state),
        (row.cordoned, "cordoned"),
        (!row.listed, "unlisted"),
    ];
    let state: Vec<&str> = notes.iter().filter(|n| n.0).map(|n| n.1).collect();
    let name = match &row.host {
        Some(host) if *host != row.name => format!("{} ({host})", row.name),
        _ => row.name.clone(),
    };
    let expiry = |days| match days {
        ..0 => "expired".to_owned(),
        days => format!("{days}d"),
    };
    let cells = [
        Some(name),
        Some(row.role.clone()),
        row.address.map(|address| address.to_string()),
        Some(state.join(", ")),
        row.kubelet.clone(),
        row.runtime.as_ref().map(|name| name.replace("://", " ")),
        row.etcd.map(str::to_owned),
        row.certificate_days.map(expiry),
    ];
    cells.map(|cell| cell.unwrap_or("-".to_owned())).into()
}
