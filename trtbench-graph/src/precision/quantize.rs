//! Inserts Q/DQ nodes by TensorRT's rules: symmetric, activations per tensor, weights per output
//! channel, and the bias left floating.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::PathBuf;

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::spec::Precision;
use trtbench_protocol::tensor::{DType, Tensor};

use super::scales::Ranges;
use super::sites::Site;
use super::tidy::{self, Names};
use super::view::{FLOAT8, View};
use crate::onnx::{Graph, Model, Node, TensorProto};

struct Quantizer<'a> {
    precision: Precision,
    names: Names,
    sites: HashMap<&'a str, &'a Site>,
    ranges: &'a Ranges,
    constants: HashMap<String, TensorProto>,
    origin: PathBuf,
    /// Those of the graph that is being rewritten.
    nodes: Vec<Node>,
    /// They go into the main graph, where every branch sees them.
    initializers: Vec<TensorProto>,
}

pub fn quantize(
    model: &mut Model,
    sites: &[Site],
    ranges: &Ranges,
    precision: Precision,
) -> Result<()> {
    let sites = sites.iter().filter(|site| !site.optional || site.is_calibrated(ranges));
    let sites: HashMap<_, _> = sites.map(|site| (site.node.as_str(), site)).collect();
    let view = View::new(model);
    let used =
        sites.values().filter_map(|site| view.constants.get(site.weights.as_ref()?.1.as_str()));
    let mut this = Quantizer {
        precision,
        names: Names::of(model),
        constants: used.map(|&it| (it.name.clone(), it.clone())).collect(),
        sites,
        ranges,
        origin: model.path.clone(),
        nodes: Vec::new(),
        initializers: Vec::new(),
    };
    this.rewrite(&mut model.graph)?;
    model.graph.initializer.extend(this.initializers);
    Ok(())
}

impl Quantizer<'_> {
    fn rewrite(&mut self, graph: &mut Graph) -> Result<()> {
        let (outer, mut done) = (std::mem::take(&mut self.nodes), HashMap::new());
        for mut node in std::mem::take(&mut graph.node) {
            node.subgraphs_mut().try_for_each(|inner| self.rewrite(inner))?;
            let site = node.output.first().and_then(|name| self.sites.get(name.as_str())).copied();
            let activations =
                site.iter().flat_map(|it| &it.activations).map(|it| (it.0, &it.1, None));
            let weights =
                site.and_then(|it| it.weights.as_ref()).map(|it| (it.0, &it.1, Some(it.2)));
            for (slot, value, axis) in activations.chain(weights) {
                if let Entry::Vacant(vacant) = done.entry((value, axis)) {
                    vacant.insert(match (axis, self.ranges.get(value)) {
                        (Some(axis), _) => {
                            self.weights(value, &self.constants[value].load(&self.origin)?, axis)?
                        }
                        (None, Some(&range)) => self.activation(value, range)?,
                        (None, None) => bail!("`{value}` has no calibrated range"),
                    });
                }
                node.input[slot].clone_from(&done[&(value, axis)]);
            }
            self.nodes.push(node);
        }
        graph.node = std::mem::replace(&mut self.nodes, outer);
        tidy::drop_unread_identities(graph);
        Ok(())
    }

    fn scale(&self, range: f32) -> f32 {
        let steps = if self.precision == Precision::Fp8 { 448.0 } else { 127.0 };
        // A channel of zeros still needs a positive scale.
        if range > 0.0 { (range / steps).max(f32::MIN_POSITIVE) } else { 1.0 / steps }
    }

    /// Adds a tensor of the 8-bit type.
    fn add_narrow(
        &mut self,
        base: &str,
        suffix: &str,
        shape: &[usize],
        bytes: Vec<u8>,
    ) -> Result<String> {
        let name = self.names.fresh(base, suffix);
        let tensor = TensorProto::from_tensor(
            &name,
            Tensor::from_bytes(
                DType::Int8,
                trtbench_protocol::tensor::Shape(shape.to_vec()),
                bytes,
            )?,
        );
        let data_type =
            if self.precision == Precision::Fp8 { Some(FLOAT8) } else { tensor.data_type };
        self.initializers.push(TensorProto { data_type, ..tensor });
        Ok(name)
    }

    /// Adds the scales and their zero points.
    fn parameters(
        &mut self,
        base: &str,
        shape: &[usize],
        scales: &[f32],
    ) -> Result<(String, String)> {
        let name = self.names.fresh(base, "scale");
        self.initializers.push(TensorProto::from_tensor(&name, Tensor::new(shape, scales)?));
        Ok((name, self.add_narrow(base, "zero", shape, vec![0; scales.len()])?))
    }

    fn activation(&mut self, value: &str, range: f32) -> Result<String> {
        let (scale, zero) = self.parameters(value, &[], &[self.scale(range)])?;
        let (narrow, restored) = (self.names.fresh(value, "q"), self.names.fresh(value, "dq"));
        self.nodes.push(Node::new("QuantizeLinear", &[value, &scale, &zero], &narrow));
        self.nodes.push(Node::new("DequantizeLinear", &[&narrow, &scale, &zero], &restored));
        Ok(restored)
    }

    fn weights(&mut self, name: &str, weights: &Tensor, axis: usize) -> Result<String> {
        let (values, channels) = (weights.floats(), weights.shape[axis]);
        if !values.iter().all(|value| value.is_finite()) || values.is_empty() {
            bail!("the weights `{name}` are empty or not finite"; "keep their node in floats with --keep-fp32");
        }
        let runs =
            || values.chunks(weights.shape[axis + 1..].iter().product()).zip((0..channels).cycle());
        let mut ranges = vec![0.0_f32; channels];
        runs().for_each(|(run, channel)| {
            ranges[channel] =
                run.iter().fold(ranges[channel], |range, value| range.max(value.abs()))
        });
        let scales: Vec<f32> = ranges.iter().map(|&range| self.scale(range)).collect();
        let encode = if self.precision == Precision::Fp8 { to_e4m3 } else { to_int8 };
        let bytes = runs()
            .flat_map(|(run, channel)| run.iter().zip(std::iter::repeat(scales[channel])))
            .map(|(value, scale)| encode(value / scale));
        let narrow = self.add_narrow(name, "q", &weights.shape, bytes.collect())?;
        let ((scale, zero), restored) =
            (self.parameters(name, &[channels], &scales)?, self.names.fresh(name, "dq"));
        self.nodes.push(
            Node::new("DequantizeLinear", &[&narrow, &scale, &zero], &restored)
                .with_int("axis", axis as i64),
        );
        Ok(restored)
    }
}

fn to_int8(value: f32) -> u8 {
    value.round_ties_even().clamp(-127.0, 127.0) as i8 as u8
}

/// FP8 with four bits of exponent and three of mantissa, saturating at 448.
fn to_e4m3(value: f32) -> u8 {
    let size = value.abs().min(448.0);
    let exponent = ((size.to_bits() >> 23) as i32 - 127).max(-6);
    // From 8 to 16 steps, or fewer for a subnormal. Sixteen carry into the exponent by themselves.
    let steps =
        (size * f32::from_bits(((127 + 3 - exponent) as u32) << 23)).round_ties_even() as i32;
    u8::from(value.is_sign_negative()) << 7 | ((exponent + 6) * 8 + steps) as u8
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
            let (exponent, mantissa) = (i32::from(code >> 3), f32::from(code & 7));
            let value = if exponent == 0 {
                mantissa / 512.0
            } else {
                (1.0 + mantissa / 8.0) * 2_f32.powi(exponent - 7)
            };
            assert_eq!((to_e4m3(value), to_e4m3(-value)), (code, code | 0x80));
        }
        assert_eq!(to_e4m3(1e9), 0x7e);
    }
}
