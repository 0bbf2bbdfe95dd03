//! Reads the keys that all control planes share.

use super::sections::Sections;
use super::{Remote, Script};
use crate::error::Result;
use crate::pki::{SHARED, Store};

pub const PKI_FOLDER: &str = "/etc/kubernetes/pki";

pub async fn read_pki(remote: &Remote) -> Result<Store> {
    let body = format!(
        "cd {PKI_FOLDER}
        for name in {}; do
            [ ! -e $name ] || {{ printf '\\n== %s\\n' $name; cat $name; }}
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
