//! What Ansible's and Kubespray's groups and variables mean for boot.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::groups::{Inventory, Member};
use super::{Imported, identity, labels, port, scalar};
use crate::config::spelling::fold;
use crate::config::{Host, Role, Table, Target, check, names, target};
use crate::error::{Error, Result};

// Each variable's names. Where a host has several, Ansible's SSH plugin takes the first of these.
const HOST: &[&str] = &["ansible_ssh_host", "ansible_host"];
const USER: &[&str] = &["ansible_ssh_user", "ansible_user"];
const PORT: &[&str] = &["ansible_ssh_port", "ansible_port"];
const KEY: &[&str] = &["ansible_ssh_private_key_file", "ansible_private_key_file"];
const SSH_ARGUMENTS: &[&str] = &["ansible_ssh_common_args", "ansible_ssh_extra_args"];
const OTHERS: &[&str] = &[
    "ansible_connection",
    "boot_role",
    "ip",
    "ip6",
    "node_labels",
    "node_taints",
];
const PASSWORDS: &[&str] = &[
    "ansible_password",
    "ansible_ssh_pass",
    "ansible_become_pass",
    "ansible_become_password",
    "ansible_sudo_pass",
];

/// Groups whose hosts are not nodes, unless another group makes them so.
const NOT_NODES: [&str; 3] = ["etcd", "calicorr", "bastion"];

pub fn is_used(variable: &str) -> bool {
    [HOST, USER, PORT, KEY, SSH_ARGUMENTS, OTHERS, PASSWORDS]
        .iter()
        .any(|names| names.contains(&variable))
}

/// Reads `kube_control_plane`, `kube-master`, `k8s_workers`, `nodes` and the like.
fn role_of(group: &str) -> Option<Role> {
    let name = fold(group);
    let mut bare = name.trim_end_matches('s');
    for prefix in ["kubernetes", "kube", "k8s"] {
        bare = bare.strip_prefix(prefix).unwrap_or(bare);
    }
    match bare {
        "node" => Some(Role::Worker),
        _ => bare.strip_suffix("node").unwrap_or(bare).parse().ok(),
    }
}

pub fn hosts(inventory: &Inventory) -> Result<Imported> {
    let members = inventory.members()?;
    let lists_workers = inventory
        .group_names()
        .any(|group| role_of(group) == Some(Role::Worker));
    let mut imported = Imported::default();
    let is_bastion = |member: &&Member| member.name == "bastion" || member.is_in(&["bastion"]);
    let jump = members.iter().find(is_bastion);
    let bastion = jump.map(|jump| {
        jump.about(
            jump.target(&mut imported)
                .and_then(|t| target::bastion(&t.to_string())),
        )
    });
    let bastion = bastion.transpose()?;
    let mut left_out = Vec::new();
    for member in &members {
        let is_jump = jump.is_some_and(|jump| std::ptr::eq(jump, member));
        let by_default = !lists_workers && !is_jump && !member.is_in(&NOT_NODES);
        let role = member
            .about(member.role(&mut imported))?
            .or(by_default.then_some(Role::Worker));
        match role {
            Some(role) if member.uses_ssh() => {
                let mut host = member.about(member.host(role, &mut imported))?;
                host.bastion = host
                    .bastion
                    .or_else(|| bastion.clone().filter(|_| !is_jump));
                imported.hosts.push(host);
            }
            Some(_) => imported.warn(format!(
                "{} was left out: its ansible_connection is not SSH",
                member.name
            )),
            None if is_jump => {}
            None => left_out.push(member.name),
        }
    }
    if !left_out.is_empty() {
        let more = if left_out.len() > 10 { " and more" } else { "" };
        left_out.truncate(10);
        imported.warn(format!(
            "left out, being in no group of control planes or workers: {}{more}",
            left_out.join(", ")
        ));
    }
    Ok(imported)
}

impl Member<'_> {
    fn about<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| error.within(format!("the host {}", self.name.escape_debug())))
    }

    fn is_in(&self, groups: &[&str]) -> bool {
        self.groups
            .iter()
            .any(|group| groups.contains(&fold(group).as_str()))
    }

    fn uses_ssh(&self) -> bool {
        let connection = self
            .vars
            .get("ansible_connection")
            .and_then(|value| value.as_str());
        connection.is_none_or(|name| {
            ["ssh", "smart", "paramiko"]
                .iter()
                .any(|ssh| fold(name).contains(ssh))
        })
    }

    /// The first of `keys` that is set. Only Ansible can work out a Jinja expression.
    fn value(&self, keys: &[&str], imported: &mut Imported) -> Option<&Value> {
        let set = |value: &&&Value| !value.is_null() && value.as_str() != Some("");
        let (key, value) = keys
            .iter()
            .find_map(|key| Some((key, *self.vars.get(key).filter(set)?)))?;
        if value.to_string().contains("{{") {
            imported.warn(format!("{key} is a Jinja expression, and was left out"));
            return None;
        }
        Some(value)
    }

    fn text(&self, keys: &[&str], imported: &mut Imported) -> Result<Option<String>> {
        let value = self.value(keys, imported);
        value
            .map(|value| scalar(value, keys[keys.len() - 1]))
            .transpose()
    }

    /// A list or a mapping. INI files hold these as Python literals, which YAML can read.
    fn structure<T: DeserializeOwned + Default>(
        &self,
        key: &str,
        imported: &mut Imported,
    ) -> Result<T> {
        let read = match self.value(&[key], imported) {
            None => Some(T::default()),
            Some(Value::String(literal)) => serde_saphyr::from_str(literal).ok(),
            Some(value) => T::deserialize(value).ok(),
        };
        read.ok_or_else(|| {
            Error::usage(format!("`{key}` is malformed"))
                .with_hint("node_labels is a mapping, and node_taints a list of key=value:Effect")
        })
    }

    fn role(&self, imported: &mut Imported) -> Result<Option<Role>> {
        if let Some(role) = self.text(&["boot_role"], imported)? {
            return role.parse().map(Some);
        }
        let has = |role| self.groups.iter().any(|group| role_of(group) == Some(role));
        let roles: Vec<_> = [Role::ControlPlane, Role::Worker]
            .into_iter()
            .filter(|role| has(*role))
            .collect();
        if roles.len() > 1 {
            imported
                .warn("some control planes are also workers: set schedule_on_control_plane = true");
        }
        if self.is_in(&["etcd"]) && !has(Role::ControlPlane) {
            imported.warn("the etcd group was not followed: boot runs etcd on the control planes");
        }
        Ok(roles.first().copied())
    }

    fn target(&self, imported: &mut Imported) -> Result<Target> {
        let host = self.text(HOST, imported)?;
        let mut target: Target = host.as_deref().unwrap_or(self.name).parse()?;
        let user = self.text(USER, imported)?.map(|user| names::user(&user));
        let port = self.text(PORT, imported)?.map(|text| port(&text));
        target.user = user.transpose()?.or(target.user);
        target.port = port.transpose()?.or(target.port);
        Ok(target)
    }

    fn host(&self, role: Role, imported: &mut Imported) -> Result<Host> {
        if PASSWORDS.iter().any(|key| self.vars.contains_key(key)) {
            imported.warn("passwords were left out: use a key, and --ask-sudo-password for sudo");
        }
        let target = self.target(imported)?;
        let is_alias = self.name != target.host && self.name.parse::<std::net::IpAddr>().is_err();
        let mut addresses = Vec::new();
        for key in ["ip", "ip6"] {
            addresses.extend(
                self.text(&[key], imported)?
                    .map(|ip| check::address(&ip))
                    .transpose()?,
            );
        }
        let taints: Vec<String> = self.structure("node_taints", imported)?;
        Ok(Host {
            name: is_alias
                .then(|| imported.node_name(self.name))
                .transpose()?,
            labels: labels(&self.structure("node_labels", imported)?)?,
            taints: taints
                .iter()
                .map(|taint| taint.parse())
                .collect::<Result<_>>()?,
            identity: self
                .text(KEY, imported)?
                .map(|path| identity(&path))
                .transpose()?,
            bastion: self.proxy_jump(imported)?,
            kubelet: Table::new(),
            target,
            role,
            addresses,
        })
    }

    fn proxy_jump(&self, imported: &mut Imported) -> Result<Option<String>> {
        for key in SSH_ARGUMENTS {
            let arguments = self.text(&[key], imported)?.unwrap_or_default();
            if arguments.to_ascii_lowercase().contains("proxycommand") {
                imported.warn(
                    "a ProxyCommand was left out: put it in your ssh_config, which boot follows",
                );
                continue;
            }
            let words = arguments
                .split([' ', '=', '"', '\''])
                .filter(|word| !word.is_empty());
            let is_option = |word: &&str| {
                *word == "-J"
                    || word
                        .trim_start_matches("-o")
                        .eq_ignore_ascii_case("proxyjump")
            };
            if let Some(hops) = words.skip_while(|word| !is_option(word)).nth(1) {
                return target::bastion(hops).map(Some);
            }
        }
        Ok(None)
    }
}
