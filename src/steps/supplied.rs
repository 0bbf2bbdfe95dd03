//! Images for a host that does not pull them, and the reasons why it could not do without.

use std::collections::{BTreeMap, BTreeSet};

use super::kubeadm::documents;
use super::{cri, download, packages, upgrade};
use crate::config::Role;
use crate::engine::{BuiltinTask, Context, Download, Problem, Resource, Session};
use crate::error::{Error, Result};
use crate::event::Change;
use crate::host::Script;
use crate::local::sha256;
use crate::release::{Arch, Artifact};
use crate::shell::{emit, join};
use crate::supply::needs::Tags;
use crate::supply::{Reference, Supply};
use crate::template::to_yaml;

/// Preflight's checks for a run in which the workstation supplies the host.
pub fn checks(context: &Context) -> Vec<Resource> {
    let Some(supply) = &context.cluster.supply else {
        return Vec::new();
    };
    let problems = [
        packages::unfetchable(context),
        cri::of(context).import_problem(context),
        left_out(context),
        architecture(context, supply),
    ];
    let mut resources = Vec::from_iter(problems.into_iter().flatten().map(Resource::from));
    // A member is compared when it stages an upgrade.
    if supply.bundle().is_some() && !context.facts.is_member() {
        resources.push(Resource::task(Compare {
            kubeadm: download(context, Artifact::Kubeadm, ""),
            list: list_script(context),
        }));
    }
    resources
}

fn architecture(context: &Context, supply: &Supply) -> Option<Problem> {
    let (bundle, arch) = (supply.bundle()?, context.facts.arch()?);
    (!bundle.contents.architectures.contains(&arch)).then(|| {
        Problem::error(
            "BundleArchitecture",
            format!("it is {arch}, and the bundle has nothing for that"),
            format!("make the bundle with --arch {arch}, or --arch amd64,arm64"),
        )
    })
}

/// The first control plane's upgrade starts the new kube-proxy and CoreDNS on every node.
fn left_out(context: &Context) -> Option<Problem> {
    let (view, version) = (context.view, &context.cluster.versions.kubernetes);
    let first = context.member()?.control_plane
        && !(view.member_planes()).any(|plane| plane.kubernetes == *version);
    (first && context.cluster.limited).then(|| {
        Problem::error(
            "UpgradeImages",
            "its upgrade starts the new kube-proxy on every node, and this run brings the image only to some",
            "upgrade all hosts in one run",
        )
    })
}

/// Loads the images that the host lacks. With `staging`, they are an upgrade's, and join the old.
pub fn images(context: &Context, supply: &Supply, staging: bool) -> Result<Resource> {
    let (needs, plane) = (context.cluster.needs(), context.is_control_plane());
    // Only the host's kubeadm has the true list, but this one changes whenever that does.
    let likely = needs.kubeadm_images(&Tags::from_table(needs.versions));
    let likely = needs.images_for(plane, &likely)?;
    let names: Vec<String> = likely.iter().map(ToString::to_string).collect();
    let summary = sha256(names.join(" "));
    let others = needs.images_for(plane, &[])?;
    let known = (others.iter()).filter_map(|name| Some(line(name, &supply.image_digest(name)?)));
    let (functions, mut list) = (functions(context), list_script(context));
    let lines = join([summary.clone()].into_iter().chain(known));
    if staging {
        list.body = format!("PATH={}:$PATH\n{}", upgrade::STAGED, list.body);
    }
    Ok(Resource::task(Load {
        done: (!staging).then(|| format!("{functions}\nboot_are_pinned {lines}")),
        pin: match staging {
            true => "boot_pin_also".to_owned(),
            false => format!("boot_pin_only {summary}"),
        },
        count: names.len(),
        arch: context.facts.arch().unwrap_or(Arch::Amd64),
        functions,
        list,
    }))
}

fn line(name: &Reference, sha256: &str) -> String {
    format!("{name} sha256:{sha256}")
}

fn functions(context: &Context) -> String {
    cri::of(context).image_store(context) + include_str!("supplied.sh")
}

fn list_script(context: &Context) -> Script {
    let documents = to_yaml(&[documents::init(context), documents::cluster(context)]);
    let command = "kubeadm config images list";
    let body = format!("{} | {command} --config /dev/stdin", emit(documents));
    Script::new(command, body)
}

/// The host's images by its kubeadm's list, once it is sure that they can all be supplied.
async fn wanted(session: &Session<'_>, list: &Script) -> Result<BTreeSet<Reference>> {
    let cluster = &session.run.cluster;
    let listed = session.remote.read(list).await?;
    let listed: Vec<String> = listed.lines().map(str::to_owned).collect();
    let plane = session.machine.host.role == Role::ControlPlane;
    let images = cluster.needs().images_for(plane, &listed)?;
    let supply = session.supply()?;
    let is_lacking = |name: &&Reference| supply.image_digest(name).is_none();
    let lacking = Vec::from_iter(images.iter().filter(is_lacking).map(ToString::to_string));
    if supply.bundle().is_none() || lacking.is_empty() {
        return Ok(images);
    }
    Err(Error::failed(format!(
        "kubeadm needs {}, which the bundle lacks",
        lacking.join(", ")
    ))
    .with_hint("list that in downloads.images, and run `boot bundle create` again"))
}

/// Asks the bundle's kubeadm, from the host's cache, before anything is installed.
struct Compare {
    kubeadm: Download,
    list: Script,
}

impl BuiltinTask for Compare {
    fn changes(&self) -> Vec<Change> {
        vec![Change::new("compare kubeadm's images with the bundle")]
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let cached = session.cache(&self.kubeadm).await?;
        let mut list = self.list.clone();
        // /var and /tmp may forbid running programs.
        list.body = format!(
            "bin=$(mktemp -d /usr/local/.boot-XXXXXX); trap 'rm -f $bin/kubeadm; rmdir $bin' EXIT
            install {cached} $bin/kubeadm; PATH=$bin:$PATH\n{}",
            list.body
        );
        wanted(session, &list).await.map(drop)
    }
}

struct Load {
    done: Option<String>,
    /// The start of the command that takes a [`line`] for each image.
    pin: String,
    count: usize,
    arch: Arch,
    functions: String,
    list: Script,
}

impl BuiltinTask for Load {
    fn changes(&self) -> Vec<Change> {
        let text = format!("pin {} images, and upload those that it lacks", self.count);
        vec![Change::new(text)]
    }

    fn unless(&self) -> Option<String> {
        self.done.clone()
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let (supply, functions) = (session.supply()?, &self.functions);
        let images = wanted(session, &self.list).await?;
        let look = Script::new(
            "list the runtime's images",
            format!("{functions}\nboot_held"),
        );
        let (mut whole, mut blobs) = (BTreeMap::new(), BTreeSet::new());
        for said in session.remote.read(&look).await?.lines() {
            let bare = |digest: &str| digest.trim_start_matches("sha256:").to_owned();
            match said.split(' ').collect::<Vec<&str>>()[..] {
                ["image", name, digest] => drop(whole.insert(name.to_owned(), bare(digest))),
                ["blob", digest] => drop(blobs.insert(bare(digest))),
                _ => {}
            }
        }
        let mut lines = Vec::new();
        for name in &images {
            let (text, pinned) = (name.to_string(), supply.image_digest(name));
            let is_right = |own: &&String| pinned.as_ref().is_none_or(|pinned| pinned == *own);
            if let Some(own) = whole.get(&text).filter(is_right) {
                lines.push(line(name, own));
                continue;
            }
            session.run.check_stop()?;
            let image = session.run.unless_stopped(supply.image(name, self.arch));
            let image = image.await?;
            let arguments = join([&text, &format!("linux/{}", self.arch), &image.root.sha256]);
            let import = format!("set -e\n{functions}\nboot_import {arguments}");
            let archive = image.archive(&blobs)?;
            session.upload(&text, &import, archive).await?;
            lines.push(line(name, &image.root.sha256));
            blobs.extend(image.parts.into_iter().map(|part| part.sha256));
        }
        let pin = format!("{functions}\n{} {}", self.pin, join(lines));
        (session.remote.run(&Script::new("pin the images", pin))).await
    }
}
