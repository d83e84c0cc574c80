//! Collects an application's inputs, and refuses an iterator that is empty or has no end.

use std::time::{Duration, Instant};

use trtbench_protocol::error::{Error, Result, bail, error};

const MAX_INPUTS: usize = 1_000_000;
/// The time that an iterator of unknown length may take. One that never ends could otherwise fill the
/// memory long before it reaches [`MAX_INPUTS`].
const MAX_TIME_OF_UNKNOWN_LENGTH: Duration = Duration::from_secs(5);

pub fn collect<Input>(iterator: impl Iterator<Item = Input>) -> Result<Vec<Input>> {
    let (at_least, at_most) = iterator.size_hint();
    if at_least > MAX_INPUTS {
        return Err(too_many());
    }
    let began = Instant::now();
    let mut inputs = Vec::with_capacity(at_least);
    for input in iterator {
        if inputs.len() == MAX_INPUTS {
            return Err(too_many());
        }
        if at_most.is_none() && began.elapsed() > MAX_TIME_OF_UNKNOWN_LENGTH {
            bail!(
                "`inputs` may be endless: its length is unknown, and it had not ended after {MAX_TIME_OF_UNKNOWN_LENGTH:?}";
                "bound it with `.take(N)`"
            );
        }
        inputs.push(input);
    }
    if inputs.is_empty() {
        bail!("`inputs` is empty"; "give it at least one input");
    }
    Ok(inputs)
}

fn too_many() -> Error {
    error!("`inputs` is endless, or has more than {MAX_INPUTS} inputs"; "bound it with `.take(N)`")
}

#[cfg(test)]
mod tests {
    use super::collect;

    #[test]
    fn an_empty_or_endless_iterator_is_refused() {
        assert_eq!(collect(1..4), Ok(vec![1, 2, 3]));
        assert!(collect(0..0).unwrap_err().message().contains("empty"));
        let never_called = std::iter::repeat_with(|| -> u8 { unreachable!() });
        assert!(collect(never_called).unwrap_err().message().contains("endless"));
        assert!(collect(std::iter::from_fn(|| Some(0))).unwrap_err().message().contains("endless"));
    }
}
