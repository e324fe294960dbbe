//! The benchmarks. `docs/performance.md` has their figures.
#![forbid(unsafe_code)]

mod admission;
mod autoscalers;
mod controller;
mod engine;
mod explain;
mod faults;
mod figure;
mod fractions;
mod growth;
mod launch;
mod memory;
mod packing;
mod queues;
mod scenario;
mod scheduler;
mod stand_in;

use clap::Parser;

/// The engine's benchmarks run in this process, so it has the scheduler's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(bin_name = "hack/bench")]
struct Args {
    #[command(subcommand)]
    benchmark: Benchmark,
    /// How often the scheduler, growth and memory benchmarks repeat each measurement
    #[arg(long, global = true, default_value_t = 3)]
    runs: usize,
}

#[derive(clap::Subcommand)]
enum Benchmark {
    /// The webhook beside built-in CEL policies, and called directly
    Admission {
        /// Only this part
        part: Option<admission::Part>,
    },
    /// Windlass, kube-scheduler and a client that only posts bindings, on the same backlogs
    Scheduler(scheduler::Args),
    /// What ten times the work costs
    Growth {
        /// Only the scenarios whose name holds this
        #[arg(default_value = "")]
        filter: String,
    },
    /// Each program's peak memory in the largest clusters
    Memory {
        /// Only the scenarios whose name holds this
        #[arg(default_value = "")]
        filter: String,
    },
    /// Rollouts beside kube-controller-manager's Deployments, without pods
    Controller {
        #[arg(long, default_value_t = 1000)]
        objects: usize,
        /// Leave kube-controller-manager out
        #[arg(long)]
        windlass_only: bool,
    },
    /// Whether many Autoscalers keep their period, and what they write at rest
    Autoscalers {
        #[arg(long, default_value_t = 2000)]
        objects: usize,
    },
    /// The plugin, offline
    Explain,
    /// Faults, load and bad input; `docs/reliability.md` has the figures
    Faults(faults::Args),
    /// AcceleratorPacking beside LeastAllocated and MostAllocated, and on shared GPUs beside best fit and FGD
    Packing {
        /// Leave the whole GPUs out
        #[arg(long)]
        fractions_only: bool,
    },
    /// What Queues cost, what they do to a week of jobs, and whether 10,000 histories keep the rules
    Queues {
        /// Only this part
        part: Option<queues::Part>,
    },
    /// The placement engine alone, with 30 pods on each node
    Engine {
        #[arg(long, default_value_t = 5000)]
        nodes: usize,
    },
}

fn main() {
    let Args { benchmark, runs } = Args::parse();
    match benchmark {
        Benchmark::Admission { part } => admission::run(part),
        Benchmark::Scheduler(args) => scheduler::run(&args, runs),
        Benchmark::Growth { filter } => growth::run(&filter, runs),
        Benchmark::Memory { filter } => memory::run(&filter, runs),
        Benchmark::Controller {
            objects,
            windlass_only,
        } => controller::run(objects, windlass_only),
        Benchmark::Autoscalers { objects } => autoscalers::run(objects),
        Benchmark::Explain => explain::run(),
        Benchmark::Faults(args) => faults::run(args),
        Benchmark::Packing { fractions_only } => {
            if !fractions_only {
                packing::run();
            }
            fractions::run();
        }
        Benchmark::Queues { part } => queues::run(part),
        Benchmark::Engine { nodes } => engine::run(nodes),
    }
}
