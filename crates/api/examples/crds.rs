//! Prints the CustomResourceDefinitions, for `hack/generate`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for crd in windlass_api::crds::all() {
        print!("---\n{}", serde_saphyr::to_string(&crd)?);
    }
    Ok(())
}
