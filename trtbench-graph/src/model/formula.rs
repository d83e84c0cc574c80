//! Computes dimensions from other dimensions.
//!
//! A formula comes from the user, as in `--dim total=past+1`, or is the name that the model gives a
//! dimension, as in `past_length + 1`.

use std::collections::BTreeMap;

use trtbench_protocol::error::{Result, bail, quoted};
use trtbench_protocol::job::Signature;

use super::dims::all_dim_names;

/// The name that Optimum gives to the length of the attention mask, whatever the number of new
/// tokens is.
const OPTIMUM_MASK_NAME: &str = "past_sequence_length + 1";
/// The real length of Optimum's attention mask.
const OPTIMUM_MASK_FORMULA: &str = "past_sequence_length + sequence_length";
/// The longest formula that is parsed, in bytes. The limit bounds the parser's recursion.
const MAX_LENGTH: usize = 200;

/// Looks up the size of a dimension by its name.
type SizeLookup<'a> = &'a dyn Fn(&str) -> Option<usize>;

/// An arithmetic expression over whole numbers and the names of dimensions.
enum Expression {
    Number(i64),
    Name(String),
    Binary { operator: char, left: Box<Self>, right: Box<Self> },
}

impl Expression {
    /// Parses numbers and names with `+`, `-`, `*`, `/` and brackets. Division rounds down, so
    /// Python's `//` and `floor(...)` are accepted too.
    fn parse(text: &str) -> Option<Self> {
        let text = text.replace("//", "/").replace("floor(", "(");
        if text.len() > MAX_LENGTH {
            return None;
        }
        let mut parser = Parser { rest: &text };
        let expression = parser.sum()?;
        parser.rest.trim().is_empty().then_some(expression)
    }

    fn binary(operator: char, left: Self, right: Self) -> Self {
        Self::Binary { operator, left: Box::new(left), right: Box::new(right) }
    }

    /// Returns the names of the dimensions that the expression uses.
    fn names(&self) -> Vec<&str> {
        match self {
            Self::Number(_) => Vec::new(),
            Self::Name(name) => vec![name],
            Self::Binary { left, right, .. } => [left.names(), right.names()].concat(),
        }
    }

    /// Returns the value, or `None` on an overflow, a division by zero or a name without a value.
    fn evaluate(&self, value_of: &dyn Fn(&str) -> Option<i64>) -> Option<i64> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Name(name) => value_of(name),
            Self::Binary { operator, left, right } => {
                let left = left.evaluate(value_of)?;
                let right = right.evaluate(value_of)?;
                match operator {
                    '+' => left.checked_add(right),
                    '-' => left.checked_sub(right),
                    '*' => left.checked_mul(right),
                    _ => left.checked_div_euclid(right),
                }
            }
        }
    }
}

/// A recursive descent parser for an [`Expression`].
struct Parser<'a> {
    /// The text that has not been parsed yet.
    rest: &'a str,
}

impl Parser<'_> {
    fn sum(&mut self) -> Option<Expression> {
        let mut sum = self.product()?;
        while let Some(operator) = self.take_symbol(&['+', '-']) {
            sum = Expression::binary(operator, sum, self.product()?);
        }
        Some(sum)
    }

    fn product(&mut self) -> Option<Expression> {
        let mut product = self.operand()?;
        while let Some(operator) = self.take_symbol(&['*', '/']) {
            product = Expression::binary(operator, product, self.operand()?);
        }
        Some(product)
    }

    /// Parses a number, a name, or an expression in brackets.
    fn operand(&mut self) -> Option<Expression> {
        if self.take_symbol(&['(']).is_some() {
            let inner = self.sum()?;
            self.take_symbol(&[')'])?;
            return Some(inner);
        }
        let text = self.rest.trim_start();
        self.rest = text.trim_start_matches(is_word_character);
        let word = &text[..text.len() - self.rest.len()];
        if word.is_empty() {
            return None;
        }
        match word.parse() {
            Ok(number) => Some(Expression::Number(number)),
            Err(_) => Some(Expression::Name(word.to_owned())),
        }
    }

    /// Consumes and returns the next character after any spaces, if it is one of `symbols`.
    fn take_symbol(&mut self, symbols: &[char]) -> Option<char> {
        let text = self.rest.trim_start();
        self.rest = text.strip_prefix(symbols)?;
        text.chars().next()
    }
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_' || character == '.'
}

/// The formulas of a model's dimensions, keyed by the name of the dimension that each one computes.
pub struct Formulas(BTreeMap<String, Expression>);

impl Formulas {
    /// Collects the formulas in the model's dimension names, and adds the user's `given` formulas.
    pub fn new(signature: &Signature, given: &BTreeMap<String, String>) -> Result<Self> {
        let known_dims = all_dim_names(signature);
        let mut expressions = BTreeMap::new();
        for &name in &known_dims {
            if let Some(expression) = formula_in_name(name, &known_dims) {
                expressions.insert(name.to_owned(), expression);
            }
        }
        for (name, text) in given {
            let Some(expression) = Expression::parse(text) else {
                bail!(
                    "`{text}` is not a formula";
                    "write a formula like `total=past+1`, with + - * / and brackets"
                );
            };
            let mut used_dims = std::iter::once(name.as_str()).chain(expression.names());
            if let Some(unknown) = used_dims.find(|dim| !known_dims.contains(dim)) {
                bail!(
                    "no input has a dimension `{unknown}`, which the formula `{name}={text}` uses";
                    "the inputs are {}", quoted(&signature.inputs)
                );
            }
            expressions.insert(name.clone(), expression);
        }

        let formulas = Self(expressions);
        for name in formulas.0.keys() {
            formulas.check_no_cycle(name, &mut Vec::new())?;
        }
        Ok(formulas)
    }

    /// Fails if the formula of `name` leads to a cycle. `path` holds the dimensions whose formulas
    /// led to `name`.
    fn check_no_cycle<'a>(&'a self, name: &'a str, path: &mut Vec<&'a str>) -> Result<()> {
        if path.contains(&name) {
            bail!(
                "the dimensions {} depend on one another in a circle", quoted(&*path);
                "give one of these dimensions a size instead of a formula"
            );
        }
        let Some(expression) = self.0.get(name) else { return Ok(()) };
        path.push(name);
        for used in expression.names() {
            self.check_no_cycle(used, path)?;
        }
        path.pop();
        Ok(())
    }

    /// Returns whether the dimension `name` has a formula.
    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// Computes the size of the dimension `name`. Returns `None` if the dimension has no formula,
    /// or if its formula needs a size that `known_size` does not give.
    pub fn size(&self, name: &str, known_size: SizeLookup) -> Result<Option<usize>> {
        if !self.has(name) || !self.can_evaluate(name, known_size) {
            return Ok(None);
        }
        let value = self.evaluate(name, known_size);
        let Some(size) = value.and_then(|value| usize::try_from(value).ok()) else {
            bail!(
                "the formula of `{name}` gives no size, because its result is negative, overflows \
                 or comes from a division by zero";
                "change the sizes of the dimensions that the formula uses"
            );
        };
        Ok(Some(size))
    }

    fn can_evaluate(&self, name: &str, known_size: SizeLookup) -> bool {
        let Some(expression) = self.0.get(name) else { return known_size(name).is_some() };
        expression.names().iter().all(|used| self.can_evaluate(used, known_size))
    }

    fn evaluate(&self, name: &str, known_size: SizeLookup) -> Option<i64> {
        match self.0.get(name) {
            Some(expression) => expression.evaluate(&|used| self.evaluate(used, known_size)),
            None => known_size(name)?.try_into().ok(),
        }
    }
}

/// Parses the name of a model's dimension as a formula. The name counts as a formula if it has an
/// operator and uses only dimensions of the model's inputs.
fn formula_in_name(name: &str, known_dims: &[&str]) -> Option<Expression> {
    let is_optimum_mask = name == OPTIMUM_MASK_NAME && known_dims.contains(&"sequence_length");
    let text = if is_optimum_mask { OPTIMUM_MASK_FORMULA } else { name };
    let expression = Expression::parse(text)?;
    let has_operator = matches!(expression, Expression::Binary { .. });
    let uses_known_dims = expression.names().iter().all(|used| known_dims.contains(used));
    (has_operator && uses_known_dims).then_some(expression)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Evaluates a formula in which `n` is 10, and no other name has a value.
    fn evaluate(text: &str) -> Option<i64> {
        Expression::parse(text)?.evaluate(&|name| (name == "n").then_some(10))
    }

    #[test]
    fn arithmetic_follows_the_usual_rules() {
        assert_eq!(evaluate("n + 2*3"), Some(16));
        assert_eq!(evaluate("(n+2) * 3"), Some(36));
        assert_eq!(evaluate("n - 3 - 2"), Some(5));
        assert_eq!(evaluate("floor((n - 1)/2) + 1"), Some(5));
        assert_eq!(evaluate("n//4"), Some(2));
    }

    #[test]
    fn invalid_formulas_have_no_value() {
        for text in ["n +", "(n", "n n", "n / 0", "m + 1", ""] {
            assert_eq!(evaluate(text), None, "{text}");
        }
    }
}
