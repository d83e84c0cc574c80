//! The values of `args(...)` in a descriptor, and the text that stands for each in an id.

use std::any::Any;
use std::fmt::{Debug, Display};
use std::ops::Deref;

use trtbench_protocol::spec::Argument;

/// One name of `args(...)`. Its values stay in the generated code, and are known here by index.
pub struct ArgumentList {
    pub name: &'static str,
    pub count: usize,
    pub show: fn(usize) -> Shown,
}

/// A value as text.
pub struct Shown {
    text: String,
    is_text: bool,
}

impl ArgumentList {
    pub(super) fn argument(&self, index: usize) -> Argument {
        let Shown { text, is_text } = (self.show)(index);
        Argument { name: self.name.to_owned(), value: text, is_text }
    }
}

/// Every choice of one index from each list. The last list changes fastest.
pub(super) fn choices(lists: &[ArgumentList]) -> Vec<Vec<usize>> {
    let mut choices = vec![Vec::new()];
    for list in lists {
        for start in std::mem::take(&mut choices) {
            choices.extend((0..list.count).map(|index| [&start[..], &[index]].concat()));
        }
    }
    choices
}

/// Shows a value with `Display` if its type has that. Otherwise `Probe` has no method `show`, and a
/// call of it reaches the one of `WithoutDisplay`.
pub struct Probe<'a, T>(pub &'a T);

impl<T: Display + Any> Probe<'_, T> {
    pub fn show(&self, _fallback: impl FnOnce() -> String) -> Shown {
        let value: &dyn Any = self.0;
        let is_text = value.is::<&str>() || value.is::<String>() || value.is::<char>();
        Shown { text: self.0.to_string(), is_text }
    }
}

pub struct WithoutDisplay;

impl WithoutDisplay {
    pub fn show(&self, fallback: impl FnOnce() -> String) -> Shown {
        Shown { text: fallback(), is_text: true }
    }
}

impl<T> Deref for Probe<'_, T> {
    type Target = WithoutDisplay;

    fn deref(&self) -> &WithoutDisplay {
        &WithoutDisplay
    }
}

/// A value's `Debug` text, without the spaces after commas, which an id would have to escape.
pub fn debugged(value: &dyn Debug) -> String {
    format!("{value:?}").replace(", ", ",")
}
