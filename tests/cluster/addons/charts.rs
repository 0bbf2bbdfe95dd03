//! One small chart, from a folder, a repository and an OCI registry, through the real helm.

use super::{exists, get, remove};
use crate::lab::{Lab, eventually};

const CHART: &str = "apiVersion: v2\nname: greeter\nversion: 0.1.0\n";
const OBJECTS: &str = "
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  greeting: {{ .Values.greeting | quote }}
  random: {{ randAlpha 8 | quote }}
{{- range .Values.volumes }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ . }}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
{{- end }}
";
const REMOTE: [(&str, &str); 2] = [
    ("from-repository", "https://files.lab.test/charts"),
    ("from-oci", "oci://registry.lab.test/charts"),
];

pub fn are_installed_repaired_and_removed(lab: &Lab) {
    lab.write("addons/from-folder/chart/Chart.yaml", CHART);
    lab.write("addons/from-folder/chart/templates/all.yaml", OBJECTS);
    lab.write(
        "addons/from-folder/addon.toml",
        "[chart]\nfolder = 'chart'\nnamespace = 'charts'",
    );
    lab.write(
        "addons/from-folder/values.yaml",
        "greeting: hi {{ cluster.name }}\nvolumes: [one, two]",
    );
    let patch =
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: from-folder}, data: {patched: sure}}";
    lab.write("addons/from-folder/patches/more.yaml", patch);
    lab.boot("apply").ok();
    let data = |name: &str, key: &str| {
        get(
            lab,
            &format!("-n charts configmap {name}"),
            &format!(".data.{key}"),
        )
    };
    assert_eq!(
        [
            data("from-folder", "greeting"),
            data("from-folder", "patched")
        ],
        ["hi lab", "sure"]
    );

    an_interrupted_helm_is_taken_up_again(lab);
    publish(lab);
    for (name, repository) in REMOTE {
        let spec = format!(
            "values = {{ greeting = '{name}' }}\n[chart]\nrepository = '{repository}'\n\
            name = 'greeter'\nversion = '0.1.0'\nnamespace = 'charts'"
        );
        lab.write(&format!("addons/{name}/addon.toml"), &spec);
    }
    lab.write(
        "addons/from-folder/values.yaml",
        "greeting: hi {{ cluster.name }}\nvolumes: [one]",
    );
    lab.boot("apply")
        .ok()
        .says("keep PersistentVolumeClaim charts/two");
    REMOTE
        .iter()
        .for_each(|(name, _)| assert_eq!(data(name, "greeting"), *name));
    lab.boot("plan --check").ok();

    lab.sh(
        "cp1",
        r#"kubectl -n charts patch configmap from-oci -p '{"data": {"greeting": "edited"}}'"#,
    );
    remove(lab, "from-folder");
    remove(lab, "from-repository");
    lab.boot("apply")
        .ok()
        .says("keep PersistentVolumeClaim charts/one");
    assert_eq!(data("from-oci", "greeting"), "from-oci");
    assert_eq!(
        lab.sh("cp1", "helm list --all-namespaces --short"),
        "from-oci"
    );
    assert_eq!(
        [
            data("from-folder", "greeting"),
            data("from-repository", "greeting")
        ],
        ["", ""]
    );
    assert!(exists(lab, "-n charts pvc one") && exists(lab, "-n charts pvc two"));
}

fn an_interrupted_helm_is_taken_up_again(lab: &Lab) {
    const HOOK: &str = "addons/from-folder/chart/templates/hook.yaml";
    // With no worker its pod never runs, so helm stays in the middle of the upgrade.
    let job = "{apiVersion: batch/v1, kind: Job, metadata: {name: hook, annotations: {helm.sh/hook: pre-upgrade}}, \
        spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: unused}]}}}}";
    lab.write(HOOK, job);
    let mut run = lab.spawn("apply");
    eventually("the hook exists", 120, || exists(lab, "-n charts job hook"));
    run.kill().unwrap();
    run.wait().unwrap();
    let its_helm = "grep -lsa '^helm.*--install.from-folder' /proc/[0-9]*/cmdline | cut -d/ -f3";
    lab.sh("cp1", &format!("pid=$({its_helm}); kill -KILL \"$pid\""));
    lab.write(HOOK, "");
    lab.boot("plan").ok().says("it is pending-upgrade");
}

fn publish(lab: &Lab) {
    let script = format!(
        "cd \"$(mktemp -d)\"; mkdir -p greeter/templates charts
        printf %s '{CHART}' > greeter/Chart.yaml; printf %s '{OBJECTS}' > greeter/templates/all.yaml
        {{ helm package greeter -d charts; helm repo index charts
           helm push charts/greeter-0.1.0.tgz oci://registry.lab.test/charts; }} >&2
        tar -cz charts | base64 -w0"
    );
    let archive = lab.sh("cp1", &script);
    lab.sh(
        "mirror",
        &format!("echo {archive} | base64 -d | tar -xz -C /srv/files"),
    );
}
