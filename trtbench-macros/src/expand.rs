//! Generates the code that registers a bench function.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Error, Ident, ItemFn, Result};

use crate::arguments::{Argument, path_name};
use crate::attribute::Attribute;
use crate::signature::{self, Parameter};

/// Generates the code that registers the function's descriptor with the runtime.
pub fn registration(attribute: &Attribute, function: &ItemFn) -> Result<TokenStream> {
    let Attribute { model, engine, name, backends, precisions, batches, arguments } = attribute;
    let signature = &function.sig;
    signature::check(signature)?;
    let parameters = signature::parameters(signature, arguments)?;
    let ident = &signature.ident;
    if model.is_none() && engine.is_none() && signature.inputs.is_empty() {
        let problem = "nothing to measure: add `model = \"...\"` or `engine = \"...\"`, \
                       or take `b: &mut Bench` and call `b.iter(...)`";
        return Err(Error::new(ident.span(), problem));
    }

    let private = quote!(::trtbench_runtime::__private);
    let function_name = ident.unraw().to_string();
    let name = name.as_ref().unwrap_or(&function_name);
    let model = optional(model);
    let engine = optional(engine);
    let tables = parameters.iter().map(|parameter| value_table(parameter, arguments));
    let lists = arguments.iter().enumerate().map(|(position, argument)| list(position, argument));
    let values = parameters.iter().map(|&Parameter { argument, .. }| {
        let table = table_name(argument);
        quote!(#table[_choice[#argument]](&()))
    });
    let call = if signature.inputs.is_empty() {
        quote!(#ident())
    } else {
        quote!(#ident(_bench, #(#values),*))
    };
    // The span makes the compiler blame the return type if a benchmark cannot return it.
    let outcome = quote_spanned!(signature.output.span()=> ::trtbench_runtime::__private::outcome);
    Ok(quote! {
        const _: () = {
            #(#tables)*
            #private::submit! {
                #private::Descriptor {
                    function: ::core::concat!(::core::module_path!(), "::", #function_name),
                    position: (::core::file!(), ::core::line!()),
                    name: #name,
                    model: #model,
                    engine: #engine,
                    backends: &[#(#backends),*],
                    precisions: &[#(#precisions),*],
                    batches: &[#(#batches),*],
                    arguments: &[#(#lists),*],
                    body: |_bench, _choice| #outcome(#call),
                }
            }
        };
    })
}

/// Writes an optional string as an expression of type `Option<&str>`.
fn optional(value: &Option<String>) -> TokenStream {
    match value {
        Some(value) => quote!(::core::option::Option::Some(#value)),
        None => quote!(::core::option::Option::None),
    }
}

fn table_name(argument: usize) -> Ident {
    format_ident!("TRTBENCH_VALUES_{argument}")
}

/// Defines a table with one function for each value of a parameter. Each value is written once and
/// with the parameter's type, so the compiler reports a wrong one once, and at its place.
fn value_table(parameter: &Parameter, arguments: &[Argument]) -> TokenStream {
    let table = table_name(parameter.argument);
    let declared_type = parameter.declared_type;
    let values = &arguments[parameter.argument].values;
    // The unused reference gives a lifetime to a type that leaves its own out, as `&str` does.
    quote!(const #table: &[fn(&()) -> #declared_type] = &[#(|_| #values),*];)
}

/// Writes the runtime's `ArgumentList` for the argument at this position in the attribute.
fn list(position: usize, argument: &Argument) -> TokenStream {
    let table = table_name(position);
    let name = argument.name.unraw().to_string();
    let mut arms = Vec::new();
    for (index, given) in argument.values.iter().enumerate() {
        arms.extend(path_name(given).map(|name| quote!(#index => #name.into(),)));
    }
    // Only a list with more than paths needs `Debug`.
    arms.push(match argument.values.iter().find(|given| path_name(given).is_none()) {
        Some(unnamed) => {
            // The span makes the compiler blame that value if its type has no `Debug`.
            let span = Span::call_site().located_at(unnamed.span());
            quote_spanned!(span=> _ => ::trtbench_runtime::__private::debugged(&value))
        }
        None => quote!(_ => ::core::unreachable!()),
    });
    quote! {
        ::trtbench_runtime::__private::ArgumentList {
            name: #name,
            count: #table.len(),
            show: |index| {
                let value = #table[index](&());
                ::trtbench_runtime::__private::Probe(&value).show(|| match index { #(#arms)* })
            },
        }
    }
}
