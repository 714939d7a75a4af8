//! What the files of `src` may import.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// Each module's source text, by the module's path from the crate's root, such as `front::hop`.
type Sources = BTreeMap<String, String>;

fn read_modules(folder: &Path, module: &str, sources: &mut Sources) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = match path.file_stem().unwrap().to_str().unwrap() {
            "mod" => module.to_string(),
            stem => format!("{module}::{stem}"),
        };
        if path.is_dir() {
            read_modules(&path, &name, sources);
        } else if path.extension().is_some_and(|it| it == "rs") {
            sources.insert(name, fs::read_to_string(path).unwrap());
        }
    }
}

/// Every path outside comments and unit tests. `a::{b, c}` gives `a::b` and `a::c`.
fn paths_in(source: &str) -> Vec<String> {
    let code = source.split("#[cfg(test)]\nmod tests").next().unwrap();
    let lines = code.lines().map(|line| line.split("//").next().unwrap());
    let code = lines.collect::<Vec<_>>().join("\n");
    let ends_path = |it: char| !it.is_alphanumeric() && it != '_' && it != ':';
    let (mut paths, mut prefixes) = (Vec::new(), Vec::<String>::new());
    for piece in code.split_inclusive(ends_path) {
        let word = piece.trim_end_matches(ends_path);
        let path = prefixes.last().cloned().unwrap_or_default() + word;
        if path.contains("::") && !path.ends_with("::") {
            paths.push(path.clone());
        }
        match piece.chars().last() {
            Some('{') if word.ends_with("::") => prefixes.push(path),
            Some('}') => drop(prefixes.pop()),
            _ => {}
        }
    }
    paths
}

/// The innermost module that `path` names when it is written in `module`.
fn resolve(module: &str, path: &str, sources: &Sources) -> Option<String> {
    let mut segments: Vec<_> = module.split("::").collect();
    for segment in path.split("::") {
        match segment {
            "crate" => segments.clear(),
            "super" => drop(segments.pop()),
            "self" => {}
            name => segments.push(name),
        }
    }
    let mut candidates = (1..=segments.len()).rev().map(|n| segments[..n].join("::"));
    candidates.find(|it| sources.contains_key(it))
}

/// The imports, as `a -> b`, that lie on a circle or between two circles.
fn circular_imports(sources: &Sources) -> Vec<String> {
    let mut imports = BTreeSet::new();
    for (module, source) in sources {
        for path in paths_in(source) {
            let imported = resolve(module, &path, sources).filter(|it| it != module);
            imports.extend(imported.map(|it| (module.clone(), it)));
        }
    }
    // On a circle, another import comes before each one, and another comes after it.
    loop {
        let before = imports.clone();
        imports.retain(|(from, to)| {
            before.iter().any(|it| it.1 == *from) && before.iter().any(|it| it.0 == *to)
        });
        if imports == before {
            let describe = |(from, to)| format!("{from} -> {to}");
            return imports.into_iter().map(describe).collect();
        }
    }
}

#[test]
fn the_files_of_the_front_import_each_other_in_no_circle() {
    let (root, mut sources) = (Path::new(env!("CARGO_MANIFEST_DIR")), Sources::new());
    read_modules(&root.join("src/front"), "front", &mut sources);
    assert!(sources.contains_key("front::batch::run"));
    let circular = circular_imports(&sources);
    assert!(circular.is_empty(), "{circular:#?}");
}

#[test]
fn the_layers_above_the_store_name_no_kind_of_store() {
    let (root, mut sources) = (Path::new(env!("CARGO_MANIFEST_DIR")), Sources::new());
    for layer in ["engine", "front", "admin"] {
        read_modules(&root.join("src").join(layer), layer, &mut sources);
    }
    for (module, source) in sources {
        for path in paths_in(&source) {
            let kinds = ["redis", "sqlite", "StoreKind", "Durability"];
            let names_one = path.split("::").any(|it| kinds.contains(&it));
            assert!(!names_one, "{module} uses {path}");
        }
    }
}

#[test]
fn a_circle_is_found_through_groups_re_exports_and_inline_paths() {
    let sources = [
        ("front", "pub use a::A;"),
        ("front::a", "use super::{b::{self, B}, c};"),
        ("front::b", "fn f() { crate::front::A::new(); }"),
        ("front::c", "use http::header; // Unlike super::a."),
    ];
    let sources = sources.map(|(module, text)| (module.to_string(), text.to_string()));
    assert_eq!(
        circular_imports(&sources.into()),
        [
            "front -> front::a",
            "front::a -> front::b",
            "front::b -> front"
        ]
    );
}
