//! Names with `*` or `?` in them, as `status` and `history` take them.

use std::collections::BTreeSet;

use wildmatch::WildMatch;

use super::name::Name;

pub fn has_wildcard(name: &Name) -> bool {
    name.as_str().contains(['*', '?'])
}

/// Each name once, in the order asked for. A pattern gives way to the known names that it matches,
/// unless there are none or it is a known name itself.
pub fn expand(asked: &[Name], known: &BTreeSet<Name>) -> Vec<Name> {
    let mut names = Vec::new();
    for name in asked {
        let pattern = WildMatch::new(name.as_str());
        let matching: Vec<_> = known.iter().filter(|known| pattern.matches(known.as_str())).collect();
        names.extend(if matching.is_empty() || known.contains(name) { vec![name] } else { matching });
    }
    let mut seen = BTreeSet::new();
    names.into_iter().filter(|&name| seen.insert(name)).cloned().collect()
}
