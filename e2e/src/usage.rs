//! What a process has used, from `/proc`.

use std::{fs, time::Duration};

/// User and system time of its threads, to the nanosecond. Threads that have ended are not counted.
pub fn cpu(pid: u32) -> Duration {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let of = |thread: fs::DirEntry| {
        fs::read_to_string(thread.path().join("schedstat"))
            .ok()?
            .split(' ')
            .next()?
            .parse::<u64>()
            .ok()
    };
    Duration::from_nanos(threads.filter_map(|thread| of(thread.ok()?)).sum())
}

/// Its CPU time once it has all but stopped using any.
pub fn cpu_at_rest(pid: u32) -> Duration {
    loop {
        let before = cpu(pid);
        std::thread::sleep(Duration::from_secs(1));
        if cpu(pid).saturating_sub(before) < Duration::from_millis(5) {
            return before;
        }
    }
}

/// The most that it has had resident, in MiB.
pub fn peak_memory(pid: u32) -> f64 {
    mebibytes(pid, "VmHWM:")
}

/// What it has allocated, in MiB, whether resident or swapped out. Its code is left out, since the
/// kernel may drop that.
pub fn heap(pid: u32) -> f64 {
    mebibytes(pid, "RssAnon:") + mebibytes(pid, "VmSwap:")
}

fn mebibytes(pid: u32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<f64>()
        .unwrap()
        / 1024.0
}
