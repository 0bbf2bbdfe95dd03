//! The API servers that a call may go to, and the order in which it tries them.

use std::sync::{Arc, Mutex};

use tokio::sync::Semaphore;

use super::run::Place;
use crate::local::held;

/// With the watcher, this stays within sshd's default of ten channels.
const MAX_PROCESSES: usize = 4;

#[derive(Clone)]
pub(super) struct Server {
    pub place: Arc<Place>,
    pub processes: Arc<Semaphore>,
}

#[derive(Clone)]
pub(super) struct Servers {
    /// Never empty.
    all: Vec<Server>,
    /// The address to start with. Lists that grew from the same first server share it, so that a
    /// list made anew for each call still remembers.
    preferred: Arc<Mutex<String>>,
}

impl Servers {
    pub fn new(place: Arc<Place>) -> Self {
        let processes = Arc::new(Semaphore::new(MAX_PROCESSES));
        Self {
            all: vec![Server { place, processes }],
            preferred: Arc::default(),
        }
    }

    pub fn extend(&mut self, others: Self) {
        for other in others.all {
            if self.position(&other.place.address()).is_none() {
                self.all.push(other);
            }
        }
    }

    pub fn has_fallbacks(&self) -> bool {
        self.all.len() > 1
    }

    /// Each server once, from the preferred one on. Those whose link is known to be closed come last.
    pub fn in_order(&self) -> Vec<Server> {
        let mut order = self.all.clone();
        order.rotate_left(self.position(&held(&self.preferred)).unwrap_or(0));
        order.sort_by_cached_key(|server| server.place.is_closed());
        order
    }

    pub fn answered(&self, server: &Server) {
        if self.has_fallbacks() {
            *held(&self.preferred) = server.place.address();
        }
    }

    /// Has later calls start after `server`, unless another call has moved on from it already.
    pub fn failed(&self, server: &Server) {
        let mut preferred = held(&self.preferred);
        let at = self.position(&preferred).unwrap_or(0);
        if self.has_fallbacks() && self.position(&server.place.address()) == Some(at) {
            *preferred = self.all[(at + 1) % self.all.len()].place.address();
        }
    }

    fn position(&self, address: &str) -> Option<usize> {
        (self.all.iter()).position(|server| server.place.address() == address)
    }
}

#[cfg(test)]
mod tests {
    use crate::kube::Kube;

    fn kube(name: &str) -> Kube {
        Kube::local(name.as_ref())
    }

    fn order(kube: &Kube) -> String {
        let servers = kube.servers.in_order();
        servers.iter().map(|one| one.place.address()).collect()
    }

    #[test]
    fn calls_start_with_the_server_that_answered() {
        let first = kube("a");
        let all = || (first.clone()).with_fallbacks(vec![kube("b"), kube("a"), kube("c")]);
        assert_eq!(order(&all()), "abc");
        all().servers.answered(&all().servers.in_order()[2]);
        assert_eq!(order(&all()), "cab");
        assert_eq!(order(&first), "a");
        first.servers.answered(&first.servers.in_order()[0]);
        assert_eq!(order(&all()), "cab");
    }

    #[test]
    fn calls_that_fail_together_move_on_by_one_server() {
        let all = kube("a").with_fallbacks(vec![kube("b"), kube("c")]);
        let failing = &all.servers.in_order()[0];
        all.servers.failed(failing);
        all.servers.failed(failing);
        assert_eq!(order(&all), "bca");
    }
}
