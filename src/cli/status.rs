//! `boot status`.

use super::app::App;
use super::flags;
use crate::config::{Config, Role};
use crate::error::Result;
use crate::host::health::{Disk, Finding};
use crate::ops::health::{self, AddonReport, EtcdReport, NodeReport, Report};
use crate::ui::table;

/// Show each node's state, etcd, certificates and the add-ons, even with the API down
#[derive(clap::Args)]
#[command(after_help = "Example:\n  boot status --check")]
pub struct Args {
    /// Exit with 3 if there is a problem, as a health check for cron or CI
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    ssh: flags::Ssh,
}

impl Args {
    pub async fn run(self, app: &App) -> Result<()> {
        let (config, env) = (Config::load(&app.folder)?, app.env(&self.ssh)?);
        let report = env
            .unless_interrupted(health::status(&env, &config))
            .await?;
        app.show("status", &report, &text(&report));
        for NodeReport { row, .. } in &report.nodes {
            if let Some(problem) = &row.problem {
                env.warn(format!("{}: {problem}", row.name), None);
            }
        }
        conclude(app, &report, self.check);
        Ok(())
    }
}

/// Gives the summary its hosts, and `check` its exit code.
pub fn conclude(app: &App, report: &Report, check: bool) {
    let listed = report
        .nodes
        .iter()
        .filter_map(|own| Some((own.row.host.clone()?, own.row.problem.is_some())));
    app.count_hosts(
        listed.clone().count(),
        listed.filter(|own| own.1).map(|own| own.0).collect(),
    );
    app.found_something(check && report.findings.iter().any(Finding::is_problem));
}

pub fn headline(finding: &Finding) -> String {
    match (finding.is_problem(), finding.symptom) {
        (true, true) => format!("problem, perhaps from one above: {finding}"),
        (true, false) => format!("problem: {finding}"),
        (false, _) => format!("warning: {finding}"),
    }
}

fn api(report: &Report) -> &'static str {
    let role = Role::ControlPlane.to_string();
    let planes = report.nodes.iter().filter(|own| own.row.role == role);
    let states: Vec<&str> = planes.map(|own| own.row.state).collect();
    if report.api {
        "up"
    } else if !states.is_empty() && states.iter().all(|state| *state == "unreachable") {
        "unknown, since boot could not log in to a control plane"
    } else if states.contains(&"foreign") {
        "unknown, since the control plane is not this folder's; if boot did not build it, see `boot cluster adopt`"
    } else {
        "down"
    }
}

fn text(report: &Report) -> String {
    let header = [
        "NODE",
        "ROLE",
        "ADDRESS",
        "STATE",
        "KUBELET",
        "RUNTIME",
        "ETCD",
        "CERTIFICATES",
        "DISK",
    ];
    let rows: Vec<Vec<String>> = report.nodes.iter().map(cells).collect();
    let addons: Vec<String> = report.addons.iter().map(addon).collect();
    let mut lines = vec![
        format!("{}\n", table(&header, &rows).trim_end()),
        format!("API: {}", api(report)),
    ];
    lines.extend(report.etcd.as_ref().map(etcd));
    lines.push(format!(
        "Add-ons: {}",
        if addons.is_empty() {
            "none".to_owned()
        } else {
            addons.join(", ")
        }
    ));
    if !report.findings.is_empty() {
        lines.push(String::new());
        lines.extend(report.findings.iter().map(headline));
        lines.push("`boot diagnose` gives the evidence and the fixes.".to_owned());
    }
    lines.join("\n")
}

fn etcd(EtcdReport { members, usage }: &EtcdReport) -> String {
    let healthy = members.iter().filter(|member| member.healthy).count();
    let mut parts = Vec::from_iter(
        (!members.is_empty()).then(|| format!("{healthy} of {} members healthy", members.len())),
    );
    parts.push(format!(
        "{} MiB of {}",
        usage.bytes >> 20,
        usage.quota_bytes >> 20
    ));
    parts.extend(usage.alarms.iter().map(|alarm| format!("alarm {alarm}")));
    format!("etcd: {}", parts.join(", "))
}

fn addon(AddonReport { row, ready }: &AddonReport) -> String {
    let version = row.version.iter().map(|version| format!(" {version}"));
    let unready = if *ready == Some(false) {
        ", not ready"
    } else {
        ""
    };
    format!(
        "{}{} ({}{unready})",
        row.name,
        String::from_iter(version),
        row.state
    )
}

fn cells(node: &NodeReport) -> Vec<String> {
    let row = &node.row;
    let is_bad = |name: &str| name.ends_with("Pressure") || name == "NetworkUnavailable";
    let conditions = node
        .conditions
        .iter()
        .map(|(name, status)| (is_bad(name) && status == "True", name.as_str()));
    let notes = [
        (row.cordoned, "cordoned"),
        (!row.listed, "unlisted"),
        (node.reboot_required == Some(true), "reboot due"),
    ];
    let state = [(true, row.state)]
        .into_iter()
        .chain(conditions)
        .chain(notes);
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
        Some(Vec::from_iter(state.filter(|note| note.0).map(|note| note.1)).join(", ")),
        row.kubelet.clone(),
        row.runtime.as_ref().map(|name| name.replace("://", " ")),
        row.etcd.map(str::to_owned),
        row.certificate_days.map(expiry),
        node.disks
            .iter()
            .map(Disk::fullness)
            .max()
            .map(|percent| format!("{percent}%")),
    ];
    cells.map(|cell| cell.unwrap_or("-".to_owned())).into()
}
