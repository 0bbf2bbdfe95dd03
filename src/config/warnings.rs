//! Configurations that work, but probably not as the user hopes.

use super::select::Pattern;
use super::{Config, Source};

impl Config {
    /// Each is a whole sentence. The Kubernetes version has its own: `release::check_support`.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        let control_planes = self.control_planes().count();
        if control_planes > 1 && self.vip.is_none() && self.endpoint.is_none() {
            warnings.push(format!(
                "there are {control_planes} control planes but no `vip`, `balancer` or `endpoint`: every node reaches the \
                 API through the first one's address, which is a single point of failure. Set one of them before \
                 the cluster is built"
            ));
        }
        if control_planes == 2 {
            warnings.push(
                "with 2 control planes, etcd stops when either does; 3 survive the loss of one"
                    .to_owned(),
            );
        }
        let capacity = self.node_capacity();
        if self.hosts.len() > capacity {
            warnings.push(format!(
                "`pods` has room for {capacity} of the {} hosts; the others will get no pod addresses",
                self.hosts.len()
            ));
        }
        warnings.extend(self.target_inside_cluster());
        warnings.extend(self.selectors_of_nothing());
        warnings.extend(self.unknown_proxy_mode());
        for (host, registry) in &self.registries {
            if matches!(registry.password, Some(Source::Inline(_))) {
                warnings.push(format!(
                    "the password for {host} is written in cluster.toml; to keep it out of git, use \
                     password = {{ env = \"NAME\" }}"
                ));
            }
        }
        warnings
    }

    /// Not an error, since the SSH address may be one that the host itself never sees.
    fn target_inside_cluster(&self) -> Option<String> {
        self.hosts.iter().find_map(|host| {
            let address = host.target.host.parse().ok()?;
            let (key, net) = self.network.claims(address)?;
            Some(format!(
                "the target {address} is inside `{key}` ({net}); if the hosts use that network, set `{key}` in \
                 [network] to another"
            ))
        })
    }

    /// Not an error, since a later Kubernetes may have it. kubeadm passes any mode on unchecked.
    fn unknown_proxy_mode(&self) -> Option<String> {
        let mode = self.kube_proxy.get("mode")?.as_str()?;
        (!["", "iptables", "ipvs", "nftables"].contains(&mode)).then(|| {
            format!(
                "kube-proxy will not start in the mode {mode:?}; it has iptables, ipvs and nftables"
            )
        })
    }

    /// Not an error, since the host may be added later.
    fn selectors_of_nothing(&self) -> impl Iterator<Item = String> {
        let unmatched = |text: &&String| {
            let matches = |pattern: Pattern| self.hosts.iter().any(|host| pattern.matches(host));
            !self.hosts.is_empty() && !Pattern::new(text).is_ok_and(matches)
        };
        self.files.iter().flat_map(move |file| {
            let patterns = file.selector.hosts.iter().filter(unmatched);
            patterns.map(|text| {
                format!(
                    "{} is for the hosts {text:?}, and none is listed",
                    file.path
                )
            })
        })
    }
}
