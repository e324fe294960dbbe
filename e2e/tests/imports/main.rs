//! The files of one crate do not import each other in circles, apart from a module and its own
//! children.

mod modules;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fs,
    path::Path,
};

use modules::Crate;

/// For each file, the files that it imports.
type Imports = BTreeMap<String, BTreeSet<String>>;

/// Leaves out what a module imports from those above it, so that no circle is closed that way.
fn imports(root: &Path) -> Imports {
    let source = Crate::read(root);
    let folder = root.parent().unwrap();
    let name = |file: &Path| file.strip_prefix(folder).unwrap().display().to_string();

    let mut imports = Imports::new();
    for (scope, module) in &source.modules {
        let imported = imports.entry(name(&module.file)).or_default();

        for path in &module.paths {
            let Some(definer) = source.definer(scope, path) else {
                continue;
            };
            let file = &source.modules[&definer].file;
            if *file != module.file && !scope.starts_with(&definer) {
                imported.insert(name(file));
            }
        }
    }
    imports
}

fn shortest_circle<'a>(imports: &'a Imports, start: &'a str) -> Option<Vec<&'a str>> {
    let mut chains = VecDeque::from([vec![start]]);
    let mut reached = BTreeSet::new();

    while let Some(chain) = chains.pop_front() {
        for next in &imports[*chain.last()?] {
            let longer = [chain.as_slice(), &[next.as_str()]].concat();
            if next == start {
                return Some(longer);
            }
            if reached.insert(next) {
                chains.push_back(longer);
            }
        }
    }
    None
}

/// Describes enough circles to name every file that is in one.
fn circles(root: &Path) -> Vec<String> {
    let imports = imports(root);
    let mut named = BTreeSet::new();
    let mut circles = Vec::new();

    for file in imports.keys() {
        if !named.contains(file.as_str())
            && let Some(circle) = shortest_circle(&imports, file)
        {
            circles.push(circle.join(" -> "));
            named.extend(circle);
        }
    }
    circles
}

#[test]
fn no_crate_has_a_circle_of_imports() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();

    let mut folders = vec![workspace.join("e2e/src")];
    for entry in fs::read_dir(workspace.join("crates")).unwrap() {
        folders.push(entry.unwrap().path().join("src"));
    }
    for parent in ["e2e/src/bin", "e2e/tests"] {
        let entries = fs::read_dir(workspace.join(parent)).unwrap();
        folders.extend(entries.map(|entry| entry.unwrap().path()));
    }

    let mut roots = Vec::new();
    for folder in folders {
        roots.extend([folder.join("lib.rs"), folder.join("main.rs")]);
    }
    roots.retain(|root| root.exists());
    assert!(roots.contains(&workspace.join("crates/api/src/lib.rs")));

    let mut report = String::new();
    for root in roots {
        for circle in circles(&root) {
            report += &format!("{}: {circle}\n", root.parent().unwrap().display());
        }
    }
    assert!(
        report.is_empty(),
        "these files import each other; move what they share into a file of its own:\n{report}"
    );
}

/// The circles of a small crate, in which `a.rs` imports `b/child.rs`, which has the given text.
fn circles_with_child(child: &str) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("b")).unwrap();

    for (file, text) in [
        (
            "lib.rs",
            "mod a; mod b; mod c; pub use a::A as Renamed; pub use a::*;",
        ),
        ("a.rs", "use crate::b::Child; pub struct A;"),
        (
            "b/mod.rs",
            "mod child; pub use child::Child; pub struct Parent(Child);",
        ),
        ("b/child.rs", &format!("pub struct Child; {child}")),
        ("c.rs", "pub struct C(super::a::A);"),
    ] {
        fs::write(folder.path().join(file), text).unwrap();
    }
    circles(&folder.path().join("lib.rs"))
}

#[test]
fn a_circle_is_named_however_its_paths_are_written() {
    for child in [
        "use crate::a::A;",
        "use super::super::{a::{self}};",
        "use crate::Renamed;",
        "use crate::A;",
        "fn make() { crate::a::A; }",
    ] {
        assert_eq!(
            circles_with_child(child),
            ["a.rs -> b/child.rs -> a.rs"],
            "{child}"
        );
    }

    assert_eq!(
        circles_with_child("use crate::c::C;"),
        ["a.rs -> b/child.rs -> c.rs -> a.rs"]
    );
}

#[test]
fn a_child_may_import_its_parent_and_a_unit_test_may_import_anything() {
    for child in [
        "use super::Parent;",
        "use other::a::A;",
        "#[cfg(test)] mod tests { use crate::A; }",
    ] {
        assert!(circles_with_child(child).is_empty(), "{child}");
    }
}
