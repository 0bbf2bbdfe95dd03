//! `[security]`.

use super::{parse, temporary};
use crate::config::{Config, Source};

fn refusal(text: &str) -> String {
    let error = Config::parse(text, &temporary().1).unwrap_err();
    format!("{error} {:?}", error.excerpt)
}

#[test]
fn a_folder_without_the_table_gets_nothing() {
    assert_eq!(
        parse("[security]\nhardening = 'none'\naudit = false\nencrypt_secrets = false"),
        parse("")
    );
}

#[test]
fn hardening_implies_audit_and_encryption_unless_the_user_says_otherwise() {
    let flags = |more: &str| {
        let config = parse(&format!("[security]\nhardening = ' CIS'\n{more}"));
        ["encryption-provider-config", "audit-log-path", "profiling"]
            .map(|flag| config.api_server_flag(flag))
    };
    assert!(flags("").iter().all(Option::is_some));
    assert_eq!(
        flags("audit = false\nencrypt_secrets = false"),
        [None, None, Some("false".into())]
    );
    let own = "[kubeadm.cluster.apiServer.extraArgs]\nencryption-provider-config = '/k'\naudit-policy-file = '/p'\nprofiling = true";
    assert_eq!(flags(own), [Some("/k".into()), None, Some("true".into())]);
    assert!(matches!(
        parse("security.audit = 'p.yaml'").files[0].source,
        Source::File(_)
    ));
}

#[test]
fn mistakes_are_named_and_a_private_key_is_not_quoted() {
    let oidc = "[security.oidc]\nclient_id = 'k'\nissuer = ";
    for (text, said) in [
        (
            "security.audit = true\nkubeadm.cluster.apiServer.extraArgs.audit-policy-file = '/k'",
            "cannot both be set",
        ),
        (
            "kubeconfig = 'k'\nsecurity.audit = true",
            "hosted control plane",
        ),
        ("security.pod_security = 'basline'", "baseline"),
        (&format!("{oidc}'http://id'"), "https://"),
        (&format!("{oidc}'https://id'\nprefix = 'system:'"), "prefix"),
        ("security.recipients = 'AGE-SECRET-KEY-1'", "public key"),
    ] {
        assert!(
            refusal(text).contains(said) && !refusal(text).contains("SECRET-KEY"),
            "{}",
            refusal(text)
        );
    }
}
