//! Flags that several commands share.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{Args, ValueEnum};

use crate::engine::Filter;
use crate::ops::apply::Request;
use crate::ops::consent::KINDS;

pub const PARALLEL: usize = 50;

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The cluster folder
    #[arg(short = 'C', global = true, value_name = "DIR", default_value = ".")]
    pub folder: PathBuf,
    /// With json, one event a line, and a summary last
    #[arg(
        long,
        short,
        global = true,
        value_enum,
        default_value_t,
        ignore_case = true
    )]
    output: Format,
    /// Show each command and its output
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    pub verbose: u8,
    /// Show only data, warnings and errors
    #[arg(short, long, global = true, conflicts_with = "verbose")]
    pub quiet: bool,
    /// Agree to whatever would be asked
    #[arg(short, long, global = true)]
    yes: bool,
    /// Agree to only these: restart, upgrade, reboot, remove, reset, restore, prune, rejoin, rotate
    #[arg(long, global = true, value_name = "KIND", value_delimiter = ',', value_parser = kind)]
    allow: Vec<&'static str>,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

impl Global {
    pub fn agreed(&self) -> &[&'static str] {
        if self.yes { &KINDS } else { &self.allow }
    }

    pub fn json(&self) -> bool {
        self.output == Format::Json
    }
}

fn kind(word: &str) -> Result<&'static str, String> {
    let found = KINDS
        .into_iter()
        .find(|kind| kind.eq_ignore_ascii_case(word.trim()));
    found.ok_or_else(|| format!("the kinds are {}", KINDS.join(", ")))
}

/// For arguments that do not parse: a script that asked for JSON must still get its summary.
pub fn asks_for_json() -> bool {
    let words: Vec<String> = std::env::args_os()
        .map(|word| word.to_string_lossy().to_ascii_lowercase())
        .take_while(|word| word != "--")
        .collect();
    let apart = words
        .windows(2)
        .any(|pair| ["--output", "-o"].contains(&&*pair[0]) && pair[1] == "json");
    apart
        || words
            .iter()
            .any(|word| ["--output=json", "-o=json", "-ojson"].contains(&word.as_str()))
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "SSH")]
pub struct Ssh {
    /// The login, for targets that name none
    #[arg(short, long)]
    pub user: Option<String>,
    /// The port, for targets that name none
    #[arg(short, long, value_parser = clap::value_parser!(u16).range(1..))]
    pub port: Option<u16>,
    /// A private key
    #[arg(short, long, value_name = "FILE")]
    pub identity: Option<PathBuf>,
    /// Jump hosts, as for ssh -J
    #[arg(long, value_name = "[USER@]HOST[:PORT]")]
    pub bastion: Option<String>,
    /// Ask for the sudo password now; scripts can set BOOT_SUDO_PASSWORD
    #[arg(long)]
    pub ask_sudo_password: bool,
    /// Accepted for skuba's sake: boot uses sudo whenever the user is not root
    #[arg(long, short, hide = true)]
    sudo: bool,
    /// Refuse a host whose key is not on record
    #[arg(long)]
    pub strict_host_keys: bool,
    /// How long a new host gets for sshd to answer [default: 45s when changing hosts]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub wait: Option<Duration>,
    /// How long to wait for another run's lock on a host
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "15m")]
    pub lock_timeout: Duration,
}

pub fn duration(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    // To humantime, `5M` is five months.
    let parsed = text
        .parse()
        .map(Duration::from_secs)
        .or_else(|_| humantime::parse_duration(&text.to_ascii_lowercase()));
    parsed
        .map(|duration| duration.min(YEAR))
        .map_err(|error| error.to_string())
}

#[derive(Args)]
pub struct StepFilter {
    /// Run only these steps (globs; see `boot steps`)
    #[arg(long, value_name = "STEP", value_delimiter = ',')]
    only: Vec<String>,
    /// Leave out these steps (globs)
    #[arg(long, value_name = "STEP", value_delimiter = ',')]
    skip: Vec<String>,
}

#[derive(Args)]
pub struct Steps {
    #[command(flatten)]
    steps: StepFilter,
    /// Make warnings of these checks, boot's or kubeadm's; `all` for every one
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    ignore_preflight_errors: Vec<String>,
    /// Upload programs, images and charts from this file of `boot bundle create`
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
}

#[derive(Args)]
pub struct Fleet {
    /// Only these hosts: names, globs, roles, pools or KEY=VALUE labels; `!NAME` leaves one out
    #[arg(long, short, value_name = "HOSTS")]
    limit: Vec<String>,
    /// How many hosts to change at once
    #[arg(long, value_name = "N", default_value_t = PARALLEL, value_parser = at_least_one())]
    parallel: usize,
    /// Stop every host between steps once N have failed
    #[arg(long, value_name = "N")]
    max_failures: Option<usize>,
}

pub fn at_least_one() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..)
}

impl StepFilter {
    pub fn filter(self) -> Filter {
        Filter {
            only: self.only,
            skip: self.skip,
        }
    }
}

impl Steps {
    pub fn request(self, dry_run: bool) -> Request {
        Request {
            filter: self.steps.filter(),
            ignore_preflight: self.ignore_preflight_errors,
            bundle: self.bundle,
            dry_run,
            parallel: 1,
            ..Request::default()
        }
    }
}

impl Fleet {
    pub fn narrow(self, request: Request) -> Request {
        Request {
            limit: self.limit,
            parallel: self.parallel,
            max_failures: self.max_failures,
            ..request
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn minutes_are_minutes_in_either_case() {
        for text in ["300", "5m", "5M"] {
            assert_eq!(duration(text), Ok(Duration::from_secs(300)));
        }
    }
}

/// A rotation takes every host, so it has no `--limit`.
#[derive(Args)]
pub struct Rotation {
    /// Show what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    steps: StepFilter,
    #[command(flatten)]
    pub ssh: Ssh,
}

impl Rotation {
    pub fn request(self) -> Request {
        Request {
            dry_run: self.dry_run,
            filter: self.steps.filter(),
            parallel: PARALLEL,
            ..Request::default()
        }
    }
}
