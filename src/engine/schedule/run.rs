//! A run as a whole: plan the hosts, show the plans, ask, drive every host, and report each end.

use std::sync::atomic::{AtomicUsize, Ordering};

use futures::future::{join_all, maybe_done};

use super::drive::{Options, Progress, Scheduler};
use super::review::settle;
use super::site::{Host, Listed, Proposal, Site};
use super::step::{Due, Impact, impact_of, shown};
use crate::engine::Failure;
use crate::error::{Kind, Result};
use crate::event::Event;

type Opened<'a, H> = Result<(H, Vec<Due<'a>>), Failure>;

/// Hosts' failures are events. The error is a refusal of the run as a whole, before any change.
pub(crate) async fn run<'a, S: Site<'a>>(
    site: &S,
    listed: &[Listed],
    options: &Options<'a>,
) -> Result<()> {
    let scheduler = Scheduler::new(site, listed, options);
    let open = async |index: usize| {
        let (host, plan) = site.open(index).await?;
        let plan = settle(plan, host.condition());
        Ok((host, plan))
    };
    let mut hosts: Vec<_> = (0..listed.len())
        .map(|index| Box::pin(maybe_done(open(index))))
        .collect();
    let awaited = hosts.iter_mut().zip(listed).filter(|(_, own)| own.awaited);
    join_all(awaited.map(|(host, _)| host)).await;
    let mut asks = site.has_questions();
    for host in &mut hosts {
        if let Some(Ok((_, plan))) = host.as_mut().output_mut() {
            asks |= impact_of(plan).needs_consent();
        }
    }
    // One question covers every host, so it waits even for those that are slow to answer.
    if asks || options.dry_run {
        join_all(&mut hosts).await;
    }
    let mut opened: Vec<(usize, &Opened<S::Host>)> = Vec::new();
    for (index, host) in hosts.iter_mut().enumerate() {
        opened.extend(host.as_mut().output_mut().map(|host| (index, &*host)));
    }
    let mut reviewed = vec![false; listed.len()];
    opened.iter().for_each(|(at, _)| reviewed[*at] = true);
    review(&scheduler, &opened, true).await?;

    let (scheduler, failures) = (&scheduler, &AtomicUsize::new(0));
    let each = hosts.into_iter().zip(reviewed).enumerate();
    let each = each.map(|(index, (mut host, reviewed))| async move {
        host.as_mut().await;
        let Some(mut opened) = host.as_mut().take_output() else {
            return;
        };
        // A host that answers late was not in the plan that was agreed to, so it is put by itself.
        if !reviewed && let Err(error) = review(scheduler, &[(index, &opened)], false).await {
            opened = Err(error.into());
        }
        let ended = match opened {
            Ok((_, plan)) if options.dry_run => Ok(shown(&plan).len()),
            Ok((host, plan)) => {
                let mut progress = Progress::new(index, host, plan);
                let ended = scheduler.drive(&mut progress).await;
                ended.map(|()| progress.changed)
            }
            Err(failure) => Err(failure),
        };
        report(options, &listed[index], ended, failures);
        scheduler.window.leave(index);
        site.close(index).await;
    });
    join_all(each).await;
    Ok(())
}

/// Drives one host whose plan the caller has made and vouches for. Returns the host and its count
/// of steps done.
pub(crate) async fn run_alone<'a, S: Site<'a>>(
    site: &S,
    listed: Listed,
    options: &Options<'a>,
    (host, plan): (S::Host, Vec<Due<'a>>),
) -> (S::Host, usize, Result<(), Failure>) {
    let (listed, mut progress) = ([listed], Progress::new(0, host, plan));
    let scheduler = Scheduler::new(site, &listed, options);
    let ended = scheduler.drive(&mut progress).await;
    (progress.host, progress.changed, ended)
}

/// Checks, shows and confirms the plans, and tells the window of them. `first` is false for a
/// host that arrives after the others have begun.
async fn review<'a, S: Site<'a>>(
    scheduler: &Scheduler<'a, '_, S>,
    opened: &[(usize, &Opened<'a, S::Host>)],
    first: bool,
) -> Result<()> {
    let (site, options) = (scheduler.site, scheduler.options);
    let mut proposals: Vec<Proposal<S::Host>> = Vec::new();
    let mut plans: Vec<(usize, &S::Host, &[Due<'a>])> = Vec::new();
    for (index, own) in opened {
        plans.extend(own.iter().map(|(host, plan)| (*index, host, &plan[..])));
        proposals.push(Proposal {
            listed: &scheduler.listed[*index],
            impact: own.as_ref().map_or(Impact::None, |own| impact_of(&own.1)),
            host: own.as_ref().map(|(host, _)| host),
        });
    }
    let impact = proposals.iter().map(|own| own.impact).max();
    let impact = impact.unwrap_or_default();
    scheduler.check(impact, &proposals)?;
    let asks = impact.needs_consent() || first && site.has_questions();
    if asks || options.dry_run {
        (plans.iter()).for_each(|(index, _, plan)| scheduler.show(*index, plan));
    }
    if options.dry_run {
        return Ok(());
    }
    if asks {
        site.confirm(&proposals).await?;
    }
    if first && impact.is_paced() {
        options.stop.or(site.reserve(impact)).await?;
    }
    if first {
        site.begin(&proposals)?;
    }
    for (index, host, plan) in plans {
        scheduler.expect(index, host.condition(), plan);
    }
    Ok(())
}

fn report(options: &Options, listed: &Listed, ended: Result<usize, Failure>, count: &AtomicUsize) {
    let host = listed.label.clone();
    options.events.emit(match ended {
        Ok(changed) => Event::HostFinished { host, changed },
        Err(Failure { step, error }) if error.kind == Kind::Interrupted => Event::HostStopped {
            host,
            before: step,
            reason: error.message.clone(),
        },
        Err(Failure { step, error }) => {
            let failures = count.fetch_add(1, Ordering::Relaxed) + 1;
            if options.max_failures.is_some_and(|most| failures >= most) {
                options.stop.request("--max-failures was reached");
            }
            Event::HostFailed { host, step, error }
        }
    });
}
