use std::fs;
use std::time::Duration;

use time::OffsetDateTime;

use super::{P256, openssl, user_ca};
use crate::error::Result;
use crate::local;
use crate::pki::{Authority, Certificate, pem};

const CA: &str =
    "basicConstraints=critical,CA:TRUE\nkeyUsage=keyCertSign\nsubjectKeyIdentifier=hash";
const YEAR: Duration = Duration::from_secs(365 * 86_400);

fn load(dir: &tempfile::TempDir) -> Result<Authority> {
    let read = |name| fs::read(dir.path().join(name)).unwrap();
    Authority::load(&read("ca.crt"), &read("ca.key"))
}

#[test]
fn openssl_accepts_what_each_kind_of_user_ca_issues() {
    for keygen in [
        "genrsa -traditional 2048",
        "genrsa 2048",
        P256,
        "ecparam -genkey -name secp384r1",
        "ecparam -genkey -name secp521r1",
        "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256",
    ] {
        let dir = user_ca(keygen, CA);
        let ca = load(&dir).unwrap();
        let names = ["w1", "10.0.0.1", "fd00::1"].map(String::from);
        let pair = ca.issue_server("w1", &names, YEAR).unwrap();
        fs::write(dir.path().join("leaf"), &pair.cert).unwrap();
        let verify =
            "verify -x509_strict -purpose sslserver -verify_ip 10.0.0.1 -CAfile ca.crt leaf";
        openssl(dir.path(), verify);

        let leaf =
            Certificate::parse(format!("{}note\n{}", pair.key, pair.cert).as_bytes()).unwrap();
        assert!(leaf.issued_by(ca.certificate()) && !leaf.is_ca, "{keygen}");
        assert!(!leaf.issued_by(&leaf));
        assert_eq!(leaf.names, names);
        assert_eq!(leaf.not_after, ca.certificate().not_after);
        assert!(leaf.not_before <= OffsetDateTime::now_utc() - Duration::from_secs(300));

        let public = openssl(dir.path(), "x509 -in ca.crt -noout -pubkey");
        let public = pem::blocks(public.as_bytes()).unwrap()[0].der().unwrap();
        assert_eq!(ca.certificate().key_sha256, local::sha256(public));
    }
}

#[test]
fn a_client_keeps_all_its_groups() {
    let dir = tempfile::tempdir().unwrap();
    let pair = Authority::generate("kubernetes").unwrap();
    let ca = Authority::load(pair.cert.as_bytes(), pair.key.as_bytes()).unwrap();
    let client = ca
        .issue_client("jo", &["a", "b", "system:c"], YEAR)
        .unwrap();
    fs::write(dir.path().join("ca"), &pair.cert).unwrap();
    fs::write(dir.path().join("leaf"), &client.cert).unwrap();
    openssl(
        dir.path(),
        "verify -x509_strict -purpose sslclient -CAfile ca leaf",
    );

    let leaf = Certificate::parse(client.cert.as_bytes()).unwrap();
    assert_eq!(leaf.subject, "O=a, O=b, O=system:c, CN=jo");
    assert_eq!(leaf.days_left(leaf.not_before), 365);
    assert_eq!(leaf.days_left(leaf.not_after + Duration::from_secs(1)), -1);
    assert_eq!(
        ca.certificate().days_left(ca.certificate().not_before),
        3650
    );
    assert!(!format!("{pair:?} {ca:?}").contains("PRIVATE"));
}

#[test]
fn an_unusable_ca_is_refused_with_its_cause() {
    let refusal = |dir: &tempfile::TempDir| load(dir).unwrap_err().to_string();
    assert!(refusal(&user_ca(P256, "basicConstraints=CA:FALSE")).contains("is not a CA"));
    let no_signing = "basicConstraints=CA:TRUE\nkeyUsage=digitalSignature";
    assert!(refusal(&user_ca(P256, no_signing)).contains("lacks certSign"));

    let dir = user_ca(P256, CA);
    let run = |arguments| openssl(dir.path(), arguments);
    for (key, cause) in [
        (
            run("pkey -in ca.key -aes128 -passout pass:test"),
            "is encrypted",
        ),
        (
            run("ec -in ca.key -aes128 -passout pass:test"),
            "is encrypted",
        ),
        (
            run("pkey -in ca.key").replace('\n', " "),
            "lost its line breaks",
        ),
        (run(P256), "does not match"),
        (run(P256)[..150].to_owned(), "has no END line"),
        (run("genrsa 1024"), "unsupported kind"),
        (run("pkey -in ca.key -pubout"), "no PEM private key"),
    ] {
        fs::write(dir.path().join("ca.key"), key).unwrap();
        assert!(refusal(&dir).contains(cause), "{cause}: {}", refusal(&dir));
    }
}
