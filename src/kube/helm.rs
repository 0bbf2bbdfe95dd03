//! Helm releases. They are changed by the real helm, and read from its Secrets, so that a plan
//! needs neither helm nor the chart's repository.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;
use serde_json::Value;

use super::objects::kustomization;
use super::run::{Call, Place};
use super::{Kube, LIMIT, Ref, flatten, secret, text};
use crate::error::{Cause, Error, Result};
use crate::local::MIB;
use crate::shell;
use crate::template::{from_yaml, to_yaml};

/// The annotation that stops helm from deleting an object, when its value is `keep`.
pub const KEEP: &str = "helm.sh/resource-policy";

/// Helm 4 takes over changed fields only when told to, and has post-renderers only as plugins.
/// `--force-conflicts` needs server-side apply, which is off by default for a release of Helm 3.
const FLAGS_BY_VERSION: &str = r#"case $(helm version --short) in
v3.*) set -- ${patched:+--post-renderer sh --post-renderer-args patch.sh} ;;
*) set -- --server-side=true --force-conflicts ${patched:+--post-renderer boot-patches}
   [ -z "$patched" ] || export HELM_PLUGINS="$work/plugins" ;;
esac
"#;
const PLUGIN: &str = "\
apiVersion: v1
type: postrenderer/v1
name: boot-patches
version: 1.0.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: sh
      args: [patch.sh]
";
const PATCH_SCRIPT: &str = "cat > objects.yaml && exec kubectl kustomize .\n";

#[derive(Debug, Clone, Serialize)]
pub struct Chart {
    pub source: ChartSource,
    /// A folder's chart has its own.
    pub version: Option<String>,
    pub namespace: String,
    pub values: Value,
    /// What `source` holds, if the workstation has fetched it. It is the same release either way.
    #[serde(skip)]
    pub archive: Option<Arc<[u8]>>,
}

#[derive(Debug, Clone, Serialize)]
pub enum ChartSource {
    Repository {
        url: String,
        name: String,
    },
    /// `oci://HOST/PATH/NAME`
    Oci(String),
    /// Files by their path in the chart.
    Folder(Vec<(String, Vec<u8>)>),
}

/// The newest revision of a release.
#[derive(Debug, Clone)]
pub struct Release {
    pub revision: u64,
    /// Such as `deployed`, `failed` or `pending-upgrade`.
    pub status: String,
    pub chart_version: String,
    pub values: Value,
    pub objects: Vec<Value>,
    /// The Secrets in which helm keeps the revisions, oldest first.
    pub history: Vec<Ref>,
}

impl Kube {
    pub async fn release(&self, name: &str, namespace: &str) -> Result<Option<Release>> {
        let selector = format!("owner=helm,name={name}");
        let found = self.list("secrets", Some(namespace), &selector).await?;
        let revision = |secret: &Value| {
            text(secret, "/metadata/labels/version")
                .parse()
                .unwrap_or(0)
        };
        let mut secrets: Vec<&Value> = found.iter().collect();
        secrets.sort_by_key(|secret| revision(secret));
        let Some(newest) = secrets.last() else {
            return Ok(None);
        };
        let stored = decode(text(newest, "/data/release"))
            .or_failed(format!("cannot read helm's record of {namespace}/{name}"))?;
        let manifest = from_yaml(&format!("the release {name}"), text(&stored, "/manifest"))?;
        let mut objects = flatten(manifest);
        objects.retain(|object| !text(object, "/metadata/name").is_empty());
        for object in &mut objects {
            if text(object, "/metadata/namespace").is_empty() {
                object["metadata"]["namespace"] = namespace.into();
            }
        }
        Ok(Some(Release {
            revision: revision(newest),
            status: text(&stored, "/info/status").to_owned(),
            chart_version: text(&stored, "/chart/metadata/version").to_owned(),
            values: stored["config"].clone(),
            objects,
            history: secrets.into_iter().map(Ref::of).collect(),
        }))
    }

    /// Installs or upgrades. It waits up to `limit` for the chart's hooks, and not for its pods.
    pub async fn install(
        &self,
        name: &str,
        chart: &Chart,
        patches: &[Value],
        limit: Duration,
    ) -> Result<()> {
        self.install_with(name, chart, patches, limit, false).await
    }

    pub(crate) async fn install_with(
        &self,
        name: &str,
        chart: &Chart,
        patches: &[Value],
        limit: Duration,
        take_ownership: bool,
    ) -> Result<()> {
        let timeout = format!("--timeout={}s", limit.as_secs().max(1));
        let mut files = vec![(
            "values.yaml".to_owned(),
            to_yaml(std::slice::from_ref(&chart.values)).into(),
        )];
        let mut args = vec!["upgrade", "--install", name];
        match &chart.source {
            _ if let Some(archive) = &chart.archive => {
                args.push("./chart.tgz");
                files.push(("chart.tgz".to_owned(), archive.to_vec()));
            }
            ChartSource::Repository { url, name } => args.extend([name, "--repo", url]),
            ChartSource::Oci(url) => args.push(url),
            ChartSource::Folder(chart) => {
                args.push("./.chart");
                let inside =
                    |(path, bytes): &(String, Vec<u8>)| (format!(".chart/{path}"), bytes.clone());
                files.extend(chart.iter().map(inside));
            }
        }
        if let Some(version) = &chart.version {
            args.extend(["--version", version]);
        }
        args.extend([
            "--namespace",
            &chart.namespace,
            "--create-namespace",
            &timeout,
        ]);
        args.extend(["--values=values.yaml", "--reset-values", "--history-max=5"]);
        args.extend(take_ownership.then_some("--take-ownership"));
        let mut call = self.helm(&args, limit);
        if patches.is_empty() {
            call.setup += "patched=\n";
        } else {
            call.setup += "patched=yes\n";
            call.secrets = secret::values(patches);
            files.push(kustomization(patches));
            files.push(("patch.sh".into(), PATCH_SCRIPT.into()));
            files.push(("plugins/boot-patches/plugin.yaml".into(), PLUGIN.into()));
        }
        call.setup += FLAGS_BY_VERSION;
        call.files = files;
        self.succeed(&call).await.map(drop)
    }

    pub async fn uninstall(&self, name: &str, namespace: &str, limit: Duration) -> Result<()> {
        let timeout = format!("--timeout={}s", limit.as_secs().max(1));
        let call = self.helm(
            &["uninstall", name, "--namespace", namespace, &timeout],
            limit,
        );
        self.unless(&call, "release: not found").await.map(drop)
    }

    fn helm(&self, args: &[&str], limit: Duration) -> Call {
        // The limit is for each hook; the download and the objects come on top.
        let mut call = Call::new("helm", args)
            .limit(2 * limit + 4 * LIMIT)
            .retry_on(&[]);
        call.setup += "export HELM_DRIVER=secret\n";
        for (name, value) in self.helm_env.iter() {
            call.setup += &format!("export {}\n", shell::quote(format!("{name}={value}")));
        }
        if let Place::Host { server, .. } = &*self.place {
            let address = shell::quote(server.trim_start_matches("https://"));
            call.setup += &format!("export NO_PROXY=\"${{NO_PROXY:-$no_proxy}}\",{address}\n");
        }
        call
    }
}

/// Helm stores gzipped JSON in base64, and the API wraps that in base64 again.
fn decode(data: &str) -> Result<Value, Box<dyn std::error::Error>> {
    const LARGEST: u64 = 64 * MIB;
    let packed = STANDARD.decode(STANDARD.decode(data)?)?;
    let mut json = Vec::new();
    let unpacked = flate2::read::GzDecoder::new(packed.as_slice());
    if unpacked.take(LARGEST).read_to_end(&mut json)? as u64 == LARGEST {
        return Err(Error::failed("it is larger than the limit of 64 MiB").into());
    }
    Ok(serde_json::from_slice(&json)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flags(version: &str) -> String {
        let script: String =
            format!("helm() {{ echo {version}; }}\npatched=\n{FLAGS_BY_VERSION}printf %s \"$*\"");
        let output = std::process::Command::new("sh")
            .args(["-c", &script])
            .output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    }

    #[test]
    fn only_helm_4_is_told_to_apply_on_the_server() {
        assert_eq!(
            flags("v4.2.0+g0646808"),
            "--server-side=true --force-conflicts"
        );
        assert_eq!(flags("v3.19.0+g3d8990f"), "");
    }
}
