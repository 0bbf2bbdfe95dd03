//! Add-ons through their whole life, on one cluster of one host.

mod builtins;
mod charts;

use std::fs;

use crate::lab::{Lab, eventually};

const SECRET: &str = "correct-horse";
const ANYWHERE: &str = "tolerations: [{operator: Exists}], terminationGracePeriodSeconds: 0";

const KINDS: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.lab.test}
spec:
  group: lab.test
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
";

/// Each object comes before what it needs.
const APP: &str = "
{apiVersion: lab.test/v1, kind: Widget, metadata: {name: first, namespace: app}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: app}
data: {cluster: {{ cluster.name }}, colour: {{ values.colour }} }
---
apiVersion: v1
kind: Secret
metadata: {name: login, namespace: app}
stringData: {password: correct-horse}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, namespace: app}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: theirs}, data: {added: by-boot}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: app}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: emptied}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: marked, annotations: {helm.sh/resource-policy: keep}}}
";

fn deployment(name: &str, namespace: &str, pod: &str, container: &str) -> String {
    format!(
        "apiVersion: apps/v1\nkind: Deployment\nmetadata: {{name: {name}, namespace: {namespace}}}\n\
        spec:\n  selector: {{matchLabels: {{app: {name}}}}}\n  template:\n    \
        metadata: {{labels: {{app: {name}}}}}\n    spec: {{containers: [{{name: main, {container}}}], {pod}}}\n"
    )
}

fn running(script: &str) -> String {
    format!("image: 'registry.lab.test/busybox:lab', command: [sh, -c, '{script}']")
}

fn get(lab: &Lab, object: &str, path: &str) -> String {
    lab.sh(
        "cp1",
        &format!("kubectl get {object} --ignore-not-found -o jsonpath='{{{path}}}'"),
    )
}

fn exists(lab: &Lab, object: &str) -> bool {
    !get(lab, object, ".metadata.uid").is_empty()
}

fn remove(lab: &Lab, addon: &str) {
    fs::remove_dir_all(lab.folder.join("addons").join(addon)).unwrap();
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn add_ons_are_applied_repaired_and_pruned() {
        let lab = Lab::up("addons", "cp1");
        lab.list("cp1");
        lab.boot("apply").ok();
        crds_and_earlier_add_ons_come_first(&lab);
        drift_and_patches_are_changes(&lab);
        the_pod_network_cannot_change(&lab);
        a_failed_run_says_why_and_is_still_pruned(&lab);
        pruning_spares_data(&lab);
        charts::are_installed_repaired_and_removed(&lab);
        builtins::pass_validation_and_have_their_rights(&lab);
    }
}

fn crds_and_earlier_add_ons_come_first(lab: &Lab) {
    lab.sh(
        "cp1",
        "kubectl create configmap theirs --from-literal=own=kept",
    );
    lab.write("addons/kinds/crd.yaml", KINDS);
    let idle = running("sleep 999");
    lab.write(
        "addons/kinds/operator.yaml",
        &deployment("operator", "default", ANYWHERE, &idle),
    );
    lab.write(
        "addons/app/addon.toml",
        "after = ['kinds']\nvalues = { colour = 'red' }",
    );
    lab.write("addons/app/all.yaml", APP);
    lab.write(
        "addons/app/web.yaml",
        &deployment("web", "emptied", "", &idle),
    );
    let ran = lab
        .json("apply")
        .ok()
        .never_says(SECRET)
        .never_says("refuses");
    let ran = ran.says("Deployment emptied/web is waiting for a worker");
    let at = |words| ran.stdout.find(words).expect(words);
    assert!(at("applying kinds") < at("applying app"));
    let ready = get(
        lab,
        "pod -l app=operator",
        ".items[0].status.containerStatuses[0].state.running.startedAt",
    );
    let created = get(lab, "-n app widget first", ".metadata.creationTimestamp");
    assert!(!ready.is_empty() && ready <= created, "{ready} {created}");
    lab.boot("plan --check").ok();
}

fn drift_and_patches_are_changes(lab: &Lab) {
    lab.sh(
        "cp1",
        r#"kubectl -n app patch configmap settings -p '{"data": {"colour": "blue"}}'
        kubectl -n app patch secret login -p '{"stringData": {"password": "changed"}}'
        kubectl -n app delete widget first"#,
    );
    let patch = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings, namespace: app}\ndata: {size: xl}\n---\n\
        target: {kind: Deployment}\npatch: [{op: add, path: /spec/replicas, value: 0}]";
    lab.write("addons/app/patches/more.yaml", patch);
    let plan = lab.boot("plan --check").exits(3);
    let plan = plan
        .says("-  colour: blue")
        .says("+  size: xl")
        .says("+  replicas: 0");
    let plan = plan
        .says("create Widget app/first")
        .says("(hidden, changed)");
    plan.never_says(SECRET).never_says("Y29ycmVjdC1ob3JzZQ");
    lab.boot("apply").ok();
    assert_eq!(
        get(lab, "-n app configmap settings", ".data"),
        r#"{"cluster":"lab","colour":"red","size":"xl"}"#
    );
    assert!(exists(lab, "-n app widget first"));
    lab.boot("plan --check").ok();
}

fn the_pod_network_cannot_change(lab: &Lab) {
    let before = lab.read("cluster.toml");
    lab.append("[addons.lab-network]\nenabled = false");
    lab.replace("cni = \"none\"", "cni = \"flannel\"");
    lab.boot("apply")
        .exits(2)
        .says("cannot change from lab-network to flannel");
    assert!(!exists(lab, "namespace kube-flannel"));
    lab.write("cluster.toml", &before);
}

fn a_failed_run_says_why_and_is_still_pruned(lab: &Lab) {
    let write = |container: &str| {
        lab.write(
            "addons/bad/all.yaml",
            &deployment("bad", "default", ANYWHERE, container),
        )
    };
    write("image: 'registry.lab.test/busybox:absent'");
    lab.boot("apply")
        .exits(1)
        .says("Deployment default/bad cannot roll out")
        .says("busybox:absent");

    lab.write("addons/bad/addon.toml", "timeout = '1s'");
    write(&(running("exit 7") + ", readinessProbe: {tcpSocket: {port: 80}}"));
    lab.boot("apply --skip addons.ready").ok();
    eventually("the pod has crashed", 120, || {
        get(lab, "pod -l app=bad", "..terminated.exitCode").contains('7')
    });
    lab.boot("apply")
        .exits(1)
        .says("waited 1s for Deployment default/bad")
        .says("exit code 7");

    let half = "{apiVersion: v1, kind: ConfigMap, metadata: {name: half}}\n---\n\
        {apiVersion: v1, kind: ConfigMap, metadata: {name: typo}, dta: {a: b}}";
    lab.write("addons/bad/half.yaml", half);
    lab.boot("plan")
        .ok()
        .says("the API refuses a dry run")
        .says(".dta");
    lab.boot("apply")
        .exits(1)
        .says("cannot apply the add-on bad")
        .says("dta");
    assert!(exists(lab, "configmap half"));
    remove(lab, "bad");
}

fn pruning_spares_data(lab: &Lab) {
    remove(lab, "app");
    lab.append("[addons.kinds]\nenabled = false");
    let ran = lab
        .boot("apply")
        .ok()
        .says("keep Namespace app: it holds PersistentVolumeClaim app/data");
    ran.says("leave ConfigMap default/theirs");
    for gone in [
        "configmap half",
        "deployment bad",
        "-n app secret login",
        "-n app widget first",
        "namespace emptied",
    ] {
        assert!(!exists(lab, gone), "{gone}");
    }
    assert!(exists(lab, "-n app pvc data") && exists(lab, "crd widgets.lab.test"));
    assert!(exists(lab, "namespace marked"));
    assert_eq!(get(lab, "configmap theirs", ".data.own"), "kept");
    lab.boot("plan --check").ok();

    lab.append("prune_data = true");
    lab.boot("apply").ok();
    assert!(!exists(lab, "crd widgets.lab.test") && exists(lab, "-n app pvc data"));
}
