//! Our own programs and the installed tools, as child processes.

use std::{
    env,
    fs::File,
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::LazyLock,
};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Where our programs are. Under `cargo test` they are built first, since Cargo builds only some.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = env::current_exe().unwrap().parent().unwrap().to_owned();
    if !folder.ends_with("deps") {
        return folder;
    }
    let mut cargo = Command::new(env!("CARGO"));
    // Some dependencies would be rebuilt for seeing the variables that describe this package.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(describes_package) {
            cargo.env_remove(name);
        }
    }

    cargo.args([
        "build",
        "--quiet",
        "--workspace",
        "--bins",
        "--tests",
        "--examples",
    ]);
    if !cfg!(debug_assertions) {
        cargo.arg("--release");
    }

    assert!(
        cargo.current_dir(repository()).status().unwrap().success(),
        "cannot build our programs"
    );
    folder.parent().unwrap().to_owned()
});

pub fn describes_package(variable: &str) -> bool {
    variable.starts_with("CARGO_PKG_")
        || variable.starts_with("CARGO_MANIFEST_")
        || variable == "OUT_DIR"
}

/// A folder for logs, which outlives the run.
pub fn logs(name: &str) -> PathBuf {
    let folder = BUILT.join("e2e-logs").join(name);
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

/// One of ours, one that `hack/tools` installed, or one on PATH.
pub fn command(program: &str) -> Command {
    let inherited = env::var_os("PATH").unwrap_or_default();
    let path = [
        BUILT.clone(),
        BUILT.join("examples"),
        repository().join(".tools/bin"),
    ]
    .into_iter()
    .chain(env::split_paths(&inherited));
    let mut command = Command::new(program);
    command
        .env("PATH", env::join_paths(path).unwrap())
        .current_dir(repository());
    command
}

/// A command that is killed when the calling thread ends.
pub fn tethered(program: &str) -> Command {
    let mut command = command("windlass-sandbox");
    command
        .args(["tether", &std::process::id().to_string(), program])
        .stdin(Stdio::null());
    command
}

/// The port is left in TIME_WAIT: for a minute the kernel gives it to nobody else, yet a server may
/// listen on it.
pub fn free_port() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let caller = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    drop(listener.accept().unwrap());
    caller.peer_addr().unwrap().port()
}

/// Killed when it is dropped.
pub struct Running(pub Child);

impl Running {
    /// A program and its arguments, with this kubeconfig.
    pub fn start(line: &str, kubeconfig: &Path, log: &str) -> Self {
        let (program, args) = line.split_once(' ').unwrap_or((line, ""));
        Self::logged(
            tethered(program)
                .args(args.split_whitespace())
                .arg("--kubeconfig")
                .arg(kubeconfig),
            log,
        )
    }

    pub fn logged(command: &mut Command, name: &str) -> Self {
        let log = File::create(logs("programs").join(format!("{name}.log"))).unwrap();
        Self(
            command
                .stdout(log.try_clone().unwrap())
                .stderr(log)
                .spawn()
                .unwrap(),
        )
    }
}

pub fn signal(process: &Child, signal: Signal) {
    kill_process(Pid::from_child(process), signal).unwrap();
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
