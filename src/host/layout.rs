//! How a host that boot did not build runs Kubernetes. Only adoption reads this.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use semver::Version;
use serde_json::Value;

use super::kubespray::{self, Kubespray};
use super::sections::Sections;
use super::{Remote, Script};
use crate::error::{Cause, Error, Result};
use crate::shell::{emit, join};

const FUNCTIONS: &str = include_str!("sh/layout.sh");
/// The script sends one more, to show that there are too many.
const MAX_FILES: usize = 200;

/// The flags with which boot's unit starts the kubelet.
pub(crate) const UNIT_FLAGS: [&str; 3] = [
    "--config=/var/lib/kubelet/config.yaml",
    "--kubeconfig=/etc/kubernetes/kubelet.conf",
    "--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf",
];

/// Static pods, by name.
pub(crate) type Pods = BTreeMap<String, Value>;

#[derive(Default)]
pub(crate) struct Layout {
    /// Paths that give away another installer, or a managed cluster.
    pub signs: Vec<String>,
    /// The running kubelet's program and arguments; empty if it does not run.
    pub kubelet_command: Vec<String>,
    /// The kubelet's flags that kubeadm wrote, and would write again; or else those of Kubespray.
    pub kubeadm_flags: Vec<String>,
    /// The text of the files in which an administrator gives the kubelet flags.
    pub own_flags: String,
    pub kubelet_config: Value,
    pub instance_config: Value,
    pub kubeadm: Option<Version>,
    pub has_kubectl: bool,
    pub pods: Pods,
    pub kubespray: Option<Kubespray>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct FoundFile {
    /// In octal.
    pub mode: String,
    pub owner: String,
    pub bytes: Vec<u8>,
}

impl Layout {
    pub async fn read(remote: &Remote) -> Result<Self> {
        let script = Script::new(
            "read kubeadm's files",
            format!("{FUNCTIONS}\nboot_read_layout"),
        );
        let output = remote.read(&script).await?;
        let sections = Sections::whole(&output)?;
        let lines = |name: &str| sections.lines(name).map(str::to_owned).collect();
        let mut assignments = sections.lines("kubeadm-flags");
        let flags = assignments.find_map(|line| line.strip_prefix("KUBELET_KUBEADM_ARGS="));
        let flags = flags.unwrap_or_default().trim().trim_matches('"');
        let mut layout = Self {
            signs: lines("signs"),
            kubelet_command: lines("kubelet-command"),
            kubeadm_flags: flags.split_whitespace().map(str::to_owned).collect(),
            own_flags: sections.text("own-flags").to_owned(),
            kubelet_config: yaml(sections.text("kubelet-config"), "the kubelet's config.yaml")?,
            instance_config: yaml(sections.text("instance-config"), "instance-config.yaml")?,
            kubeadm: sections
                .text("kubeadm")
                .trim_start_matches('v')
                .parse()
                .ok(),
            has_kubectl: !sections.text("kubectl").is_empty(),
            pods: pods(&sections)?,
            kubespray: Kubespray::parse(&sections)?,
        };
        layout.follow_kubespray();
        Ok(layout)
    }

    /// Kubespray's kubelet reads none of kubeadm's files, so what it does read takes their place.
    fn follow_kubespray(&mut self) {
        let Some(own) = &self.kubespray else {
            return;
        };
        (self.kubelet_config, self.instance_config) = (own.kubelet_config.clone(), Value::Null);
        kubespray::with_kubeadms_paths(&mut self.kubelet_config);
        let config = format!("--config={}", kubespray::KUBELET_CONFIG);
        for word in self
            .kubelet_command
            .iter_mut()
            .filter(|word| **word == config)
        {
            UNIT_FLAGS[0].clone_into(word);
        }
        let flags = self
            .kubelet_command
            .iter()
            .filter(|word| word.starts_with("--"));
        let is_kubesprays = |word: &&String| {
            !UNIT_FLAGS.contains(&word.as_str()) && !self.own_flags.contains(*word)
        };
        self.kubeadm_flags = flags.filter(is_kubesprays).cloned().collect();
    }

    /// Where this host's own API server listens, if it has one.
    pub fn api_address(&self) -> Option<SocketAddr> {
        let annotations = &self.pods.get("kube-apiserver")?["metadata"]["annotations"];
        let key = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint";
        annotations[key].as_str()?.parse().ok()
    }

    /// The runtime's socket, as boot writes it.
    pub fn cri_socket(&self) -> Option<String> {
        let mut words = self.kubelet_command.iter().rev();
        let flag = words.find_map(|word| word.strip_prefix("--container-runtime-endpoint="));
        let files = [&self.instance_config, &self.kubelet_config].into_iter();
        let settings = files.filter_map(|file| file["containerRuntimeEndpoint"].as_str());
        let socket = flag
            .into_iter()
            .chain(settings)
            .find(|own| !own.is_empty())?;
        let path = socket.trim_start_matches("unix://");
        Some(format!("unix://{}", path.replacen("/var/run/", "/run/", 1)))
    }
}

/// The manifests that the host's kubeadm would write from these documents.
pub(crate) async fn generated_pods(remote: &Remote, documents: &str) -> Result<Pods> {
    let body = format!("{FUNCTIONS}\n{} | boot_generate_pods", emit(documents));
    let script = Script::new("kubeadm init phase control-plane all", body);
    pods(&Sections::parse(&remote.read(&script).await?))
}

/// The plain files at or below `paths`. One of more than 1 MiB is an error.
pub(crate) async fn read_files(
    remote: &Remote,
    paths: &[String],
) -> Result<BTreeMap<String, FoundFile>> {
    let body = format!("{FUNCTIONS}\nboot_read_files {}", join(paths));
    let output = remote
        .read(&Script::new("read the control plane's files", body))
        .await?;
    let file = |(path, text): (&str, &str)| {
        let unreadable =
            || Error::failed(format!("cannot read {path}, or it is larger than 1 MiB"));
        let words: Vec<&str> = text.split_whitespace().collect();
        let [mode, owner, size, content @ ..] = &words[..] else {
            return Err(unreadable());
        };
        let bytes = STANDARD.decode(content.concat()).ok();
        let bytes = bytes.filter(|bytes| bytes.len().to_string() == *size);
        let file = FoundFile {
            mode: format!("{mode:0>4}"),
            owner: (*owner).to_owned(),
            bytes: bytes.ok_or_else(unreadable)?,
        };
        Ok((path.to_owned(), file))
    };
    let sections = Sections::parse(&output);
    if sections.of_kind("file").count() > MAX_FILES {
        return Err(Error::failed(format!(
            "the static pods read more than {MAX_FILES} files of their own"
        )));
    }
    sections.of_kind("file").map(file).collect()
}

fn pods(sections: &Sections) -> Result<Pods> {
    let pod =
        |(name, text): (&str, &str)| Ok((name.to_owned(), yaml(text, &format!("{name}.yaml"))?));
    sections.of_kind("pod").map(pod).collect()
}

/// Null for no text.
pub(crate) fn yaml(text: &str, what: &str) -> Result<Value> {
    match text.trim() {
        "" => Ok(Value::Null),
        text => serde_saphyr::from_str(text).or_failed(format!("cannot read {what}")),
    }
}
