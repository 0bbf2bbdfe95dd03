//! Many hosts and many runs. Most of this needs no cluster: a step of our own stands in for work.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command};

use serde_json::json;

use crate::lab::{Lab, eventually};
use crate::support::Ran;

const STEPS: &str = r#"
[[steps]]
name = "test.first"
after = "preflight.check"
check = "test -e /root/first"
command = "echo >>/root/runs; while [ -e /root/hold ]; do sleep 0.1; done; test ! -e /root/fail; touch /root/first"
timeout = "2m"

[[steps]]
name = "test.second"
after = "test.first"
check = "test -e /root/second"
command = "touch /root/second"
"#;
const HOSTS: [&str; 4] = ["cp1", "w1", "w2", "w3"];
const APPLY: &str = "apply --only 'test.*' --output json";

#[test]
#[ignore = "needs the lab"]
fn hosts_are_independent_and_runs_do_not_interleave() {
    let lab = Lab::up("fleet", &HOSTS.join(" "));
    lab.list(&HOSTS.join(" "));
    lab.write("playbooks/test.toml", STEPS);
    for check in [
        hosts_with_one_plan_are_shown_once,
        a_cluster_is_not_started_while_a_control_plane_is_silent,
        nothing_waits_for_an_api_that_no_step_will_start,
        parallel_is_a_limit,
        a_slow_or_dead_worker_holds_up_no_other,
        max_failures_stops_a_bad_rollout,
        a_second_run_names_the_holder_and_a_killed_one_holds_nothing,
        ctrl_c_stops_between_steps,
    ] {
        for host in HOSTS {
            lab.sh(host, "cd /root && rm -f first second runs hold fail");
        }
        check(&lab);
    }
}

fn exists(lab: &Lab, host: &str, name: &str) -> bool {
    lab.try_sh(host, &format!("test -e /root/{name}")).code == Some(0)
}

fn finish(child: Child) -> Ran {
    child.wait_with_output().unwrap().into()
}

fn hosts_with_one_plan_are_shown_once(lab: &Lab) {
    let plan = lab.boot("plan --check").exits(3);
    assert_eq!(
        plan.stdout.matches("as a worker").count(),
        1,
        "{}",
        plan.stdout
    );
    assert_eq!(
        plan.stdout.matches("SystemdCgroup").count(),
        1,
        "{}",
        plan.stdout
    );
    plan.never_says("PRIVATE KEY");
    let started = lab
        .json("plan --limit 'control-plane,w*,!w1'")
        .ok()
        .events("started");
    assert_eq!(started[0]["hosts"], json!(["cp1", "w2", "w3"]));
}

fn a_cluster_is_not_started_while_a_control_plane_is_silent(lab: &Lab) {
    let listed = lab.read("cluster.toml");
    // Nothing listens on this port of the mirror.
    lab.append(&format!(
        "[[hosts]]\ntarget = \"{}\"\nrole = \"control-plane\"",
        lab.addr("mirror")
    ));
    let refused = lab
        .boot(&format!("{APPLY} --wait 0"))
        .exits(1)
        .says("only when every listed control plane");
    assert_eq!(refused.summary()["changed"], 0);
    lab.write("cluster.toml", &listed);
}

fn nothing_waits_for_an_api_that_no_step_will_start(lab: &Lab) {
    let summary = lab
        .json("apply --only node.ready")
        .exits(1)
        .says("no control plane serves")
        .summary();
    assert_eq!(
        summary["stopped_hosts"].as_array().unwrap().len(),
        HOSTS.len()
    );
}

fn parallel_is_a_limit(lab: &Lab) {
    let ran = lab.boot(&format!("{APPLY} --parallel 1")).ok();
    let mut order: Vec<String> = ran
        .events("step-started")
        .iter()
        .map(|event| event["host"].to_string())
        .collect();
    order.dedup();
    assert_eq!((order.len(), ran.steps().len()), (4, 8), "{order:?}");
}

fn a_slow_or_dead_worker_holds_up_no_other(lab: &Lab) {
    lab.sh("w1", "touch /root/hold");
    lab.lab("cut w2");
    let run = lab.spawn(&format!("{APPLY} --wait 0"));
    eventually("w3 is done", 60, || exists(lab, "w3", "second"));
    assert!(!exists(lab, "w1", "first"));
    lab.sh("w1", "rm /root/hold");
    let summary = finish(run).exits(1).summary();
    assert_eq!(
        (&summary["changed"], &summary["failed_hosts"]),
        (&json!(6), &json!(["w2"]))
    );

    lab.lab("mend w2");
    let retry = summary["retry"].as_str().unwrap();
    assert!(
        retry.ends_with(&format!("{APPLY} --wait 0 --limit w2")),
        "{retry}"
    );
    assert_eq!(
        lab.boot(APPLY).ok().steps(),
        ["w2 test.first", "w2 test.second"]
    );
}

fn max_failures_stops_a_bad_rollout(lab: &Lab) {
    for host in &HOSTS[1..] {
        lab.sh(host, "touch /root/fail");
    }
    let summary = lab
        .boot(&format!("{APPLY} --parallel 1 --max-failures 1"))
        .exits(1)
        .summary();
    assert_eq!(summary["failed"], 1);
    assert_eq!(summary["stopped_hosts"].as_array().unwrap().len(), 2);
    assert_eq!(
        HOSTS[1..]
            .iter()
            .filter(|host| exists(lab, host, "runs"))
            .count(),
        1
    );
}

fn a_second_run_names_the_holder_and_a_killed_one_holds_nothing(lab: &Lab) {
    lab.sh("cp1", "touch /root/hold");
    let mut first = lab.spawn(APPLY);
    eventually("the first run is in its step", 60, || {
        exists(lab, "cp1", "runs")
    });
    let holder = format!("process {}", first.id());
    lab.boot(&format!("{APPLY} --lock-timeout 1"))
        .exits(1)
        .says("locked by")
        .says(&holder);

    first.kill().unwrap();
    first.wait().unwrap();
    // The step goes on as a unit. The next run gets the lock, waits for it, and does not repeat it.
    let mut next = lab.spawn(&format!("{APPLY} --lock-timeout 30"));
    let mut lines = BufReader::new(next.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert!(lines.any(|line| line.contains("an earlier run began")));
    lab.sh("cp1", "rm /root/hold");
    let last = lines.last();
    assert!(next.wait().unwrap().success(), "{last:?}");
    assert_eq!(
        lab.sh("cp1", "test -e /root/second && wc -l </root/runs"),
        "1"
    );
}

fn ctrl_c_stops_between_steps(lab: &Lab) {
    lab.sh("w1", "touch /root/hold");
    let run = lab.spawn(APPLY);
    eventually("w1 is in its first step", 60, || exists(lab, "w1", "runs"));
    assert!(
        Command::new("kill")
            .args(["-INT", &run.id().to_string()])
            .status()
            .unwrap()
            .success()
    );
    lab.sh("w1", "sleep 1; rm /root/hold");
    let ran = finish(run).exits(130);
    let stopped = ran
        .events("host-stopped")
        .into_iter()
        .find(|event| event["host"] == "w1");
    assert_eq!(stopped.unwrap()["before"], "test.second");
    assert!(exists(lab, "w1", "first") && !exists(lab, "w1", "second"));
}

mod slow {
    use super::*;

    /// The lab has no flannel image.
    #[test]
    #[ignore = "needs the lab"]
    fn a_network_that_cannot_start_gives_its_pods_reason() {
        let lab = Lab::up("flannel", "cp1");
        lab.replace("cni = \"none\"", "cni = \"flannel\"");
        std::fs::remove_dir_all(lab.folder.join("addons")).unwrap();
        let mut run = lab.spawn("node bootstrap --target cp1");
        let lines = BufReader::new(run.stderr.take().unwrap()).lines();
        let reason = lines
            .map(Result::unwrap)
            .find(|line| line.contains("not Ready yet"));
        run.kill().unwrap();
        run.wait().unwrap();
        assert!(reason.unwrap().contains("ghcr.io/flannel-io"));
    }

    /// The endpoint is a name, as a load balancer's would be, and Kubernetes a bare minor.
    #[test]
    #[ignore = "needs the lab"]
    fn ten_joins_at_once_all_succeed() {
        let workers: Vec<String> = (0..10).map(|n| format!("w{n}")).collect();
        let lab = Lab::up(
            "ten",
            &format!("--kubernetes 1.34 cp1 {}", workers.join(" ")),
        );
        lab.sh(
            "mirror",
            &format!("echo {} api.lab.test >/srv/dns/endpoint", lab.addr("cp1")),
        );
        lab.set("endpoint = \"api.lab.test\"");
        lab.boot("node bootstrap --target cp1").ok();
        assert!(lab.read("boot.lock").contains("kubernetes = \"1.34.3\""));
        assert!(lab.read("admin.conf").contains("https://api.lab.test:6443"));

        let joins: Vec<Child> = workers
            .iter()
            .map(|host| lab.spawn(&format!("node join --target {host}")))
            .collect();
        for join in joins {
            finish(join).ok();
        }
        assert_eq!(lab.ready_nodes("cp1"), format!("cp1 {}", workers.join(" ")));
        let summary = lab.json("plan --check").ok().summary();
        assert_eq!(summary["hosts"], 11);

        lab.sh("mirror", "mkdir -p /srv/override/dl.k8s.io/release && echo v1.34.9 >/srv/override/dl.k8s.io/release/stable-1.34.txt");
        lab.boot("plan --check --limit w0").ok();
        lab.boot("lock update")
            .ok()
            .says("kubernetes: 1.34.3 -> 1.34.9");
        assert!(lab.read("boot.lock").contains("kubernetes = \"1.34.9\""));
    }
}
