//! The folder's copy of the cluster's keys: in the clear, encrypted with age, or not there at all.
//! The control planes hold the keys that count, so boot never has to decrypt these while one runs.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::Folder;
use crate::age::Age;
use crate::error::{Cause, Error, Result};
use crate::local::{self, MIB};
use crate::pki::{Keyring, SHARED, Store, same_keys};

/// Tells whether the encrypted files are current, without a private key.
const DIGEST: &str = "encrypted.sha256";

/// Made from a folder that has read its policy.
pub(crate) struct KeyFolder<'a>(pub &'a Folder);

/// One thing to do. Each names a file by its path below `pki/`, or has the whole path.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Chore<'a> {
    SetAside(&'a str),
    Encrypt(&'a str),
    Write(&'a str),
    Remove(PathBuf),
}

impl KeyFolder<'_> {
    /// What [`Self::save`] would do, a line for each kind of change.
    pub fn changes(&self, keys: &Store) -> Result<Vec<String>> {
        let shown = |path: &Path| {
            path.strip_prefix(self.0.root())
                .unwrap_or(path)
                .display()
                .to_string()
        };
        let chores = self.chores(keys)?.into_iter().map(|chore| match chore {
            Chore::SetAside(name) => (
                "move into backups/, since the cluster has others",
                format!("pki/{name}"),
            ),
            Chore::Encrypt(name) => ("save in pki/, encrypted", name.to_owned()),
            Chore::Write(name) => ("save in pki/", name.to_owned()),
            Chore::Remove(path) => ("delete from the folder", shown(&path)),
        });
        let backups = self
            .backups_to_encrypt()
            .into_iter()
            .map(|path| ("encrypt", shown(&path)));
        let all = Vec::from_iter(chores.chain(backups));
        let line = |same: &[(&str, String)]| {
            format!(
                "{}: {}",
                same[0].0,
                Vec::from_iter(same.iter().map(|own| own.1.as_str())).join(", ")
            )
        };
        Ok(all.chunk_by(|a, b| a.0 == b.0).map(line).collect())
    }

    /// `keys` are those of a control plane. A file that holds any other key goes into `aside`.
    pub async fn save(&self, keys: &Store, aside: &Path) -> Result<()> {
        let (pki, age) = (self.0.pki(), Age::Encrypt(&self.0.policy().keys.recipients));
        self.0.ensure_gitignore()?;
        let _held = local::lock_folder(self.0.root())?;
        let chores = self.chores(keys)?;
        for chore in &chores {
            let content = |name: &str| keys.get(name).unwrap_or_default();
            match chore {
                Chore::SetAside(name) => {
                    let bytes = local::read(&pki.join(name), MIB)?.unwrap_or_default();
                    local::write(&aside.join(name), bytes, 0o600)?;
                    remove(&pki.join(name))?;
                }
                Chore::Encrypt(name) => {
                    let path = encrypted(&pki.join(name));
                    if let Some(earlier) = local::read(&path, MIB)? {
                        local::write(&encrypted(&aside.join(name)), earlier, 0o600)?;
                    }
                    local::write(&path, age.bytes(content(name)).await?, 0o600)?;
                }
                Chore::Write(name) => local::write(&pki.join(name), content(name), 0o600)?,
                Chore::Remove(path) => remove(path)?,
            }
        }
        if chores
            .iter()
            .any(|chore| matches!(chore, Chore::Encrypt(_)))
        {
            local::write(&pki.join(DIGEST), self.digest(keys), 0o600)?;
        }
        for path in self.backups_to_encrypt() {
            let failed = format!("cannot encrypt {}", path.display());
            let staged = local::staged_in(local::folder_of(&path))?;
            age.file(&File::open(&path).or_failed(&failed)?, staged.as_file())
                .await?;
            staged.as_file().sync_all().or_failed(&failed)?;
            staged.persist(encrypted(&path)).or_failed(&failed)?;
            remove(&path)?;
        }
        Ok(())
    }

    /// The CAs and keys that the folder holds. Without `identity`, the encrypted ones are left out.
    pub async fn open(&self, identity: Option<&Path>) -> Result<Store> {
        let mut keys = Store::load(&self.0.pki())?;
        for name in SHARED {
            let bytes = local::read(&encrypted(&self.0.pki().join(name)), MIB)?;
            if let Some((bytes, identity)) = bytes.zip(identity) {
                let plain = Age::Decrypt(identity).bytes(&bytes).await;
                keys.insert(
                    name,
                    plain.map_err(|error: Error| {
                        error.within(format!("cannot decrypt pki/{name}.age"))
                    })?,
                );
            }
        }
        Ok(keys)
    }

    /// In the order in which they are safe to do: nothing is deleted before its copy is there.
    fn chores<'k>(&self, keys: &'k Store) -> Result<Vec<Chore<'k>>> {
        let (pki, storage) = (self.0.pki(), &self.0.policy().keys);
        let encrypts = !storage.unsaved && !storage.recipients.is_empty();
        let is_current = local::read_text(&pki.join(DIGEST), MIB)? == Some(self.digest(keys));
        let mut chores = Vec::new();
        for (name, bytes) in keys.files() {
            let path = pki.join(name);
            let present = local::read(&path, MIB)?;
            let same = present
                .as_ref()
                .is_some_and(|own| same_keys(name, own, bytes));
            if present.is_some() && !same {
                chores.push(Chore::SetAside(name));
            }
            match (storage.is_plain() || encrypts && !is_secret(&path), same) {
                (true, false) => chores.push(Chore::Write(name)),
                (false, true) if is_secret(&path) => chores.push(Chore::Remove(path.clone())),
                _ => {}
            }
            match (encrypts && is_secret(&path), encrypted(&path).exists()) {
                (true, exists) if !(exists && is_current) => chores.push(Chore::Encrypt(name)),
                (false, true) => chores.push(Chore::Remove(encrypted(&path))),
                _ => {}
            }
        }
        let admin = self.0.admin_conf();
        chores.extend((!storage.is_plain() && admin.exists()).then_some(Chore::Remove(admin)));
        chores.sort();
        Ok(chores)
    }

    fn digest(&self, keys: &Store) -> String {
        let recipients = self.0.policy().keys.recipients.iter().map(String::as_bytes);
        let parts = Vec::from_iter(recipients.chain(keys.files().map(|(_, bytes)| bytes)));
        local::sha256(parts.join(&0))
    }

    fn backups_to_encrypt(&self) -> Vec<PathBuf> {
        match self.0.policy().keys.recipients.is_empty() {
            true => Vec::new(),
            false => self.plain_backups(),
        }
    }

    /// What boot has put in `backups/` in the clear.
    pub fn plain_backups(&self) -> Vec<PathBuf> {
        fn below(folder: &Path) -> Vec<PathBuf> {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let each = |entry: fs::DirEntry| match entry.file_type().is_ok_and(|kind| kind.is_dir())
            {
                true => below(&entry.path()),
                false => vec![entry.path()],
            };
            entries.flat_map(each).collect()
        }

        let mut all = below(&self.0.backups());
        all.retain(|path| {
            let inner = path
                .strip_prefix(self.0.backups())
                .unwrap_or(path)
                .to_string_lossy();
            let set_aside = inner.starts_with("reset-") || inner.starts_with("replaced-");
            inner.starts_with("safety-") && inner.ends_with(".tar.gz")
                || set_aside && is_secret(path)
        });
        all.sort();
        all
    }
}

fn is_secret(path: &Path) -> bool {
    path.extension().is_some_and(|end| end == "key")
        || path.ends_with(Keyring::NAME)
        || path.ends_with("admin.conf")
}

fn encrypted(path: &Path) -> PathBuf {
    path.with_added_extension("age")
}

fn remove(path: &Path) -> Result<()> {
    fs::remove_file(path).or_failed(format!("cannot delete {}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::pki::Authority;

    fn keys() -> Store {
        let (mut keys, pair) = (Store::default(), Authority::generate("ca").unwrap());
        keys.insert("ca.crt", pair.cert.into());
        keys.insert("ca.key", pair.key.into());
        keys
    }

    fn folder(dir: &Path, security: &str) -> Folder {
        fs::write(dir.join("cluster.toml"), format!("[security]\n{security}")).unwrap();
        Folder::new(dir).unwrap().with_policy().unwrap()
    }

    fn holds_a_key(dir: &Path) -> bool {
        let mut grep = Command::new("grep");
        grep.args(["-rq", "PRIVATE KEY"])
            .arg(dir)
            .status()
            .unwrap()
            .success()
    }

    #[tokio::test]
    async fn keys_move_between_plain_encrypted_and_unsaved() {
        let (dir, home) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (dir, identity) = (dir.path(), home.path().join("id"));
        let mut keygen = Command::new("ssh-keygen");
        assert!(
            keygen
                .args(["-qt", "ed25519", "-N", "", "-f"])
                .arg(&identity)
                .status()
                .unwrap()
                .success()
        );
        let recipients = format!(
            "recipients = {:?}",
            fs::read_to_string(home.path().join("id.pub")).unwrap()
        );
        let (old, new, aside) = (keys(), keys(), dir.join("backups/replaced-1"));
        let save = async |security: &str, keys: &Store| {
            let folder = folder(dir, security);
            assert!(!KeyFolder(&folder).changes(keys).unwrap().is_empty());
            KeyFolder(&folder).save(keys, &aside).await.unwrap();
            assert_eq!(KeyFolder(&folder).changes(keys).unwrap(), [""; 0]);
            KeyFolder(&folder).open(Some(&identity)).await.unwrap()
        };
        assert_eq!(save("", &old).await.get("ca.key"), old.get("ca.key"));
        assert!(holds_a_key(dir));

        assert_eq!(
            save(&recipients, &new).await.get("ca.key"),
            new.get("ca.key")
        );
        assert!(!holds_a_key(dir));
        assert!(
            aside.join("ca.key.age").exists(),
            "the replaced key is kept"
        );

        assert_eq!(save("save_keys = false", &new).await.get("ca.key"), None);
        assert!(!holds_a_key(dir));
    }
}
