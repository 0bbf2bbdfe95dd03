//! Makes each kind of resource true on a host.

use std::time::Duration;

use super::{Download, File, Resource, Session, Unit, UnitGoal, proxy_env};
use crate::error::{Error, Result};
use crate::host::{DOWNLOAD_FUNCTIONS, Script, sysctl_path};
use crate::release::ReleaseFile;
use crate::shell::{emit, join, quote};

/// A stalled transfer fails much sooner; this only bounds a very slow one.
const DOWNLOAD_LIMIT: Duration = Duration::from_secs(3600);
/// Above two of systemd's own limits on stopping and starting, since a rollback restarts again.
const UNIT_LIMIT: Duration = Duration::from_secs(600);
const UNIT_FUNCTIONS: &str = include_str!("../host/sh/unit.sh");

impl Session<'_> {
    pub async fn apply(&self, resource: &Resource) -> Result<()> {
        let script = match resource {
            Resource::File(file) => Script::new(
                format!("write {}", file.path),
                self.keep(&file.path, &file.restart) + &file.script(),
            ),
            Resource::Absent { path, restart } => {
                let (keep, due) = (self.keep(path, restart), owe_restarts(restart));
                let body = format!("{keep}{due}boot_release {}", quote(path));
                Script::new(format!("remove {path}"), body)
            }
            Resource::Download(download) => self.install(download).await?,
            Resource::Unit(unit) => unit.script(self.facts.is_member()),
            Resource::Module { name, load } => {
                let flag = if *load { "" } else { "--dry-run " };
                let script = Script::line(format!("modprobe {flag}{}", quote(name)));
                let hint =
                    format!("install the kernel's extra modules, or boot a kernel that has {name}");
                return self
                    .remote
                    .run(&script)
                    .await
                    .map_err(|error| error.or_hint(hint));
            }
            Resource::Sysctl { key, value } => {
                let path = format!("/proc/sys/{}", sysctl_path(key));
                Script::line(format!("echo {} >{}", quote(value), quote(path)))
            }
            Resource::Action(action) => {
                let ran = self.remote.run(&action.script).await;
                return ran.map_err(|error| action.hint.iter().fold(error, Error::or_hint));
            }
            Resource::Task(task) => return task.run(self).await,
            Resource::Later(text) => {
                return Err(Error::failed(format!("cannot yet {text}"))
                    .with_hint("run again without --only or --skip"));
            }
            Resource::Problem(_) => return Ok(()),
        };
        self.remote.run(&script).await
    }

    /// Shell that copies a member's file aside, in case its units do not run with the new one.
    fn keep(&self, path: &str, units: &[String]) -> String {
        match units.is_empty() || !self.facts.is_member() {
            true => String::new(),
            false => format!(
                "{UNIT_FUNCTIONS}\nboot_keep {} {}\n",
                quote(path),
                join(units)
            ),
        }
    }

    /// Fills the host's cache while earlier steps run. Each step still checks its own download,
    /// and is the one to report a failure.
    pub(super) async fn prefetch(&self, downloads: &[&Download]) -> Result<()> {
        if self.run.cluster.supply.is_some() {
            return Ok(());
        }
        let files = Vec::from_iter(
            downloads
                .iter()
                .map(|download| self.run.cluster.file_of(download)),
        );
        let digests = self.run.pins.digests_of(self, &files).await?;
        let mut body = DOWNLOAD_FUNCTIONS.to_owned();
        for (file, digest) in files.iter().zip(&digests) {
            let (name, fetch) = (file.name, fetch(file, digest));
            body += &format!("grep -qs {digest} /var/lib/boot/installed/{name} || {fetch} &\n");
        }
        let script = Script::new("download ahead", body + "wait");
        self.remote.run(&self.online(script)).await
    }

    /// Fills the host's cache without installing anything. Returns the checked file's path.
    pub async fn cache(&self, download: &Download) -> Result<String> {
        self.cache_file(&self.run.cluster.file_of(download)).await
    }

    pub(crate) async fn cache_file(&self, file: &ReleaseFile) -> Result<String> {
        let (digest, script) = self.obtain(file).await?;
        self.remote.run(&script).await?;
        Ok(format!("/var/lib/boot/cache/{digest}"))
    }

    async fn install(&self, download: &Download) -> Result<Script> {
        let (digest, mut script) = self.obtain(&self.run.cluster.file_of(download)).await?;
        let place = if download.archive {
            "boot_unpack"
        } else {
            "boot_install"
        };
        let version = download.version.to_string();
        script.body += &format!(
            "\n{}{place} {}",
            owe_restarts(&download.restart),
            join([download.artifact.name(), &version, &digest, download.path]),
        );
        Ok(script)
    }

    /// The file's digest, and a script after which the checked file is in the host's cache.
    pub(crate) async fn obtain(&self, file: &ReleaseFile) -> Result<(String, Script)> {
        let digest = self
            .run
            .pins
            .digests_of(self, std::slice::from_ref(file))
            .await?
            .concat();
        let (command, line) = match self.run.cluster.supply {
            Some(_) => (
                format!("check {}", file.name),
                self.push(file, &digest).await?,
            ),
            None => (format!("download {}", file.url), fetch(file, &digest)),
        };
        let body = format!("{DOWNLOAD_FUNCTIONS}\n{line}");
        Ok((digest, self.online(Script::new(command, body))))
    }

    fn online(&self, script: Script) -> Script {
        let env = proxy_env(&self.run.cluster.config, &self.facts);
        script.with_env(&env).within(DOWNLOAD_LIMIT)
    }
}

impl File {
    /// Shell that writes the file atomically, for a script that does more besides.
    pub fn script(&self) -> String {
        let path = quote(&self.path);
        format!(
            "{}boot_claim {path}\n{} | boot_write {path} {:05o} {}\n",
            owe_restarts(&self.restart),
            emit(&self.bytes),
            self.mode,
            quote(&self.owner),
        )
    }
}

impl Unit {
    /// On a `member`, a restart is checked and, if need be, undone, even if the link drops.
    fn script(&self, member: bool) -> Script {
        let name = quote(&self.name);
        let restart = if self.reload {
            "reload-or-restart"
        } else {
            "restart"
        };
        let enable = format!("systemctl enable --quiet --no-reload {name}");
        let (verb, before) = match self.goal {
            UnitGoal::Stopped => return Script::line(format!("systemctl disable --now {name}")),
            UnitGoal::Running => (restart, enable),
            UnitGoal::Current => (restart, String::new()),
            UnitGoal::Enabled => {
                let due = format!("[ -e /run/boot/restart/{name} ] || exit 0");
                ("enable", format!("{enable}\n{due}"))
            }
        };
        let flag = |set: bool| if set { "yes" } else { "" };
        let start = flag(self.goal == UnitGoal::Running);
        let arguments = join([&self.name, restart, start, flag(member)]);
        let body = format!("{UNIT_FUNCTIONS}\n{before}\nboot_apply_unit {arguments}");
        let script = Script::new(format!("systemctl {verb} {name}"), body);
        if member {
            script.detached(UNIT_LIMIT)
        } else {
            script
        }
    }
}

fn fetch(file: &ReleaseFile, digest: &str) -> String {
    format!("boot_fetch {}", join([file.name, &file.url, digest]))
}

fn owe_restarts(units: &[String]) -> String {
    let lines = units
        .iter()
        .map(|unit| format!("boot_owe_restart {}\n", quote(unit)));
    lines.collect()
}
