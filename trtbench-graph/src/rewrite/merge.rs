//! Merges convolutions that read one picture and are then concatenated, as in SqueezeNet, into one.
//! The smaller kernels are padded with zeros. That holds for every size of input.

use trtbench_protocol::error::Result;
use trtbench_protocol::tensor::Tensor;

use super::edit::{Edit, Scope, framed};
use super::pictures::{Convolution, is_activation, joins_channels};
use super::window::{Axis, with_axes};
use crate::onnx::Node;

/// What makes one operand of a `Concat`, and nothing else.
struct Branch<'a> {
    convolution: Convolution<'a>,
    axes: [Axis; 2],
    activation: Option<&'a Node>,
}

impl Branch<'_> {
    fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.activation.into_iter().chain([self.convolution.node])
    }
}

fn branch<'a>(scope: &Scope<'a>, value: &str) -> Option<Branch<'a>> {
    let view = &scope.pictures.view;
    let maker = |value: &str| {
        let is_private = view.readers(value).len() == 1 && !view.results.contains(value);
        view.producer(value).filter(|_| is_private)
    };
    let last = maker(value)?;
    let activation = Some(last).filter(|it| is_activation(it));
    let node = if activation.is_some() { maker(last.operand(0)?)? } else { last };
    let convolution = scope.convolution(node).filter(|it| it.groups == 1)?;
    let axes = convolution.axes.filter(|axes| axes.iter().all(|it| it.span() == it.taps))?;
    Some(Branch { convolution, axes, activation })
}

fn are_alike(scope: &Scope, one: &Branch, other: &Branch) -> bool {
    let bound = |name: &String| scope.load(scope.pictures.view.constant(name)?).ok();
    let is_same =
        |(a, b): (&String, &String)| a == b || bound(a).is_some_and(|it| Some(it) == bound(b));
    let activations = match (one.activation, other.activation) {
        (Some(a), Some(b)) => {
            (a.op(), &a.attribute, a.input.len()) == (b.op(), &b.attribute, b.input.len())
                && a.input.iter().zip(&b.input).skip(1).all(is_same)
        }
        (a, b) => a.is_none() && b.is_none(),
    };
    let steps = |branch: &Branch| branch.axes.map(|it| (it.stride, it.reach()));
    let source =
        |branch: &Branch| (branch.convolution.node.input[0].clone(), branch.convolution.channels);
    activations && source(one) == source(other) && steps(one) == steps(other)
}

/// The smallest window that holds that of each branch.
fn hull(branches: &[&Branch], at: usize) -> Axis {
    let (first, all) = (branches[0].axes[at], || branches.iter().map(|it| it.axes[at]));
    let before = all().fold(0, |most, it| most.max(it.before));
    let taps = all().fold(1, |most, it| most.max(before - it.before + it.taps));
    let after = first.after + (taps - first.taps) - (before - first.before);
    Axis { before, taps, after, dilation: 1, ..first }
}

/// The first branch's nodes, which now do the work of all.
fn merged(scope: &Scope, edit: &mut Edit, branches: &[&Branch]) -> Result<Vec<Node>> {
    let (first, [down, across]) = (branches[0], [0, 1].map(|at| hull(branches, at)));
    let (mut weights, mut bias) = (Vec::new(), Vec::new());
    for branch @ Branch { convolution: old, axes, .. } in branches {
        let dims = [old.filters, old.channels, down.taps, across.taps];
        let offset = [0, 0, down.before - axes[0].before, across.before - axes[1].before];
        weights.extend(framed(&scope.load(old.weights)?, &dims, &offset)?.iter_floats());
        bias.extend(scope.bias(old)?.iter_floats());
        branch.nodes().for_each(|node| edit.replace(node, []));
    }
    let dims = [bias.len() as i64, first.convolution.channels, down.taps, across.taps];
    let mut new = with_axes(first.convolution.node, [down, across]);
    new.input = vec![
        new.input[0].clone(),
        edit.constant(&new, Tensor::new(&dims.map(|it| it as usize), &weights)?),
        edit.constant(&new, Tensor::new(&[bias.len()], &bias)?),
    ];
    Ok([new].into_iter().chain(first.activation.cloned()).collect())
}

pub fn merge(scope: &Scope, edit: &mut Edit) -> Result<()> {
    for concat in scope.nodes().iter().filter(|it| joins_channels(it) && !scope.pins.hold(it)) {
        let operands: Vec<_> = concat.input.iter().map(|it| (it, branch(scope, it))).collect();
        // The first of a run gives its name, so a pin on it holds the merged node.
        let is_pinned = |it: &Branch| it.nodes().any(|node| scope.pins.hold(node));
        let runs = operands.chunk_by(|(_, one), (_, next)| {
            (one.as_ref().zip(next.as_ref()))
                .is_some_and(|(one, next)| are_alike(scope, one, next) && !is_pinned(next))
        });
        let (mut nodes, mut input) = (Vec::new(), Vec::new());
        for run in runs {
            input.push(run[0].0.clone());
            if run.len() > 1 {
                let branches: Vec<_> = run.iter().flat_map(|it| &it.1).collect();
                nodes.extend(merged(scope, edit, &branches)?);
            }
        }
        if nodes.is_empty() {
            continue;
        }
        nodes.push(match input.len() {
            1 => Node {
                name: concat.name.clone(),
                ..Node::new("Identity", &[&input[0]], &concat.output[0])
            },
            _ => Node { input, ..concat.clone() },
        });
        edit.replace(concat, nodes);
    }
    Ok(())
}
