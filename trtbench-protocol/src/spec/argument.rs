//! The values that `args(...)` gives to the parameters of a bench function.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// One parameter of a bench function, with its value in one benchmark.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Argument {
    pub name: String,
    /// The value as text, with nothing escaped.
    pub value: String,
    /// Whether the value is no number or bool, even if it reads as one.
    pub is_text: bool,
}

impl Argument {
    /// The value as a JSON number, bool or string.
    pub fn to_json(&self) -> Value {
        match serde_json::from_str(&self.value) {
            Ok(value @ (Value::Number(_) | Value::Bool(_))) if !self.is_text => value,
            _ => self.value.as_str().into(),
        }
    }
}

/// Writes the argument's part of an id, such as `docs=8`. The value is percent-encoded, so a part
/// never holds a `/` or a space, and different values give different parts.
impl fmt::Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}=", self.name)?;
        for character in self.value.chars() {
            if character.is_alphanumeric() || "_-.+:,()[]".contains(character) {
                write!(f, "{character}")?;
            } else {
                for byte in character.encode_utf8(&mut [0; 4]).bytes() {
                    write!(f, "%{byte:02X}")?;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn part(value: &str) -> String {
        Argument { name: "x".into(), value: value.into(), is_text: true }.to_string()
    }

    proptest::proptest! {
        #[test]
        fn different_values_give_different_parts_of_one_word(
            first in "[/%2F0 =é\n]{0,4}",
            second in "[/%2F0 =é\n]{0,4}",
        ) {
            assert_eq!(part(&first) == part(&second), first == second);
            assert!(!part(&first)[2..].contains(['/', ' ', '=', '\n']));
        }
    }
}
