//! `addon.toml`.

use std::time::Duration;

use semver::{Version, VersionReq};
use serde::Deserialize;

use super::DEFAULT_TIMEOUT;
use super::source::{SPEC, Source};
use crate::config::{self, Table};
use crate::error::{Cause, Error, Result};

const LONGEST_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Spec {
    /// Checked by `config::from_toml`.
    #[serde(rename = "format")]
    _format: Option<u32>,
    pub version: Option<String>,
    kubernetes: Option<String>,
    pub after: Vec<String>,
    pub network: bool,
    pub ports: Vec<String>,
    timeout: Option<String>,
    /// Globs of files that are not templates.
    pub verbatim: Vec<String>,
    /// Images that no object names. Each is a template, which may give several or none.
    pub images: Vec<String>,
    pub values: Table,
    pub chart: Option<ChartSpec>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChartSpec {
    pub repository: Option<String>,
    pub name: Option<String>,
    pub folder: Option<String>,
    pub version: Option<String>,
    pub namespace: Option<String>,
    pub values: Option<String>,
    /// Whether the release may take over objects that exist already.
    #[serde(default)]
    pub take_ownership: bool,
}

impl Spec {
    pub fn read(source: &Source) -> Result<Self> {
        let shown = source.shown(SPEC);
        if !source.files.contains_key(SPEC) {
            return match source
                .files
                .keys()
                .find(|path| path.to_ascii_lowercase().ends_with(".toml") && !path.contains('/'))
            {
                Some(other) => Err(Error::usage(format!(
                    "{} would be ignored",
                    source.shown(other)
                ))
                .with_hint(format!("rename it to {SPEC}"))),
                None => Ok(Self::default()),
            };
        }
        let text = source.text(SPEC)?;
        let mut spec: Self = config::from_toml(&text, &shown)?;
        spec.tidy()
            .map_err(|error| error.within(format!("{shown} is not valid")))?;
        Ok(spec)
    }

    fn tidy(&mut self) -> Result<()> {
        for word in self.ports.iter_mut().chain(&mut self.after) {
            *word = word.trim().to_ascii_lowercase();
        }
        if let Some(port) = self.ports.iter().find(|port| !is_port(port)) {
            return Err(Error::usage(format!("{port:?} is not a port"))
                .with_hint("write NUMBER/tcp or NUMBER/udp, as in \"8472/udp\""));
        }
        let of_chart = self.chart.as_mut().and_then(|chart| chart.version.take());
        if self.version.is_some() && of_chart.is_some() && self.version != of_chart {
            return Err(
                Error::usage("`version` and `chart.version` differ").with_hint("give only one")
            );
        }
        self.version = of_chart
            .or(self.version.take())
            .map(|text| text.trim().to_owned());
        self.timeout()?;
        self.range().map(drop)
    }

    pub fn timeout(&self) -> Result<Duration> {
        let Some(text) = &self.timeout else {
            return Ok(DEFAULT_TIMEOUT);
        };
        let parsed = humantime::parse_duration(text.trim()).ok();
        parsed
            .filter(|time| (Duration::from_secs(1)..=LONGEST_TIMEOUT).contains(time))
            .ok_or_else(|| {
                Error::usage(format!("the timeout {text:?} is not a time from 1s to 24h"))
                    .with_hint("write it as in \"90s\" or \"10m\"")
            })
    }

    fn range(&self) -> Result<Option<VersionReq>> {
        let Some(text) = self.kubernetes.as_deref().map(str::trim) else {
            return Ok(None);
        };
        // To semver a bare 1.34 means that and everything later.
        let exact = if text.starts_with(['v', '1']) {
            "="
        } else {
            ""
        };
        let range = VersionReq::parse(&format!("{exact}{}", text.replace('v', "")));
        range
            .map(Some)
            .or_usage(format!("{text:?} is not a range of versions"))
            .map_err(|error| error.with_hint("write it as in \">=1.31, <1.36\""))
    }

    pub fn check_kubernetes(&self, name: &str, version: &str) -> Result<()> {
        let Some(range) = self.range()? else {
            return Ok(());
        };
        let mut parsed = Version::parse(version).or_usage(format!("{version} is not a version"))?;
        parsed.pre = semver::Prerelease::EMPTY;
        if range.matches(&parsed) {
            return Ok(());
        }
        Err(Error::usage(format!(
            "the add-on {name} is for Kubernetes {range}, not {version}"
        ))
        .with_hint(format!(
            "update addons/{name}/ and its `kubernetes`, or disable it"
        )))
    }
}

fn is_port(text: &str) -> bool {
    let (number, protocol) = text.split_once('/').unwrap_or_default();
    let canonical = number
        .parse::<u16>()
        .is_ok_and(|n| n > 0 && n.to_string() == number);
    canonical && ["tcp", "udp"].contains(&protocol)
}
