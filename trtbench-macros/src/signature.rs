//! Checks a bench function's signature, and matches its parameters with the attribute's `args`.

use quote::ToTokens;
use syn::ext::IdentExt;
use syn::{Error, FnArg, Pat, Result, Signature, Type};

use crate::arguments::Argument;

/// The advice that ends every error about the form of a signature.
const FORMS: &str = "write `fn name()`, `fn name(b: &mut Bench)` \
                     or `fn name(b: &mut Bench) -> Result<()>`";

/// A parameter of the function that one of the `args` feeds.
pub struct Parameter<'a> {
    /// The position of the argument in the attribute.
    pub argument: usize,
    pub declared_type: &'a Type,
}

/// Refuses a function that the runtime could not call.
pub fn check(signature: &Signature) -> Result<()> {
    let refuse = |tokens: &dyn ToTokens, problem: &str| {
        Err(Error::new_spanned(tokens, format!("a benchmark {problem}; {FORMS}")))
    };
    if let Some(keyword) = &signature.asyncness {
        return refuse(keyword, "cannot be `async`");
    }
    if let Some(keyword) = &signature.unsafety {
        return refuse(keyword, "cannot be `unsafe`");
    }
    if !signature.generics.params.is_empty() {
        return refuse(&signature.generics, "cannot be generic");
    }
    match signature.inputs.first() {
        Some(first) if !is_bench(first) => refuse(first, "takes `&mut Bench` first"),
        _ => Ok(()),
    }
}

/// Whether a parameter can be `&mut Bench`. Any `&mut` to a named type passes, since `Bench` may be
/// imported under another name.
fn is_bench(parameter: &FnArg) -> bool {
    let FnArg::Typed(typed) = parameter else { return false };
    let Type::Reference(reference) = &*typed.ty else { return false };
    reference.mutability.is_some() && matches!(*reference.elem, Type::Path(_))
}

/// Returns the parameters after `&mut Bench`, in order. Each must have an argument of its name, and
/// each argument a parameter.
pub fn parameters<'a>(
    signature: &'a Signature,
    arguments: &[Argument],
) -> Result<Vec<Parameter<'a>>> {
    let mut named = Vec::new();
    for parameter in signature.inputs.iter().skip(1) {
        let FnArg::Typed(typed) = parameter else { continue };
        let name = match &*typed.pat {
            Pat::Ident(plain) if plain.subpat.is_none() => plain.ident.unraw(),
            pattern => {
                let problem = "`args` feeds parameters by name; write a name instead of a pattern";
                return Err(Error::new_spanned(pattern, problem));
            }
        };
        if matches!(*typed.ty, Type::ImplTrait(_)) {
            let problem = "a benchmark cannot be generic; name the type of the values";
            return Err(Error::new_spanned(&typed.ty, problem));
        }
        named.push((name, &*typed.ty));
    }
    for Argument { name, .. } in arguments {
        if !named.iter().any(|(own, _)| *own == name.unraw()) {
            let problem = format!(
                "`{}` has no parameter `{name}`; add it after `b: &mut Bench`, or leave it out here",
                signature.ident
            );
            return Err(Error::new(name.span(), problem));
        }
    }
    let mut parameters = Vec::new();
    for (name, declared_type) in named {
        let Some(argument) = arguments.iter().position(|given| given.name.unraw() == name) else {
            let problem =
                format!("`{name}` has no values; add `args({name} = [...])` to the attribute");
            return Err(Error::new(name.span(), problem));
        };
        parameters.push(Parameter { argument, declared_type });
    }
    Ok(parameters)
}
