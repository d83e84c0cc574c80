//! Checks a bench function's signature, and generates the code that registers the function.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Error, FnArg, ItemFn, Result, Signature, Type};

use crate::args::Args;

/// The advice that ends every error about a signature.
const FORMS: &str = "write `fn name()`, `fn name(b: &mut Bench)` \
                     or `fn name(b: &mut Bench) -> Result<()>`";

/// Generates the code that registers the function's descriptor with the runtime.
pub fn registration(args: &Args, function: &ItemFn) -> Result<TokenStream> {
    let signature = &function.sig;
    check_signature(signature)?;
    let ident = &signature.ident;
    if args.model.is_none() && args.engine.is_none() && signature.inputs.is_empty() {
        let problem = "nothing to measure: add `model = \"...\"` or `engine = \"...\"`, \
                       or take `b: &mut Bench` and call `b.iter(...)`";
        return Err(Error::new(ident.span(), problem));
    }

    let private = quote!(::trtbench_runtime::__private);
    let function_name = ident.unraw().to_string();
    let name = args.name.as_ref().unwrap_or(&function_name);
    let model = optional(&args.model);
    let engine = optional(&args.engine);
    let Args { backends, precisions, batches, .. } = args;
    let call = if signature.inputs.is_empty() { quote!(#ident()) } else { quote!(#ident(_bench)) };
    // The span makes the compiler blame the return type if a benchmark cannot return it.
    let outcome = quote_spanned!(signature.output.span()=> ::trtbench_runtime::__private::outcome);
    Ok(quote! {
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
                body: |_bench| #outcome(#call),
            }
        }
    })
}

/// Writes an optional string as an expression of type `Option<&str>`.
fn optional(value: &Option<String>) -> TokenStream {
    match value {
        Some(value) => quote!(::core::option::Option::Some(#value)),
        None => quote!(::core::option::Option::None),
    }
}

/// Refuses a function that the runtime could not call.
fn check_signature(signature: &Signature) -> Result<()> {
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
    if let Some(extra) = signature.inputs.iter().nth(1) {
        return refuse(extra, "takes at most one argument");
    }
    match signature.inputs.first() {
        Some(argument) if !is_bench(argument) => refuse(argument, "takes only `&mut Bench`"),
        _ => Ok(()),
    }
}

/// Whether an argument can be `&mut Bench`. Any `&mut` to a named type passes, since `Bench` may be
/// imported under another name.
fn is_bench(argument: &FnArg) -> bool {
    let FnArg::Typed(typed) = argument else { return false };
    let Type::Reference(reference) = &*typed.ty else { return false };
    reference.mutability.is_some() && matches!(*reference.elem, Type::Path(_))
}
