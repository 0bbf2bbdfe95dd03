//! Gathers an archive from a control plane, and keeps the safety copies in `backups/`.

use std::fs::{self, File};
use std::io::Seek;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use time::OffsetDateTime;
use time::macros::format_description;

use super::{About, Archive, disk, retention, revision, snapshot};
use crate::age::Age;
use crate::config::{Folder, Policy};
use crate::error::{Cause, Error, Kind, Result};
use crate::host::{Record, Remote, Script, read_pki};
use crate::local;
use crate::shell::quote;

const ON_HOST: &str = "/var/backups/boot";
const MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";
/// Holds copies of the files that the components last ran with.
const SEALED: &str = "/var/lib/boot/sealed";

#[derive(Clone, Copy)]
enum Source<'a> {
    /// A control plane whose etcd answers.
    Running,
    /// A control plane in any state, with etcd's data in this folder.
    AnyState { data: &'a str },
}

/// Writes an archive of the cluster of `remote` into the empty `file`, and reads it back.
pub async fn save(folder: &Folder, remote: &Remote, file: &File) -> Result<About> {
    save_from(folder, remote, Source::Running, file).await
}

async fn save_from(
    folder: &Folder,
    remote: &Remote,
    source: Source<'_>,
    mut file: &File,
) -> Result<About> {
    const UNWRITABLE: &str = "cannot write the archive";
    remote.report.activity("saving a snapshot of etcd");
    let record = remote
        .read(&Script::line(format!("cat {}", Record::PATH)))
        .await?;
    let record = Record::parse(&record)?;
    let (encryption_path, encryption) = encryption_file(remote, source).await?.unzip();
    let (revision, on_disk) = match (revision(remote).await, source) {
        (Err(error), Source::AnyState { data }) if error.kind == Kind::Failed => (0, Some(data)),
        (answer, _) => (answer?, None),
    };
    let mut archive = Archive {
        about: About {
            created: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            cluster_name: record.cluster_name,
            cluster_id: record.cluster_id,
            endpoint: record.endpoint,
            kubernetes: record.kubernetes,
            revision,
            encryption_path,
        },
        pki: read_pki(remote).await?,
        encryption,
        snapshot: scratch(folder)?,
    };
    match on_disk {
        None => snapshot(remote, &mut archive.snapshot).await?,
        Some(data) => {
            disk::snapshot(remote, data, &mut archive.snapshot).await?;
            let message = "etcd does not answer, so boot copied its database from the disk; the copy may lack the last changes";
            remote.report.warn(message, None);
        }
    }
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
    save_in_backups(folder, remote, Source::Running, why).await
}

/// Like [`safety_snapshot`], for a host that is about to lose etcd's folder `data`. It needs neither
/// a running etcd nor the API server's manifest.
pub(crate) async fn last_snapshot(
    folder: &Folder,
    remote: &Remote,
    data: &str,
    why: &str,
) -> Result<PathBuf> {
    save_in_backups(folder, remote, Source::AnyState { data }, why).await
}

async fn save_in_backups(
    folder: &Folder,
    remote: &Remote,
    source: Source<'_>,
    why: &str,
) -> Result<PathBuf> {
    let storage = Policy::load(folder)?.keys;
    let name = retention::file_name(&timestamp(), why);
    let save = async |file: &File| {
        let saved = save_from(folder, remote, source, file).await;
        saved.map_err(|error| error.within("cannot save a snapshot of etcd"))
    };
    if storage.unsaved && storage.recipients.is_empty() {
        let archive = scratch(folder)?;
        save(&archive).await?;
        return keep_on_host(remote, &archive, &name).await;
    }
    let backups = backups_folder(folder)?;
    let (mut path, staged) = (backups.join(name), local::staged_in(&backups)?);
    let unwritable = format!("cannot write {}", path.display());
    if storage.recipients.is_empty() {
        save(staged.as_file()).await?;
    } else {
        let plain = scratch(folder)?;
        save(&plain).await?;
        Age::Encrypt(&storage.recipients)
            .file(&plain, staged.as_file())
            .await?;
        staged.as_file().sync_all().or_failed(&unwritable)?;
        path.add_extension("age");
    }
    staged.persist(&path).or_failed(&unwritable)?;
    retention::prune(&backups, &path).or_failed("cannot delete old snapshots in backups/")?;
    Ok(path)
}

/// For a folder that may hold no key. A reset leaves this place alone. Returns `HOST:PATH`.
async fn keep_on_host(remote: &Remote, archive: &File, name: &str) -> Result<PathBuf> {
    let (path, kept) = (format!("{ON_HOST}/{name}"), retention::KEPT);
    remote
        .upload(archive, &format!("{ON_HOST}/.new"), "snapshot")
        .await?;
    let body = format!(
        "cd {ON_HOST}; sync -d .new; mv .new {name}; ls safety-* | head -n -{kept} | xargs rm -f"
    );
    remote
        .run(&Script::new(format!("write {path}"), body))
        .await?;
    Ok(format!("{}:{path}", remote.report.host).into())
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
async fn encryption_file(remote: &Remote, source: Source<'_>) -> Result<Option<(String, Vec<u8>)>> {
    let command = match source {
        Source::Running => format!("cat {MANIFEST}"),
        Source::AnyState { .. } => format!(
            "for file in {MANIFEST} {SEALED}{MANIFEST}; do [ ! -e $file ] || {{ cat $file; break; }}; done"
        ),
    };
    let text = remote.read(&Script::line(command)).await?;
    if text.is_empty() && matches!(source, Source::AnyState { .. }) {
        let message =
            "the API server has no manifest, so the archive holds no encryption-provider file";
        remote.report.warn(message, None);
        return Ok(None);
    }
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
pub(crate) fn encryption_path(pod: &Value) -> Option<String> {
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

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
