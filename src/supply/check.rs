//! Compares a bundle with what a folder needs, before any host is contacted.

use std::collections::BTreeMap;

use super::bundle::AGAIN;
use super::needs::RuntimeFile;
use super::{Bundle, Needs, charts};
use crate::config::Lock;
use crate::error::{Error, Result};

/// Something that the folder needs.
struct Item<'a> {
    name: String,
    /// In `boot.lock`.
    key: String,
    /// As the bundle lists them, the item's own first. `None` if it is not listed.
    digests: Option<Vec<&'a String>>,
}

pub async fn check(
    bundle: &Bundle,
    needs: &Needs<'_>,
    runtime: RuntimeFile<'_>,
    lock: &Lock,
) -> Result<()> {
    let (has, wanted) = (&bundle.contents.kubernetes, &needs.versions.kubernetes);
    let shown = bundle.path.display();
    if has != wanted {
        return Err(Error::usage(format!(
            "the bundle {shown} is for Kubernetes {has}, and this folder asks for {wanted}"
        ))
        .with_hint(format!(
            "set kubernetes = \"{has}\" in cluster.toml, or {AGAIN}"
        )));
    }
    let mut intact = BTreeMap::new();
    let (mut faults, mut damaged) = (Vec::new(), false);
    for Item { name, key, digests } in items(bundle, needs, runtime)? {
        let Some(digests) = digests else {
            faults.push(format!("it lacks {name}"));
            continue;
        };
        let pair = lock.pinned(&key).zip(digests.first());
        if pair.is_some_and(|(pinned, own)| pinned != *own) {
            faults.push(format!("{name} is not the one in boot.lock"));
            continue;
        }
        for digest in digests {
            if !intact.contains_key(digest) {
                let blob = bundle.blobs.get(digest);
                intact.insert(digest, matches!(blob, Some(blob) if blob.is_intact().await));
            }
            if !intact[digest] {
                faults.push(format!("{name} is damaged or cut off"));
                damaged = true;
                break;
            }
        }
    }
    if faults.is_empty() {
        return Ok(());
    }
    let error = match damaged {
        true => Error::usage(format!("the bundle {shown} is damaged"))
            .with_hint(format!("copy it again, or {AGAIN}")),
        false => Error::usage(format!("the bundle {shown} does not fit this folder")),
    };
    Err(faults.iter().fold(error, Error::because).or_hint(AGAIN))
}

fn items<'a>(bundle: &'a Bundle, needs: &Needs, runtime: RuntimeFile) -> Result<Vec<Item<'a>>> {
    let contents = &bundle.contents;
    let (mut items, mut addons) = (Vec::new(), needs.addons.to_vec());
    for addon in &mut addons {
        let Some(key) = charts::key(addon) else {
            continue;
        };
        let entry = contents.charts.get(&key);
        addon.supply_chart(None, entry.map_or(&[], |entry| &entry.images));
        let version = addon.version.iter().map(|version| format!(" {version}"));
        items.push(Item {
            name: format!("the chart of {}{}", addon.name, String::from_iter(version)),
            digests: entry.map(|entry| entry.digest.iter().collect()),
            key,
        });
    }
    let addons = &addons;
    let images = Needs { addons, ..*needs }.images(&contents.tags)?;
    for arch in &contents.architectures {
        for file in needs.files(*arch, runtime) {
            let key = file.key();
            items.push(Item {
                name: format!("{} {} for {arch}", file.name, file.version),
                digests: contents.files.get(&key).map(|digest| vec![digest]),
                key,
            });
        }
        for image in &images {
            let entry = contents.images.get(&image.to_string());
            items.push(Item {
                name: format!("{image} for {arch}"),
                key: image.key(),
                digests: entry.and_then(|entry| {
                    let parts = entry.parts.get(arch)?;
                    Some([&entry.digest].into_iter().chain(parts).collect())
                }),
            });
        }
    }
    Ok(items)
}
