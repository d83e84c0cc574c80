//! Adds channels between convolutions, up to a multiple that tensor cores run well.
//!
//! The added channels repeat the first ones, so every range that a conversion sees stays the same.
//! The convolutions that read them get weights of zero. In between, each channel must keep to itself.

use std::collections::HashSet;

use trtbench_protocol::error::Result;
use trtbench_protocol::tensor::{Shape, Tensor};

use super::edit::{Edit, Scope, framed};
use super::pictures::{Convolution, is_activation, is_arithmetic};
use crate::onnx::Node;

fn dense<'a>(scope: &Scope<'a>, node: &'a Node) -> Option<Convolution<'a>> {
    scope.convolution(node).filter(|it| it.groups == 1)
}

/// The operands whose channels a node passes on, each by itself. `None` for any other node.
fn passed_on<'a>(scope: &Scope<'a>, node: &'a Node) -> Option<Vec<&'a str>> {
    let constant = |name: &str| scope.pictures.view.constant(name);
    let mut operands = node.input.iter().map(String::as_str);
    if is_arithmetic(node) {
        let is_scalar = |name| constant(name).is_some_and(|it| it.dims.iter().all(|&it| it == 1));
        return Some(operands.filter(|&it| !is_scalar(it)).collect());
    }
    let first = operands.next()?;
    let is_apart = match node.op() {
        "Conv" => {
            scope.convolution(node).is_some_and(|it| it.channels == 1 && it.groups == it.filters)
        }
        "BatchNormalization" => operands.all(|it| {
            scope.pictures.view.is_float(it) && constant(it).is_some_and(|it| it.dims.len() == 1)
        }),
        "MaxPool" | "AveragePool" => true,
        _ => is_activation(node) || scope.pictures.pools_to_a_point(node),
    };
    (is_apart && node.output.len() == 1).then(|| vec![first])
}

/// The values that share their channels with `start`, and whether those can be added to.
fn sharing<'a>(scope: &Scope<'a>, start: &Convolution<'a>) -> (HashSet<&'a str>, bool) {
    let view = &scope.pictures.view;
    let (mut found, mut pending) = (HashSet::new(), vec![start.node.output[0].as_str()]);
    let mut is_free = true;
    while let Some(value) = pending.pop() {
        if !found.insert(value) {
            continue;
        }
        is_free &= !view.results.contains(value);
        match view.producer(value).map(|it| (dense(scope, it), passed_on(scope, it))) {
            Some((Some(maker), _)) => is_free &= maker.filters == start.filters,
            Some((_, Some(operands))) => pending.extend(operands),
            _ => is_free = false,
        }
        for &(at, slot) in view.readers(value) {
            let reader = view.nodes[at];
            is_free &= view.holders[at].is_none();
            match passed_on(scope, reader) {
                _ if slot == 0 && dense(scope, reader).is_some() => {}
                Some(operands) if operands.contains(&value) => pending.push(&reader.output[0]),
                _ => is_free = false,
            }
        }
    }
    (found, is_free)
}

/// `old`, with its rows repeated until there are as many as in `dims`.
fn repeated(old: &Tensor, dims: &[i64]) -> Result<Tensor> {
    let shape = Shape::from_signed(dims)?;
    let count = shape.bytes(old.dtype)? / old.dtype.size();
    Tensor::new(&shape.0, &old.floats().into_iter().cycle().take(count).collect::<Vec<_>>())
}

pub fn widen<const MULTIPLE: i64>(scope: &Scope, edit: &mut Edit) -> Result<()> {
    let wider = |count: i64| (count + MULTIPLE - 1) / MULTIPLE * MULTIPLE;
    let (mut seen, mut widened) = (HashSet::new(), HashSet::new());
    for start in scope.convolutions().filter(|it| it.groups == 1 && it.filters % MULTIPLE != 0) {
        if !seen.contains(start.node.output[0].as_str()) {
            let (values, is_free) = sharing(scope, &start);
            widened.extend(values.iter().copied().filter(|_| is_free));
            seen.extend(values);
        }
    }
    for node in scope.nodes() {
        let [reads, makes] = [node.input.first(), node.output.first()]
            .map(|name| name.is_some_and(|it| widened.contains(it.as_str())));
        if !reads && !makes {
            continue;
        }
        let has_weights = matches!(node.op(), "Conv" | "BatchNormalization");
        let (mut new, is_dense) = (node.clone(), dense(scope, node).is_some());
        for (slot, name) in node.input.iter().enumerate().skip(1).filter(|_| has_weights) {
            let Some(old) = scope.pictures.view.constant(name) else { continue };
            let (mut tensor, mut dims) = (scope.load(old)?, old.dims.clone());
            if reads && is_dense && slot == 1 {
                dims[1] = wider(dims[1]);
                tensor = framed(&tensor, &dims, &[0; 4])?;
            }
            if let Some(count) = dims.first_mut().filter(|_| makes) {
                *count = wider(*count);
                tensor = repeated(&tensor, &dims)?;
            }
            if node.op() == "Conv" && slot == 1 && !is_dense {
                new = new.with_int("group", dims[0]);
            }
            new.input[slot] = edit.constant(node, tensor);
        }
        edit.replace(node, [new]);
    }
    Ok(())
}
