//! Reads a crate's modules, and finds the file that a path leads to.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use syn::{Item, ItemMod, UseTree, visit::Visit};

/// The segments of a path. A module's own path starts at the crate's root, which has none.
pub type Segments = Vec<String>;

#[derive(Default)]
pub struct Module {
    pub file: PathBuf,
    /// Every path that the module writes, in a `use` or in its code. Those in macro calls are not
    /// parsed.
    pub paths: Vec<Segments>,
    defined: BTreeSet<String>,
    imported: BTreeMap<String, Segments>,
    globs: Vec<Segments>,
}

impl Module {
    fn add_use(&mut self, mut path: Segments, tree: &UseTree) {
        match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                self.add_use(path, &step.tree);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_use(path.clone(), tree);
                }
            }
            UseTree::Name(leaf) => {
                if leaf.ident != "self" {
                    path.push(leaf.ident.to_string());
                }
                self.add_import(path.last().unwrap().clone(), path);
            }
            UseTree::Rename(leaf) => {
                path.push(leaf.ident.to_string());
                self.add_import(leaf.rename.to_string(), path);
            }
            UseTree::Glob(_) => {
                self.paths.push(path.clone());
                self.globs.push(path);
            }
        }
    }

    fn add_import(&mut self, name: String, path: Segments) {
        self.paths.push(path.clone());
        self.imported.insert(name, path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(Vec::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        // A name that stands alone is a local one, or has a `use`.
        if path.segments.len() > 1 {
            let names = path.segments.iter().map(|step| step.ident.to_string());
            self.paths.push(names.collect());
        }
        syn::visit::visit_path(self, path);
    }

    /// The path in `pub(in path)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

/// What a path names.
enum Target {
    Module(Segments),
    ItemOf(Segments),
}

/// The names that are being looked up, each with its module. Globs can lead back to one of them.
type Pending = BTreeSet<(Segments, String)>;

#[derive(Default)]
pub struct Crate {
    pub modules: BTreeMap<Segments, Module>,
}

impl Crate {
    /// Reads the modules under a `lib.rs` or a `main.rs`, except those that are `#[cfg(test)]`.
    pub fn read(root: &Path) -> Self {
        let mut this = Self::default();
        this.add_module(Vec::new(), root, root.parent().unwrap(), &parse(root));
        this
    }

    /// The files of the module's children are in `folder`.
    fn add_module(&mut self, path: Segments, file: &Path, folder: &Path, items: &[Item]) {
        let mut module = Module {
            file: file.to_owned(),
            ..Module::default()
        };

        for item in items {
            match item {
                Item::Mod(child) if is_for_tests(child) => {}
                Item::Mod(child) => self.add_child(&path, file, folder, child),
                _ => {
                    module
                        .defined
                        .extend(name_of(item).map(ToString::to_string));
                    module.visit_item(item);
                }
            }
        }
        self.modules.insert(path, module);
    }

    fn add_child(&mut self, parent: &[String], file: &Path, folder: &Path, child: &ItemMod) {
        let name = child.ident.to_string();
        let path = joined(parent, &name);
        let folder = folder.join(name);

        if let Some((_, items)) = &child.content {
            return self.add_module(path, file, &folder, items);
        }

        let mut file = folder.with_extension("rs");
        if !file.exists() {
            file = folder.join("mod.rs");
        }
        self.add_module(path, &file, &folder, &parse(&file));
    }

    /// The module that defines what `path` names in `scope`, behind any re-exports. It is `None`
    /// for a path into another crate.
    pub fn definer(&self, scope: &[String], path: &[String]) -> Option<Segments> {
        match self.resolve(scope, path, &mut Pending::new())? {
            Target::Module(module) | Target::ItemOf(module) => Some(module),
        }
    }

    fn resolve(&self, scope: &[String], path: &[String], pending: &mut Pending) -> Option<Target> {
        let mut module = scope.to_vec();

        for name in path {
            let key = (module.clone(), name.clone());
            if !pending.insert(key.clone()) {
                return None;
            }
            let target = self.look_up(&module, name, pending);
            pending.remove(&key);

            match target? {
                Target::Module(inner) => module = inner,
                item => return Some(item),
            }
        }
        Some(Target::Module(module))
    }

    fn look_up(&self, scope: &[String], name: &str, pending: &mut Pending) -> Option<Target> {
        let named_module = match name {
            "crate" => Vec::new(),
            "self" => scope.to_vec(),
            "super" => scope.split_last()?.1.to_vec(),
            _ => joined(scope, name),
        };
        if self.modules.contains_key(&named_module) {
            return Some(Target::Module(named_module));
        }

        let module = &self.modules[scope];
        if module.defined.contains(name) {
            return Some(Target::ItemOf(scope.to_vec()));
        }
        if let Some(path) = module.imported.get(name) {
            return self.resolve(scope, path, pending);
        }
        module
            .globs
            .iter()
            .find_map(|glob| self.resolve(scope, &joined(glob, name), pending))
    }
}

fn joined(path: &[String], name: &str) -> Segments {
    [path, &[name.to_owned()]].concat()
}

fn parse(file: &Path) -> Vec<Item> {
    let name = file.display();
    let text = std::fs::read_to_string(file).unwrap_or_else(|error| panic!("{name}: {error}"));
    syn::parse_file(&text)
        .unwrap_or_else(|error| panic!("{name}: {error}"))
        .items
}

fn is_for_tests(module: &ItemMod) -> bool {
    module.attrs.iter().any(|attribute| {
        let condition = attribute.parse_args::<syn::Ident>();
        attribute.path().is_ident("cfg") && condition.is_ok_and(|name| name == "test")
    })
}

fn name_of(item: &Item) -> Option<&syn::Ident> {
    match item {
        Item::Const(item) => Some(&item.ident),
        Item::Enum(item) => Some(&item.ident),
        Item::Fn(item) => Some(&item.sig.ident),
        Item::Macro(item) => item.ident.as_ref(),
        Item::Static(item) => Some(&item.ident),
        Item::Struct(item) => Some(&item.ident),
        Item::Trait(item) => Some(&item.ident),
        Item::Type(item) => Some(&item.ident),
        _ => None,
    }
}
