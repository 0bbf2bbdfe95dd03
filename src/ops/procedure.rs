//! A one-off operation as a list of steps, which is shown, agreed to, and then done.
//!
//! A future does nothing until it is awaited, so the list that a dry run prints is the very list
//! that a real run carries out.

use std::time::Instant;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, join_all};

use super::Env;
use super::consent::Disruption;
use crate::engine::Machine;
use crate::error::Result;
use crate::event::{Change, Event, PlannedStep};
use crate::host::Script;

/// Stands in for the host of a step that changes the cluster folder.
pub const FOLDER: &str = "(folder)";

/// One host's part in a step.
pub struct Act<'a> {
    host: String,
    changes: Vec<Change>,
    work: LocalBoxFuture<'a, Result<()>>,
}

impl<'a> Act<'a> {
    pub fn new(
        host: &str,
        summary: impl Into<String>,
        work: impl Future<Output = Result<()>> + 'a,
    ) -> Self {
        Self {
            host: host.to_owned(),
            changes: vec![Change::new(summary)],
            work: work.boxed_local(),
        }
    }

    pub fn script(machine: &'a Machine, summary: impl Into<String>, script: Script) -> Self {
        let work = async move { machine.remote().await?.run(&script).await };
        Self::new(machine.label(), summary, work)
    }

    pub fn and(mut self, summary: impl Into<String>) -> Self {
        self.changes.push(Change::new(summary));
        self
    }
}

/// Steps run in order, each on all of its hosts at once. A failure ends it for every host.
#[derive(Default)]
pub struct Procedure<'a>(Vec<(&'static str, Vec<Act<'a>>)>);

impl<'a> Procedure<'a> {
    pub fn step(&mut self, name: &'static str, acts: impl IntoIterator<Item = Act<'a>>) {
        let acts = Vec::from_iter(acts);
        self.0.extend((!acts.is_empty()).then_some((name, acts)));
    }

    /// `hosts` are listed even if they have nothing to do. Their failures are events.
    pub async fn run(
        self,
        env: &Env,
        mut hosts: Vec<String>,
        dry_run: bool,
        (kind, question): (Disruption, &str),
    ) -> Result<()> {
        for act in self.0.iter().flat_map(|(_, acts)| acts) {
            if !hosts.contains(&act.host) {
                hosts.push(act.host.clone());
            }
        }
        let real = hosts
            .iter()
            .filter(|host| *host != FOLDER)
            .cloned()
            .collect();
        env.events.emit(Event::Started {
            hosts: real,
            dry_run,
        });
        let mut counts = Vec::new();
        for host in hosts {
            let steps = self.planned(&host);
            counts.push((host.clone(), steps.len()));
            env.events.emit(Event::Planned { host, steps });
        }
        if !dry_run && !self.0.is_empty() {
            env.consent(kind, question).await?;
        }
        let mut stop = None;
        for (name, acts) in self.0.into_iter().filter(|_| !dry_run) {
            if env.interrupt.is_cancelled() {
                stop = Some((Some(name.to_owned()), "interrupted".to_owned()));
                break;
            }
            let ends = join_all(acts.into_iter().map(|act| perform(env, name, act))).await;
            let failed: Vec<String> = ends.into_iter().flatten().collect();
            if let Some(first) = failed.first() {
                stop = Some((None, format!("{name} failed on {first}")));
                counts.retain(|(host, _)| !failed.contains(host));
                break;
            }
        }
        for (host, changed) in counts.into_iter().filter(|(host, _)| host != FOLDER) {
            env.events.emit(match stop.clone() {
                Some((before, reason)) => Event::HostStopped {
                    host,
                    before,
                    reason,
                },
                None => Event::HostFinished { host, changed },
            });
        }
        Ok(())
    }

    fn planned(&self, host: &str) -> Vec<PlannedStep> {
        let own = self.0.iter().filter_map(|(name, acts)| {
            Some(PlannedStep {
                step: (*name).to_owned(),
                changes: acts.iter().find(|act| act.host == host)?.changes.clone(),
            })
        });
        own.collect()
    }
}

/// Returns the host if it failed.
async fn perform(env: &Env, name: &str, act: Act<'_>) -> Option<String> {
    let (host, step, began) = (act.host, name.to_owned(), Instant::now());
    env.events.emit(Event::StepStarted {
        host: host.clone(),
        step: step.clone(),
        changes: act.changes,
    });
    let Err(error) = act.work.await else {
        let seconds = began.elapsed().as_secs_f64();
        env.events.emit(Event::StepFinished {
            host,
            step,
            seconds,
        });
        return None;
    };
    env.events.emit(Event::HostFailed {
        host: host.clone(),
        step: Some(step),
        error: error.or_hint("mend the cause, then run the same command again to go on"),
    });
    Some(host)
}
