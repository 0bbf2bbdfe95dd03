//! Turns an add-on's files into objects, patches and a chart.

use std::path::Path;

use serde_json::{Value, json};
use wildmatch::WildMatch;

use super::load::{is_name, overlay};
use super::source::{PATCHES, SPEC, Source};
use super::spec::{ChartSpec, Spec};
use crate::error::{Error, Result};
use crate::kube::{self, Chart, ChartSource};
use crate::template::{self, from_yaml};

const VALUES: &str = "values.yaml";

pub struct Renderer<'a> {
    pub spec: &'a Spec,
    pub context: Value,
}

impl Renderer<'_> {
    fn documents(&self, source: &Source, path: &str) -> Result<Vec<Value>> {
        let (shown, text) = (source.shown(path), source.text(path)?);
        if self
            .spec
            .verbatim
            .iter()
            .any(|glob| WildMatch::new(glob).matches(path))
        {
            return from_yaml(&shown, &text);
        }
        let hint = format!(
            "in {SPEC}, [values] defines names, and verbatim = [{path:?}] turns templating off"
        );
        let text = template::render(&shown, &text, &self.context).map_err(|e| e.or_hint(hint))?;
        from_yaml(&shown, &text)
    }

    pub fn images(&self, source: &Source) -> Result<Vec<String>> {
        let shown = format!("`images` in {}", source.shown(SPEC));
        let render = |image: &String| template::render(&shown, image, &self.context);
        let texts = self
            .spec
            .images
            .iter()
            .map(render)
            .collect::<Result<Vec<String>>>()?;
        Ok(texts
            .iter()
            .flat_map(|text| text.split_whitespace())
            .map(str::to_owned)
            .collect())
    }

    pub fn objects(&self, source: &Source) -> Result<Vec<(String, Vec<Value>)>> {
        let of_chart = |path: &str| {
            self.spec.chart.as_ref().is_some_and(|chart| {
                let folder = chart.folder.as_deref().map(inside);
                folder.is_some_and(|folder| Path::new(path).starts_with(folder))
                    || path == values_file(chart)
            })
        };
        let mut files = Vec::new();
        for path in source
            .manifests()
            .filter(|path| !path.starts_with(PATCHES) && !of_chart(path))
        {
            // A failed export leaves such a file, and its objects would then be pruned.
            if source.text(path)?.trim().is_empty() {
                return Err(Error::usage(format!("{} is empty", source.shown(path)))
                    .with_hint("write it again, or delete it to have its objects pruned"));
            }
            let objects = kube::flatten(self.documents(source, path)?);
            for (index, object) in objects.iter().enumerate() {
                if let Some(field) = missing_field(object) {
                    let message = format!(
                        "document {} of {} has no {field}",
                        index + 1,
                        source.shown(path)
                    );
                    return Err(Error::usage(message).with_hint(format!(
                        "every document must be a named Kubernetes object; a chart and its values need [chart] in {SPEC}"
                    )));
                }
            }
            files.extend((!objects.is_empty()).then(|| (path.to_owned(), objects)));
        }
        Ok(files)
    }

    pub fn patches(&self, source: &Source) -> Result<Vec<(String, Vec<Value>)>> {
        let mut files = Vec::new();
        for path in source.manifests().filter(|path| path.starts_with(PATCHES)) {
            let patches = self.documents(source, path)?;
            let targeted = |patch: &Value| {
                patch["target"].is_object()
                    && !patch["patch"].is_null()
                    && patch.get("kind").is_none()
            };
            if !patches
                .iter()
                .all(|patch| missing_field(patch).is_none() || targeted(patch))
            {
                return Err(Error::usage(format!("{} is not a patch", source.shown(path))).with_hint(
                    "give apiVersion, kind, metadata.name and the fields to change; or `target` and `patch`",
                ));
            }
            files.extend((!patches.is_empty()).then(|| (path.to_owned(), patches)));
        }
        Ok(files)
    }

    /// `folder` is the add-on's own, from which a chart's folder is reached.
    pub fn chart(&self, name: &str, source: &Source, folder: &Path) -> Result<Option<Chart>> {
        let Some(spec) = &self.spec.chart else {
            return Ok(None);
        };
        let invalid =
            |error: Error| error.within(format!("[chart] in {} is not valid", source.shown(SPEC)));
        let origin = origin(spec, name, source, folder).map_err(invalid)?;
        let version = match (&origin, self.context["version"].as_str()) {
            (ChartSource::Folder(_), _) => None,
            (_, Some(version)) => Some(version.to_owned()),
            (_, None) => {
                let error = Error::usage("it has no version");
                return Err(invalid(error.with_hint(
                    "add the chart's exact version, so that every run installs the same",
                )));
            }
        };
        let namespace = spec.namespace.as_deref().unwrap_or(name).trim().to_owned();
        if !is_name(&namespace) {
            return Err(invalid(Error::usage(format!(
                "{namespace:?} is not a namespace's name"
            ))));
        }
        let (mut values, file) = (json!({}), values_file(spec));
        if spec.values.is_some() || source.files.contains_key(file) {
            for document in self.documents(source, file)? {
                let not_table =
                    || Error::usage(format!("{} must hold keys and values", source.shown(file)));
                overlay(&mut values, document.as_object().ok_or_else(not_table)?);
            }
        }
        if let Some(given) = self.context["values"].as_object() {
            overlay(&mut values, given);
        }
        Ok(Some(Chart {
            source: origin,
            version,
            namespace,
            values,
            archive: None,
        }))
    }
}

fn origin(spec: &ChartSpec, addon: &str, source: &Source, folder: &Path) -> Result<ChartSource> {
    let url = match (&spec.repository, &spec.folder) {
        (Some(url), None) => url.trim().trim_end_matches('/'),
        (None, Some(inner)) => {
            let inner = inside(inner);
            if ["", "."].contains(&inner) {
                return Err(Error::usage("the chart needs a folder of its own")
                    .with_hint("move it to chart/"));
            }
            let chart = Source::read(&folder.join(inner), source.shown(inner))?;
            chart.text("Chart.yaml")?;
            return Ok(ChartSource::Folder(chart.files.into_iter().collect()));
        }
        _ => return Err(Error::usage("give either `repository` or `folder`")),
    };
    let name = spec.name.as_deref().unwrap_or(addon).trim();
    if !name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return Err(Error::usage(format!("{name:?} is not a chart's name")));
    }
    match url.split_once("://") {
        Some((_, rest))
            if rest
                .split('/')
                .next()
                .is_some_and(|host| host.contains('@')) =>
        {
            Err(Error::usage(
                "the repository's URL holds a login, which would show in the list of processes",
            )
            .with_hint(
                "keep the chart in a folder, or use OCI and `helm registry login` in a hook",
            ))
        }
        // People copy the whole reference from a chart's README.
        Some(("oci", _)) if spec.name.is_none() && url.ends_with(&format!("/{name}")) => {
            Ok(ChartSource::Oci(url.to_owned()))
        }
        Some(("oci", _)) => Ok(ChartSource::Oci(format!("{url}/{name}"))),
        Some(("http" | "https", _)) => Ok(ChartSource::Repository {
            url: url.to_owned(),
            name: name.to_owned(),
        }),
        _ => Err(Error::usage(
            "`repository` must start with https://, http:// or oci://",
        )),
    }
}

fn inside(path: &str) -> &str {
    path.trim().trim_start_matches("./").trim_end_matches('/')
}

fn values_file(chart: &ChartSpec) -> &str {
    chart.values.as_deref().map_or(VALUES, inside)
}

fn missing_field(object: &Value) -> Option<&'static str> {
    let fields = [
        ("/apiVersion", "apiVersion"),
        ("/kind", "kind"),
        ("/metadata/name", "metadata.name"),
    ];
    let missing = fields
        .into_iter()
        .find(|(at, _)| kube::text(object, at).is_empty());
    missing.map(|(_, field)| field)
}
