//! Everything needed to reach one host: its destination, completed from ssh_config.

use std::collections::HashMap;
use std::env;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::{BoxFuture, FutureExt};
use tokio::sync::OnceCell;

use super::Destination;
use super::destination::{check_host, check_user};
use super::ssh_config::{Settings, SshConfig};
use crate::error::{Error, Result};
use crate::local::held;

const MAX_HOPS: usize = 8;
const TIMEOUT: Duration = Duration::from_secs(10);
/// A ProxyCommand has a login of its own to get through first.
const PROXY_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub enum Via {
    #[default]
    Direct,
    Command(String),
    Bastion(Arc<Route>),
}

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Route {
    /// The host as the user wrote it.
    pub name: String,
    pub hostname: String,
    pub port: u16,
    pub user: String,
    pub via: Via,
    pub timeout: Duration,
    /// The key that the user named to boot. Unlike ssh_config's, it must exist.
    pub identity: Option<PathBuf>,
    pub identity_files: Vec<PathBuf>,
    pub certificate_files: Vec<PathBuf>,
    pub identities_only: bool,
    pub agent: Option<PathBuf>,
    pub key_alias: Option<String>,
    pub known_hosts: Vec<PathBuf>,
    pub strict: bool,
}

impl Route {
    /// Leaves `via` direct if there is a bastion, and returns the chain of bastions instead.
    fn new(to: &Destination, settings: &Settings) -> Result<(Self, Option<String>)> {
        let user = settings.get("user").map(str::to_owned);
        let user = to.user.clone().or(user).or_else(local_user);
        let no_user = || Error::usage(format!("no user for {}", to.host)).with_hint("give --user");
        let port = settings.get("port").and_then(|port| port.parse().ok());
        let mut route = Self {
            name: to.host.clone(),
            hostname: settings.get("hostname").unwrap_or(&to.host).to_owned(),
            port: to.port.or(port).unwrap_or(22),
            user: user.ok_or_else(no_user)?,
            identities_only: settings.is_on("identitiesonly"),
            key_alias: settings.get("hostkeyalias").map(str::to_owned),
            strict: settings.is_on("stricthostkeychecking"),
            ..Self::default()
        };
        check_host(&route.hostname)?;

        let paths = |key| settings.all(key).map(|path| route.path(path)).collect();
        (route.identity_files, route.certificate_files) =
            (paths("identityfile"), paths("certificatefile"));
        route.identity = to.identity.as_deref().map(from_home);
        route.agent = match settings.get("identityagent") {
            _ if settings.is_none("identityagent") => None,
            None | Some("SSH_AUTH_SOCK") => env::var_os("SSH_AUTH_SOCK").map(PathBuf::from),
            Some(path) => match path.strip_prefix('$').filter(|name| !name.contains('{')) {
                Some(variable) => env::var_os(variable).map(PathBuf::from),
                None => Some(route.path(path)),
            },
        };
        route.known_hosts = ["userknownhostsfile", "globalknownhostsfile"]
            .into_iter()
            .filter_map(|key| settings.get(key))
            .flat_map(split_paths)
            .map(|path| from_home(Path::new(&path)))
            .collect();

        let jump = settings.get("proxyjump").map(|chain| route.expand(chain));
        let bastion = to.bastion.clone().or(jump);
        route.timeout = TIMEOUT;
        if let (None, Some(command)) = (&bastion, settings.get("proxycommand")) {
            route.via = Via::Command(route.expand(command));
            route.timeout = PROXY_TIMEOUT;
        }
        if let Some(Ok(seconds @ 1..)) = settings.get("connecttimeout").map(str::parse) {
            route.timeout = Duration::from_secs(seconds);
        }
        let named = |chain: &String| !chain.trim().eq_ignore_ascii_case("none");
        Ok((route, bastion.filter(named)))
    }

    /// The host and where it is, for messages.
    pub fn place(&self) -> String {
        let Self { name, port, .. } = self;
        match &self.hostname {
            hostname if hostname == name => format!("{name} port {port}"),
            hostname => format!("{name} ({hostname} port {port})"),
        }
    }

    /// Replaces ssh_config's `%` tokens.
    fn expand(&self, text: &str) -> String {
        let mut expanded = String::new();
        let mut chars = text.chars();
        while let Some(c) = chars.next() {
            if c != '%' {
                expanded.push(c);
                continue;
            }
            expanded += &match chars.next() {
                Some('h') => self.hostname.clone(),
                Some('n') => self.name.clone(),
                Some('k') => self.key_alias.as_ref().unwrap_or(&self.name).clone(),
                Some('p') => self.port.to_string(),
                Some('r') => self.user.clone(),
                Some('u') => local_user().unwrap_or_default(),
                Some('d') => env::home_dir().unwrap_or_default().display().to_string(),
                Some('%') | None => "%".to_owned(),
                Some(other) => format!("%{other}"),
            };
        }
        expanded
    }

    /// Paths may also hold `~` and `${VARIABLE}`.
    fn path(&self, text: &str) -> PathBuf {
        let (mut path, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once("${")
            && let Some((variable, after)) = after.split_once('}')
        {
            path += &self.expand(before);
            path += &env::var(variable).unwrap_or_default();
            rest = after;
        }
        from_home(Path::new(&(path + &self.expand(rest))))
    }
}

fn local_user() -> Option<String> {
    env::var("USER").or_else(|_| env::var("LOGNAME")).ok()
}

fn from_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

/// `ssh -G` joins a list of files with spaces, and does not quote the spaces inside a name.
fn split_paths(list: &str) -> Vec<String> {
    let mut paths: Vec<String> = Vec::new();
    for word in list.split(' ') {
        let starts_anew = word.starts_with(['/', '~']) || Path::new(word).is_file();
        match paths.last_mut() {
            Some(last) if !starts_anew && !Path::new(last).is_file() => {
                *last += &format!(" {word}")
            }
            _ => paths.push(word.to_owned()),
        }
    }
    paths
}

type Answer = OnceCell<Result<Arc<Settings>>>;

/// Resolves destinations, running `ssh -G` once for each.
pub struct Routes {
    config: SshConfig,
    known: Mutex<HashMap<Destination, Arc<Answer>>>,
}

impl Routes {
    pub fn new(config: Option<PathBuf>) -> Self {
        Self {
            config: SshConfig::new(config),
            known: Mutex::default(),
        }
    }

    pub async fn resolve(&self, to: &Destination) -> Result<Arc<Route>> {
        self.follow(to.clone(), 0).await
    }

    fn follow(&self, to: Destination, hops: usize) -> BoxFuture<'_, Result<Arc<Route>>> {
        async move {
            if hops > MAX_HOPS {
                let message = format!("more than {MAX_HOPS} bastions lead through {}", to.host);
                return Err(Error::usage(message).with_hint("look for a loop of ProxyJump lines"));
            }
            check_host(&to.host)?;
            to.user.as_deref().map(check_user).transpose()?;
            let cell = held(&self.known).entry(to.clone()).or_default().clone();
            let ask = || async { self.config.settings(&to).await.map(Arc::new) };
            let settings = cell.get_or_init(ask).await.clone()?;
            let (mut route, bastion) = Route::new(&to, &settings)?;
            if let Some(chain) = bastion {
                let mut hop = Destination::last_hop(&chain)?;
                hop.identity = to.identity;
                route.via = Via::Bastion(self.follow(hop, hops + 1).await?);
            }
            Ok(Arc::new(route))
        }
        .boxed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(to: &Destination, settings: &str) -> (Route, Option<String>) {
        let settings = format!("user ops\nhostname 10.0.0.1\nport 2222\n{settings}");
        Route::new(to, &Settings(settings)).unwrap()
    }

    #[test]
    fn tokens_are_expanded_in_paths_and_commands() {
        let settings = "identityfile ~/%n/%r-100%%\nproxycommand nc %h %p\nconnecttimeout 3";
        let (route, _) = route(&Destination::new("cp1"), settings);
        let home = env::home_dir().unwrap();
        assert_eq!(route.identity_files, [home.join("cp1/ops-100%")]);
        assert_eq!(route.via, Via::Command("nc 10.0.0.1 2222".into()));
        assert_eq!(route.timeout, Duration::from_secs(3));
        let path = env::var("PATH").unwrap();
        assert_eq!(
            route.path("/${PATH}/%p"),
            Path::new(&format!("/{path}/2222"))
        );
    }

    #[test]
    fn a_named_bastion_wins_over_ssh_config() {
        let mut to = Destination::new("cp1");
        assert_eq!(route(&to, "proxyjump a").1.as_deref(), Some("a"));
        to.bastion = Some("b".into());
        let (through, chain) = route(&to, "proxycommand nc %h %p");
        assert_eq!((through.via, chain), (Via::Direct, Some("b".into())));
        to.bastion = Some("none".into());
        assert_eq!(route(&to, "proxyjump a").1, None);
    }

    #[test]
    fn a_list_of_files_may_have_spaces_in_its_names() {
        let paths = split_paths("/Users/Ann Lee/.ssh/known_hosts /etc/other");
        assert_eq!(paths, ["/Users/Ann Lee/.ssh/known_hosts", "/etc/other"]);
    }
}
