//! The scheduler, with the plugins that we ship.
#![forbid(unsafe_code)]

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    windlass_scheduler::Scheduler::new().run()
}
