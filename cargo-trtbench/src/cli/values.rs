//! Parses the values of those flags that are not in the table of benchmark options.

use trtbench_protocol::error::{Result, bail};

/// Adapts one of our parsers to clap, so that clap's message includes the error's advice.
pub fn explained<T>(parse: fn(&str) -> Result<T>) -> impl Fn(&str) -> Result<T, String> + Clone {
    move |text| parse(text).map_err(|error| error.to_string())
}

/// Parses a shard such as `2/4` into its number, counting from 1, and the number of shards.
pub fn shard(text: &str) -> Result<(usize, usize)> {
    if let Some((index, count)) = text.split_once('/')
        && let (Ok(index), Ok(count)) = (index.parse(), count.parse())
        && (1..=count).contains(&index)
    {
        return Ok((index, count));
    }
    bail!("`{text}` is not a shard"; "write it like `2/4`, counting from 1")
}

/// Parses `NAME=VALUE`. The value may be empty, and may hold further `=` signs.
pub fn variable(text: &str) -> Result<(String, String)> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() && !name.contains(char::is_whitespace) => {
            Ok((name.to_owned(), value.to_owned()))
        }
        _ => {
            bail!("this does not set a variable"; "write it like `NAME=VALUE`, with no space before the `=`")
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_shard_counts_from_one() {
        assert_eq!(super::shard("2/4"), Ok((2, 4)));
        assert!(["0/4", "5/4", "1/0", "2", "a/b"].iter().all(|text| super::shard(text).is_err()));
    }
}
