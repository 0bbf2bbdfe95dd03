//! `boot kubeconfig --for` and `--revoke`. Each grant is a service account of its own, since
//! Kubernetes cannot revoke a certificate, and since a new grant must not widen an older token.

use std::time::Duration;

use serde_json::{Value, json};
use time::OffsetDateTime;

use super::fleet::Fleet;
use super::{Env, hosted_plane, resolve, view};
use crate::config::Config;
use crate::error::{Cause, Error, Result};
use crate::kube::{Kube, Ref, text};
use crate::local::{self, MIB, sha256};
use crate::pki::{Kubeconfig, random_id};
use crate::steps::fetch_admin_conf;

const NAMESPACE: &str = "boot-access";
/// The label whose value is a hash of the holder's name, which may have any character.
const HOLDER: &str = "boot/access";
/// Unix time.
const EXPIRES: &str = "boot/expires";
const FORMAT: &str = "1";
const KINDS: &str = "clusterrolebindings,rolebindings,serviceaccounts";
const LIMIT: Duration = Duration::from_secs(60);
/// The API issues no shorter token.
const SHORTEST: Duration = Duration::from_secs(600);

pub(crate) struct Grant {
    pub name: String,
    /// One of Kubernetes' own ClusterRoles.
    pub role: String,
    pub namespace: Option<String>,
    pub lifetime: Duration,
}

/// The kubeconfig, and when it expires.
pub(crate) async fn grant(
    env: &Env,
    config: &Config,
    grant: &Grant,
) -> Result<(Kubeconfig, String)> {
    let holder = holder(&grant.name)?;
    if grant.lifetime < SHORTEST {
        return Err(Error::usage("--ttl must be at least 10m"));
    }
    let (kube, admin, _fleet) = connect(env, config).await?;
    if let Some(namespace) = &grant.namespace {
        let wanted =
            json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": namespace } });
        if kube
            .find(&[Ref::of(&wanted)])
            .await?
            .iter()
            .next()
            .is_none()
        {
            return Err(Error::usage(format!(
                "the cluster has no namespace {namespace}"
            )));
        }
    }
    let now = OffsetDateTime::now_utc().unix_timestamp();
    let has_expired = |object: &Value| {
        text(&object["metadata"]["annotations"][EXPIRES], "")
            .parse()
            .is_ok_and(|end: i64| end < now)
    };
    remove(&kube, HOLDER, has_expired).await?;

    // The audit log shows this name.
    let readable = grant
        .name
        .to_ascii_lowercase()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let account = format!("for-{readable}-{}", &random_id()[..8]);
    kube.apply(&objects(
        grant,
        &account,
        &holder,
        now + grant.lifetime.as_secs() as i64,
    ))
    .await?;
    let path = format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{account}/token");
    let spec = json!({ "expirationSeconds": grant.lifetime.as_secs() });
    let request =
        json!({ "apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec })
            .to_string();
    let answer = kube
        .kubectl(
            &["create", "--raw", &path, "--filename=-"],
            Some(request.as_bytes()),
            LIMIT,
        )
        .await?;
    let answer: Value = serde_json::from_str(&answer).or_failed("the API's answer is not JSON")?;
    let kubeconfig = admin.for_token(
        &config.name,
        &grant.name,
        text(&answer, "/status/token"),
        grant.namespace.as_deref(),
    );
    Ok((
        kubeconfig,
        text(&answer, "/status/expirationTimestamp").to_owned(),
    ))
}

/// Returns how many grants it ended.
pub(crate) async fn revoke(env: &Env, config: &Config, name: &str) -> Result<usize> {
    let selector = format!("{HOLDER}={}", holder(name)?);
    let (kube, _, _fleet) = connect(env, config).await?;
    match remove(&kube, &selector, |_| true).await? {
        0 => Err(
            Error::usage(format!("boot has given {name} no access")).with_hint(format!(
                "`kubectl -n {NAMESPACE} get serviceaccounts` lists the grants"
            )),
        ),
        ended => Ok(ended),
    }
}

fn holder(name: &str) -> Result<String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.@+".contains(c);
    match (1..=50).contains(&name.len()) && name.chars().all(allowed) {
        true => Ok(sha256(name.to_ascii_lowercase())[..32].to_owned()),
        false => Err(Error::usage(format!("{name:?} is not a valid name"))
            .because("use up to 50 letters, digits and - _ . @ +")),
    }
}

fn objects(grant: &Grant, account: &str, holder: &str, expires: i64) -> Vec<Value> {
    let metadata = |name: &str, namespace: Option<&str>| {
        let annotations =
            json!({ "boot/format": FORMAT, "boot/for": grant.name, EXPIRES: expires.to_string() });
        json!({ "name": name, "namespace": namespace, "labels": { HOLDER: holder }, "annotations": annotations })
    };
    let rbac = "rbac.authorization.k8s.io";
    vec![
        json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": NAMESPACE } }),
        json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata(account, Some(NAMESPACE)) }),
        json!({
            "apiVersion": format!("{rbac}/v1"),
            "kind": if grant.namespace.is_some() { "RoleBinding" } else { "ClusterRoleBinding" },
            "metadata": metadata(&format!("boot:{account}"), grant.namespace.as_deref()),
            "roleRef": { "apiGroup": rbac, "kind": "ClusterRole", "name": grant.role },
            "subjects": [{ "kind": "ServiceAccount", "namespace": NAMESPACE, "name": account }],
        }),
    ]
}

/// Returns the number of accounts. Bindings go first, since API servers cache a token for 10 seconds.
async fn remove(kube: &Kube, selector: &str, test: impl Fn(&Value) -> bool) -> Result<usize> {
    let found = kube.list(KINDS, None, selector).await?;
    let mut refs = Vec::from_iter(found.iter().filter(|object| test(object)).map(Ref::of));
    refs.sort();
    kube.remove(&refs, LIMIT).await?;
    Ok(refs.iter().filter(|id| id.kind == "ServiceAccount").count())
}

/// The API, and the administrator's kubeconfig for its address. The fleet keeps the link open.
async fn connect(env: &Env, config: &Config) -> Result<(Kube, Kubeconfig, Fleet)> {
    let fleet = Fleet::control_planes_only(env, config).await?;
    if let Some(path) = &config.kubeconfig {
        let admin = hosted_plane::load(path)?;
        return Ok((Kube::local(path), admin, fleet));
    }
    let api = view::api(config, &fleet);
    if !api.is_up() {
        return Err(
            Error::failed("no control plane serves the API").with_hint("see `boot diagnose`")
        );
    }
    let source = api.machine().await?.remote().await?;
    let admin = fetch_admin_conf(&resolve::offline(&env.folder, config)?, &source).await?;
    Ok((api.kube().await?, admin, fleet))
}

/// Adds a context to the user's own kubeconfig. Returns the file and the context's name.
pub(crate) fn merge(
    kubeconfig: &Kubeconfig,
    cluster: &str,
    user: &str,
) -> Result<(std::path::PathBuf, String)> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let first = std::env::split_paths(&listed).find(|path| !path.as_os_str().is_empty());
    let path = first.or_else(|| Some(std::env::home_dir()?.join(".kube/config")));
    let path = path.ok_or_else(|| {
        Error::usage("cannot find your kubeconfig").with_hint("set KUBECONFIG or HOME")
    })?;
    let before = local::read_text(&path, 4 * MIB)?.unwrap_or_default();
    let merged = kubeconfig.merged_into(&before, cluster, user);
    let (text, context) =
        merged.map_err(|error| error.within(format!("cannot add to {}", path.display())))?;
    local::write(&path, text, 0o600)?;
    Ok((path, context))
}
