//! The chart, on the sandbox or on the cluster in WINDLASS_E2E_KUBECONFIG, through helm and kubectl.

mod admission;
mod audit;
mod examples;
mod installation;
mod namespaces;
mod operations;
mod rollouts;
mod scheduling;
mod server;
mod sidecars;
mod stage;
