//! A healthy Debian host and its cluster, for tests of what a step declares.

use semver::Version;
use time::OffsetDateTime;

use crate::addons;
use crate::config::{Config, Endpoint, Folder, Host, Lock, Role};
use crate::engine::{Cluster, Context, Duties, Node, View};
use crate::host::{Address, Facts};
use crate::pki::Store;
use crate::release::Versions;

pub struct Fixture {
    pub cluster: Cluster,
    pub view: View,
    pub host: Host,
    pub node: Node,
    pub facts: Facts,
}

impl Fixture {
    /// `settings` are more lines of `cluster.toml`.
    pub fn worker(settings: &str) -> Self {
        let host = Host {
            role: Role::Worker,
            ..Host::default()
        };
        let (cluster, facts) = (cluster(settings), facts());
        Self {
            node: Node::choose(&cluster.config, &host, &facts, None).unwrap(),
            view: View {
                now: OffsetDateTime::UNIX_EPOCH,
                pki: Store::default(),
                saved_pki: Store::default(),
                saved_admin: None,
                nodes: None,
                addons: None,
                peers: Vec::new(),
                hosted: None,
            },
            cluster,
            host,
            facts,
        }
    }

    pub fn control_plane(settings: &str) -> Self {
        let mut fixture = Self::worker(settings);
        fixture.host.role = Role::ControlPlane;
        fixture
    }

    pub fn with_path(mut self, path: &str) -> Self {
        self.facts.paths.insert(path.to_owned());
        self
    }

    pub fn joined(mut self) -> Self {
        let kubernetes = self.cluster.versions.kubernetes.clone();
        self.facts.record = Some(self.context().new_record(kubernetes, Vec::new()));
        let containerd = self.cluster.versions.containerd.clone();
        self.facts.in_force.versions = [("containerd".to_owned(), containerd)].into();
        self.with_path("/etc/kubernetes/kubelet.conf")
    }

    pub fn context(&self) -> Context<'_> {
        Context {
            cluster: &self.cluster,
            config: &self.cluster.config,
            view: &self.view,
            host: &self.host,
            node: &self.node,
            facts: &self.facts,
            duties: Duties::default(),
        }
    }
}

fn cluster(settings: &str) -> Cluster {
    let folder = Folder::new("/nowhere".as_ref()).unwrap();
    let text = format!("format = 1\nname = 'a'\nkubernetes = '1.34'\n{settings}");
    let mut cluster = Cluster {
        config: Config::parse(&text, &folder).unwrap(),
        folder,
        lock: Lock::default(),
        id: "id".to_owned(),
        versions: Versions {
            kubernetes: Version::new(1, 34, 3),
            containerd: Version::new(2, 1, 0),
            runc: Version::new(1, 3, 0),
            cni_plugins: Version::new(1, 7, 0),
            helm: Version::new(3, 19, 0),
        },
        endpoint: Endpoint {
            host: "192.0.2.1".to_owned(),
            port: 6443,
        },
        control_plane_addresses: Vec::new(),
        control_planes_known: true,
        files: Vec::new(),
        registry_passwords: [].into(),
        registry_cas: [].into(),
        addons: Vec::new(),
        ignored_checks: Vec::new(),
        renew: false,
        limited: false,
        supply: None,
    };
    let inputs = addons::Inputs {
        folder: &cluster.folder,
        config: &cluster.config,
        cluster: &cluster.values(),
        pinned: &[].into(),
        kubelet_ca: None,
    };
    cluster.addons = addons::load(&inputs).unwrap();
    cluster
}

fn facts() -> Facts {
    let words = |text: &str| text.split_whitespace().map(str::to_owned).collect();
    Facts {
        hostname: "w1".to_owned(),
        kernel: "6.12.0".to_owned(),
        machine: "x86_64".to_owned(),
        cpus: 2,
        memory_mib: 4096,
        disk_free_mib: 20480,
        cgroup_controllers: Some(["cpu", "cpuset", "memory", "pids"].map(Into::into).into()),
        addresses: vec![Address {
            interface: "eth0".to_owned(),
            net: "192.0.2.10/24".parse().unwrap(),
        }],
        default_interfaces: vec!["eth0".to_owned()],
        nameservers: vec!["192.0.2.53".to_owned()],
        programs: words(
            "apt-get awk bash curl find flock gzip ip iptables keepalived losetup modprobe \
             mount nsenter tar unshare xargs",
        ),
        paths: words(
            "/run/systemd/system /etc/resolv.conf /boot/config-6.12.0 /sys/module/overlay /proc/sys/net/bridge \
             /etc/ssl/certs/ca-certificates.crt",
        ),
        ..Facts::default()
    }
}
