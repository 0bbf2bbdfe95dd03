//! firewalld and ufw. boot only adds rules, and never turns a firewall on or reloads it, so SSH
//! stays as reachable as it was.

mod rules;

use std::time::Duration;

use self::rules::Rules;
use crate::config::Firewall;
use crate::engine::{Action, Context, Definition, Resource};
use crate::error::Result;
use crate::host::Script;
use crate::shell::{join, quote};

pub(super) const STEPS: &[Definition] = &[Definition::new(
    "firewall.configure",
    "Opens the role's ports in firewalld or ufw, and lets pod traffic through",
    configure,
)];

const FIREWALLD: &str = include_str!("firewalld.sh");
const UFW: &str = include_str!("ufw.sh");

fn configure(context: &Context) -> Result<Vec<Resource>> {
    let (facts, mut actions) = (context.facts, Vec::new());
    let unit = facts.unit("firewalld");
    // One that is only enabled would cut the node off at its next boot.
    if unit.active || unit.enabled {
        actions.extend(match context.config.firewall {
            Firewall::Open => Some(open_firewalld(context)),
            Firewall::Disable => Some(disable("firewalld", FIREWALLD)),
            Firewall::Leave => None,
        });
    }
    if facts.ufw_enabled && facts.has("ufw") {
        actions.extend(match context.config.firewall {
            Firewall::Open => Some(open_ufw(context)),
            Firewall::Disable => Some(disable("ufw", UFW)),
            Firewall::Leave => None,
        });
    }
    let opens = context.config.firewall == Firewall::Open && !actions.is_empty();
    let warning = opens.then(|| Rules::of(context).warning()).flatten();
    let actions = actions.into_iter().map(Resource::from);
    Ok(actions.chain(warning.map(Resource::from)).collect())
}

fn open_firewalld(context: &Context) -> Action {
    let (rules, addresses) = (Rules::of(context), context.node.addresses());
    let interfaces = (addresses.iter())
        .filter_map(|address| Some(context.facts.address(*address)?.interface.clone()));
    let settings = [
        ("interfaces", interfaces.collect::<Vec<_>>().join(" ")),
        ("addresses", words(&addresses)),
        ("pods", words(&rules.pods)),
        ("rules", rules.for_firewalld().join("\n")),
    ];
    let settings = settings.map(|(name, value)| format!("{name}={}\n", quote(value)));
    open("firewalld", &(settings.concat() + FIREWALLD), "", &rules)
}

fn open_ufw(context: &Context) -> Action {
    let rules = Rules::of(context);
    let vrrp = match rules.vrrp {
        Some(vip) if vip.is_ipv6() => "6",
        Some(_) => "4",
        None => "",
    };
    let library = format!("vrrp={vrrp}\n{UFW}");
    open("ufw", &library, &join(rules.for_ufw()), &rules)
}

fn open(name: &str, library: &str, arguments: &str, rules: &Rules) -> Action {
    let script = Script::new(
        format!("add rules to {name}"),
        format!("{library}\n{name}_open {arguments}"),
    );
    Action::new(
        format!("allow {rules} in {name}"),
        script.within(Duration::from_secs(300)),
    )
    .unless(format!("{library}\n{name}_is_open {arguments}"))
    .hint("mend the firewall, or open the ports yourself and set firewall = \"leave\"")
}

fn disable(name: &str, library: &str) -> Action {
    let summary = format!("stop and disable {name}");
    let script = Script::new(&summary, format!("{library}\n{name}_disable"));
    Action::new(summary, script)
}

fn words(items: &[impl ToString]) -> String {
    let words: Vec<String> = items.iter().map(ToString::to_string).collect();
    words.join(" ")
}
