//! Warns of a move to etcd's next series from a patch that etcd's upgrade guide calls too old.
//! It is no refusal, since kubeadm's own default tags take such steps.

use semver::Version;
use serde_json::Value;

use super::Env;
use crate::engine::Run;
use crate::release::row;
use crate::steps::reconfigure::Settings;

/// The oldest patch of each series from which the next series may be reached.
const LEAST: [Version; 2] = [Version::new(3, 5, 26), Version::new(3, 6, 11)];

pub(crate) fn warn(env: &Env, run: &Run) {
    let (cluster, view) = (&run.cluster, run.view());
    if cluster.renew || !cluster.config.has_own_etcd() {
        return;
    }
    let settings = Value::Object(cluster.config.kubeadm.cluster.clone());
    let wanted = etcd_version(&settings, &cluster.versions.kubernetes);
    let members = (view.member_planes())
        .filter_map(|record| etcd_version(&Settings::recorded(record).cluster, &record.kubernetes));
    if let (Some(now), Some(wanted)) = (members.min(), wanted)
        && let Some(least) = needed_first(&now, &wanted)
    {
        env.warn(
            format!("etcd would go from {now} to {wanted}, but etcd's guide asks for {least} or later first"),
            Some(format!(
                "with the cluster's present `kubernetes`, set etcd.local.imageTag = \"{least}-0\" in \
                 [kubeadm.cluster] and apply; then remove it and upgrade"
            )),
        );
    }
}

/// `None` for a tag that is no version.
fn etcd_version(settings: &Value, kubernetes: &Version) -> Option<Version> {
    let tag = settings["etcd"]["local"]["imageTag"].as_str();
    let tag = tag.unwrap_or(row(kubernetes.minor).etcd);
    tag.trim_start_matches('v').split('-').next()?.parse().ok()
}

fn needed_first(now: &Version, wanted: &Version) -> Option<Version> {
    (LEAST.into_iter()).find(|least| now < least && wanted.minor > least.minor)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_next_series_needs_a_late_patch_of_this_one() {
        let etcd = |(minor, tag): (u64, Option<&str>)| {
            let settings = json!({ "etcd": { "local": { "imageTag": tag } } });
            etcd_version(&settings, &Version::new(1, minor, 0)).unwrap()
        };
        for (now, wanted, needed) in [
            ((36, None), (37, None), Some("3.6.11")),
            ((36, None), (36, Some("v3.7.1")), Some("3.6.11")),
            ((36, Some("3.5.30-0")), (37, None), Some("3.6.11")),
            ((33, None), (34, None), Some("3.5.26")),
            ((36, Some("3.6.11-0")), (37, None), None),
            ((36, None), (37, Some("3.6.11-0")), None),
            ((35, None), (36, None), None),
            ((37, None), (37, None), None),
        ] {
            let found = needed_first(&etcd(now), &etcd(wanted)).map(|least| least.to_string());
            assert_eq!(found.as_deref(), needed, "{now:?} to {wanted:?}");
        }
    }
}
