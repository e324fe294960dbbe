//! Child processes that cannot outlive the sandbox, however it ends.

use std::{
    ffi::{OsStr, OsString},
    fs::OpenOptions,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::Stdio,
};

use anyhow::{Context, ensure};
use rustix::process::{
    Pid, Signal, WaitOptions, getpid, getppid, set_parent_process_death_signal, wait,
};
use tokio::process::Command;

/// The sandbox's folders.
#[derive(Clone)]
pub struct Places {
    pub home: PathBuf,
    pub logs: PathBuf,
}

impl Places {
    pub fn log(&self, name: &str) -> PathBuf {
        self.logs.join(format!("{name}.log"))
    }

    /// The child is killed when its handle is dropped. Ctrl-C reaches only the sandbox.
    pub fn command(&self, program: impl AsRef<OsStr>, log_name: &str) -> anyhow::Result<Command> {
        let log = OpenOptions::new()
            .create(true)
            .append(true)
            .open(self.log(log_name))?;

        // The child starts as this program, whose `tether` command then becomes `program`.
        let mut command = Command::new("/proc/self/exe");
        command
            .args(["tether", &getpid().as_raw_nonzero().to_string()])
            .arg(program);
        command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .process_group(0)
            .kill_on_drop(true);
        Ok(command)
    }
}

/// Replaces this process with the command, which the kernel kills when the parent ends.
pub fn tether(parent: i32, command: &[OsString]) -> anyhow::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // If the parent ended before that call, the signal will never come.
    ensure!(
        getppid() == Pid::from_raw(parent),
        "the sandbox has already stopped"
    );

    let (program, args) = command.split_first().context("no program was given")?;
    let error = std::process::Command::new(program).args(args).exec();
    Err(error).with_context(|| format!("cannot run {}; hack/tools installs it", program.display()))
}

/// Waits for the children, which have been killed, so that none still writes to the folder.
pub fn reap() {
    while wait(WaitOptions::empty()).is_ok() {}
}
