//! Where the control planes of a new cluster meet, so that they can start together. The founder
//! offers its keys, the others report ready, and the founder then names etcd's first members.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::watch;

/// With fewer beside the founder, one member that fails to start would leave etcd with no quorum.
const FEWEST_OTHERS: usize = 2;

#[derive(Default)]
struct State {
    /// The other control planes by label, each with its entry for etcd's list once it is ready.
    others: BTreeMap<String, Option<String>>,
    /// Shell that writes the cluster's keys.
    keys: Option<String>,
    /// etcd's `initial-cluster`, which is empty if the founder starts alone.
    members: Option<String>,
    founder_has_left: bool,
    /// The host that has taken over the duties of a founder that failed.
    stand_in: Option<String>,
}

#[derive(Default)]
pub(crate) struct Gathering(watch::Sender<State>);

impl Gathering {
    pub fn expect(&self, host: &str) {
        (self.0).send_modify(|state| drop(state.others.insert(host.to_owned(), None)));
    }

    pub fn expects(&self, host: &str) -> bool {
        self.0.borrow().others.contains_key(host)
    }

    /// Whether enough hosts may yet report ready, and it is not too late for them.
    pub fn is_open(&self) -> bool {
        let state = self.0.borrow();
        state.members.is_none() && state.others.len() >= FEWEST_OTHERS
    }

    pub fn leave(&self, host: &str) {
        self.0.send_modify(|state| drop(state.others.remove(host)));
    }

    pub fn founder_leaves(&self) {
        self.name_members("");
        self.0.send_modify(|state| state.founder_has_left = true);
    }

    pub fn stand_in(&self, host: &str) {
        (self.0).send_modify(|state| state.stand_in = Some(host.to_owned()));
    }

    pub fn is_stand_in(&self, host: &str) -> bool {
        self.0.borrow().stand_in.as_deref() == Some(host)
    }

    /// Offers `keys`, and waits up to `patience` for the others. Returns the entries of those that
    /// are ready, or none if they are too few.
    pub async fn gather(&self, keys: String, patience: Duration) -> Vec<String> {
        self.0.send_modify(|state| state.keys = Some(keys));
        let is_settled = |state: &State| {
            state.others.len() < FEWEST_OTHERS || state.others.values().all(Option::is_some)
        };
        let _ = tokio::time::timeout(patience, self.until(is_settled)).await;
        let ready = Vec::from_iter(self.0.borrow().others.values().flatten().cloned());
        match ready.len() >= FEWEST_OTHERS {
            true => ready,
            false => Vec::new(),
        }
    }

    /// The first call counts.
    pub fn name_members(&self, members: &str) {
        self.0.send_modify(|state| {
            state.members.get_or_insert_with(|| members.to_owned());
        });
    }

    /// Waits for the founder's keys. `None` if it has named the members by then.
    pub async fn keys(&self) -> Option<String> {
        (self.until(|state| state.keys.is_some() || state.members.is_some())).await;
        let state = self.0.borrow();
        state.keys.clone().filter(|_| state.members.is_none())
    }

    pub fn report_ready(&self, host: &str, entry: &str) {
        let (host, entry) = (host.to_owned(), Some(entry.to_owned()));
        (self.0).send_modify(|state| drop(state.others.insert(host, entry)));
    }

    /// Waits until the founder has named them.
    pub async fn members(&self) -> String {
        self.until(|state| state.members.is_some()).await;
        self.0.borrow().members.clone().unwrap_or_default()
    }

    pub async fn until_founder_leaves(&self) {
        self.until(|state| state.founder_has_left).await;
    }

    /// The founder's own steps have the deadlines.
    async fn until(&self, holds: impl FnMut(&State) -> bool) {
        let _ = self.0.subscribe().wait_for(holds).await;
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(60);

    /// A letter for each other host: it gets ready, fails, or is slow. Returns those that the
    /// founder gets, and whether it waited out its patience.
    async fn gathered(hosts: &str) -> (String, bool) {
        let (gathering, began) = (Gathering::default(), Instant::now());
        let hosts = Vec::from_iter(hosts.chars().zip(["a", "b", "c", "d"]));
        hosts.iter().for_each(|(_, host)| gathering.expect(host));
        let others = async {
            assert_eq!(gathering.keys().await.unwrap(), "keys");
            for (fate, host) in &hosts {
                match fate {
                    'r' => gathering.report_ready(host, host),
                    'f' => gathering.leave(host),
                    _ => {}
                }
            }
        };
        let (ready, ()) = tokio::join!(gathering.gather("keys".into(), PATIENCE), others);
        (ready.concat(), began.elapsed() >= PATIENCE)
    }

    #[tokio::test(start_paused = true)]
    async fn only_hosts_that_are_ready_are_named_and_never_just_one() {
        for (hosts, ready, waited) in [
            ("rr", "ab", false),
            ("rf", "", false),
            ("sf", "", false),
            ("rs", "", true),
            ("rfrr", "acd", false),
            ("srrf", "bc", true),
        ] {
            assert_eq!(gathered(hosts).await, (ready.into(), waited), "{hosts}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_founder_that_leaves_ends_every_wait_and_changes_no_list() {
        for named in ["", "a,b,c"] {
            let gathering = Gathering::default();
            if !named.is_empty() {
                gathering.name_members(named);
            }
            gathering.founder_leaves();
            assert_eq!(gathering.keys().await, None);
            assert_eq!(gathering.members().await, named);
            gathering.until_founder_leaves().await;
        }
    }
}
