//! One control plane's part in a restore.

use std::sync::Arc;
use std::time::Duration;

use super::{REPLACE, START, STOP, UNPACK};
use crate::config::Config;
use crate::engine::{Act, Cluster, File, Machine, Node};
use crate::host::etcd::{self, Archive};
use crate::host::{Facts, Record, Script};
use crate::pki::{Keyring, Provider};
use crate::shell::{emit, join, quote};
use crate::steps::removal::cri_socket;

const LIMIT: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Copy)]
pub(crate) struct Member<'a> {
    pub config: &'a Config,
    pub machine: &'a Arc<Machine>,
    pub node: &'a Node,
    pub facts: &'a Facts,
}

impl<'a> Member<'a> {
    pub fn data(&self) -> &'a str {
        self.config.etcd_data().unwrap_or(etcd::DATA)
    }

    /// As in `--initial-cluster`.
    pub fn peer(&self) -> String {
        format!("{}={}", self.node.name, self.peer_url())
    }

    fn peer_url(&self) -> String {
        format!(
            "https://{}",
            std::net::SocketAddr::new(self.node.address, 2380)
        )
    }

    fn script(&self, command: &str, body: &str) -> Script {
        let (data, functions) = (quote(self.data()), include_str!("restore.sh"));
        let body = format!("data={data}\n{}\n{functions}\n{body}", etcd::FUNCTIONS);
        Script::new(command, body).detached(LIMIT)
    }

    /// `shared` are the arguments that every member is restored with.
    pub fn unpack<'w>(self, archive: &'w Archive, sha256: &str, shared: &str) -> Act<'w> {
        let socket = cri_socket(self.facts, self.config.cri_socket.as_deref());
        let (name, url) = (&self.node.name, self.peer_url());
        let own = [
            sha256,
            socket,
            "--name",
            name,
            "--initial-advertise-peer-urls",
            &url,
        ];
        let script = self.script(
            "etcdutl snapshot restore",
            &format!("boot_unpack_snapshot {} {shared}", join(own)),
        );
        let (machine, folder) = (
            self.machine.clone(),
            format!("{}/boot-restore", self.data()),
        );
        let work = async move {
            let remote = machine.remote().await?;
            remote
                .run(&Script::line(format!(
                    "rm -rf --one-file-system {}",
                    quote(&folder)
                )))
                .await?;
            remote
                .upload(
                    &archive.snapshot,
                    &format!("{folder}/snapshot.db"),
                    "snapshot",
                )
                .await?;
            remote.run(&script).await
        };
        Act::new(
            &UNPACK,
            self.machine.label(),
            "unpack the snapshot beside the data in use",
            work,
        )
    }

    pub fn stop<'w>(self) -> Act<'w> {
        let body = format!("boot_stop_control_plane {}", quote(&self.node.name));
        let summary = "stop the kubelet, etcd, the API server and the controllers";
        Act::script(
            &STOP,
            self.machine,
            summary,
            self.script("stop the control plane", &body),
        )
    }

    /// With the record of a `first` control plane, the host is left as one whose `kubeadm init` was cut short, which `apply`
    /// finishes on top of the data.
    pub fn swap<'w>(self, archive: &Archive, aside: &str, first: Option<&Record>) -> Act<'w> {
        let mut body = self.forget_first_members() + &self.encryption(archive, aside);
        if let Some(record) = first {
            body += "echo init | boot_write /var/lib/boot/attempt 600\n";
            body += &(record.script() + "\n");
        }
        body += &format!("boot_swap_data {aside}");
        let summary = format!(
            "put the snapshot in place, keeping any present data as {}/{aside}",
            self.data()
        );
        Act::script(
            &REPLACE,
            self.machine,
            summary,
            self.script("replace etcd's data", &body),
        )
    }

    /// For a host that is not a member, and will join the restored cluster.
    pub fn clear<'w>(self, archive: &Archive, aside: &str) -> Option<Act<'w>> {
        let mut body = self.forget_first_members() + &self.encryption(archive, aside);
        if self.facts.first_members().is_some() {
            // With these and no list, the host would pass for the holder of another cluster.
            body += "rm -f /etc/kubernetes/admin.conf /etc/kubernetes/kubelet.conf /etc/kubernetes/manifests/kube-apiserver.yaml\n";
        }
        if self.facts.has_control_plane_state() {
            // It was joining the old etcd cluster.
            body += &format!(
                "rm -f /etc/kubernetes/manifests/etcd.yaml\nboot_set_aside {aside}\necho join | boot_write /var/lib/boot/attempt 600"
            );
        }
        let script = self.script("make ready to join", &body);
        (!body.is_empty()).then(|| {
            Act::script(
                &REPLACE,
                self.machine,
                "make it ready to join the restored cluster",
                script,
            )
        })
    }

    /// Hosts that kept the list of an unfinished start would begin an empty etcd beside the restored one.
    fn forget_first_members(&self) -> String {
        let list = self.facts.first_members().map(crate::shell::quote);
        list.map_or(String::new(), |list| {
            format!("rm {list}\nsync -d /var/lib/boot/pending\n")
        })
    }

    pub fn start<'w>(self) -> Act<'w> {
        let url = format!(
            "{}/readyz",
            Cluster::api_url(self.config, self.node.address)
        );
        let script = self.script(
            "systemctl start kubelet",
            &format!("boot_start_control_plane {}", quote(url)),
        );
        Act::script(
            &START,
            self.machine,
            "start the kubelet, and wait for etcd and the API",
            script,
        )
    }

    /// The snapshot's Secrets can be read only with the keys of its own time.
    fn encryption(&self, archive: &Archive, aside: &str) -> String {
        let Some((path, bytes)) = archive
            .about
            .encryption_path
            .as_ref()
            .zip(archive.encryption.as_deref())
        else {
            // Secrets were in plain text then. The next apply encrypts them again.
            let (path, plain) = (Keyring::PATH, Keyring::of(&Provider::Identity).to_yaml());
            let write = format!(
                "cp -p {path} {path}.{aside}; {} | boot_write {path} 600",
                emit(plain)
            );
            return if self.facts.exists(path) {
                write + "\n"
            } else {
                String::new()
            };
        };
        let (old, kept) = (quote(path), quote(format!("{path}.{aside}")));
        if path == Keyring::PATH {
            return format!(
                "[ ! -e {old} ] || cp -p {old} {kept}\n{} | boot_write {old} 600\n",
                emit(bytes)
            );
        }
        format!(
            "if ! {} | cmp -s - {old}; then
                [ ! -e {old} ] || {{
                    cp -p {old} {kept}
                    printf '@warning %s had other keys, now in %s; update its source before the next apply\\n' {old} {kept}
                }}
                {}
            fi\n",
            emit(bytes),
            File::new(path, bytes).secret().script(),
        )
    }
}
