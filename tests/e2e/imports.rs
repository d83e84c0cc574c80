//! Which module of a crate or of the Python worker uses which other, read from the source.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use trtbench_protocol::files;

/// The names from the root of a crate or package down to a module or an item.
pub type Route = Vec<String>;

/// For each module, the modules that define what it uses.
pub type Imports = BTreeMap<Route, BTreeSet<Route>>;

/// What one Rust file says, without its tests.
#[derive(Default)]
struct Module {
    /// The paths that its code uses, as they are written.
    used: Vec<Route>,
    /// The paths that it only passes on, with `pub use`.
    exported: Vec<Route>,
    /// The names of the items that it defines.
    defined: BTreeSet<String>,
    /// Every name that its code mentions on its own, as it would an item that it also passes on.
    mentioned: BTreeSet<String>,
    /// The child modules that are compiled for tests only.
    test_children: BTreeSet<String>,
}

/// The imports of the crate whose sources are in `src`. A use through a `pub use` counts as a use of
/// the module that defines the item.
pub fn of_crate(src: &Path) -> Imports {
    let mut modules = BTreeMap::<Route, Module>::new();
    for file in files::files_below(src).unwrap() {
        if files::extension(&file) == "rs" {
            let mut module = Module::default();
            module.scan(std::fs::read_to_string(&file).unwrap().parse().unwrap());
            modules.insert(route_of(file.strip_prefix(src).unwrap()), module);
        }
    }
    let is_test_only = |route: &Route| {
        (0..route.len()).any(|depth| modules[&route[..depth]].test_children.contains(&route[depth]))
    };
    let mut imports = Imports::new();
    for (route, module) in modules.iter().filter(|(route, _)| !is_test_only(route)) {
        let targets = module.used.iter().filter_map(|path| resolve(&modules, route, path));
        let own_exports = module.mentioned.iter().filter_map(|name| definer(&modules, route, name));
        imports.insert(route.clone(), targets.chain(own_exports).collect());
    }
    imports
}

fn route_of(file: &Path) -> Route {
    let without_extension = file.with_extension("");
    let names = without_extension.iter().map(|name| name.to_str().unwrap().to_owned());
    names.filter(|name| !["mod", "lib", "main", "__init__"].contains(&name.as_str())).collect()
}

/// The module that defines what `path` names in the module `from`, or `None` for another crate's.
fn resolve(modules: &BTreeMap<Route, Module>, from: &Route, path: &[String]) -> Option<Route> {
    let child = |parent: &Route, name: &String| {
        let route = [&parent[..], std::slice::from_ref(name)].concat();
        modules.contains_key(&route).then_some(route)
    };
    if !["crate", "super", "self"].contains(&path[0].as_str()) {
        child(from, &path[0])?;
    }
    let mut current = from.clone();
    for name in path {
        match name.as_str() {
            "crate" => current.clear(),
            "super" => current.truncate(current.len().saturating_sub(1)),
            "self" => {}
            _ if let Some(inner) = child(&current, name) => current = inner,
            _ => return definer(modules, &current, name).or(Some(current)),
        }
    }
    Some(current)
}

/// The module that defines an item, if `module` only passes that item on.
fn definer(modules: &BTreeMap<Route, Module>, module: &Route, item: &String) -> Option<Route> {
    modules[module].exported.iter().find_map(|path| {
        let last = path.last()?;
        if last == item {
            return resolve(modules, module, path);
        }
        if last != "*" {
            return None;
        }
        let inner = resolve(modules, module, &path[..path.len() - 1])?;
        if modules[&inner].defined.contains(item) {
            Some(inner)
        } else {
            definer(modules, &inner, item)
        }
    })
}

impl Module {
    fn scan(&mut self, stream: TokenStream) {
        let tokens: Vec<TokenTree> = stream.into_iter().collect();
        let text = |at: usize| tokens.get(at).map(ToString::to_string).unwrap_or_default();
        let mut at = 0;
        while at < tokens.len() {
            match &tokens[at] {
                TokenTree::Group(group) if is_test_attribute(group) => {
                    // The item ends with a semicolon or with its body.
                    let is_end = |end: &usize| text(*end) == ";" || text(*end).starts_with('{');
                    let end = (at..tokens.len()).find(is_end).unwrap_or(tokens.len());
                    if text(end - 2) == "mod" {
                        self.test_children.insert(text(end - 1));
                    }
                    at = end;
                }
                TokenTree::Ident(word) if word == "mod" => at += 1,
                TokenTree::Group(group) => self.scan(group.stream()),
                TokenTree::Ident(_) if is_separator(&tokens[at + 1..]) => {
                    let (paths, length) = paths_at(&tokens[at..]);
                    let visibility = [2, 3].map(|back| at.checked_sub(back).map(text));
                    let is_export = at > 0
                        && text(at - 1) == "use"
                        && visibility.contains(&Some("pub".to_owned()));
                    self.mentioned.extend((!is_export).then(|| text(at)));
                    if is_export { &mut self.exported } else { &mut self.used }.extend(paths);
                    at += length - 1;
                }
                TokenTree::Ident(word) if ITEM_WORDS.iter().any(|known| word == known) => {
                    self.defined.insert(text(at + 1));
                }
                TokenTree::Ident(word) => {
                    self.mentioned.insert(word.to_string());
                }
                _ => {}
            }
            at += 1;
        }
    }
}

const ITEM_WORDS: [&str; 7] = ["struct", "enum", "trait", "fn", "const", "static", "type"];

fn is_test_attribute(group: &proc_macro2::Group) -> bool {
    group.delimiter() == Delimiter::Bracket
        && group.stream().to_string().replace(' ', "") == "cfg(test)"
}

fn is_separator(tokens: &[TokenTree]) -> bool {
    matches!(tokens, [TokenTree::Punct(a), TokenTree::Punct(b), ..] if a.as_char() == ':' && b.as_char() == ':')
}

/// The paths that start at the first token, with any braces multiplied out, and their tokens' number.
fn paths_at(tokens: &[TokenTree]) -> (Vec<Route>, usize) {
    match tokens {
        [TokenTree::Ident(name), rest @ ..] if is_separator(rest) => {
            let (tails, length) = paths_at(&rest[2..]);
            let whole = |tail: Route| [vec![name.to_string()], tail].concat();
            (tails.into_iter().map(whole).collect(), length + 3)
        }
        [TokenTree::Group(list), ..] if list.delimiter() == Delimiter::Brace => {
            let inner: Vec<TokenTree> = list.stream().into_iter().collect();
            let entries =
                inner.split(|token| token.to_string() == ",").filter(|entry| !entry.is_empty());
            (entries.flat_map(|entry| paths_at(entry).0).collect(), 1)
        }
        [last, ..] => (vec![vec![last.to_string()]], 1),
        [] => (vec![Route::new()], 0),
    }
}

/// The imports of a flat Python package, those inside functions included.
pub fn of_python_package(folder: &Path) -> Imports {
    let sources = files::sorted_entries(folder).unwrap();
    let sources = sources.iter().filter(|file| files::extension(file) == "py");
    let modules: BTreeMap<Route, String> = sources
        .map(|file| (route_of(files::name(file).as_ref()), std::fs::read_to_string(file).unwrap()))
        .collect();
    let absolute = format!("from {}", files::name(folder));
    let imported = |source: &String| {
        let source = source.replace(&format!("{absolute}."), "from .").replace(&absolute, "from .");
        let names =
            source.split("from .").skip(1).flat_map(|rest| match rest.strip_prefix(" import ") {
                Some(list) if list.starts_with('(') => words(list.split(')').next().unwrap()),
                Some(list) => words(list.lines().next().unwrap()),
                None => words(rest.split(' ').next().unwrap()),
            });
        names.map(|name| vec![name]).filter(|route| modules.contains_key(route)).collect()
    };
    modules.iter().map(|(route, source)| (route.clone(), imported(source))).collect()
}

fn words(text: &str) -> Vec<String> {
    text.split(|c: char| c != '_' && !c.is_alphanumeric()).map(str::to_owned).collect()
}

/// Each cycle of imports, in words. In every folder, the files and subfolders are looked at as
/// wholes, and the folder's own `mod.rs` as one more file.
pub fn cycles(imports: &Imports) -> Vec<String> {
    let mut folders = BTreeMap::<&[String], BTreeMap<&str, BTreeSet<&str>>>::new();
    for (user, definers) in imports {
        for definer in definers.iter().filter(|&definer| definer != user) {
            let depth = user.iter().zip(definer).take_while(|(a, b)| a == b).count();
            let [from, to] =
                [user, definer].map(|route| route.get(depth).map_or("mod.rs", String::as_str));
            folders.entry(&user[..depth]).or_default().entry(from).or_default().insert(to);
        }
    }
    let mut found = Vec::new();
    for (folder, mut uses) in folders {
        // A part that uses none of those that are left, or that none of them uses, is in no cycle.
        loop {
            let before = uses.clone();
            uses.retain(|part, used| {
                used.retain(|other| before.contains_key(other));
                !used.is_empty() && before.values().any(|others| others.contains(part))
            });
            if uses == before {
                break;
            }
        }
        if !uses.is_empty() {
            found.push(format!("in `{}`: {uses:?}", folder.join("/")));
        }
    }
    found
}
