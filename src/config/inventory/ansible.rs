//! What Ansible's groups and variables mean for boot's hosts.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::groups::{Inventory, Member};
use super::ssh_arguments::SshArguments;
use super::var_files::is_encrypted;
use super::{BOTH_ROLES, Imported, first_few, identity, labels, port, scalar, size};
use crate::config::spelling::fold;
use crate::config::{Host, Role, Table, Target, check, names, range, target};
use crate::error::{Error, Result};

// Each variable's names. Where a host has several, Ansible's SSH plugin takes the first of these.
const HOST: &[&str] = &["ansible_ssh_host", "ansible_host"];
const USER: &[&str] = &["ansible_ssh_user", "ansible_user"];
const PORT: &[&str] = &["ansible_ssh_port", "ansible_port"];
const KEY: &[&str] = &["ansible_ssh_private_key_file", "ansible_private_key_file"];
const SSH_ARGUMENTS: &[&str] = &[
    "ansible_ssh_args",
    "ansible_ssh_common_args",
    "ansible_ssh_extra_args",
];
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

/// What the playbooks of k3s, RKE2 and k0s call the roles.
const SERVERS: &[&str] = &[
    "server",
    "k3sserver",
    "k3sservers",
    "rke2server",
    "rke2servers",
    "controller",
    "controllers",
    "initialcontroller",
];
const AGENTS: &[&str] = &[
    "agent",
    "agents",
    "k3sagent",
    "k3sagents",
    "rke2agent",
    "rke2agents",
];

type Roles<'a> = BTreeMap<&'a str, Role>;

/// The variables that describe a host.
pub fn variables() -> impl Iterator<Item = &'static str> {
    let lists = [HOST, USER, PORT, KEY, SSH_ARGUMENTS, OTHERS, PASSWORDS];
    lists.into_iter().flatten().copied()
}

/// Reads `kube_control_plane`, `kube-master`, `k8s_workers`, `nodes` and the like.
fn role_of(group: &str) -> Option<Role> {
    let name = fold(group);
    let mut bare = name.trim_end_matches('s');
    for prefix in ["kubernetes", "kube", "k8s", "k3s", "rke2", "k0s"] {
        bare = bare.strip_prefix(prefix).unwrap_or(bare);
    }
    match bare {
        "node" => Some(Role::Worker),
        _ => bare.strip_suffix("node").unwrap_or(bare).parse().ok(),
    }
}

/// The role of each group that has one. `servers` and `agents` often mean something else, so they
/// count only where no group has a plainer name for the role.
fn roles(inventory: &Inventory) -> Roles<'_> {
    let named = |names: &'static [&str]| {
        let groups = inventory.group_names();
        groups.filter(move |group| names.contains(&fold(group).as_str()))
    };
    let mut roles: Roles = (inventory.group_names())
        .filter_map(|group| Some((group, role_of(group)?)))
        .collect();
    let lacks = |role: Role| !roles.values().any(|listed| *listed == role);
    let (lacks_planes, lacks_workers) = (lacks(Role::ControlPlane), lacks(Role::Worker));
    if lacks_workers {
        roles.extend(named(AGENTS).map(|group| (group, Role::Worker)));
    }
    if lacks_planes {
        let plural = named(&["servers"]).filter(|_| named(AGENTS).next().is_some());
        let groups = named(SERVERS).chain(plural);
        roles.extend(groups.map(|group| (group, Role::ControlPlane)));
    }
    roles
}

/// Adds the hosts to `imported`, and returns the members that they came from, control planes first.
pub fn hosts<'a>(inventory: &'a Inventory, imported: &mut Imported) -> Result<Vec<Member<'a>>> {
    let members = inventory.members()?;
    let mut copied: usize = 0;
    for member in &members {
        copied += variables()
            .filter_map(|key| member.get(key))
            .map(size)
            .sum::<usize>();
        range::check_copies(copied)?;
    }
    let roles: Roles = roles(inventory);
    let lists_workers = roles.values().any(|role| *role == Role::Worker);
    let is_bastion = |member: &Member| member.name == "bastion" || member.is_in(&["bastion"]);
    let jump: Option<usize> = members.iter().position(is_bastion);
    let bastion = jump.map(|jump| members[jump].about(members[jump].as_bastion(imported)));
    let bastion: Option<String> = bastion.transpose()?;
    let mut left_out: Vec<&str> = Vec::new();
    let mut kept: Vec<(Role, Member)> = Vec::new();
    for (index, member) in members.into_iter().enumerate() {
        let is_jump = jump == Some(index);
        let by_default = !lists_workers && !is_jump && !member.is_in(&NOT_NODES);
        let stated: Option<Role> = member.about(member.role(&roles, imported))?;
        match stated.or(by_default.then_some(Role::Worker)) {
            Some(role) if member.uses_ssh() => {
                let mut host = member.about(member.host(role, imported))?;
                if stated.is_none() && is_workstation(&host) {
                    imported.warn(format!("{} was left out: it is this machine", member.name));
                    continue;
                }
                host.bastion = match host.bastion {
                    Some(hops) => Some(hops).filter(|hops| !hops.eq_ignore_ascii_case("none")),
                    None => bastion.clone().filter(|_| !is_jump),
                };
                imported.hosts.push(host);
                kept.push((role, member));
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
        imported.warn(format!(
            "left out, being in no group of control planes or workers: {}",
            first_few(left_out)
        ));
    }
    kept.sort_by_key(|(role, _)| *role);
    Ok(kept.into_iter().map(|(_, member)| member).collect())
}

/// Another port on loopback is usually a virtual machine's.
fn is_workstation(host: &Host) -> bool {
    let machine: String = host.machine();
    let is_loopback: bool = matches!(machine.as_str(), "localhost" | "localhost.localdomain")
        || machine.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    is_loopback && host.target.port.is_none_or(|port| port == 22)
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
        let set = |value: &&Value| !value.is_null() && value.as_str() != Some("");
        let (key, value) = keys
            .iter()
            .find_map(|key| Some((key, self.get(key).filter(set)?)))?;
        if value.to_string().contains("{{") {
            imported.warn(format!("{key} is a Jinja expression, and was left out"));
            return None;
        }
        if value.as_str().is_some_and(is_encrypted) {
            imported.warn(format!("{key} is encrypted, and was left out"));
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

    fn role(&self, groups: &Roles, imported: &mut Imported) -> Result<Option<Role>> {
        if let Some(role) = self.text(&["boot_role"], imported)? {
            // A plain list may name a host once for each role.
            let own = self
                .own
                .iter()
                .filter_map(|vars| vars.get("boot_role")?.as_str()?.parse().ok());
            let stated: Vec<Role> = own.chain([role.parse()?]).collect();
            if stated.iter().any(|role| *role != stated[0]) {
                imported.warn(BOTH_ROLES);
            }
            return Ok(stated.into_iter().min());
        }
        let has = |role| {
            self.groups
                .iter()
                .any(|group| groups.get(group) == Some(&role))
        };
        let roles: Vec<_> = [Role::ControlPlane, Role::Worker]
            .into_iter()
            .filter(|role| has(*role))
            .collect();
        if roles.len() > 1 {
            imported.warn(BOTH_ROLES);
        }
        if self.is_in(&["etcd"]) && !has(Role::ControlPlane) {
            imported.warn("the etcd group was not followed: boot runs etcd on the control planes");
        }
        Ok(roles.first().copied())
    }

    /// Ansible puts its own variables first on ssh's command line, so they win over `arguments`.
    fn target(&self, arguments: &SshArguments, imported: &mut Imported) -> Result<Target> {
        let host = self.text(HOST, imported)?;
        let mut target: Target = host.as_deref().unwrap_or(self.name).parse()?;
        let user = self
            .text(USER, imported)?
            .or(arguments.get('l'))
            .map(|user| names::user(&user));
        let port = self
            .text(PORT, imported)?
            .or(arguments.get('p'))
            .map(|text| port(&text));
        target.user = user.transpose()?.or(target.user);
        target.port = port.transpose()?.or(target.port);
        Ok(target)
    }

    fn host(&self, role: Role, imported: &mut Imported) -> Result<Host> {
        if PASSWORDS.iter().any(|key| self.get(key).is_some()) {
            imported.warn("passwords were left out: use a key, and --ask-sudo-password for sudo");
        }
        let arguments: SshArguments = self.ssh_arguments(imported)?;
        let target = self.target(&arguments, imported)?;
        let is_alias = self.name != target.host && self.name.parse::<IpAddr>().is_err();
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
                .or(arguments.get('i'))
                .map(|path| identity(&path))
                .transpose()?,
            bastion: arguments
                .get('J')
                .map(|hops| target::bastion(&hops))
                .transpose()?,
            kubelet: Table::new(),
            target,
            role,
            addresses,
        })
    }

    fn as_bastion(&self, imported: &mut Imported) -> Result<String> {
        let arguments: SshArguments = self.ssh_arguments(imported)?;
        target::bastion(&self.target(&arguments, imported)?.to_string())
    }

    fn ssh_arguments(&self, imported: &mut Imported) -> Result<SshArguments> {
        let mut arguments: SshArguments = SshArguments::default();
        for key in SSH_ARGUMENTS {
            let line: String = self.text(&[key], imported)?.unwrap_or_default();
            arguments
                .add(&line)
                .map_err(|error| error.within(format!("`{key}` is malformed")))?;
        }
        if !arguments.others.is_empty() {
            imported.warn(format!(
                "SSH options were left out: {}; put those you need in your ssh_config, which boot follows",
                first_few(arguments.others.iter().map(String::as_str))
            ));
        }
        Ok(arguments)
    }
}
