//! Parses `args(name = [values], ...)`, the values that a bench function's parameters take.

use quote::ToTokens;
use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::{Error, Expr, Ident, Lit, Result, Token, UnOp, parenthesized, token};

/// The advice for an `args` that is written in another form.
const FORM: &str = "write `args(name = [value, ...], ...)`, with the names of the parameters";

/// One name of `args(...)`, with its values.
pub struct Argument {
    pub name: Ident,
    pub values: Vec<Expr>,
}

/// Parses the parentheses after the `key`, which is `args`.
pub fn parse(input: ParseStream, key: &Ident) -> Result<Vec<Argument>> {
    if !input.peek(token::Paren) {
        return Err(Error::new(key.span(), format!("`args` takes parentheses; {FORM}")));
    }
    let content;
    let parentheses = parenthesized!(content in input);
    let mut arguments = Vec::new();
    while !content.is_empty() {
        let name = parse_name(&content, &arguments)?;
        arguments.push(Argument { name, values: parse_values(&content)? });
        if !content.is_empty() {
            content.parse::<Token![,]>()?;
        }
    }
    if arguments.is_empty() {
        return Err(Error::new(parentheses.span.join(), format!("`args` is empty; {FORM}")));
    }
    Ok(arguments)
}

/// Parses `name =`, and refuses the name of an `earlier` argument.
fn parse_name(input: ParseStream, earlier: &[Argument]) -> Result<Ident> {
    let span = input.span();
    let malformed = |_| Error::new(span, format!("expected `name = values`; {FORM}"));
    let name = Ident::parse_any(input).map_err(malformed)?;
    input.parse::<Token![=]>().map_err(malformed)?;
    if earlier.iter().any(|argument| argument.name.unraw() == name.unraw()) {
        return Err(Error::new(span, format!("`{name}` is given twice")));
    }
    Ok(name)
}

/// Parses one expression, or a list of distinct expressions in brackets.
fn parse_values(input: ParseStream) -> Result<Vec<Expr>> {
    let given: Expr = input.parse()?;
    let values = match ungrouped(&given) {
        Expr::Array(list) => list.elems.iter().cloned().collect(),
        _ => vec![given.clone()],
    };
    if values.is_empty() {
        return Err(Error::new_spanned(given, "the list is empty; give at least one value"));
    }
    let mut seen = std::collections::HashSet::new();
    for value in &values {
        if matches!(ungrouped(value), Expr::Closure(_)) {
            let problem = "a closure has no name to put in the id; name a function instead";
            return Err(Error::new_spanned(value, problem));
        }
        if !seen.insert(normal_form(value)) {
            return Err(Error::new_spanned(value, "this value is in the list twice"));
        }
    }
    Ok(values)
}

/// Removes the invisible brackets that a `macro_rules!` puts around an expression.
fn ungrouped(value: &Expr) -> &Expr {
    if let Expr::Group(group) = value { ungrouped(&group.expr) } else { value }
}

/// A text that two spellings of one literal share, such as `16` and `0x10`.
fn normal_form(value: &Expr) -> String {
    match ungrouped(value) {
        Expr::Unary(unary) if matches!(unary.op, UnOp::Neg(_)) => {
            format!("-{}", normal_form(&unary.expr))
        }
        Expr::Lit(literal) => match &literal.lit {
            Lit::Int(number) => number.base10_digits().to_owned(),
            Lit::Float(number) => format!("{:?}", number.base10_parse::<f64>().ok()),
            Lit::Str(text) => format!("{:?}", text.value()),
            Lit::Char(character) => format!("{:?}", character.value()),
            other => other.to_token_stream().to_string(),
        },
        other => other.to_token_stream().to_string(),
    }
}

/// The name of a value that is a path: `Fast` for `Mode::Fast`. Modules are kept, since they may be
/// all that tells `old::embed` from `new::embed`.
pub fn path_name(value: &Expr) -> Option<String> {
    let Expr::Path(path) = ungrouped(value) else { return None };
    let segments: Vec<String> =
        path.path.segments.iter().map(|segment| segment.ident.unraw().to_string()).collect();
    let (last, before) = segments.split_last()?;
    let is_of_type = before.last().is_some_and(|owner| owner.starts_with(char::is_uppercase));
    Some(if is_of_type { last.clone() } else { segments.join("::") })
}
