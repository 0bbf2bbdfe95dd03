//! A control plane's own etcd member. All of this works with the Kubernetes API down.

mod archive;
mod backup;
mod disk;
mod removal;
mod retention;

use std::collections::BTreeSet;
use std::io::Write;
use std::net::IpAddr;
use std::time::Duration;

pub use archive::{About, Archive};
use aws_lc_rs::digest::{Context, SHA256, SHA256_OUTPUT_LEN};
pub use backup::{backups_folder, safety_snapshot, save, scratch, timestamp};
pub(crate) use backup::{encryption_path, last_snapshot};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
pub(crate) use disk::holds_data;
use futures::future::try_join_all;
pub use removal::{check_removal, remove, remove_stale};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Remote, Script};
use crate::error::{Cause, Error, Kind, Result};
use crate::shell::quote;

pub const DATA: &str = "/var/lib/etcd";
pub const FUNCTIONS: &str = concat!(include_str!("../sh/curl.sh"), include_str!("gateway.sh"));
/// For each piece of a snapshot, so that its size does not matter.
const STALL_LIMIT: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    pub id: u64,
    /// Empty until the member has first started.
    pub name: String,
    pub peer_urls: Vec<String>,
    pub client_urls: Vec<String>,
    pub learner: bool,
}

impl Member {
    /// Whether it stands for the node with this name or address.
    pub fn is(&self, name: &str, address: Option<IpAddr>) -> bool {
        self.name == name || address.is_some_and(|address| self.is_at(address))
    }

    pub fn is_at(&self, address: IpAddr) -> bool {
        self.peer_urls.iter().any(|url| {
            let authority = url.rsplit('/').next().unwrap_or_default();
            let host = authority.rsplit_once(':').unwrap_or_default().0;
            host.trim_matches(['[', ']']).parse() == Ok(address)
        })
    }

    /// Its name or, if it never started, its address.
    pub fn label(&self) -> String {
        match self.name.as_str() {
            "" => self.peer_urls.join(","),
            name => name.to_owned(),
        }
    }
}

/// The members that this host's own knows of. It answers even without quorum.
pub async fn members(remote: &Remote) -> Result<Vec<Member>> {
    let answer = call(remote, "/v3/cluster/member/list", &json!({})).await;
    let members = answer.and_then(|answer| parse_members(&answer));
    members.map_err(|error| error.within("cannot list etcd's members"))
}

/// Whether this host's member runs, has no alarm and is part of a quorum. Only a lost link is an
/// error.
pub async fn healthy(remote: &Remote) -> Result<bool> {
    healthy_at(remote, "").await
}

/// Each member, and whether it is healthy as seen from this host.
pub async fn roll_call(remote: &Remote) -> Result<Vec<(Member, bool)>> {
    let ask = async |member: Member| {
        let healthy = match member.client_urls.first() {
            Some(url) => healthy_at(remote, url).await?,
            None => false,
        };
        Ok((member, healthy))
    };
    try_join_all(members(remote).await?.into_iter().map(ask)).await
}

async fn healthy_at(remote: &Remote, url: &str) -> Result<bool> {
    let body = format!(
        "{FUNCTIONS}\netcd_url={}\nboot_etcd /health -m 8",
        quote(url)
    );
    match remote.read(&Script::new("curl etcd/health", body)).await {
        Ok(text) => Ok(parse(&text).is_ok_and(|answer| answer["health"] == "true")),
        Err(error) if error.kind == Kind::Link => Err(error),
        Err(_) => Ok(false),
    }
}

/// How many changes this host's member has seen.
pub async fn revision(remote: &Remote) -> Result<u64> {
    let answer = call(remote, "/v3/maintenance/status", &json!({})).await?;
    let revision = answer["header"]["revision"].as_str().unwrap_or_default();
    revision
        .parse()
        .or_failed("etcd does not tell its revision")
}

/// What only etcd itself can tell of its state.
#[derive(Clone, Default, Serialize)]
pub(crate) struct Usage {
    /// Such as `NOSPACE`, on any member.
    pub alarms: BTreeSet<String>,
    pub bytes: u64,
    pub quota_bytes: u64,
}

pub(crate) async fn usage(remote: &Remote) -> Result<Usage> {
    const DEFAULT_QUOTA: u64 = 2 << 30;
    let flag = "sed -n 's/.*--quota-backend-bytes=\\([0-9]*\\).*/\\1/p' /etc/kubernetes/manifests/etcd.yaml || true";
    let status = call(remote, "/v3/maintenance/status", &json!({})).await?;
    let stated = remote.read(&Script::line(flag)).await?.trim().parse().ok();
    let number = |key: &str| status[key].as_str()?.parse::<u64>().ok();
    // The call that lists alarms needs a quorum, and this one does not.
    let errors = status["errors"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    Ok(Usage {
        alarms: errors
            .filter_map(|error| Some(error.split_once("alarm:")?.1.trim().to_owned()))
            .collect(),
        bytes: number("dbSize").unwrap_or(0),
        quota_bytes: number("dbSizeQuota")
            .or(stated)
            .filter(|bytes| *bytes > 0)
            .unwrap_or(DEFAULT_QUOTA),
    })
}

/// The names below `prefix` whose values pass `test`. The values go no further than this function.
pub(crate) async fn find(
    remote: &Remote,
    prefix: &str,
    test: impl Fn(&[u8]) -> bool,
) -> Result<Vec<String>> {
    let decode = |field: &Value| {
        STANDARD
            .decode(field.as_str().unwrap_or_default())
            .unwrap_or_default()
    };
    let end = STANDARD.encode([prefix.as_bytes(), &[u8::MAX]].concat());
    let (mut found, mut from) = (Vec::new(), prefix.as_bytes().to_vec());
    loop {
        let request = json!({ "key": STANDARD.encode(&from), "range_end": end, "limit": 100 });
        let page = call(remote, "/v3/kv/range", &request).await?;
        for entry in page["kvs"].as_array().into_iter().flatten() {
            from = decode(&entry["key"]);
            if test(&decode(&entry["value"])) {
                let name = from.strip_prefix(prefix.as_bytes()).unwrap_or_default();
                found.push(String::from_utf8_lossy(name).into_owned());
            }
        }
        if page["more"] != true {
            return Ok(found);
        }
        from.push(0);
    }
}

/// Streams a snapshot, as `etcdctl snapshot save` would write it, and checks etcd's digest of it.
pub async fn snapshot(remote: &Remote, into: &mut (impl Write + Send)) -> Result<()> {
    const UNREADABLE: &str = "etcd's answer is not a snapshot";
    let script = format!("{FUNCTIONS}\nboot_etcd /v3/maintenance/snapshot -d '{{}}'");
    let mut process = remote.connection.spawn(&script).await?;
    let (mut digest, mut last, mut size) = (Context::new(&SHA256), Vec::new(), 0);
    loop {
        let line = tokio::time::timeout(STALL_LIMIT, process.next_line()).await;
        let Some(line) = line.or_failed("etcd sent nothing for a minute")?? else {
            break;
        };
        let piece = parse(&line)?;
        let blob = piece["result"]["blob"].as_str().unwrap_or_default();
        // The last piece is the digest of all the others.
        digest.update(&last);
        last = STANDARD.decode(blob).or_failed(UNREADABLE)?;
        into.write_all(&last)
            .or_failed("cannot write the snapshot")?;
        size += last.len() as u64;
        remote.report.progress("snapshot", size, None);
    }
    let ended = process.wait(STALL_LIMIT).await?;
    if ended.status != 0 {
        return Err(Error::failed("etcd does not answer").because(ended.stderr.trim()));
    }
    if size <= SHA256_OUTPUT_LEN as u64 || digest.finish().as_ref() != last {
        return Err(Error::failed(
            "the snapshot does not match etcd's digest of it",
        ));
    }
    Ok(())
}

async fn call(remote: &Remote, path: &str, request: &Value) -> Result<Value> {
    let request = quote(request.to_string());
    let body = format!("{FUNCTIONS}\nboot_etcd {path} -m 15 -d {request}");
    let script = Script::new(format!("curl etcd{path}"), body);
    parse(&remote.read(&script).await?)
}

/// Never quotes `text`, which may be part of a snapshot.
fn parse(text: &str) -> Result<Value> {
    let answer: Value = serde_json::from_str(text).or_failed("etcd's answer is not JSON")?;
    let refusal = answer["message"].as_str();
    match refusal.or(answer["error"]["message"].as_str()) {
        Some(message) => Err(Error::failed(message)),
        None => Ok(answer),
    }
}

fn parse_members(answer: &Value) -> Result<Vec<Member>> {
    let member = |entry: &Value| {
        let urls = |key: &str| serde_json::from_value(entry[key].clone()).ok();
        Some(Member {
            id: entry["ID"].as_str()?.parse().ok()?,
            name: entry["name"].as_str().unwrap_or_default().to_owned(),
            peer_urls: urls("peerURLs")?,
            client_urls: urls("clientURLs").unwrap_or_default(),
            learner: entry["isLearner"] == true,
        })
    };
    let entries = answer["members"].as_array();
    let members = entries.and_then(|entries| entries.iter().map(member).collect());
    members.ok_or_else(|| Error::failed("etcd's answer has an unexpected form"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_that_never_started_is_known_by_its_address() {
        let answer = json!({ "members": [
            { "ID": "18446744073709551615", "name": "cp1", "peerURLs": ["https://10.0.0.1:2380"] },
            { "ID": "7", "peerURLs": ["https://[fd00::2]:2380"], "isLearner": true },
        ]});
        let [first, second] = &parse_members(&answer).unwrap()[..] else {
            panic!("two members were listed");
        };
        assert_eq!((first.id, first.learner), (u64::MAX, false));
        assert!(!first.is_at("10.0.0.10".parse().unwrap()));
        assert!(second.learner && second.is_at("fd00::2".parse().unwrap()));
        assert_eq!(second.label(), "https://[fd00::2]:2380");
    }

    #[test]
    fn a_refusal_is_an_error() {
        let error = parse(r#"{"code":14,"message":"etcdserver: unhealthy cluster"}"#);
        assert_eq!(error.unwrap_err().message, "etcdserver: unhealthy cluster");
    }
}
