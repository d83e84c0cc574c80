//! Inserts Q/DQ nodes by TensorRT's rules. Quantisation is symmetric, activations have one scale for
//! each tensor, weights have one scale for each output channel, and the bias stays in floats.

use std::collections::HashMap;
use std::path::PathBuf;

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::spec::Precision;
use trtbench_protocol::tensor::{DType, Shape, Tensor};

use super::scales::Ranges;
use super::sites::{Site, Weights};
use super::tidy::{self, Names};
use super::view::{FLOAT8, View};
use crate::onnx::{Graph, Model, Node, TensorProto};

const LARGEST_INT8: f32 = 127.0;
const LARGEST_FP8: f32 = 448.0;

/// Quantises the operands of `sites` to INT8 or FP8. An optional site with no range is skipped.
pub fn quantize(
    model: &mut Model,
    sites: &[Site],
    ranges: &Ranges,
    precision: Precision,
) -> Result<()> {
    let sites: HashMap<&str, &Site> = sites
        .iter()
        .filter(|site| !site.optional || site.is_calibrated(ranges))
        .map(|site| (site.output.as_str(), site))
        .collect();
    let view = View::new(model);
    let mut original_weights = HashMap::new();
    for weights in sites.values().filter_map(|site| site.weights.as_ref()) {
        if let Some(&tensor) = view.constants.get(weights.name.as_str()) {
            original_weights.insert(tensor.name.clone(), tensor.clone());
        }
    }
    let mut quantizer = Quantizer {
        precision,
        names: Names::of(model),
        sites,
        ranges,
        original_weights,
        model_path: model.path.clone(),
        new_initializers: Vec::new(),
    };
    quantizer.quantize_graph(&mut model.graph)?;
    model.graph.initializer.extend(quantizer.new_initializers);
    Ok(())
}

struct Quantizer<'a> {
    precision: Precision,
    names: Names,
    /// The sites, by the name of the node's first output.
    sites: HashMap<&'a str, &'a Site>,
    ranges: &'a Ranges,
    /// The FP32 weights of the sites, by name.
    original_weights: HashMap<String, TensorProto>,
    model_path: PathBuf,
    /// The scales, zero points and quantised weights. All go into the main graph, where every branch
    /// can read them.
    new_initializers: Vec<TensorProto>,
}

/// The names of the initializers that hold the parameters of a Q or DQ node.
struct QdqParameters {
    scale: String,
    zero_point: String,
}

impl Quantizer<'_> {
    fn quantize_graph(&mut self, graph: &mut Graph) -> Result<()> {
        // The nodes of one graph share a DQ node if they read the same value with the same channel
        // axis. An activation has no channel axis.
        let mut dequantised = HashMap::<(&str, Option<usize>), String>::new();
        for mut node in std::mem::take(&mut graph.node) {
            for subgraph in node.subgraphs_mut() {
                self.quantize_graph(subgraph)?;
            }
            let site = node.output.first().and_then(|name| self.sites.get(name.as_str())).copied();
            let Some(site) = site else {
                graph.node.push(node);
                continue;
            };
            for activation in &site.activations {
                let key = (activation.name.as_str(), None);
                let operand = match dequantised.get(&key) {
                    Some(existing) => existing.clone(),
                    None => self.quantize_activation(&activation.name, graph)?,
                };
                dequantised.insert(key, operand.clone());
                node.input[activation.slot] = operand;
            }
            if let Some(weights) = &site.weights {
                let key = (weights.name.as_str(), Some(weights.axis));
                let operand = match dequantised.get(&key) {
                    Some(existing) => existing.clone(),
                    None => self.quantize_weights(weights, graph)?,
                };
                dequantised.insert(key, operand.clone());
                node.input[weights.slot] = operand;
            }
            graph.node.push(node);
        }
        tidy::drop_unread_identities(graph);
        Ok(())
    }

    /// Adds a Q and a DQ node for an activation. Returns the name of the DQ node's output.
    fn quantize_activation(&mut self, value: &str, graph: &mut Graph) -> Result<String> {
        let Some(&range) = self.ranges.get(value) else {
            bail!(
                "the activation `{value}` has no calibrated range";
                "keep the node that reads it in floats with --keep-fp32"
            );
        };
        let QdqParameters { scale, zero_point } =
            self.add_parameters(value, &[], &[self.scale_for(range)])?;
        let quantised = self.names.fresh(value, "q");
        let dequantised = self.names.fresh(value, "dq");
        graph.node.extend([
            Node::new("QuantizeLinear", &[value, &scale, &zero_point], &quantised),
            Node::new("DequantizeLinear", &[&quantised, &scale, &zero_point], &dequantised),
        ]);
        Ok(dequantised)
    }

    /// Adds quantised weights and their DQ node. Returns the name of the DQ node's output.
    fn quantize_weights(&mut self, weights: &Weights, graph: &mut Graph) -> Result<String> {
        let name = &weights.name;
        let tensor = self.original_weights[name].load(&self.model_path)?;
        let values = tensor.floats();
        if values.is_empty() || !values.iter().all(|value| value.is_finite()) {
            bail!(
                "the weights `{name}` are empty or not finite, so they cannot be quantised";
                "keep their node in floats with --keep-fp32"
            );
        }

        // In memory, blocks of values belong to the channels in turn.
        let channels = tensor.shape[weights.axis];
        let block_length = tensor.shape[weights.axis + 1..].iter().product();
        let blocks = values.chunks(block_length).zip((0..channels).cycle());
        let mut ranges = vec![0.0_f32; channels];
        for (block, channel) in blocks.clone() {
            for value in block {
                ranges[channel] = ranges[channel].max(value.abs());
            }
        }
        let scales: Vec<f32> = ranges.iter().map(|&range| self.scale_for(range)).collect();
        let encode = if self.precision == Precision::Fp8 { to_e4m3 } else { to_int8 };
        let mut bytes = Vec::with_capacity(values.len());
        for (block, channel) in blocks {
            bytes.extend(block.iter().map(|value| encode(value / scales[channel])));
        }

        let quantised = self.add_8_bit_initializer(name, "q", &tensor.shape, bytes)?;
        let QdqParameters { scale, zero_point } =
            self.add_parameters(name, &[channels], &scales)?;
        let dequantised = self.names.fresh(name, "dq");
        let node = Node::new("DequantizeLinear", &[&quantised, &scale, &zero_point], &dequantised);
        graph.node.push(node.with_int("axis", weights.axis as i64));
        Ok(dequantised)
    }

    /// The scale that maps `range` to the largest value of the 8-bit type.
    fn scale_for(&self, range: f32) -> f32 {
        let largest = if self.precision == Precision::Fp8 { LARGEST_FP8 } else { LARGEST_INT8 };
        // A channel of zeros still needs a positive scale.
        if range > 0.0 { (range / largest).max(f32::MIN_POSITIVE) } else { 1.0 / largest }
    }

    /// Adds initializers for some scales and for their zero points, which are all zero.
    fn add_parameters(
        &mut self,
        base: &str,
        shape: &[usize],
        scales: &[f32],
    ) -> Result<QdqParameters> {
        let scale = self.names.fresh(base, "scale");
        self.new_initializers.push(TensorProto::from_tensor(&scale, Tensor::new(shape, scales)?));
        let zero_point = self.add_8_bit_initializer(base, "zero", shape, vec![0; scales.len()])?;
        Ok(QdqParameters { scale, zero_point })
    }

    /// Adds an INT8 or FP8 initializer, and returns its name.
    fn add_8_bit_initializer(
        &mut self,
        base: &str,
        suffix: &str,
        shape: &[usize],
        bytes: Vec<u8>,
    ) -> Result<String> {
        let name = self.names.fresh(base, suffix);
        let tensor = Tensor::from_bytes(DType::Int8, Shape(shape.to_vec()), bytes)?;
        let mut initializer = TensorProto::from_tensor(&name, tensor);
        if self.precision == Precision::Fp8 {
            initializer.data_type = Some(FLOAT8);
        }
        self.new_initializers.push(initializer);
        Ok(name)
    }
}

/// Encodes a value as symmetric INT8, saturating at 127 and -127.
fn to_int8(value: f32) -> u8 {
    value.round_ties_even().clamp(-LARGEST_INT8, LARGEST_INT8) as i8 as u8
}

/// Encodes a value as FP8 with four bits of exponent and three of mantissa, saturating at 448.
fn to_e4m3(value: f32) -> u8 {
    const FP32_BIAS: i32 = 127;
    const SMALLEST_EXPONENT: i32 = -6;
    let size = value.abs().min(LARGEST_FP8);
    let exponent = ((size.to_bits() >> 23) as i32 - FP32_BIAS).max(SMALLEST_EXPONENT);
    // One step of the mantissa is 2 to the power of `exponent - 3`.
    let steps_per_unit = f32::from_bits(((FP32_BIAS + 3 - exponent) as u32) << 23);
    // A normal value has 8 to 16 steps, and a subnormal has fewer. The addition below carries
    // 16 steps into the exponent.
    let steps = (size * steps_per_unit).round_ties_even() as i32;
    let sign_bit = u8::from(value.is_sign_negative()) << 7;
    sign_bit | ((exponent - SMALLEST_EXPONENT) * 8 + steps) as u8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ties_round_to_even() {
        assert_eq!(
            [0.5, 1.5, 2.5, -2.5, 300.0].map(|value| to_int8(value) as i8),
            [0, 2, 2, -2, 127]
        );
        assert_eq!([1.0625, 1.1875, 1.9375].map(to_e4m3), [0x38, 0x3a, 0x40]);
    }

    #[test]
    fn every_fp8_value_encodes_to_itself() {
        for code in 0..0x7f_u8 {
            let exponent = i32::from(code >> 3);
            let mantissa = f32::from(code & 7);
            let value = if exponent == 0 {
                mantissa / 512.0
            } else {
                (1.0 + mantissa / 8.0) * 2_f32.powi(exponent - 7)
            };
            assert_eq!(to_e4m3(value), code);
            assert_eq!(to_e4m3(-value), code | 0x80);
        }
        assert_eq!(to_e4m3(1e9), 0x7e);
    }
}
