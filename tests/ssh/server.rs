//! An sshd and a user of one test's own, on a lab host.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use boot::ssh::Destination;

use crate::workstation::Workstation;

pub const PASSWORD: &str = "echo p'a\"ss $word";

pub fn lab_folder() -> PathBuf {
    let folder = env::var_os("BOOT_SSH_LAB");
    folder.expect("run these tests with tests/ssh/run").into()
}

pub fn stdout(command: &mut Command) -> String {
    let output = command.stdin(Stdio::null()).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {stderr}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

pub fn lab(arguments: &[&str]) -> String {
    assert!(lab_folder().is_dir(), "the lab is not up");
    let mut lab = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/lab"));
    let name = env::var("LAB_NAME").unwrap_or("ssh".into());
    stdout(lab.env("LAB_NAME", name).args(arguments))
}

pub struct Server {
    pub host: &'static str,
    pub address: String,
    pub port: u16,
    pub user: String,
}

impl Server {
    /// Its user has passwordless sudo, and accepts the workstation's key. In `config`, `DIR`
    /// stands for the server's own folder.
    pub fn stopped(host: &'static str, from: &Workstation, config: &str) -> Self {
        let (script, key) = (include_str!("server.sh"), from.read("id.pub"));
        let port = lab(&[
            "exec", host, "sh", "-c", script, "sh", &key, PASSWORD, config,
        ]);
        Self {
            host,
            address: lab(&["addr", host]),
            port: port.parse().unwrap(),
            user: format!("t{port}"),
        }
    }

    pub fn new(host: &'static str, from: &Workstation, config: &str) -> Self {
        let server = Self::stopped(host, from, config);
        server.start();
        server
    }

    pub fn start(&self) {
        self.start_after("true");
    }

    /// `mounts` is a script that changes what this sshd alone sees.
    pub fn start_after(&self, mounts: &str) {
        self.sh(&format!(
            "unshare --mount sh -ec \"{mounts}; /usr/sbin/sshd -f $dir/sshd_config -E $dir/log\"
            timeout 30 sh -c \"until [ -s $dir/pid ]; do sleep 0.05; done\""
        ));
    }

    /// Runs a script as root without SSH. It has `$user`, `$home` and `$dir`.
    pub fn sh(&self, script: &str) -> String {
        let user = &self.user;
        let script = format!("user={user} home=/home/{user} dir=/srv/{user}\n{script}");
        lab(&["exec", self.host, "sh", "-ec", &script])
    }

    pub fn write(&self, path: &str, text: &str) {
        self.sh(&format!("{} >{path}", boot::shell::emit(text)));
    }

    /// How many lines of sshd's log hold `text`.
    pub fn logged(&self, text: &str) -> usize {
        let log = self.sh("cat $dir/log");
        log.lines().filter(|line| line.contains(text)).count()
    }

    /// The host's public key of one type, as known_hosts writes it.
    pub fn key(&self, kind: &str) -> String {
        self.sh(&format!("cut -d' ' -f1,2 /etc/ssh/ssh_host_{kind}_key.pub"))
    }

    pub fn fingerprint(&self, kind: &str) -> String {
        let key = format!("/etc/ssh/ssh_host_{kind}_key.pub");
        self.sh(&format!("ssh-keygen -lf {key} | cut -d' ' -f2"))
    }

    /// Its name in known_hosts.
    pub fn name(&self) -> String {
        format!("[{}]:{}", self.address, self.port)
    }

    /// Its name as a bastion.
    pub fn hop(&self) -> String {
        format!("{}@{}:{}", self.user, self.address, self.port)
    }

    pub fn to(&self) -> Destination {
        Destination {
            user: Some(self.user.clone()),
            port: Some(self.port),
            ..Destination::new(&self.address)
        }
    }

    /// An ssh_config block that names it.
    pub fn alias(&self, name: &str) -> String {
        let (address, port, user) = (&self.address, self.port, &self.user);
        format!("Host {name}\nHostName {address}\nPort {port}\nUser {user}\n")
    }
}
