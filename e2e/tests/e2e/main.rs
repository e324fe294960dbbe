//! The chart, on the sandbox or on the cluster in WINDLASS_E2E_KUBECONFIG, through helm and kubectl.

mod admission;
mod approval;
mod audit;
mod autoscalers;
mod chain;
mod examples;
mod gangs;
mod handover;
mod installation;
mod limits;
mod manual;
mod monitoring;
mod namespaces;
mod node_pools;
mod operations;
mod own_scheduler;
mod plugin;
mod progressive;
mod rollouts;
mod scheduling;
mod server;
mod sidecars;
mod stage;
mod tenants;
