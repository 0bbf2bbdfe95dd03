//! A service with two replicas, and a client that counts the requests that it loses.

use crate::lab::{Lab, eventually};

pub const SERVICE: &str = "http://10.96.0.80";

pub fn start_service(lab: &Lab) {
    lab.sh("cp1", include_str!("client.sh"));
}

pub struct Client<'a> {
    lab: &'a Lab,
    host: &'a str,
    name: &'a str,
}

impl<'a> Client<'a> {
    /// Once `url` answers, asks about twice a second, for an hour at most.
    pub fn start(lab: &'a Lab, host: &'a str, name: &'a str, url: &str) -> Self {
        eventually(&format!("{url} answers"), 90, || {
            lab.try_sh(host, &format!("curl -fkm 2 {url}")).code == Some(0)
        });
        let each =
            format!("curl -sk -m 5 -o /dev/null -w \"$(date +%s.%N) %{{http_code}}\\n\" {url}");
        let script = format!("for _ in $(seq 9000); do {each}; sleep 0.4; done >/root/{name}");
        let write = format!("{} >/root/{name}.sh", boot::shell::emit(script));
        lab.sh(
            host,
            &format!("{write}; systemd-run --unit {name} sh /root/{name}.sh; sleep 6"),
        );
        Self { lab, host, name }
    }

    /// Stops the client, prints its figures, and returns the number of failed requests.
    pub fn failures(self) -> usize {
        let Self { lab, host, name } = self;
        let log = lab.sh(host, &format!("systemctl stop {name}; cat /root/{name}"));
        let served = log.lines().filter_map(|line| line.strip_suffix(" 200"));
        let times: Vec<f64> = served.map(|time| time.parse().unwrap()).collect();
        let gap = times.windows(2).map(|w| w[1] - w[0]).fold(0.0, f64::max);
        let (all, failed) = (log.lines().count(), log.lines().count() - times.len());
        println!("{name}: {failed} of {all} requests failed; the longest gap was {gap:.1} s");
        for lost in log.lines().filter(|line| !line.ends_with(" 200")).take(20) {
            println!("  time and status: {lost}");
        }
        assert!(times.len() > 10);
        failed
    }
}
