//! Fetches and decodes what `[[files]]` and `[registries]` refer to.

use std::io::Read;
use std::process::Stdio;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};

use super::Env;
use crate::config::{Config, Encoding, Folder, ObjectKey, Source};
use crate::error::{Cause, Error, Result};
use crate::kube::Kube;
use crate::local::{self, MIB};

const SIZE_LIMIT: u64 = 32 * MIB;
const COMMAND_LIMIT: Duration = Duration::from_secs(300);

/// Whether reading the source takes this cluster's own API.
pub fn is_in_cluster(source: &Source) -> bool {
    matches!(source, Source::Secret(key) | Source::ConfigMap(key) if key.kubeconfig.is_none())
}

/// Every source in `cluster.toml`, after the file or registry that it is for.
pub(super) fn all(config: &Config) -> impl Iterator<Item = (&String, &Source)> {
    let files = config.files.iter().map(|file| (&file.path, &file.source));
    let passwords = (config.registries.iter())
        .filter_map(|(name, registry)| Some((name, registry.password.as_ref()?)));
    files.chain(passwords)
}

/// For a run in which this cluster's API is down.
pub fn warn_of_unread(env: &Env, config: &Config) {
    for (name, _) in all(config).filter(|(_, source)| is_in_cluster(source)) {
        env.warn(
            format!("{name} is left as it is: its source is in this cluster, whose API is down"),
            Some("run `boot apply` once the API is back".to_owned()),
        );
    }
}

/// `kube` is this cluster's API, if it has one.
pub async fn fetch(source: &Source, folder: &Folder, kube: Option<&Kube>) -> Result<Vec<u8>> {
    match source {
        Source::Inline(text) => Ok(text.clone().into_bytes()),
        Source::File(path) => local::read(path, SIZE_LIMIT)?
            .ok_or_else(|| Error::usage(format!("{} does not exist", path.display()))),
        Source::Env(name) => variable(name),
        Source::Command(command) => run(command, folder).await,
        Source::Secret(key) => {
            let secret: Secret = object(key, "Secret", kube).await?;
            let data = secret
                .data
                .unwrap_or_default()
                .into_iter()
                .map(|(name, bytes)| (name, bytes.0));
            pick(key, "Secret", data.collect())
        }
        Source::ConfigMap(key) => {
            let map: ConfigMap = object(key, "ConfigMap", kube).await?;
            let text = map
                .data
                .unwrap_or_default()
                .into_iter()
                .map(|(name, text)| (name, text.into_bytes()));
            let binary = map
                .binary_data
                .unwrap_or_default()
                .into_iter()
                .map(|(name, bytes)| (name, bytes.0));
            pick(key, "ConfigMap", text.chain(binary).collect())
        }
    }
}

/// A pipeline sets a secret that it lacks to nothing, which must not replace the hosts' copy.
fn variable(name: &str) -> Result<Vec<u8>> {
    let value = std::env::var_os(name).map(std::ffi::OsString::into_encoded_bytes);
    match value {
        Some(value) if !value.trim_ascii().is_empty() => Ok(value),
        Some(_) => Err(
            Error::usage(format!("the environment variable {name} is empty"))
                .with_hint("set it; for an empty file, write content = \"\""),
        ),
        None => Err(Error::usage(format!(
            "the environment variable {name} is not set"
        ))),
    }
}

async fn run(command: &str, folder: &Folder) -> Result<Vec<u8>> {
    let mut shell = tokio::process::Command::new("sh");
    shell
        .args(["-c", command])
        .current_dir(folder.root())
        .stdin(Stdio::null())
        .kill_on_drop(true);
    let failed = format!("`{command}` failed");
    let ended = tokio::time::timeout(COMMAND_LIMIT, shell.output()).await;
    let output = ended
        .or_usage(format!("`{command}` ran for more than 5 minutes"))?
        .or_usage(&failed)?;
    if !output.status.success() {
        return Err(Error::usage(failed)
            .because(output.status)
            .with_excerpt(String::from_utf8_lossy(&output.stderr)));
    }
    within_limit(output.stdout)
}

async fn object<T: serde::de::DeserializeOwned>(
    key: &ObjectKey,
    kind: &str,
    own: Option<&Kube>,
) -> Result<T> {
    let ObjectKey {
        namespace, name, ..
    } = key;
    if let Some(path) = key.kubeconfig.as_ref().filter(|path| !path.exists()) {
        let message = format!("the kubeconfig {} does not exist", path.display());
        return Err(Error::usage(message));
    }
    let Some(kube) = key.kubeconfig.as_deref().map(Kube::local).or(own.cloned()) else {
        return Err(Error::usage(format!("the {kind} {namespace}/{name} is in this cluster, whose API is not running"))
            .with_hint("name another cluster with `kubeconfig`, use a file or a command, or add this entry once the cluster runs"));
    };
    let path = format!(
        "/api/v1/namespaces/{namespace}/{}s/{name}",
        kind.to_lowercase()
    );
    let found = kube.get(&path).await?;
    found.ok_or_else(|| Error::usage(format!("the {kind} {namespace}/{name} does not exist")))
}

fn pick(
    key: &ObjectKey,
    kind: &str,
    mut data: std::collections::BTreeMap<String, Vec<u8>>,
) -> Result<Vec<u8>> {
    data.remove(&key.key).ok_or_else(|| {
        let present: Vec<&str> = data.keys().map(String::as_str).collect();
        Error::usage(format!(
            "the {kind} {}/{} has no key `{}`",
            key.namespace, key.name, key.key
        ))
        .with_hint(format!("it has: {}", present.join(", ")))
    })
}

pub fn decode(mut bytes: Vec<u8>, encoding: Option<Encoding>) -> Result<Vec<u8>> {
    if let Some(Encoding::Base64 | Encoding::GzipBase64) = encoding {
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let packed: Vec<u8> = text
            .iter()
            .copied()
            .filter(|byte| !byte.is_ascii_whitespace())
            .collect();
        // The decoder's own error quotes a byte of what may be a secret.
        bytes = STANDARD
            .decode(packed)
            .map_err(|_| Error::usage("the content is not base64"))?;
    }
    if let Some(Encoding::Gzip | Encoding::GzipBase64) = encoding {
        let mut plain = Vec::new();
        let mut reader = flate2::read::MultiGzDecoder::new(&bytes[..]).take(SIZE_LIMIT + 1);
        reader
            .read_to_end(&mut plain)
            .or_usage("the content is not gzip")?;
        bytes = plain;
    }
    within_limit(bytes)
}

fn within_limit(bytes: Vec<u8>) -> Result<Vec<u8>> {
    if bytes.len() as u64 > SIZE_LIMIT {
        return Err(Error::usage(format!(
            "the content is larger than the limit of {} MiB",
            SIZE_LIMIT / MIB
        )));
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn base64_is_read_as_people_save_it() {
        let text = STANDARD.encode(gzip(b"hello"));
        let saved = format!("\u{feff}{}\r\n  {}\r\n\r\n", &text[..8], &text[8..]);
        assert_eq!(
            decode(saved.into_bytes(), Some(Encoding::GzipBase64)).unwrap(),
            b"hello"
        );
    }

    #[test]
    fn an_archive_that_expands_past_the_limit_is_refused() {
        let bomb = gzip(&vec![0; MIB as usize]).repeat(33);
        let error = decode(bomb, Some(Encoding::Gzip)).unwrap_err();
        assert!(error.message.contains("32 MiB"), "{error}");
    }
}
