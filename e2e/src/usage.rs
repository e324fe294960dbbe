//! What a process has used, from `/proc`.

use std::{fs, time::Duration};

pub struct Usage {
    pub cpu: Duration,
    /// The peak, in MiB.
    pub memory: f64,
}

/// What a process has used since its start, once it rests.
pub fn at_rest(pid: u32) -> Usage {
    Usage {
        cpu: cpu_at_rest(pid),
        memory: peak_memory(pid),
    }
}

/// The time of the processes that this one has waited for, to a tick of the clock.
pub fn cpu_of_ended_children() -> Duration {
    let stat = fs::read_to_string("/proc/self/stat").unwrap();
    let after_name = stat.rsplit_once(") ").unwrap().1;
    let ticks: u32 = after_name
        .split(' ')
        .skip(13)
        .take(2)
        .map(|field| field.parse::<u32>().unwrap())
        .sum();
    Duration::from_secs(ticks.into()) / rustix::param::clock_ticks_per_second() as u32
}

/// The child of a process that runs this program.
pub fn child_named(parent: u32, program: &str) -> Option<u32> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).ok()?.flatten();
    let children = String::from_iter(
        threads.flat_map(|thread| fs::read_to_string(thread.path().join("children"))),
    );

    let runs_it = |pid: &&str| {
        fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name.trim() == program)
    };
    children.split_whitespace().find(runs_it)?.parse().ok()
}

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
    try_peak_memory(pid).unwrap()
}

/// It is `None` once the process has ended.
pub fn try_peak_memory(pid: u32) -> Option<f64> {
    mebibytes(pid, "VmHWM:")
}

/// What it has allocated, in MiB, whether resident or swapped out. Its code is left out, since the
/// kernel may drop that.
pub fn heap(pid: u32) -> f64 {
    mebibytes(pid, "RssAnon:").unwrap() + mebibytes(pid, "VmSwap:").unwrap()
}

fn mebibytes(pid: u32, field: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find(|line| line.starts_with(field))?;
    let kibibytes: f64 = line.split_whitespace().nth(1)?.parse().ok()?;
    Some(kibibytes / 1024.0)
}
