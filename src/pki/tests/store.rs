use std::fs;
use std::os::unix::fs::PermissionsExt;

use time::{Duration, OffsetDateTime};

use super::{P256, openssl, user_ca};
use crate::error::Kind;
use crate::pki::{Authority, Store, authority, ensure_kubelet_ca, pem};

fn store(files: &[(&str, &str)]) -> Store {
    let mut store = Store::default();
    for (name, text) in files {
        store.insert(name, text.as_bytes().to_vec());
    }
    store
}

#[test]
fn untidy_files_load_as_clean_ones() {
    let dir = user_ca(P256, "basicConstraints=CA:TRUE");
    let path = dir.path().join("ca.crt");
    let clean = fs::read_to_string(&path).unwrap();
    for untidy in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!("\n  {}", clean.replace('\n', " \n\n\t")),
        clean.trim_end().to_owned(),
        clean.replace('\n', "\r"),
    ] {
        fs::write(&path, untidy).unwrap();
        let store = Store::load(dir.path()).unwrap();
        assert_eq!(store.get("ca.crt").unwrap(), clean.as_bytes());
        store.validate(OffsetDateTime::now_utc()).unwrap();
    }
    fs::write(&path, [0x30, 0x82, 0xff]).unwrap();
    let error = Store::load(dir.path()).unwrap_err().to_string();
    assert_eq!(error, "cannot use pki/ca.crt: the file is not UTF-8 text");
}

#[test]
fn validation_names_the_file_and_the_cause() {
    let (ca, other) = (
        Authority::generate("a").unwrap(),
        Authority::generate("b").unwrap(),
    );
    let public = pem::private_key(ca.key.as_bytes())
        .unwrap()
        .public_key_pem();
    let now = OffsetDateTime::now_utc();
    let refusal = |files: &[(&str, &str)], at| {
        let error = store(files).validate(at).unwrap_err();
        assert_eq!(error.kind, Kind::Usage);
        error.to_string()
    };
    let pair = [("etcd/ca.crt", &*ca.cert), ("etcd/ca.key", &*ca.key)];
    assert!(refusal(&pair[..1], now).contains("pki/etcd/ca.key is missing"));
    assert!(refusal(&pair[1..], now).contains("pki/etcd/ca.crt is missing"));
    assert!(refusal(&pair, now + Duration::days(4000)).contains("ca.crt: the certificate expired"));
    assert!(refusal(&pair, now - Duration::days(1)).contains("not valid until"));
    assert!(
        refusal(&[("sa.key", &other.key), ("sa.pub", &public)], now).contains("does not match")
    );
    store(&[("sa.key", &ca.key), ("sa.pub", &public)])
        .validate(now)
        .unwrap();
    Store::default().validate(now).unwrap();
}

#[test]
fn saving_adds_what_is_missing_and_never_mixes_two_cas() {
    let folder = tempfile::tempdir().unwrap();
    let dir = folder.path().join("pki");
    let (ca, other) = (
        Authority::generate("a").unwrap(),
        Authority::generate("a").unwrap(),
    );
    let saved = store(&[("etcd/ca.crt", &ca.cert)]).save(&dir).unwrap();
    assert_eq!(saved, ["etcd/ca.crt"]);
    let mode = |name| fs::metadata(dir.join(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!(
        [".", "etcd", "etcd/ca.crt"].map(mode),
        [0o700, 0o700, 0o600]
    );

    for foreign in [("etcd/ca.crt", &*other.cert), ("etcd/ca.key", &*other.key)] {
        let error = store(&[("ca.crt", &ca.cert), foreign])
            .save(&dir)
            .unwrap_err();
        assert!(
            error
                .message
                .contains("etcd/ca.crt belongs to a different CA")
        );
        assert_eq!(Store::load(&dir).unwrap().files().count(), 1);
    }

    let renewed = authority::self_sign("a", &pem::private_key(ca.key.as_bytes()).unwrap()).unwrap();
    let cluster = store(&[("etcd/ca.crt", &renewed), ("etcd/ca.key", &ca.key)]);
    assert_eq!(cluster.save(&dir).unwrap(), ["etcd/ca.key"]);
    // The same key in another encoding is not a different key.
    openssl(&dir, "ec -in etcd/ca.key -out sec1");
    fs::rename(dir.join("sec1"), dir.join("etcd/ca.key")).unwrap();
    assert!(cluster.save(&dir).unwrap().is_empty());
}

#[test]
fn callers_at_once_get_one_kubelet_ca_which_survives_a_crash() {
    let folder = tempfile::tempdir().unwrap();
    let dir = folder.path().join("pki");
    let pairs = std::thread::scope(|scope| {
        let callers = [(); 10].map(|()| scope.spawn(|| ensure_kubelet_ca(&dir).unwrap()));
        callers.map(|caller| caller.join().unwrap())
    });
    assert!(pairs.iter().all(|pair| *pair == pairs[0]));

    fs::remove_file(dir.join("kubelet-ca.crt")).unwrap();
    Store::load(&dir)
        .unwrap()
        .validate(OffsetDateTime::now_utc())
        .unwrap();
    assert_eq!(ensure_kubelet_ca(&dir).unwrap().key, pairs[0].key);
    assert!(
        Store::load(&dir)
            .unwrap()
            .authority("kubelet-ca")
            .unwrap()
            .is_some()
    );

    fs::remove_file(dir.join("kubelet-ca.key")).unwrap();
    let error = ensure_kubelet_ca(&dir).unwrap_err();
    assert!(error.message.contains("kubelet-ca.key is missing"));
}
