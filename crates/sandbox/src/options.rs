//! The flags of `windlass-sandbox up`.

use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Options {
    /// How many nodes to start with; nodes that you create are simulated too
    #[arg(long, default_value_t = 3)]
    pub nodes: usize,
    /// How many GPUs of the DeviceClass gpu.example.com each of those nodes publishes
    #[arg(long, default_value_t = 0)]
    pub gpus: usize,
    /// Parts to leave out
    #[arg(long, value_delimiter = ',')]
    pub without: Vec<Part>,
    /// Parts to add
    #[arg(long, value_delimiter = ',')]
    pub with: Vec<Extra>,
    /// Feature gates for the stock programs, such as DRAExtendedResource=true
    #[arg(long, value_name = "GATES", default_value = "")]
    pub feature_gates: String,
    /// API versions for the API server to serve, such as admissionregistration.k8s.io/v1beta1=true
    #[arg(long, value_name = "APIS", default_value = "")]
    pub runtime_config: String,
    /// Where logs go [default: a folder that is removed at the end]
    #[arg(long, value_name = "DIR")]
    pub logs: Option<PathBuf>,
    /// Also stop when standard input closes
    #[arg(long)]
    pub until_stdin_closes: bool,
}

impl Options {
    pub fn runs(&self, part: Part) -> bool {
        !self.without.contains(&part)
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Part {
    KubeScheduler,
    KubeControllerManager,
    Kubelets,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Extra {
    /// The three metrics APIs, from annotations
    Metrics,
    /// A machine API and a Cluster API, whose machines are simulated nodes
    Cloud,
}
