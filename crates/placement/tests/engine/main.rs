//! Objects go in, and we look at the decisions. `e2e/tests/oracle` compares them with
//! kube-scheduler's.

mod allocations;
mod approvals;
mod at_rest;
mod backlogs;
mod configuration;
mod devices;
mod gangs;
mod implied_gangs;
mod limits;
mod plugins;
mod preemption;
mod queues;
mod reservations;
mod simulator;
mod versions;
mod waiting;
mod world;
