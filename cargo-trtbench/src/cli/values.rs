//! Reads the values of the flags that are no options of a benchmark.

use trtbench_protocol::error::{Result, error};

/// Makes one of our parsers fit clap, with the fix as part of the message.
pub fn explained<T>(parse: fn(&str) -> Result<T>) -> impl Fn(&str) -> Result<T, String> + Clone {
    move |text| parse(text).map_err(|error| error.to_string())
}

/// `2/4`.
pub fn shard(text: &str) -> Result<(usize, usize)> {
    let parsed =
        text.split_once('/').and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
    parsed
        .filter(|&(index, count)| (1..=count).contains(&index))
        .ok_or_else(|| error!("`{text}` is not a shard"; "write it like `2/4`, counting from 1"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_shard_counts_from_one() {
        assert_eq!(super::shard("2/4"), Ok((2, 4)));
        assert!(["0/4", "5/4", "1/0", "2", "a/b"].iter().all(|text| super::shard(text).is_err()));
    }
}
