//! Seeded property tests: targets, ranges and the editor.

use proptest::prelude::*;
use proptest::test_runner::{Config as Runner, RngSeed};

use super::{folder, parse};
use crate::config::{Host, Role, Taint, Target, edit, range};

fn target() -> impl Strategy<Value = Target> {
    let host = prop_oneof![
        "h[a-zA-Z0-9_-]{0,8}(\\.[a-z]{1,4}){0,2}",
        any::<[u8; 4]>().prop_map(|bytes| std::net::Ipv4Addr::from(bytes).to_string()),
        any::<[u16; 8]>().prop_map(|words| std::net::Ipv6Addr::from(words).to_string()),
    ];
    let user = proptest::option::of("[a-z][a-z0-9._@\\\\-]{0,8}");
    (user, host, proptest::option::of(1..=u16::MAX)).prop_map(|(user, host, port)| Target {
        user,
        host,
        port,
    })
}

fn pattern() -> impl Strategy<Value = String> {
    let numbers =
        (0..120u32, 0..7u32, 1..4u32, 0..4usize).prop_map(|(first, more, step, width)| {
            format!("[{first:0width$}:{}:{step}]", first + more)
        });
    let range = prop_oneof![numbers, "\\[[a-c]:[c-e]\\]"];
    proptest::collection::vec(range, 0..3).prop_map(|ranges| format!("w{}.lan", ranges.join("-")))
}

fn host() -> impl Strategy<Value = Host> {
    let labels = proptest::collection::btree_map("([a-z]\\.io/)?[a-z]{1,3}", "[a-z0-9]{0,3}", 0..3);
    let name = proptest::option::of("n[a-z0-9]{0,5}");
    let identity = proptest::option::of("/k[a-z \"'#\\\\é]{0,6}");
    (target(), name, any::<bool>(), labels, identity).prop_map(
        |(target, name, master, labels, identity)| Host {
            role: if master {
                Role::ControlPlane
            } else {
                Role::Worker
            },
            taints: labels
                .keys()
                .map(|key| format!("{key}:NoExecute").parse::<Taint>().unwrap())
                .collect(),
            identity: identity.map(Into::into),
            target,
            name,
            labels,
            ..Host::default()
        },
    )
}

/// One range of hosts, in each of the ways to lay a file out.
fn file() -> impl Strategy<Value = String> {
    let layouts = vec![
        "# keep\n\n[[hosts]]\ntarget = 'PATTERN'",
        "[[hosts]]\ntarget = 'PATTERN'\n[hosts.labels]\na = 'b'\n\n# keep\n[ssh]\nuser = 'ops'\n",
        "[[hosts]]\ntarget = 'PATTERN'\n[ssh] # keep\n[hosts.kubelet.a]\nb = 1\n[[hosts]]\ntarget = 'z'\n",
        "[kubeadm.init]\n[[hosts]]\ntarget = 'PATTERN'\nlabels.a = 'b'\n[kubeadm.join]\n# keep\n",
        "hosts = [{ target = 'PATTERN', labels.a = 'b' }] # keep\n",
        "hosts = [\n  { target = 'z' }, # keep\n  { target = 'PATTERN' } # last\n]\n",
    ];
    (proptest::sample::select(layouts), pattern(), any::<bool>()).prop_map(
        |(layout, pattern, crlf)| {
            layout
                .replace("PATTERN", &pattern)
                .replace('\n', if crlf { "\r\n" } else { "\n" })
        },
    )
}

proptest! {
    #![proptest_config(Runner {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Runner::default()
    })]

    #[test]
    fn a_target_reads_back_as_written(target in target()) {
        prop_assert_eq!(range::expand(&target.to_string()).unwrap(), [target.to_string()]);
        prop_assert_eq!(target.to_string().parse::<Target>().unwrap(), target);
    }

    #[test]
    fn no_accepted_target_can_pass_for_an_option(text in "[-a1@:. \\[\\]é\n]{0,8}") {
        if let Ok(target) = text.parse::<Target>() {
            for part in target.user.iter().chain([&target.host]) {
                prop_assert!(!part.starts_with('-') && part.chars().all(|c| c.is_ascii_graphic()));
            }
        }
    }

    #[test]
    fn isolating_a_name_keeps_every_name_in_order(pattern in pattern(), index: prop::sample::Index) {
        let names = range::expand(&pattern).unwrap();
        let index = index.index(names.len());
        let (parts, own) = range::isolate(&pattern, index).unwrap();
        prop_assert_eq!(&parts[own], &names[index]);
        let again: Vec<_> = parts.iter().flat_map(|part| range::expand(part).unwrap()).collect();
        prop_assert_eq!(again, names);
    }

    #[test]
    fn adding_a_host_adds_only_it_and_removing_it_undoes_that(text in file(), host in host()) {
        let added = edit::with_host(&text, &folder(), &host).unwrap();
        let mut expected = parse(&text);
        expected.hosts.push(host.clone());
        prop_assert_eq!(parse(&added), expected);
        prop_assert_eq!(&edit::with_host(&added, &folder(), &host).unwrap(), &added);
        let removed = edit::without_host(&added, &folder(), &host.label()).unwrap();
        prop_assert_eq!(parse(&removed), parse(&text));
        prop_assert!(removed.contains("# keep"));
        prop_assert_eq!(removed.contains('\r'), text.contains('\r'));
    }

    #[test]
    fn removing_a_host_removes_only_it(text in file(), index: prop::sample::Index) {
        let mut expected = parse(&text);
        let gone = expected.hosts.remove(index.index(expected.hosts.len()));
        let removed = edit::without_host(&text, &folder(), &gone.label()).unwrap();
        prop_assert_eq!(parse(&removed), expected);
    }
}
