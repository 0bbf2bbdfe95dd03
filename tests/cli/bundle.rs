//! Making bundles, and refusing those that do not fit.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::folder_with;
use crate::support::{Ran, command, stay_local};
use crate::upstream::{PROGRAM_SIZE, Upstream};

/// Nothing listens there, so a run that gets past the bundle fails with status 1.
const HOST: &str = "[[hosts]]\ntarget = '127.0.0.1:1'\nrole = 'control-plane'\n";

struct Desk {
    upstream: Upstream,
    folder: TempDir,
}

impl Desk {
    fn new() -> Self {
        let upstream = Upstream::start();
        let folder = folder_with(&format!("kubernetes = '1.34'\n{HOST}{}", upstream.tables()));
        Self { upstream, folder }
    }

    fn with_bundle() -> Self {
        let desk = Self::new();
        desk.boot("bundle create all.tar").ok();
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn boot(&self, arguments: &str) -> Ran {
        let mut boot = command(self.folder.path(), arguments);
        stay_local(&mut boot, self.folder.path(), "127.0.0.1");
        boot.output().unwrap().into()
    }

    fn plan(&self) -> Ran {
        self.boot("plan --bundle all.tar --wait 1s")
    }

    fn holds(&self, text: &str) -> bool {
        String::from_utf8_lossy(&fs::read(self.path("all.tar")).unwrap()).contains(text)
    }

    /// Replaces the first `old` in a file.
    fn edit(&self, name: &str, old: &str, new: &str) {
        let mut bytes = fs::read(self.path(name)).unwrap();
        let start = bytes.windows(old.len()).position(|w| w == old.as_bytes());
        let start = start.expect(old);
        bytes.splice(start..start + old.len(), new.bytes());
        fs::write(self.path(name), bytes).unwrap();
    }

    fn asked(&self) -> Vec<String> {
        std::mem::take(&mut self.upstream.state.lock().unwrap().asked)
    }
}

#[test]
fn a_bundle_holds_the_chosen_architectures_and_is_the_same_each_time() {
    let desk = Desk::with_bundle();
    assert!(desk.holds("flannel for amd64") && desk.holds("kube-apiserver for amd64"));
    assert!(!desk.holds("for arm64") && !desk.holds("helm"));
    let first = fs::read(desk.path("all.tar")).unwrap();
    desk.asked();
    desk.plan().exits(1).says("127.0.0.1:1");
    desk.boot("bundle create all.tar").ok().says("1.34.3");
    assert_eq!(desk.asked(), [""; 0]);
    assert!(first == fs::read(desk.path("all.tar")).unwrap());

    desk.boot("bundle create all.tar --arch amd64,arm64").ok();
    assert!(desk.holds("flannel for arm64") && desk.holds("linux/arm64/kubelet"));
    desk.boot("bundle create cluster.toml")
        .exits(2)
        .says("is not a bundle");
}

#[test]
fn a_download_goes_on_where_it_stopped() {
    let desk = Desk::new();
    desk.upstream.state.lock().unwrap().broken = Some("kubelet");
    desk.boot("bundle create all.tar").exits(1).says("kubelet");
    assert!(!desk.path("all.tar").exists());
    desk.upstream.state.lock().unwrap().broken = None;
    desk.asked();
    desk.boot("bundle create all.tar").ok();
    let mut asked = desk.asked();
    asked.retain(|request| request.contains("/kubelet"));
    let rest = format!(
        "/release/v1.34.3/bin/linux/amd64/kubelet {}",
        PROGRAM_SIZE / 2
    );
    assert_eq!(asked, [rest]);
}

#[test]
fn a_file_that_changed_upstream_is_refused_by_the_lock() {
    let desk = Desk::with_bundle();
    fs::remove_dir_all(desk.path("cache")).unwrap();
    desk.upstream.state.lock().unwrap().replaced = Some("kubectl");
    desk.boot("bundle create other.tar")
        .exits(1)
        .says("distrust");

    let lock = fs::read(desk.path("boot.lock")).unwrap();
    fs::remove_file(desk.path("boot.lock")).unwrap();
    desk.boot("bundle create all.tar").ok();
    fs::write(desk.path("boot.lock"), lock).unwrap();
    desk.plan()
        .exits(2)
        .says("kubectl 1.34.3 for amd64 is not the one in boot.lock");
}

#[test]
fn a_bundle_that_is_damaged_incomplete_or_for_another_version_is_refused() {
    let desk = Desk::with_bundle();
    #[rustfmt::skip]
    let cases = [
        ("all.tar", "amd64/kubelet ", "amd64/kubelet!", "kubelet 1.34.3 for amd64 is damaged"),
        ("all.tar", "pause for amd64", "pause for amd65", "pause:3.10 for amd64 is damaged"),
        ("all.tar", "\"format\": 1", "\"format\": 2", "has format 2"),
        ("all.tar", "bundle.json", "bundle.jsom", "is not a bundle"),
        ("cluster.toml", "'1.34'", "'1.34.5'", "is for Kubernetes 1.34.3"),
        ("cluster.toml", "[[hosts]]", "addons.kured.enabled = true\n[[hosts]]", "it lacks ghcr.io/kubereboot/kured"),
    ];
    for (name, good, bad, message) in cases {
        desk.edit(name, good, bad);
        desk.plan().exits(2).says(message);
        desk.edit(name, bad, good);
    }
    let file = fs::File::options().write(true).open(desk.path("all.tar"));
    file.unwrap().set_len(3 * PROGRAM_SIZE as u64).unwrap();
    desk.plan().exits(2).says("is damaged or cut off");
}

#[test]
fn a_registry_s_login_earns_a_token_and_stays_out_of_the_bundle() {
    let desk = Desk::new();
    desk.upstream.state.lock().unwrap().login = Some("Basic cHVsbDpzZXNhbWU=");
    desk.boot("bundle create all.tar").exits(1).says("401");
    let login = "username = 'pull'\npassword = 'sesame'\nmirrors = ";
    desk.edit("cluster.toml", "mirrors = ", login);
    desk.boot("bundle create all.tar").ok().never_says("sesame");
    assert!(!desk.holds("sesame"));
}

#[test]
fn a_busy_server_is_asked_again_unless_it_wants_a_long_wait() {
    let desk = Desk::new();
    desk.upstream.state.lock().unwrap().busy = Some("3600");
    desk.boot("bundle create all.tar")
        .exits(1)
        .says("a wait of 1h");
    assert_eq!(desk.asked().len(), 1);
    desk.upstream.state.lock().unwrap().busy = Some("0");
    desk.boot("bundle create all.tar").ok();
    assert!(desk.holds("flannel for amd64"));
}
