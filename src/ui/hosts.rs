//! Lists of hosts.

use super::text::one_line;

/// Up to this many, each host is spelled out, so that searching for its name finds it.
const SPELLED_OUT: usize = 8;

/// Every host in order; a long list uses the ranges of `cluster.toml`, as in `w[01:40]`.
pub fn list(hosts: &[String]) -> String {
    let mut hosts: Vec<_> = hosts.iter().map(|host| one_line(host)).collect();
    hosts.sort_by_cached_key(|host| order(host));
    hosts.dedup();
    if hosts.len() <= SPELLED_OUT {
        return hosts.join(", ");
    }
    let mut parts = Vec::new();
    let mut rest = &hosts[..];
    while let [first, ..] = rest {
        let mut steps = rest.windows(2).map(|pair| counts_up(&pair[0], &pair[1]));
        let at = steps.next().flatten();
        let length = 2 + steps.take_while(|step| at.is_some() && *step == at).count();
        if let Some(at) = at.filter(|_| length > 2) {
            let mut name = pieces(first);
            let range = format!("[{}:{}]", name[at], pieces(&rest[length - 1])[at]);
            name[at] = &range;
            parts.push(name.concat());
            rest = &rest[length..];
        } else {
            parts.push(first.clone());
            rest = &rest[1..];
        }
    }
    parts.join(", ")
}

/// A sort key that puts `w2` before `w10`.
pub fn order(host: &str) -> Vec<(usize, String)> {
    let key = |piece: &str| {
        let digits = piece.bytes().filter(u8::is_ascii_digit).count();
        (digits, piece.to_owned())
    };
    pieces(host).into_iter().map(key).collect()
}

/// The name, cut wherever digits start or end.
fn pieces(host: &str) -> Vec<&str> {
    let runs = host
        .as_bytes()
        .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.filter_map(|run| str::from_utf8(run).ok()).collect()
}

/// The piece in which `next` is one more than `host`, if they differ in nothing else.
fn counts_up(host: &str, next: &str) -> Option<usize> {
    let (mut host, next) = (pieces(host), pieces(next));
    let at = host.iter().zip(&next).position(|(a, b)| a != b)?;
    let number = host[at].parse::<u64>().ok()?.checked_add(1)?;
    let following = format!("{number:0width$}", width = host[at].len());
    host[at] = &following;
    (host == next).then_some(at)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(names: &str) -> String {
        list(&names.split(' ').map(String::from).collect::<Vec<_>>())
    }

    #[test]
    fn long_lists_become_ranges_and_lose_no_host() {
        assert_eq!(listed("w10 w2 w3 w1 cp1"), "cp1, w1, w2, w3, w10");
        assert_eq!(
            listed("w11 w10 w9 w8 w6 w2 w1 cp1 db"),
            "cp1, db, w1, w2, w6, w[8:11]"
        );
        assert_eq!(
            listed("w08.dc1 w09.dc1 w10.dc1 w11.dc2 10.0.0.9 10.0.0.10 10.0.0.11 10.0.1.11 é1"),
            "w[08:10].dc1, w11.dc2, é1, 10.0.0.[9:11], 10.0.1.11"
        );
    }
}
