//! Finds a listed host by its Node's name, which only the host itself may know.

use std::time::Duration;

use futures::{StreamExt, stream};

use super::Env;
use crate::config::{Config, Lock};
use crate::engine::{Access, Machine, Node};
use crate::error::Result;

const LOOKS_AT_ONCE: usize = 128;

/// What a listed host says of itself.
pub(super) struct Answer {
    pub index: usize,
    pub node: Node,
    pub member: bool,
}

/// `limit`, with the hosts' labels in place of each word that fits only Nodes' names or addresses.
pub(super) async fn limit(env: &Env, config: &Config, limit: &[String]) -> Result<Vec<String>> {
    let unknown = words(limit).map(bare).filter(|word| !fits(config, word));
    let unknown: Vec<&str> = unknown.collect();
    if unknown.is_empty() {
        return Ok(limit.to_vec());
    }
    translate(config, &ask(env, config, &unknown).await?, limit)
}

/// Asks the hosts, and stops once members have answered to all of `names`. It changes nothing.
pub(super) async fn ask(env: &Env, config: &Config, names: &[&str]) -> Result<Vec<Answer>> {
    // Without a cluster there is no Node, and a mistyped name is no reason to log in anywhere.
    let Some(pin) = Lock::load(&env.folder)?.cluster else {
        return Ok(Vec::new());
    };
    let access = env.access(config, true);
    let mut looks = stream::iter(0..config.hosts.len())
        .map(|index| look(config, &access, &pin.id, index))
        .buffer_unordered(LOOKS_AT_ONCE);
    let gather = async {
        let (mut answers, mut missing) = (Vec::new(), names.to_vec());
        while !missing.is_empty()
            && let Some(answer) = looks.next().await
        {
            let Some(answer) = answer else { continue };
            missing.retain(|name| !(answer.member && answer.node.name.eq_ignore_ascii_case(name)));
            answers.push(answer);
        }
        Ok(answers)
    };
    env.unless_interrupted(gather).await
}

async fn look(config: &Config, access: &Access, cluster: &str, index: usize) -> Option<Answer> {
    let machine = Machine::new(&config.hosts[index], access);
    let remote = machine.connect(Duration::ZERO).await.ok()?;
    let facts = remote.facts().await;
    let reached_at = remote.connection.peer().hostname.parse().ok();
    machine.close().await;
    let facts = facts.ok()?;
    let ours = (facts.record.as_ref()).is_some_and(|record| record.cluster_id == cluster);
    Some(Answer {
        index,
        node: Node::choose(config, &machine.host, &facts, reached_at).ok()?,
        member: ours && facts.is_member(),
    })
}

/// The host that is the node `name`. Blank hosts often share a hostname, so a member wins over
/// them, and none wins over another.
pub(super) fn owner<'a>(answers: &'a [Answer], name: &str) -> Option<&'a Answer> {
    let named = Vec::from_iter(answers.iter().filter(|own| own.node.name == name));
    let member = named.iter().find(|own| own.member);
    member
        .or(named.first().filter(|_| named.len() == 1))
        .copied()
}

fn translate(config: &Config, answers: &[Answer], limit: &[String]) -> Result<Vec<String>> {
    let mut as_nodes = config.clone();
    let owners = (answers.iter()).filter_map(|own| owner(answers, &own.node.name));
    for Answer { index, node, .. } in owners {
        as_nodes.hosts[*index].name = Some(node.name.clone());
        as_nodes.hosts[*index].target.host = node.address.to_string();
    }
    let mut labels = Vec::new();
    for word in words(limit) {
        // What fits nothing is left for the caller to refuse, with its usual advice.
        if fits(config, bare(word)) || !fits(&as_nodes, bare(word)) {
            labels.push(word.to_owned());
            continue;
        }
        let not = if word.starts_with('!') { "!" } else { "" };
        for index in as_nodes.select(&[bare(word).to_owned()])? {
            labels.push(format!("{not}{}", config.hosts[index].label()));
        }
    }
    Ok(labels)
}

fn words(limit: &[String]) -> impl Iterator<Item = &str> {
    let words = limit.iter().flat_map(|list| list.split(','));
    words.map(str::trim).filter(|word| !word.is_empty())
}

fn bare(word: &str) -> &str {
    word.trim_start_matches('!').trim()
}

fn fits(config: &Config, word: &str) -> bool {
    config.select(&[word.to_owned()]).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Folder;

    /// The labels that `limit` selects among w1 to w4, whose Nodes have these names.
    fn selected(nodes: &[(&str, bool)], limit: &str) -> Result<String> {
        let folder = Folder::new("/nowhere".as_ref())?;
        let config = Config::parse("[[hosts]]\ntarget = 'w[1:4]'", &folder)?;
        let answer = |(index, (name, member)): (usize, &(&str, bool))| Answer {
            index,
            node: Node {
                name: (*name).to_owned(),
                address: format!("192.0.2.{}", index + 1).parse().unwrap(),
                second_address: None,
            },
            member: *member,
        };
        let answers: Vec<Answer> = nodes.iter().enumerate().map(answer).collect();
        let chosen = config.select(&translate(&config, &answers, &[limit.to_owned()])?)?;
        Ok(Vec::from_iter(chosen.iter().map(|at| config.hosts[*at].label())).join(" "))
    }

    #[test]
    fn a_nodes_name_or_address_selects_its_host() {
        let nodes = [("worker-3", true), ("worker-4", true), ("w4", true)];
        for (limit, expected) in [
            ("Worker-3", "w1"),
            ("worker-*,w4", "w1 w2 w4"),
            ("workers,!worker-4", "w1 w3 w4"),
            ("192.0.2.2", "w2"),
        ] {
            assert_eq!(selected(&nodes, limit).unwrap(), expected);
        }
        let error = selected(&nodes, "worker-9").unwrap_err();
        assert!(error.message.contains("no host"), "{error}");
    }

    #[test]
    fn a_shared_hostname_selects_only_a_member() {
        let blank = ("debian", false);
        assert!(selected(&[blank, blank], "debian").is_err());
        assert_eq!(
            selected(&[blank, ("debian", true)], "debian").unwrap(),
            "w2"
        );
    }
}
