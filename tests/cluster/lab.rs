//! A lab for one test, removed when the test ends. Set `LAB_KEEP` to look at it afterwards.
#![allow(dead_code, reason = "the slow tests use some of it")]

use std::fs;
use std::io::{BufRead, BufReader, Lines, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::{Duration, Instant};

use crate::support::{Ran, command};

pub struct Lab {
    name: String,
    pub folder: PathBuf,
}

impl Lab {
    /// `arguments` are those of `lab up`.
    pub fn up(name: &str, arguments: &str) -> Self {
        show_failures_at_once();
        let mut lab = Self {
            name: format!("test-{name}"),
            folder: PathBuf::new(),
        };
        lab.folder = lab.lab(&format!("up {arguments}")).into();
        lab
    }

    fn call<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Ran {
        let mut lab = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/lab"));
        lab.env("LAB_NAME", &self.name)
            .args(arguments)
            .stdin(Stdio::null());
        lab.output().unwrap().into()
    }

    /// A command of `tests/lab/lab`, such as `stop cp1`.
    #[track_caller]
    pub fn lab(&self, arguments: &str) -> String {
        self.call(arguments.split_whitespace())
            .ok()
            .stdout
            .trim()
            .to_owned()
    }

    pub fn addr(&self, host: &str) -> String {
        self.lab(&format!("addr {host}"))
    }

    pub fn try_sh(&self, host: &str, script: &str) -> Ran {
        let script = format!("export KUBECONFIG=/etc/kubernetes/admin.conf\n{script}");
        self.call(["exec", host, "sh", "-ec", &script])
    }

    /// Runs a script as root, without SSH. On a control plane, `kubectl` works in it.
    #[track_caller]
    pub fn sh(&self, host: &str, script: &str) -> String {
        self.try_sh(host, script).ok().stdout.trim().to_owned()
    }

    /// Unpacks a tar archive of the workstation's in the host's root folder.
    #[track_caller]
    pub fn unpack(&self, host: &str, archive: &Path) {
        let mut lab = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/lab"));
        lab.env("LAB_NAME", &self.name)
            .args(["exec", host, "tar", "-x", "-C", "/"])
            .stdin(fs::File::open(archive).unwrap());
        Ran::from(lab.output().unwrap()).ok();
    }

    pub fn boot(&self, arguments: &str) -> Ran {
        let began = Instant::now();
        let ran: Ran = command(&self.folder, arguments).output().unwrap().into();
        println!(
            "boot {arguments}: {:?} after {:.1?}",
            ran.code,
            began.elapsed()
        );
        ran
    }

    /// Runs boot in another copy of the folder, as a teammate would.
    pub fn boot_in(&self, folder: &Path, arguments: &str) -> Ran {
        command(folder, arguments).output().unwrap().into()
    }

    /// Copies the folder to a place that is removed with the lab. `leaving_out` names what to skip.
    pub fn copy(&self, name: &str, leaving_out: &[&str]) -> PathBuf {
        let copy = self.folder.with_extension(name);
        Ran::from(
            Command::new("cp")
                .arg("-a")
                .args([&self.folder, &copy])
                .output()
                .unwrap(),
        )
        .ok();
        let mut remove = Command::new("rm");
        Ran::from(
            remove
                .arg("-rf")
                .args(leaving_out)
                .current_dir(&copy)
                .output()
                .unwrap(),
        )
        .ok();
        copy
    }

    /// kubectl on `host`, with the text of a kubeconfig.
    pub fn kubectl_as(&self, host: &str, kubeconfig: &str, arguments: &str) -> Ran {
        let write = format!("{} >/root/own.conf", boot::shell::emit(kubeconfig));
        self.try_sh(
            host,
            &format!("{write}; kubectl --kubeconfig /root/own.conf {arguments}"),
        )
    }

    /// Fails if boot's logs or `said` hold a line of one of these files on `host`.
    #[track_caller]
    pub fn assert_never_shown(&self, host: &str, files: &str, said: &str) {
        let text = self.logs() + said;
        let words = self.sh(
            host,
            &format!("cat {files} | grep -oE '[A-Za-z0-9+/=]{{40,}}'"),
        );
        for word in words.lines() {
            assert!(!text.contains(word), "a key is in the output");
        }
        assert!(!text.contains("PRIVATE KEY"));
    }

    pub fn json(&self, arguments: &str) -> Ran {
        self.boot(&format!("--output json {arguments}"))
    }

    pub fn spawn(&self, arguments: &str) -> Child {
        command(&self.folder, arguments).spawn().unwrap()
    }

    /// Starts boot, for a test that acts on what it says.
    pub fn watch(&self, arguments: &str) -> Watched {
        let mut child = self.spawn(arguments);
        Watched {
            lines: BufReader::new(child.stderr.take().unwrap()).lines(),
            said: String::new(),
            child,
        }
    }

    /// Every log that boot has written in the folder.
    pub fn logs(&self) -> String {
        let mut find = Command::new("find");
        find.arg(self.folder.join("logs"))
            .args(["-type", "f", "-exec", "cat", "{}", "+"]);
        Ran::from(find.output().unwrap()).ok().stdout
    }

    #[track_caller]
    pub fn install(&self, host: &str, packages: &str) {
        let install = "DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends";
        self.sh(host, &format!("apt-get update -q; {install} {packages}"));
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.folder.join(path)).unwrap()
    }

    pub fn write(&self, path: &str, text: &str) {
        let path = self.folder.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// Adds top-level keys to `cluster.toml`.
    pub fn set(&self, keys: &str) {
        self.write(
            "cluster.toml",
            &format!("{keys}\n{}", self.read("cluster.toml")),
        );
    }

    /// Adds tables to `cluster.toml`.
    pub fn append(&self, tables: &str) {
        self.write(
            "cluster.toml",
            &format!("{}\n{tables}\n", self.read("cluster.toml")),
        );
    }

    #[track_caller]
    pub fn replace(&self, old: &str, new: &str) {
        let text = self.read("cluster.toml");
        assert!(text.contains(old), "no `{old}` in:\n{text}");
        self.write("cluster.toml", &text.replacen(old, new, 1));
    }

    /// Lists hosts in `cluster.toml`; those named `cp…` as control planes.
    pub fn list(&self, hosts: &str) {
        for host in hosts.split_whitespace() {
            let role = if host.starts_with("cp") {
                "control-plane"
            } else {
                "worker"
            };
            self.append(&format!(
                "[[hosts]]\ntarget = \"{host}\"\nrole = \"{role}\""
            ));
        }
    }

    /// The names of the Ready nodes, with spaces between.
    pub fn ready_nodes(&self, control_plane: &str) -> String {
        self.sh(
            control_plane,
            "kubectl get nodes --no-headers | awk '$2 == \"Ready\" { print $1 }' | xargs",
        )
    }

    /// Proves that a pod on `from` reaches one on `to` by its Service's name.
    #[track_caller]
    pub fn assert_pods_connect(&self, control_plane: &str, from: &str, to: &str) {
        let script = format!("set -- {from} {to}\n{}", include_str!("../demo/pods.sh"));
        assert!(
            self.sh(control_plane, &script)
                .ends_with(&format!("hello from {to}"))
        );
    }
}

pub struct Watched {
    child: Child,
    lines: Lines<BufReader<ChildStderr>>,
    said: String,
}

impl Watched {
    /// Reads boot's progress up to a line with `words`. boot's own deadlines bound the wait.
    #[track_caller]
    pub fn until(&mut self, words: &str) {
        for line in self.lines.by_ref().map_while(Result::ok) {
            self.said += &format!("{line}\n");
            if line.contains(words) {
                return;
            }
        }
        panic!("no `{words}` in:\n{}", self.said);
    }

    pub fn kill(mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub fn finish(self) -> Ran {
        let rest: Vec<String> = self.lines.map_while(Result::ok).collect();
        Ran {
            stderr: self.said + &rest.join("\n"),
            ..self.child.wait_with_output().unwrap().into()
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::env::var_os("LAB_KEEP").is_none() {
            self.call(["down"]);
        }
    }
}

#[track_caller]
pub fn eventually(what: &str, seconds: u64, mut test: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    while !test() {
        assert!(Instant::now() < deadline, "waited {seconds} s until {what}");
        std::thread::sleep(Duration::from_millis(500));
    }
}

/// The folder of one part of the lab's cache, which is built if need be.
pub fn part(name: &str) -> PathBuf {
    let mut lab = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/lab"));
    let ran: Ran = lab.args(["part", name]).output().unwrap().into();
    ran.ok().stdout.trim().into()
}

/// A `PATH` with the lab's kubectl, for what boot runs on the workstation.
pub fn path_with_kubectl() -> String {
    let programs = part("conda").join("kubernetes/1.34.3/bin");
    format!("{}:{}", programs.display(), std::env::var("PATH").unwrap())
}

/// The test harness holds a failure's message back until every test has ended, which may be an hour later.
fn show_failures_at_once() {
    static HOOK: std::sync::Once = std::sync::Once::new();
    HOOK.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |failure| {
            // Unlike `eprintln!`, this is not captured.
            let _ = writeln!(std::io::stderr(), "{failure}");
            usual(failure);
        }));
    });
}
