//! The scheduler, with the plugins that we ship.
#![forbid(unsafe_code)]

fn main() -> std::process::ExitCode {
    windlass_scheduler::Scheduler::new().run()
}
