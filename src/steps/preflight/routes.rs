//! The route to Services. The kernel refuses a connection that has no route before kube-proxy's
//! rules see it, so without one the pod network never reaches the API.

use super::error_unless;
use crate::engine::{Context, Problem};

pub fn problems(context: &Context) -> Vec<Problem> {
    let member = context.facts.is_member();
    if member && !context.facts.default_interfaces.is_empty() {
        return Vec::new();
    }
    let subnets = context.config.network.services.iter().enumerate();
    let problems = subnets.filter_map(|(index, subnet)| {
        let problem = error_unless(
            // The API and DNS are Services of the first family.
            member || index > 0,
            "DefaultRoute",
            format!("it has no default route, nor another that covers the Services in {subnet}"),
            "add one, also for the next boot; on an isolated network its gateway need not forward anything",
        );
        Some(problem.unless(format!("ip route get {}", subnet.hosts().nth(1)?)))
    });
    problems.collect()
}
