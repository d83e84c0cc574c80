//! Counts the multiply-adds of a model's matrix products and convolutions.

use std::collections::HashMap;

use trtbench_protocol::spec::ConversionOptions;

use crate::onnx::{Model, Node};
use crate::precision::sites::attention_products;
use crate::precision::switches::Switch;
use crate::precision::view::View;
use crate::products::is_product;

/// The multiply-adds of one run of a model.
pub struct Work {
    /// The multiply-adds of the node of each switch.
    pub by_switch: Vec<f64>,
    /// The multiply-adds of the products of two activations that are not quantised, but could be.
    pub attention: f64,
    /// The multiply-adds of the whole model.
    pub total: f64,
}

impl Work {
    /// Sums up the work of `model`. `counted` holds the multiply-adds of each product of the main
    /// graph, by the name of the product's output.
    pub fn new(
        model: &Model,
        switches: &[Switch],
        counted: &HashMap<&str, f64>,
        options: &ConversionOptions,
    ) -> Self {
        let view = View::new(model);
        let work_of = |node: &Node| match counted.get(node.output[0].as_str()) {
            Some(&count) => count,
            // Shapes inside a subgraph cannot be observed, so a product there counts by its weights.
            None if is_product(node) => elements_of_largest_constant(&view, node),
            None => 0.0,
        };
        let attention = if options.attention {
            0.0
        } else {
            let outputs = attention_products(model, options);
            outputs.iter().filter_map(|output| counted.get(output.as_str())).sum()
        };
        let products = view.nodes.iter().copied().filter(|node| is_product(node));
        Self {
            by_switch: switches.iter().map(|switch| work_of(&switch.node)).collect(),
            attention,
            total: products.map(work_of).sum(),
        }
    }
}

fn elements_of_largest_constant(view: &View, node: &Node) -> f64 {
    let constants = node.input.iter().filter_map(|name| view.constant(name));
    constants.map(|tensor| tensor.dims.iter().product::<i64>() as f64).fold(0.0, f64::max)
}
