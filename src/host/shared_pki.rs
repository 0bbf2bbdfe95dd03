//! Reads the keys that all control planes share.

use super::kubespray::{ETCD_CA, ETCD_CA_KEY, ETCD_UNIT};
use super::sections::Sections;
use super::{Remote, Script};
use crate::error::Result;
use crate::pki::{Keyring, SHARED, Store};

pub const PKI_FOLDER: &str = "/etc/kubernetes/pki";

/// The new keys of an unfinished rotation. Its marks of progress are in the same folder.
pub(crate) const ROTATION_KEYS: &str = "/var/lib/boot/rotation/keys.json";
/// Followed by a CA's hash. It shows a stale folder that this is its cluster all the same.
pub(crate) const FORMER_CA: &str = "/var/lib/boot/rotation/former-ca-";

/// `None` if the host has no file of boot's to encrypt Secrets with.
pub(crate) async fn read_keyring(remote: &Remote) -> Result<Option<Keyring>> {
    let path = Keyring::PATH;
    let text = remote
        .read(&Script::line(format!("[ ! -e {path} ] || cat {path}")))
        .await?;
    let keyring = (!text.is_empty())
        .then(|| Keyring::parse(&text))
        .transpose();
    let keyring = keyring
        .map_err(|error| error.within(format!("cannot use the keys on {}", remote.report.host)))?;
    keyring
        .iter()
        .flat_map(Keyring::secrets)
        .for_each(|secret| remote.secrets.add(secret));
    Ok(keyring)
}

/// During a rotation it gives only the CAs that sign, so that a copy of them can start a cluster.
pub async fn read_pki(remote: &Remote) -> Result<Store> {
    let body = format!(
        "cd {PKI_FOLDER}
        last='$'
        [ ! -e {ROTATION_KEYS} ] || last=/-END.CERTIFICATE-/
        for name in {}; do
            file=$name
            [ ! -e /var/lib/boot/pending/{ETCD_UNIT} ] || case $name in etcd/ca.crt) file={ETCD_CA} ;; etcd/ca.key) file={ETCD_CA_KEY} ;; esac
            [ ! -e $file ] || {{ printf '\\n== %s\\n' $name; sed \"${{last}}q\" $file; }}
        done",
        SHARED.join(" ")
    );
    let output = remote
        .read(&Script::new(format!("read {PKI_FOLDER}"), body))
        .await?;
    let sections = Sections::parse(&output);
    let mut store = Store::default();
    for name in SHARED {
        if let Some(pem) = sections.get(name) {
            store.insert(name, format!("{pem}\n").into_bytes());
        }
    }
    Ok(store)
}
