//! [`Output`], which turns texts and lists into the tensors that comparisons judge.

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::sets::label_of;
use trtbench_protocol::tensor::{Element, Tensor, TensorSet};

/// One output of an application's call, as [`AppCall::outputs`](crate::AppCall::outputs) takes it.
///
/// | Made from | How far it has moved |
/// |---|---|
/// | a [`Tensor`], a number, or a `Vec`, slice or array of floats | the relative L2 error |
/// | integers, such as tokens | the share of them that differ; another length is a regression |
/// | a `Vec` of such `Vec`s, of any lengths | as for one long list; the lengths are an output too |
/// | a `String` or `&str`, or a `Vec`, slice or array of them | 100% if the text differs at all |
///
/// The conversion is implicit. Only outputs of several types in one array need `Output::from`:
///
/// ```
/// # use trtbench_runtime::Output;
/// let outputs = [("text", Output::from("a cat")), ("tokens", Output::from(vec![64_u32, 3797]))];
/// ```
#[derive(Clone, Debug)]
pub struct Output {
    values: Result<Tensor>,
    /// For a list of lists, the length of each.
    lengths: Option<Vec<u64>>,
}

impl Output {
    fn of_list<T: Element>(values: &[T]) -> Self {
        Self { values: Tensor::new(&[values.len()], values), lengths: None }
    }

    /// A text is one label, its hash, so any change is a whole change however long the text is.
    fn of_texts(texts: &[impl AsRef<str>]) -> Self {
        let mut bytes = Vec::new();
        for text in texts {
            bytes.extend(text.as_ref().as_bytes());
            // This byte never occurs in UTF-8.
            bytes.push(0xff);
        }
        Self::of_list(&[label_of(&bytes)])
    }

    /// Adds this output's tensors to the others of its call.
    pub(super) fn append_to(self, name: String, tensors: &mut TensorSet) -> Result<()> {
        if tensors.iter().any(|(earlier, _)| *earlier == name) {
            bail!("two outputs are named `{name}`"; "give each a name of its own");
        }
        if let Some(lengths) = self.lengths {
            Self::of_list(&lengths).append_to(format!("{name} (lengths)"), tensors)?;
        }
        tensors.push((name, self.values?));
        Ok(())
    }
}

impl From<Tensor> for Output {
    fn from(tensor: Tensor) -> Self {
        Self { values: Ok(tensor), lengths: None }
    }
}

/// Implements the conversions from one value of a type and from lists of them. `$convert` takes a slice.
macro_rules! from_lists {
    ($convert:expr => $($type:ty),*) => {$(
        impl From<$type> for Output {
            fn from(value: $type) -> Self {
                Self::from([value])
            }
        }

        impl From<&[$type]> for Output {
            fn from(values: &[$type]) -> Self {
                $convert(values)
            }
        }

        impl<const N: usize> From<[$type; N]> for Output {
            fn from(values: [$type; N]) -> Self {
                Self::from(values.as_slice())
            }
        }

        impl From<Vec<$type>> for Output {
            fn from(values: Vec<$type>) -> Self {
                Self::from(values.as_slice())
            }
        }

        impl From<Vec<Vec<$type>>> for Output {
            fn from(lists: Vec<Vec<$type>>) -> Self {
                let lengths = lists.iter().map(|list| list.len() as u64).collect();
                Self { lengths: Some(lengths), ..Self::from(lists.concat()) }
            }
        }
    )*};
}

fn of_sizes(values: &[usize]) -> Output {
    Output::of_list(&values.iter().map(|&value| value as u64).collect::<Vec<_>>())
}

from_lists!(Output::of_list => f32, f64, i8, i16, i32, i64, u8, u16, u32, u64, bool);
from_lists!(of_sizes => usize);
from_lists!(Output::of_texts => String, &str);

#[cfg(test)]
mod tests {
    use super::*;

    fn tensors(output: impl Into<Output>) -> TensorSet {
        let mut tensors = TensorSet::new();
        output.into().append_to("y".to_owned(), &mut tensors).unwrap();
        tensors
    }

    #[test]
    fn lists_differ_by_where_their_entries_end() {
        assert_eq!(tensors("a cat"), tensors("a cat".to_owned()));
        assert_ne!(tensors(["ab", "c"]), tensors(["a", "bc"]));
        assert_ne!(tensors(Vec::<String>::new()), tensors(""));
        assert_ne!(tensors(vec![vec![1, 2], vec![3]]), tensors(vec![vec![1], vec![2, 3]]));
    }
}
