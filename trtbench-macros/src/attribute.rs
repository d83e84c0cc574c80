//! Parses and validates the keys of `#[trt_bench(...)]`.

use proc_macro2::Span;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Ident, LitInt, LitStr, Result, Token, bracketed, token};

use crate::arguments::{self, Argument};

/// The most benchmarks that one attribute may multiply into.
const MAX_BENCHMARKS: usize = 10_000;
const KEYS: &[&str] = &["model", "engine", "backend", "precision", "batch", "name", "args"];
const BACKENDS: &[&str] = &[
    "tensorrt",
    "tensorrt-py",
    "ort-tensorrt",
    "ort-tensorrt-rtx",
    "ort-cuda",
    "ort-cpu",
    "ort-openvino",
    "torch",
    "torch-compile",
    "torch-tensorrt",
    "paddle",
];
/// The backends that can load a prebuilt TensorRT plan.
const PLAN_BACKENDS: &[&str] = &["tensorrt", "tensorrt-py"];
const PRECISIONS: &[&str] = &["native", "fp32", "tf32", "fp16", "bf16", "int8", "fp8"];

/// The keys of one `#[trt_bench(...)]` attribute.
#[derive(Default)]
pub struct Attribute {
    pub model: Option<String>,
    pub engine: Option<String>,
    pub name: Option<String>,
    pub backends: Vec<String>,
    pub precisions: Vec<String>,
    pub batches: Vec<usize>,
    pub arguments: Vec<Argument>,
}

impl Parse for Attribute {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut attribute = Self::default();
        let mut keys: Vec<Ident> = Vec::new();
        while !input.is_empty() {
            let key = parse_key(input, &keys)?;
            attribute.parse_value(input, &key)?;
            keys.push(key);
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        for key in &keys {
            if let Some(problem) = attribute.conflict(&key.to_string()) {
                return Err(Error::new(key.span(), problem));
            }
        }
        attribute.check_arguments(&keys)?;
        Ok(attribute)
    }
}

impl Attribute {
    /// Parses the value of `key`, which must be one of [`KEYS`], and stores it.
    fn parse_value(&mut self, input: ParseStream, key: &Ident) -> Result<()> {
        match key.to_string().as_str() {
            "model" => self.model = Some(parse_string(input, key)?.value()),
            "engine" => self.engine = Some(parse_string(input, key)?.value()),
            "name" => self.name = Some(parse_name(input, key)?),
            "backend" => self.backends = parse_list(input, parse_backend)?,
            "precision" => self.precisions = parse_list(input, parse_precision)?,
            "batch" => self.batches = parse_list(input, parse_batch)?,
            "args" => self.arguments = arguments::parse(input, key)?,
            other => unreachable!("the key `{other}` has no parser"),
        }
        Ok(())
    }

    /// Refuses an argument that is named as another list of the id, or that makes too many benchmarks.
    fn check_arguments(&self, keys: &[Ident]) -> Result<()> {
        let lengths = [self.backends.len(), self.precisions.len(), self.batches.len()];
        let mut count: usize = lengths.iter().map(|&length| length.max(1)).product();
        for Argument { name, values } in &self.arguments {
            let is_list = ["backend", "precision", "batch"].iter().any(|list| name == list);
            if is_list && keys.contains(name) {
                let problem =
                    format!("the key `{name}` is a part of the id already; rename the parameter");
                return Err(Error::new(name.span(), problem));
            }
            count = count.saturating_mul(values.len());
            if count > MAX_BENCHMARKS {
                let problem = format!(
                    "with `{name}`, the lists multiply into {count} benchmarks, and the limit is \
                     {MAX_BENCHMARKS}; shorten them"
                );
                return Err(Error::new(name.span(), problem));
            }
        }
        Ok(())
    }

    /// The reason why `key` cannot be used with the other keys, if there is one.
    fn conflict(&self, key: &str) -> Option<&'static str> {
        let has_model = self.model.is_some();
        let has_engine = self.engine.is_some();
        let opens_plans = |backend: &String| PLAN_BACKENDS.contains(&backend.as_str());
        match key {
            "engine" if has_model => Some("give `model` or `engine`, not both"),
            "precision" if has_engine => Some("a prebuilt `engine` has its precision built in"),
            "backend" if has_engine && !self.backends.iter().all(opens_plans) => {
                Some("a prebuilt `engine` runs on `tensorrt` or `tensorrt-py` only")
            }
            "backend" | "precision" | "batch" if !has_model && !has_engine => {
                Some("this key needs `model = \"...\"` or `engine = \"...\"`")
            }
            _ => None,
        }
    }
}

/// Parses `key =` or `args`, and refuses a key that is unknown or among the `earlier` ones.
fn parse_key(input: ParseStream, earlier: &[Ident]) -> Result<Ident> {
    let malformed =
        |span| Error::new(span, format!("expected `key = value`; the keys are {}", listed(KEYS)));
    let key = Ident::parse_any(input).map_err(|error| malformed(error.span()))?;
    one_of("key", KEYS, key.to_string(), key.span())?;
    if earlier.contains(&key) {
        return Err(Error::new(key.span(), format!("`{key}` is given twice")));
    }
    if key != "args" {
        input.parse::<Token![=]>().map_err(|_| malformed(key.span()))?;
    }
    Ok(key)
}

/// Lists words for a message, as in `` `a`, `b` ``.
fn listed(words: &[&str]) -> String {
    format!("`{}`", words.join("`, `"))
}

/// Returns `value` if it is among the `valid` words. `what` names the kind of word in the error.
fn one_of(what: &str, valid: &[&str], value: String, span: Span) -> Result<String> {
    if valid.contains(&value.as_str()) {
        return Ok(value);
    }
    Err(Error::new(span, format!("unknown {what} `{value}`; expected one of {}", listed(valid))))
}

/// Parses a string literal that is not empty.
fn parse_string(input: ParseStream, key: &Ident) -> Result<LitStr> {
    let span = input.span();
    match input.parse::<LitStr>() {
        Ok(literal) if !literal.value().is_empty() => Ok(literal),
        _ => Err(Error::new(span, format!("`{key}` takes one non-empty string"))),
    }
}

fn parse_name(input: ParseStream, key: &Ident) -> Result<String> {
    let literal = parse_string(input, key)?;
    if literal.value().contains(char::is_control) {
        return Err(Error::new(literal.span(), "a name cannot hold control characters"));
    }
    Ok(literal.value())
}

fn parse_backend(input: ParseStream) -> Result<String> {
    parse_word(input, "backend", BACKENDS)
}

fn parse_precision(input: ParseStream) -> Result<String> {
    parse_word(input, "precision", PRECISIONS)
}

/// Parses one of the `valid` words, written like `ort-cuda`, `ort_cuda` or `"ort-cuda"`.
fn parse_word(input: ParseStream, what: &str, valid: &[&str]) -> Result<String> {
    let span = input.span();
    if input.peek(LitStr) {
        return one_of(what, valid, input.parse::<LitStr>()?.value(), span);
    }
    let expected = |_| Error::new(span, format!("expected a {what}: one of {}", listed(valid)));
    let mut word = Ident::parse_any(input).map_err(expected)?.to_string();
    while input.parse::<Option<Token![-]>>()?.is_some() {
        word = format!("{word}-{}", Ident::parse_any(input).map_err(expected)?);
    }
    one_of(what, valid, word.replace('_', "-"), span)
}

fn parse_batch(input: ParseStream) -> Result<usize> {
    let span = input.span();
    match input.parse::<LitInt>().and_then(|literal| literal.base10_parse()) {
        Ok(size) if size > 0 => Ok(size),
        _ => Err(Error::new(span, "a batch is a whole number of at least 1")),
    }
}

/// Parses one value, or a list of distinct values in brackets.
fn parse_list<T: PartialEq>(
    input: ParseStream,
    parse_item: fn(ParseStream) -> Result<T>,
) -> Result<Vec<T>> {
    if !input.peek(token::Bracket) {
        return Ok(vec![parse_item(input)?]);
    }
    let content;
    let brackets = bracketed!(content in input);
    let mut values = Vec::new();
    while !content.is_empty() {
        let span = content.span();
        let value = parse_item(&content)?;
        if values.contains(&value) {
            return Err(Error::new(span, "this value is in the list twice"));
        }
        values.push(value);
        if !content.is_empty() {
            content.parse::<Token![,]>()?;
        }
    }
    if values.is_empty() {
        return Err(Error::new(brackets.span.join(), "the list is empty; give at least one value"));
    }
    Ok(values)
}

#[cfg(test)]
mod tests {
    use trtbench_protocol::backend::Backend;
    use trtbench_protocol::spec::Precision;

    /// The macro repeats the names, since depending on the protocol crate would compile that crate
    /// a second time, for the compiler's own use.
    #[test]
    fn the_names_are_those_of_the_catalogue() {
        assert_eq!(super::MAX_BENCHMARKS, trtbench_protocol::limits::MATRIX);
        assert_eq!(super::BACKENDS, Backend::ALL.map(Backend::name));
        assert_eq!(super::PRECISIONS, Precision::ALL.map(|precision| precision.to_string()));
        let opens_plans = Backend::ALL.into_iter().filter(|backend| backend.opens_plans());
        assert_eq!(super::PLAN_BACKENDS, opens_plans.map(Backend::name).collect::<Vec<_>>());
    }
}
