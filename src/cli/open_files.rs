//! The limit on open files. Each host takes a socket and a log, and macOS starts a shell with 256.

/// Enough for the most hosts that a cluster may list. The hard limit can be a billion, which slows
/// the child programs that close every possible descriptor.
const WANTED: u64 = 65_536;

pub(crate) fn raise_limit() {
    // A small cluster works within any limit, so a refusal is no reason to stop.
    let _ = rlimit::increase_nofile_limit(WANTED);
}
