//! Naming hosts: labels, selectors and `--limit`.

use std::collections::BTreeMap;

use super::range::Ranged;
use super::{Config, Host, Role, Selector, Ssh, suggest, target};
use crate::error::{Error, Result};

impl Host {
    /// How the host is shown and selected. It is in lower case, and unique within a [`Config`].
    pub fn label(&self) -> String {
        let by_target = || target::join(&self.target.host.to_ascii_lowercase(), self.target.port);
        self.name.clone().unwrap_or_else(by_target)
    }

    /// The target's host, in a form that can be compared.
    pub(super) fn machine(&self) -> String {
        self.target.host.trim_end_matches('.').to_ascii_lowercase()
    }

    /// All that a pattern may call the host.
    fn names(&self) -> [String; 3] {
        let machine: String = self.machine();
        [
            self.label(),
            target::join(&machine, self.target.port),
            machine,
        ]
    }

    /// As far as `cluster.toml` tells; `ssh_config` may say otherwise.
    pub(super) fn port(&self, ssh: &Ssh) -> u16 {
        self.target.port.or(ssh.port).unwrap_or(22)
    }
}

/// A host's pool is this label, so that pods can select it too.
pub(super) const POOL_LABEL: &str = "boot/pool";

/// A name, glob or range, to be matched against what hosts are called, or one of their Node labels.
pub(super) enum Pattern {
    Name(Ranged),
    Label(String, String),
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self> {
        match text.split_once('=') {
            Some((key, value)) => Ok(Self::Label(key.trim().to_owned(), value.trim().to_owned())),
            None => Ranged::new(&text.to_ascii_lowercase()).map(Self::Name),
        }
    }

    pub fn matches(&self, host: &Host) -> bool {
        match self {
            Self::Name(ranged) => host.names().iter().any(|name| ranged.matches(name)),
            Self::Label(key, value) => host
                .labels
                .get(key)
                .is_some_and(|own| own.eq_ignore_ascii_case(value)),
        }
    }
}

impl Selector {
    /// A host must match the roles, one of the names, and one value of each label.
    pub fn matches(&self, host: &Host) -> bool {
        let names: [String; 3] = host.names();
        // A plain name is only compared, since a list may spell out every host.
        let fits = |text: &String| match text.contains(['*', '?', '[', '=']) {
            true => Pattern::new(text).is_ok_and(|pattern| pattern.matches(host)),
            false => names.iter().any(|name| name.eq_ignore_ascii_case(text)),
        };
        let mut by_key: BTreeMap<Option<&str>, bool> = BTreeMap::new();
        for text in &self.hosts {
            let fitted = by_key
                .entry(text.split_once('=').map(|(key, _)| key))
                .or_default();
            *fitted = *fitted || fits(text);
        }
        (self.roles.is_empty() || self.roles.contains(&host.role))
            && by_key.into_values().all(|fitted| fitted)
    }
}

impl Config {
    pub fn control_planes(&self) -> impl Iterator<Item = &Host> {
        self.hosts
            .iter()
            .filter(|host| host.role == Role::ControlPlane)
    }

    /// The indexes of the hosts that `--limit` names, in the file's order.
    pub fn select(&self, limit: &[String]) -> Result<Vec<usize>> {
        let words = limit.iter().flat_map(|list| list.split(','));
        let words: Vec<_> = words
            .map(str::trim)
            .filter(|word| !word.is_empty())
            .collect();
        // An unset variable in `--limit "$HOSTS"` must not mean the whole fleet.
        if words.is_empty() && !limit.is_empty() {
            return Err(Error::usage("--limit is empty")
                .with_hint("name hosts, or leave it out to mean all"));
        }
        let (excluded, included): (Vec<_>, Vec<_>) =
            words.into_iter().partition(|word| word.starts_with('!'));
        let mut chosen = vec![included.is_empty(); self.hosts.len()];
        for word in included.into_iter().chain(excluded) {
            for index in self.matching(word.trim_start_matches('!').trim())? {
                chosen[index] = !word.starts_with('!');
            }
        }
        if !limit.is_empty() && !chosen.contains(&true) {
            return Err(Error::usage(format!(
                "--limit {} leaves no host",
                limit.join(",")
            )));
        }
        Ok((0..chosen.len()).filter(|&index| chosen[index]).collect())
    }

    /// A host's own label wins over a pool of the same name, and that over a role, so that a limit is never wider than meant.
    fn matching(&self, word: &str) -> Result<Vec<usize>> {
        let labels: Vec<_> = self.hosts.iter().map(Host::label).collect();
        if let Some(index) = labels
            .iter()
            .position(|label| label.eq_ignore_ascii_case(word))
        {
            return Ok(vec![index]);
        }
        let pool = Pattern::Label(
            POOL_LABEL.to_owned(),
            word.trim_start_matches("pool=").to_owned(),
        );
        let pooled: Vec<usize> = (0..labels.len())
            .filter(|&index| pool.matches(&self.hosts[index]))
            .collect();
        if !pooled.is_empty() {
            return Ok(pooled);
        }
        let role = word
            .strip_suffix(['s', 'S'])
            .unwrap_or(word)
            .parse::<Role>()
            .ok();
        let pattern = Pattern::new(word)?;
        let matches =
            |host: &Host| role.map_or_else(|| pattern.matches(host), |role| role == host.role);
        let found: Vec<_> = (0..labels.len())
            .filter(|&index| matches(&self.hosts[index]))
            .collect();
        if !found.is_empty() {
            return Ok(found);
        }
        let known = labels
            .iter()
            .chain(
                self.hosts
                    .iter()
                    .filter_map(|host| host.labels.get(POOL_LABEL)),
            )
            .map(String::as_str)
            .chain(["control-plane", "worker"]);
        let hint = match suggest(word, known).filter(|_| role.is_none()) {
            Some(meant) => format!("did you mean {meant}?"),
            None => "give names, globs, roles, pools or KEY=VALUE labels of the hosts that cluster.toml lists".to_owned(),
        };
        Err(Error::usage(format!("no host in cluster.toml matches {word:?}")).with_hint(hint))
    }

    /// The host to log in to for `given`. Its own user and port win over those of its entry, since
    /// another port may be another machine.
    pub fn reach(&self, given: &Host) -> Host {
        let by_label = self.hosts.iter().find(|host| host.label() == given.label());
        let listed = by_label.or_else(|| self.find(given).map(|at| &self.hosts[at]));
        let mut host = listed.unwrap_or(given).clone();
        host.target.user = given.target.user.clone().or(host.target.user);
        host.target.port = given.target.port.or(host.target.port);
        host
    }

    /// The index of the listed host that `host`, as given on a command line, stands for.
    ///
    /// Machines behind one address differ by port or bastion. So where the entry and `host` both
    /// state one of those and disagree, they are the same host only if they have the same name.
    pub fn find(&self, host: &Host) -> Option<usize> {
        fn differ<T: PartialEq>(a: &Option<T>, b: &Option<T>) -> bool {
            a.is_some() && b.is_some() && a != b
        }
        let machine = host.machine();
        let listed = self.hosts.iter().enumerate();
        let candidates: Vec<_> = listed
            .filter(|(_, other)| other.machine() == machine)
            .collect();
        let named = |other: &Host| host.name.is_some() && other.name == host.name;
        let same_route = |other: &Host| {
            other.port(&self.ssh) == host.port(&self.ssh) && !differ(&other.bastion, &host.bastion)
        };
        let compatible = |other: &Host| {
            candidates.len() == 1
                && !differ(&other.target.port, &host.target.port)
                && !differ(&other.bastion, &host.bastion)
                && !differ(&other.name, &host.name)
        };
        let tests: [&dyn Fn(&Host) -> bool; 3] = [&named, &same_route, &compatible];
        let found = tests
            .iter()
            .find_map(|test| candidates.iter().find(|(_, other)| test(other)));
        found.map(|(index, _)| *index)
    }
}
