//! Sets `given_cluster` when the suite runs on another cluster than the sandbox, so that the tests
//! which need the sandbox are counted as ignored.

fn main() {
    println!("cargo::rustc-check-cfg=cfg(given_cluster)");
    println!("cargo::rerun-if-env-changed=WINDLASS_E2E_KUBECONFIG");
    if std::env::var_os("WINDLASS_E2E_KUBECONFIG").is_some() {
        println!("cargo::rustc-cfg=given_cluster");
    }
}
