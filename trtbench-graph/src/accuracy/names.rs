//! Pairs the inputs or outputs of two versions of a model.

/// For each element of `old`, finds its counterpart in `new`, with the counterpart's index.
///
/// Elements are matched by name. An export may rename tensors, so the unmatched elements are then
/// matched in order, provided that both lists have equally many of them.
pub fn match_by_name<'a, T>(
    old: &[T],
    new: &'a [T],
    name: fn(&T) -> &String,
) -> Vec<Option<(usize, &'a T)>> {
    let position_in =
        |list: &[T], wanted: &T| list.iter().position(|element| name(element) == name(wanted));
    let removed_count = old.iter().filter(|element| position_in(new, element).is_none()).count();
    let mut renamed: Vec<usize> =
        (0..new.len()).filter(|&index| position_in(old, &new[index]).is_none()).collect();
    if renamed.len() != removed_count {
        renamed.clear();
    }

    let mut renamed = renamed.into_iter();
    let mut counterparts = Vec::new();
    for element in old {
        let index = position_in(new, element).or_else(|| renamed.next());
        counterparts.push(index.map(|index| (index, &new[index])));
    }
    counterparts
}

/// The elements of `list` that have no counterpart in `other`.
pub fn only_in<'a, T>(list: &'a [T], other: &[T], name: fn(&T) -> &String) -> Vec<&'a T> {
    let paired = list.iter().zip(match_by_name(list, other, name));
    paired.filter(|(_, counterpart)| counterpart.is_none()).map(|(element, _)| element).collect()
}
