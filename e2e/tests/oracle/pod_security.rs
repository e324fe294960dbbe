use serde_json::json;
use windlass_admission::Facts;
use windlass_e2e::{
    cluster::Cluster,
    eventually,
    generate::{Dice, security},
};

const PODS: usize = 4000;

#[test]
fn generated_pods_get_the_verdict_of_built_in_pod_security() {
    let cluster = Cluster::bare("pod-security");
    let versions = [
        "v1.0", "v1.8", "v1.18", "v1.19", "v1.22", "v1.23", "v1.25", "v1.27", "v1.29", "v1.31",
        "v1.32", "v1.33", "v1.34", "latest", "latest",
    ];

    let mut standards = Vec::new();
    for (level, version) in ["baseline", "restricted"]
        .into_iter()
        .flat_map(|level| versions.map(|version| (level, version)))
    {
        let labels = json!({
            "pod-security.kubernetes.io/enforce": level,
            "pod-security.kubernetes.io/enforce-version": version,
        });
        let name = format!("standard-{}", standards.len());
        let ours = crate::policy(
            json!({"require": {"podSecurity": {"level": level, "version": version}}}),
        );
        standards.push((
            cluster.create_namespace(&name, &labels),
            name,
            ours,
            format!("{level}:{version}"),
        ));
    }
    eventually(|| cluster.dry_run(&security::pod(&mut Dice::new(0), "standard-0")));

    let mut dice = Dice::new(1);
    let mut admitted = 0;
    let mut denied = 0;
    let mut differences = Vec::new();
    let no_ranges = Default::default();
    while admitted + denied < PODS {
        let (namespace, name, ours, standard) = &standards[dice.0.usize(..standards.len())];
        let pod = security::pod(&mut dice, name);
        let stock = match cluster.dry_run(&pod) {
            Ok(_) => None,
            Err((403, why)) if why.contains("violates PodSecurity") => Some(why),
            Err((422, _)) => continue,
            Err(other) => panic!("{other:?}"),
        };
        match stock {
            None => admitted += 1,
            Some(_) => denied += 1,
        }

        let denial = ours
            .preview(
                &pod,
                "pods",
                &Facts::new(
                    namespace,
                    &no_ranges,
                    windlass_e2e::STOCK,
                    jiff::Timestamp::now(),
                ),
            )
            .verdict
            .denial();
        if denial.is_some() != stock.is_some() {
            differences.push(format!(
                "{standard}\n  stock: {stock:?}\n  ours: {denial:?}\n  {pod}"
            ));
        }
    }

    println!("{admitted} admitted, {denied} denied");
    assert!(
        differences.is_empty(),
        "{} differ:\n{}",
        differences.len(),
        differences[..differences.len().min(6)].join("\n")
    );
    assert!(
        admitted > PODS / 5 && denied > PODS / 5,
        "the verdicts are lopsided: {admitted} admitted, {denied} denied"
    );
}
