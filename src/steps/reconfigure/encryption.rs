//! The encryption keys that the folder gives an API server.

use serde_json::Value;

use super::parts::API_SERVER;
use super::volumes::{flag, on_host};
use super::{Settings, UNFINISHED};
use crate::engine::Context;
use crate::error::{Error, Result};
use crate::host::Keys;
use crate::pki::Keyring;
use crate::steps::kubeadm::documents;
use crate::steps::render_user_file;

const RELOAD: &str = "encryption-provider-config-automatic-reload";

/// The file's path on the host.
pub(crate) fn path(cluster: &Value) -> Option<String> {
    let inside = flag(cluster, API_SERVER, Keyring::FLAG)?;
    Some(on_host(cluster, API_SERVER, inside).unwrap_or(inside.to_owned()))
}

/// Whether the API server takes a new file without a restart.
pub(super) fn is_reloaded(cluster: &Value) -> bool {
    flag(cluster, API_SERVER, RELOAD) == Some("true")
}

/// `None` if `[[files]]` does not hold the keys, or if the folder never gave this host any.
pub(crate) fn wanted(context: &Context) -> Result<Option<Keys>> {
    let Some(path) = path(&documents::cluster(context)) else {
        let mut records = context.view.member_planes();
        let had = records.any(|record| path(&Settings::recorded(record).cluster).is_some());
        // A change that failed may have left keys in use that no record shows.
        return Ok((had || context.facts.owes(UNFINISHED)).then(Keys::default));
    };
    let mut files = context.cluster.files.iter();
    let own = files.find(|own| own.entry.path == path && own.entry.selector.matches(context.host));
    let Some(file) = own else {
        // boot's own keys start from plain text, so whatever the user's have encrypted would be lost.
        let had_another =
            |record| self::path(&Settings::recorded(record).cluster).is_some_and(|now| now != path);
        return Ok(
            (path == Keyring::PATH && context.view.member_planes().any(had_another))
                .then(Keys::default),
        );
    };
    let bytes = render_user_file(file, &context.cluster.values(), context.host, context.node)?;
    let keys = Keys::parse(&bytes).ok_or_else(|| {
        Error::usage(format!("{path} is not an EncryptionConfiguration"))
            .because("it must be YAML or JSON whose `resources` each have resources and providers")
            .with_hint("check its source in [[files]]")
    })?;
    Ok(Some(keys))
}
