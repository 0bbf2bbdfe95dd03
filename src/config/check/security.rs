//! `[security]`. It expands into `[[files]]` and upstream's own settings, so that plans, renders
//! and rollbacks need no code for it. The user's pass-through tables are merged over it.

use std::mem;

use serde_json::{Value, json};

use super::path;
use crate::config::document::At;
use crate::config::policy::{Hardening, PodSecurity};
use crate::config::{Config, FileEntry, Folder, Role, Selector, Source, Table, merge, shape};
use crate::error::{Error, Result};
use crate::pki::Keyring;
use crate::template::to_yaml;

const FOLDER: &str = "/etc/kubernetes/security";
const AUDIT_LOGS: &str = "/var/log/kubernetes/audit";
const AUDIT_POLICY: &str = include_str!("../../../templates/host/audit-policy.yaml");

/// The TLS 1.2 suites that have forward secrecy and authenticated encryption.
pub(crate) const STRONG_CIPHERS: [&str; 6] = [
    "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384",
    "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384",
    "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256",
    "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256",
];

/// What the table stands for.
#[derive(Default)]
struct Expansion {
    flags: Vec<(&'static str, String)>,
    volumes: Vec<Value>,
    files: Vec<FileEntry>,
}

pub(super) fn expand(
    table: shape::Security,
    at: &At,
    folder: &Folder,
    config: &mut Config,
) -> Result<()> {
    // An error that points to the line would quote it.
    table.recipients.0.into_iter().try_for_each(recipient)?;
    let hardened = table.hardening == Hardening::Cis;
    let audit = table.audit.map(|value| value.0);
    let audit_is_on = audit
        .as_deref()
        .map(|text| !text.trim().eq_ignore_ascii_case("false"));
    // A key that is set must not clash with the user's own flag. One that is only implied gives way.
    let wants = |key: &str, stated: Option<bool>, implied: bool, flags: &[&str]| {
        let own = flags
            .iter()
            .find(|flag| config.api_server_flag(flag).is_some());
        match (stated, own) {
            (Some(true), _) if config.kubeconfig.is_some() => Err(at
                .at(key)
                .error(format!("boot cannot set `{key}` on a hosted control plane"))
                .with_hint("remove it, and ask whoever runs the control plane")),
            (Some(true), Some(flag)) => Err(at
                .at(key)
                .error(format!(
                    "`{key}` and the API server's flag {flag} cannot both be set"
                ))
                .with_hint("keep one of them")),
            _ => Ok(stated.unwrap_or(implied && own.is_none() && config.kubeconfig.is_none())),
        }
    };
    let mut own = Expansion::default();
    // Every new folder has this key, so it gives way to a hosted control plane and to the user's own keys.
    if wants(
        "encrypt_secrets",
        None,
        table.encrypt_secrets.unwrap_or(hardened),
        &[Keyring::FLAG],
    )? {
        own.flags.push((Keyring::FLAG, Keyring::PATH.to_owned()));
    }
    if wants("audit", audit_is_on, hardened, &["audit-policy-file"])? {
        let policy = audit.filter(|text| !text.trim().eq_ignore_ascii_case("true"));
        own.audit(
            path(policy, at, "audit", folder)?
                .map_or(Source::Inline(AUDIT_POLICY.to_owned()), Source::File),
        );
    }
    if let Some(standard) = table.pod_security {
        wants(
            "pod_security",
            Some(true),
            false,
            &["admission-control-config-file"],
        )?;
        own.pod_security(standard);
    }
    if let Some(oidc) = table.oidc {
        wants(
            "oidc",
            Some(true),
            false,
            &["authentication-config", "oidc-issuer-url"],
        )?;
        own.oidc(oidc, &at.at("oidc"), folder)?;
    }
    if hardened {
        under(
            &mut config.kubelet,
            json!({ "tlsCipherSuites": STRONG_CIPHERS, "podPidsLimit": 32768 }),
        );
    }
    if hardened && config.kubeconfig.is_none() {
        own.flags.extend([
            ("profiling", "false".to_owned()),
            ("tls-cipher-suites", STRONG_CIPHERS.join(",")),
        ]);
        let profiling = json!({ "name": "profiling", "value": "false" });
        let collection = json!({ "name": "terminated-pod-gc-threshold", "value": "1000" });
        let others = json!({
            "controllerManager": { "extraArgs": [profiling, collection] },
            "scheduler": { "extraArgs": [profiling] },
        });
        under(&mut config.kubeadm.cluster, others);
    }
    own.add_to(config, at)
}

impl Expansion {
    fn audit(&mut self, policy: Source) {
        self.file("audit-policy-file", "audit-policy.yaml", policy);
        self.flags
            .push(("audit-log-path", format!("{AUDIT_LOGS}/audit.log")));
        let rotation = [
            ("audit-log-maxage", 30),
            ("audit-log-maxbackup", 10),
            ("audit-log-maxsize", 100),
        ];
        self.flags
            .extend(rotation.map(|(flag, limit)| (flag, limit.to_string())));
        self.volumes
            .push(volume("boot-audit-logs", AUDIT_LOGS, false));
    }

    fn pod_security(&mut self, standard: PodSecurity) {
        let settings = json!({
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "AdmissionConfiguration",
            "plugins": [{ "name": "PodSecurity", "configuration": {
                "apiVersion": "pod-security.admission.config.k8s.io/v1",
                "kind": "PodSecurityConfiguration",
                "defaults": { "enforce": standard, "warn": standard, "audit": standard },
                // The built-in add-ons that run elsewhere label their own namespaces.
                "exemptions": { "namespaces": ["kube-system"] },
            }}],
        });
        self.file(
            "admission-control-config-file",
            "admission.yaml",
            Source::Inline(to_yaml(&[settings])),
        );
    }

    fn oidc(&mut self, oidc: shape::Oidc, at: &At, folder: &Folder) -> Result<()> {
        let issuer = oidc.issuer.trim();
        if issuer
            .strip_prefix("https://")
            .is_none_or(|rest| rest.is_empty() || rest.contains(['?', '#', '@', ' ']))
        {
            return Err(at
                .at("issuer")
                .error("the issuer must be an https:// URL, with no query or login")
                .with_hint("copy `issuer` from its /.well-known/openid-configuration"));
        }
        let prefix = oidc.prefix.unwrap_or("oidc:".to_owned());
        let words = [
            ("issuer", "oidc-issuer-url", issuer.to_owned()),
            ("client_id", "oidc-client-id", oidc.client_id),
            (
                "username_claim",
                "oidc-username-claim",
                oidc.username_claim.unwrap_or("sub".to_owned()),
            ),
            (
                "groups_claim",
                "oidc-groups-claim",
                oidc.groups_claim.unwrap_or("groups".to_owned()),
            ),
            ("prefix", "oidc-username-prefix", prefix.clone()),
            ("prefix", "oidc-groups-prefix", prefix),
        ];
        for (key, flag, value) in words {
            let value = value.trim();
            // Without a prefix of its own, the issuer could name the group system:masters.
            let is_reserved =
                key == "prefix" && ("system:".starts_with(value) || value.starts_with("system:"));
            if value.is_empty() || value.contains(char::is_control) || is_reserved {
                return Err(at.at(key).error(format!("{value:?} cannot be the `{key}`")));
            }
            self.flags.push((flag, value.to_owned()));
        }
        self.flags
            .push(("oidc-signing-algs", "RS256,ES256".to_owned()));
        if let Some(ca) = path(oidc.ca, at, "ca", folder)? {
            self.file("oidc-ca-file", "oidc-ca.crt", Source::File(ca));
        }
        Ok(())
    }

    /// A file for the control planes, and the API server's flag that names it.
    fn file(&mut self, flag: &'static str, name: &str, source: Source) {
        let path = format!("{FOLDER}/{name}");
        self.flags.push((flag, path.clone()));
        self.files.push(FileEntry {
            path,
            owner: "root:root".to_owned(),
            mode: 0o644,
            encoding: None,
            template: false,
            secret: false,
            selector: Selector {
                roles: vec![Role::ControlPlane],
                hosts: Vec::new(),
            },
            restart: Vec::new(),
            source,
        });
    }

    fn add_to(mut self, config: &mut Config, at: &At) -> Result<()> {
        if let Some(taken) =
            (self.files.iter()).find(|own| config.files.iter().any(|file| file.path == own.path))
        {
            return Err(at
                .error(format!(
                    "[security] and [[files]] both write {}",
                    taken.path
                ))
                .with_hint("give the entry in [[files]] another path"));
        }
        if self.flags.is_empty() {
            return Ok(());
        }
        let flags = self
            .flags
            .iter()
            .map(|(name, value)| json!({ "name": name, "value": value }));
        let mut server = json!({ "extraArgs": Vec::from_iter(flags) });
        if !self.files.is_empty() {
            self.volumes.push(volume("boot-security", FOLDER, true));
            server["extraVolumes"] = self.volumes.into();
        }
        under(&mut config.kubeadm.cluster, json!({ "apiServer": server }));
        config.files.extend(self.files);
        Ok(())
    }
}

impl Config {
    /// The value that `cluster.toml` gives one of the API server's flags.
    pub(crate) fn api_server_flag(&self, name: &str) -> Option<String> {
        // Merging turns either way of writing flags into a list.
        let mut cluster = json!({});
        merge(&mut cluster, &self.kubeadm.cluster);
        let mut flags = cluster["apiServer"]["extraArgs"].as_array()?.iter();
        Some(
            flags.rfind(|flag| flag["name"] == name)?["value"]
                .as_str()?
                .to_owned(),
        )
    }
}

fn volume(name: &str, path: &str, read_only: bool) -> Value {
    json!({ "name": name, "hostPath": path, "mountPath": path, "readOnly": read_only, "pathType": "DirectoryOrCreate" })
}

/// Puts `base` beneath the user's table.
fn under(table: &mut Table, mut base: Value) {
    merge(&mut base, table);
    *table = base.as_object_mut().map(mem::take).unwrap_or_default();
}

/// The error never quotes the text, which may be a private key that was pasted by mistake.
fn recipient(text: String) -> Result<()> {
    let kinds = ["age1", "ssh-ed25519 ", "ssh-rsa "];
    match kinds.iter().any(|kind| text.trim().starts_with(kind))
        && !text.trim().contains(char::is_control)
    {
        true => Ok(()),
        false => Err(Error::usage(
            "each of `recipients` in [security] must be one age or SSH public key",
        )
        .with_hint("it starts with age1, ssh-ed25519 or ssh-rsa")),
    }
}
