//! Gathers an archive from a control plane, and keeps the safety copies in `backups/`.

use std::fs::{self, File};
use std::io::Seek;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use tempfile::NamedTempFile;
use time::OffsetDateTime;
use time::macros::format_description;

use super::{About, Archive, revision, snapshot};
use crate::config::Folder;
use crate::error::{Cause, Error, Result};
use crate::host::{Record, Remote, Script, read_pki};
use crate::shell::quote;

const KEPT: usize = 5;
/// Only files named so are pruned, so the user's own backups can share the folder.
const SAFETY_PREFIX: &str = "safety-";

/// Writes an archive of the cluster of `remote` into the empty `file`, and reads it back.
pub async fn save(folder: &Folder, remote: &Remote, mut file: &File) -> Result<About> {
    const UNWRITABLE: &str = "cannot write the archive";
    remote.report.activity("saving a snapshot of etcd");
    let record = remote
        .read(&Script::line(format!("cat {}", Record::PATH)))
        .await?;
    let record = Record::parse(&record)?;
    let (encryption_path, encryption) = encryption_file(remote).await?.unzip();
    let mut archive = Archive {
        about: About {
            created: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            cluster_name: record.cluster_name,
            cluster_id: record.cluster_id,
            endpoint: record.endpoint,
            kubernetes: record.kubernetes,
            revision: revision(remote).await?,
            encryption_path,
        },
        pki: read_pki(remote).await?,
        encryption,
        snapshot: scratch(folder)?,
    };
    snapshot(remote, &mut archive.snapshot).await?;
    archive.write(file).or_failed(UNWRITABLE)?;
    drop(archive);
    file.sync_all()
        .and_then(|()| file.rewind())
        .or_failed(UNWRITABLE)?;
    let checked = Archive::read(file, scratch(folder)?).or_failed(UNWRITABLE)?;
    file.rewind().or_failed(UNWRITABLE)?;
    Ok(checked.about)
}

/// Saves an archive in `backups/`, ahead of the change that `why` names in a word or two.
pub async fn safety_snapshot(folder: &Folder, remote: &Remote, why: &str) -> Result<PathBuf> {
    let backups = backups_folder(folder)?;
    let why = why.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
    let path = backups.join(format!("{SAFETY_PREFIX}{}-{why}.tar.gz", timestamp()));
    let unwritable = format!("cannot write {}", path.display());
    let staged = NamedTempFile::new_in(&backups).or_failed(&unwritable)?;
    let saved = save(folder, remote, staged.as_file()).await;
    saved.map_err(|error| error.within("cannot save a snapshot of etcd"))?;
    staged.persist(&path).or_failed(&unwritable)?;
    prune(&backups, &path).or_failed("cannot delete old snapshots in backups/")?;
    Ok(path)
}

/// A file with no name, which not even a killed run leaves behind. `/tmp` may be too small.
pub fn scratch(folder: &Folder) -> Result<File> {
    let root = folder.root();
    tempfile::tempfile_in(root).or_failed(format!("cannot make a file in {}", root.display()))
}

pub fn backups_folder(folder: &Folder) -> Result<PathBuf> {
    folder.ensure_gitignore()?;
    let path = folder.backups();
    let made = fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&path);
    made.or_failed(format!("cannot make {}", path.display()))?;
    Ok(path)
}

/// Sorts by time, and suits a file name.
pub fn timestamp() -> String {
    let form = format_description!("[year]-[month]-[day]T[hour]-[minute]-[second]");
    OffsetDateTime::now_utc().format(form).unwrap_or_default()
}

/// Without this file, the Secrets in a snapshot could never be read again.
async fn encryption_file(remote: &Remote) -> Result<Option<(String, Vec<u8>)>> {
    const MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";
    let text = remote
        .read(&Script::line(format!("cat {MANIFEST}")))
        .await?;
    let pod = serde_saphyr::from_str(&text).or_failed(format!("cannot read {MANIFEST}"))?;
    let Some(path) = encryption_path(&pod) else {
        return Ok(None);
    };
    let read = remote
        .read(&Script::line(format!("base64 -w 0 -- {}", quote(&path))))
        .await;
    let unreadable = format!("cannot read the encryption-provider file {path}");
    let text = read.map_err(|error| error.within(&unreadable))?;
    let bytes = STANDARD
        .decode(text.trim())
        .map_err(|_| Error::failed(unreadable))?;
    Ok(Some((path, bytes)))
}

/// On the host. The flag has the path inside the container.
fn encryption_path(pod: &Value) -> Option<String> {
    let container = &pod["spec"]["containers"][0];
    let words = ["command", "args"].map(|key| container[key].as_array());
    let flag = |word: &Value| {
        Some(PathBuf::from(
            word.as_str()?
                .strip_prefix("--encryption-provider-config=")?,
        ))
    };
    let inside = words
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(flag)
        .next_back()?;
    let mounts = container["volumeMounts"].as_array().into_iter().flatten();
    let on_host = mounts.filter_map(|mount| {
        let rest = inside.strip_prefix(mount["mountPath"].as_str()?).ok()?;
        let volumes = pod["spec"]["volumes"].as_array()?;
        let volume = volumes
            .iter()
            .find(|volume| volume["name"] == mount["name"])?;
        let base = Path::new(volume["hostPath"]["path"].as_str()?);
        Some((
            rest.iter().count(),
            base.iter().chain(rest).collect::<PathBuf>(),
        ))
    });
    let nearest = on_host.min().map(|(_, path)| path);
    Some(nearest.unwrap_or(inside).display().to_string())
}

/// `newest` stays even if the clock has gone back.
fn prune(folder: &Path, newest: &Path) -> std::io::Result<()> {
    let mut older = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let ours = entry
            .file_name()
            .to_string_lossy()
            .starts_with(SAFETY_PREFIX);
        older.extend(Some(entry.path()).filter(|path| ours && path != newest));
    }
    older.sort();
    older
        .iter()
        .rev()
        .skip(KEPT - 1)
        .try_for_each(fs::remove_file)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn five_snapshots_stay_and_so_do_the_users_files() {
        let dir = tempfile::tempdir().unwrap();
        let path = |n: u8| dir.path().join(format!("safety-{n}"));
        (1..=7).for_each(|n| fs::write(path(n), "").unwrap());
        fs::write(dir.path().join("nightly"), "").unwrap();
        prune(dir.path(), &path(1)).unwrap();
        let left: Vec<u8> = (1..=7).filter(|n| path(*n).exists()).collect();
        assert_eq!(left, [1, 4, 5, 6, 7]);
        assert!(dir.path().join("nightly").exists());
    }

    #[test]
    fn the_encryption_file_is_found_through_the_nearest_mount() {
        let pod = json!({ "spec": {
            "containers": [{
                "command": ["kube-apiserver", "--encryption-provider-config=/etc/enc/keys.yaml"],
                "volumeMounts": [
                    { "name": "etc", "mountPath": "/etc" },
                    { "name": "keys", "mountPath": "/etc/enc/keys.yaml" },
                ],
            }],
            "volumes": [
                { "name": "etc", "hostPath": { "path": "/etc" } },
                { "name": "keys", "hostPath": { "path": "/srv/keys.yaml" } },
            ],
        }});
        assert_eq!(encryption_path(&pod).as_deref(), Some("/srv/keys.yaml"));
    }
}
