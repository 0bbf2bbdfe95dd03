//! Importing other tools' lists of hosts.

use super::{folder, parse, shown, temporary};
use crate::config::edit::{Starter, starter_text};
use crate::config::inventory::{Imported, import};
use crate::error::Result;

const INI: &str = r#"
; An older Kubespray layout
[all]
node_1 ansible_host=203.0.113.1 ip=10.0.0.1  # etcd_member_name=etcd1
w[09:10] ansible_port=2222 node_labels="{'disk': 'ssd', 'n': 1}"
db ansible_ssh_pass=hunter2
etcd1

[bastion]
jump ansible_host=203.0.113.9 ansible_user=gate

[kube-master]
node_1
[etcd]
etcd1
[rack]
w[09:10]
[kube-node:children] # nested
rack

[rack:vars]
ansible_user = "rack"
node_taints=['gpu=true:NoSchedule']
[kube-node:vars]
ansible_user=parent
ansible_port=1
[all:vars]
ansible_user=ops # everyone else
ansible_ssh_private_key_file=/keys/id
"#;

const YAML: &str = r#"
---
all:
  vars: { ansible_user: ops, ansible_ssh_private_key_file: /keys/id }
  hosts:
    node_1: { ansible_host: 203.0.113.1, ip: 10.0.0.1 }
    w[09:10]:
      ansible_port: 2222
      node_labels: { disk: ssd, n: 1 }
    db:
      ansible_ssh_pass: !vault |
        hunter2
    etcd1:
  children:
    bastion:
      hosts:
        jump: { ansible_host: 203.0.113.9, ansible_user: gate }
    kube_control_plane:
      hosts: { node_1: }
    etcd:
      hosts: { etcd1: }
    calico_rr:
      hosts: {}
    kube_node:
      vars: { ansible_user: parent, ansible_port: 1 }
      children:
        rack:
rack:
  hosts:
    w[09:10]:
  vars:
    ansible_user: rack
    node_taints: ["gpu=true:NoSchedule"]
"#;

const EXPECTED: &str = r#"
[[hosts]]
target = "ops@203.0.113.1"
name = "node-1"
role = "control-plane"
address = "10.0.0.1"
identity = "/keys/id"
bastion = "gate@203.0.113.9"

[[hosts]]
target = "rack@w[09:10]:2222"
labels = { disk = "ssd", n = "1" }
taints = "gpu=true:NoSchedule"
identity = "/keys/id"
bastion = "gate@203.0.113.9"
"#;

fn read(text: &str) -> Result<Imported> {
    let (dir, _) = temporary();
    let path = dir.path().join("hosts");
    std::fs::write(&path, text).unwrap();
    import(&path)
}

/// Returns the warnings.
#[track_caller]
fn imports_as(inventory: &str, cluster: &str) -> String {
    let Imported { hosts, warnings } =
        read(inventory).unwrap_or_else(|error| panic!("{}", shown(&error)));
    assert_eq!(hosts, parse(cluster).hosts);
    let written = starter_text(
        &folder(),
        &Starter {
            hosts,
            ..Starter::default()
        },
    );
    assert_eq!(parse(&written).hosts, parse(cluster).hosts);
    warnings.join("\n")
}

#[test]
fn an_ipv6_address_makes_the_cluster_dual_stack() {
    imports_as(
        "[kube_control_plane]\na ip=10.0.0.1 ip6=fd00::1",
        "network.pods = ['10.244.0.0/16', 'fd00:10:244::/56']\n\
         [[hosts]]\ntarget = 'a'\nrole = 'control-plane'\naddress = ['10.0.0.1', 'fd00::1']",
    );
}

#[test]
fn kubespray_inventories_mean_the_same_in_every_form() {
    for text in [INI, YAML] {
        let warnings = imports_as(text, EXPECTED);
        assert!(
            warnings.contains("workers: db, etcd1") && warnings.contains("web-1"),
            "{warnings}"
        );
        let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(imports_as(&saved, EXPECTED), warnings);
        let odd = text.replace('\n', "\r").replace("ansible_", "Ansible_");
        assert_eq!(imports_as(&odd, EXPECTED), warnings);
    }
}

#[test]
fn a_plain_list_takes_users_ports_and_roles() {
    let list = "# lab\n\n ops@b:22 \nlocalhost:[2201:2202]\n2001:db8::\n[2001:db8::2]\na Master # first\nops@b:22\n";
    let cluster = "hosts = [{ target = 'a', role = 'master' }, { target = 'ops@b:22' },
        { target = 'localhost:[2201:2202]' }, { target = '2001:db8::' }, { target = '2001:db8::2' }]";
    assert_eq!(imports_as(list, cluster), "");
    assert!(imports_as("a", "hosts = [{ target = 'a' }]").contains("no host is a control plane"));
}

#[test]
fn what_cannot_be_imported_is_named() {
    let inventory = r#"
        [k8s_masters]
        a ansible_user="{{ user }}" ansible_password=hunter2 ansible_ssh_common_args='-o ProxyJump=j1,ops@j2:22'
        [worker_nodes]
        a
        b ansible_ssh_common_args='-o ProxyCommand="ssh -J x -W %h:%p y"'
        localhost ansible_connection=local
    "#;
    let cluster =
        "hosts = [{ target = 'a', role = 'master', bastion = 'j1,ops@j2:22' }, { target = 'b' }]";
    let warnings = imports_as(inventory, cluster);
    for expected in [
        "Jinja",
        "passwords",
        "ProxyCommand",
        "localhost was left out",
        "schedule_on_control_plane",
    ] {
        assert!(warnings.contains(expected), "{warnings}");
    }
    assert!(!warnings.contains("hunter2"));
}

#[test]
fn the_list_that_ansible_prints_imports() {
    let list = r#"{
        "_meta": { "hostvars": { "a": { "ansible_host": { "__ansible_unsafe": "10.0.0.1" }, "ansible_port": 22 } } },
        "all": { "children": ["ungrouped", "masters", "web"] },
        "masters": { "hosts": ["a"] },
        "web": { "hosts": ["b"], "vars": { "ansible_user": "ops" } }
    }"#;
    let cluster =
        "hosts = [{ target = '10.0.0.1:22', name = 'a', role = 'master' }, { target = 'ops@b' }]";
    assert_eq!(imports_as(list, cluster), "");
}

#[test]
fn terraform_outputs_are_lists_or_maps_of_targets_or_objects() {
    let outputs = r#"{
        "control_planes": { "sensitive": false, "type": ["map", "string"], "value": { "cp1": "root@10.0.0.1" } },
        "workers": { "value": [{ "target": "w", "port": 2222, "name": null, "address": ["10.0.0.2"], "labels": { "a": 1 } }] },
        "ssh_user": { "value": "ops" },
        "db_password": { "sensitive": true, "value": "hunter2" }
    }"#;
    let cluster = "hosts = [{ target = 'root@10.0.0.1', name = 'cp1', role = 'master' },
        { target = 'ops@w:2222', address = '10.0.0.2', labels.a = '1' }]";
    assert_eq!(imports_as(outputs, cluster), "");
}

#[test]
fn a_bad_inventory_says_where_and_why() {
    for (text, expected) in [
        ("# nothing\n", "lists no hosts"),
        ("a\nb c\n", "hosts:2:1"),
        ("a,b\n", "not a valid target"),
        ("[a:kids]\n", "[GROUP:children]"),
        ("a ansible_ssh_pass='hunter2\n", "quote"),
        ("a ansible_port=ssh\n", "the host a: \"ssh\" is not a port"),
        ("[a:children]\nb\n[b:children]\na\n", "loop"),
        ("a[1:9999]\nb[1:9999]\n", "limit of 10000"),
        (
            "all:\n  vars: { ansible_password: hunter2 }\n  host:\n    a:\n",
            "hosts:3:",
        ),
        ("all:\n  hosts:\n    - a\n", "ends in a colon"),
        ("{ \"workers\": ", "not valid JSON"),
        (
            "{ \"ips\": { \"value\": [\"hunter2\"] } }",
            "no output named",
        ),
        (
            "{ \"workers\": { \"value\": [\"a\", \"\"] } }",
            "workers[1]",
        ),
        (
            "{ \"workers\": { \"value\": [{ \"traget\": \"a\" }] } }",
            "did you mean `target`?",
        ),
    ] {
        let error = read(text).unwrap_err();
        let said = shown(&error);
        assert!(
            error.exit_code() == 2 && said.contains(expected) && !said.contains("hunter2"),
            "{said}"
        );
    }
}

#[test]
fn ssh_arguments_are_read_as_ssh_reads_them() {
    for (vars, host) in [
        (
            "ansible_ssh_common_args=-Jjump",
            "target = 'a', bastion = 'jump'",
        ),
        (
            "ansible_ssh_common_args='-p 2222 -i /key -l ops'",
            "target = 'ops@a:2222', identity = '/key'",
        ),
        ("ansible_ssh_extra_args='-Cp2222 -p 1'", "target = 'a:2222'"),
        (
            r#"ansible_ssh_args="-oport=2 -o 'User ops' -o 'IdentityFile = \"/my key\"'""#,
            "target = 'ops@a:2', identity = '/my key'",
        ),
        (
            "ansible_port=3 ansible_ssh_common_args='-p 2'",
            "target = 'a:3'",
        ),
        (
            "ansible_ssh_common_args='-o ProxyJump=none'\nbastion",
            "target = 'a'",
        ),
    ] {
        imports_as(&format!("a {vars}"), &format!("hosts = [{{ {host} }}]"));
    }
    let inventory: &str = "a ansible_ssh_common_args='-F /cfg -o SetEnv=P=hunter2 -4'";
    let warnings: String = imports_as(inventory, "hosts = [{ target = 'a' }]");
    assert!(warnings.contains("left out: -4, -F, SetEnv;"), "{warnings}");
}

#[test]
fn a_machine_with_both_roles_is_a_control_plane() {
    for inventory in [
        "a master\na worker",
        "a worker\na master",
        "A:22 worker\na master",
        "[masters]\na\n[workers]\nalias ansible_host=a",
        r#"{ "control_planes": { "value": ["a"] }, "workers": { "value": ["a"] } }"#,
    ] {
        let warnings: String = imports_as(inventory, "hosts = [{ target = 'a', role = 'master' }]");
        assert!(
            warnings.contains("schedule_on_control_plane"),
            "{inventory}"
        );
    }
    assert!(shown(&read("a master worker").unwrap_err()).contains("one role"));
}

#[test]
fn other_tools_names_for_roles_are_known_and_the_workstation_is_no_node() {
    for inventory in [
        "[server]\na\n[agent]\nb\n[local]\nlocalhost",
        "[servers]\na\n[agents]\nb",
        "[rke2_servers]\na\n[rke2_agents]\nb\n[lb]\nc",
        "[k3s_master]\na\n[k3s_node]\nb",
        "[masters]\na\n[server]\nb\n[local]\nlocalhost\n::1\nme ansible_host=127.0.0.1",
        "[masters]\na\n[workers]\nb\n[agents]\nc",
    ] {
        imports_as(
            inventory,
            "hosts = [{ target = 'a', role = 'master' }, { target = 'b' }]",
        );
    }
    imports_as("[servers]\na", "hosts = [{ target = 'a' }]");
    imports_as(
        "localhost master",
        "hosts = [{ target = 'localhost', role = 'master' }]",
    );
}

#[test]
fn a_large_value_is_not_copied_to_every_host() {
    let large: String = "x".repeat(1 << 20);
    let targets: String = vec!["\"w\""; 9999].join(",");
    for inventory in [
        format!("w[1:9999] ansible_user={large}"),
        format!("w[1:9999]\n[all:vars]\nnode_taints=['{large}']"),
        format!(
            r#"{{ "workers": {{ "value": [{targets}] }}, "bastion": {{ "value": "{large}" }} }}"#
        ),
    ] {
        assert!(shown(&read(&inventory).unwrap_err()).contains("limit of 32 MiB"));
    }
    let text = format!("[[hosts]]\ntarget = 'w[1:9999]'\nkubelet = {{ providerID = '{large}' }}");
    let error = crate::config::Config::parse(&text, &folder()).unwrap_err();
    assert!(shown(&error).contains("limit of 32 MiB"));
    assert_eq!(
        read(&format!("w[1:9999] motd={large}"))
            .unwrap()
            .hosts
            .len(),
        9999
    );
}
