//! Gives every open dimension a size, from the user's settings and files.
//!
//! Only the batch size is ever guessed. Any other dimension that has no size is an error.

use trtbench_protocol::error::{Context, Result, bail, quoted};
use trtbench_protocol::job::{Dim, Input, Shapes, Signature};
use trtbench_protocol::spec::Spec;
use trtbench_protocol::tensor::Shape;
use trtbench_protocol::warning::{Warning, WarningCode};

use super::dims::{
    ShapesByInput, SizesByDim, all_dim_names, batch_dim_names, by_input_name, dim_name,
    sizes_from_files, sizes_of_named_dims,
};
use super::formula::Formulas;
use super::ranges;

/// An open dimension, other than the batch, that no setting or file gives a size.
pub struct UnsizedDim<'a> {
    pub input: &'a Input,
    /// The dimension's name. This is `None` if it has no name, or if the input's rank is unknown.
    pub name: Option<&'a str>,
}

/// Returns the dimensions that the user still has to give a size.
pub(super) fn unsized_dims<'a>(
    signature: &'a Signature,
    spec: &Spec,
    file_shapes: &ShapesByInput,
) -> Result<Vec<UnsizedDim<'a>>> {
    let mut resolver = Resolver::new(signature, spec, file_shapes)?;
    resolver.resolve_inputs()?;
    Ok(resolver.unsized_dims)
}

/// Returns the shapes to run at and the shape ranges to build for.
///
/// `file_shapes` holds the shapes of the input files. A file may hold several batches, so the size
/// of its batch axis is ignored.
pub fn resolve(signature: &Signature, spec: &Spec, file_shapes: &ShapesByInput) -> Result<Shapes> {
    let mut resolver = Resolver::new(signature, spec, file_shapes)?;
    let run = resolver.resolve_inputs()?;
    if !resolver.unsized_dims.is_empty() {
        let inputs = resolver.unsized_dims.iter().map(|dim| dim.input);
        bail!("open dimensions have no size: {}", quoted(inputs));
    }
    for (input, shape) in signature.inputs.iter().zip(&run) {
        // This call fails if the tensor would exceed the size limit.
        shape.bytes(input.dtype).context(format_args!("input `{}`", input.name))?;
    }
    let batch = match resolver.batch {
        Some(batch) => Some(batch),
        None => fixed_batch(signature, spec, &run)?,
    };
    let profile = &spec.settings.profile;
    let (profile_index, ranges) = ranges::select(signature, profile, &run, &resolver.formulas)?;
    let warnings = resolver.warnings(&run);
    Ok(Shapes { run, ranges, profile_index, batch, warnings })
}

/// Resolves the shape of each input, and records which sizes it had to guess or could not find.
struct Resolver<'a, 'model> {
    signature: &'model Signature,
    spec: &'a Spec,
    file_shapes: &'a ShapesByInput,
    /// The shapes that the engine is tuned for. They apply where nothing else sets a size.
    tuned_shapes: ShapesByInput,
    /// The size of each named dimension that a setting or a file gives a size.
    named_sizes: SizesByDim<'a>,
    formulas: Formulas,
    unsized_dims: Vec<UnsizedDim<'model>>,
    /// Descriptions of the batch dimensions that had no size and were set to 1.
    guessed_dims: Vec<String>,
    /// The size of the earliest open dimension that the batch size can set.
    batch: Option<usize>,
}

impl<'a, 'model: 'a> Resolver<'a, 'model> {
    fn new(
        signature: &'model Signature,
        spec: &'a Spec,
        file_shapes: &'a ShapesByInput,
    ) -> Result<Self> {
        check_settings(signature, spec)?;
        let tuned_shapes = tuned_shapes(signature, spec);

        // Each source of sizes overrides the sources before it.
        let mut named_sizes = sizes_of_named_dims(signature, &tuned_shapes);
        named_sizes.extend(sizes_from_files(signature, file_shapes));
        named_sizes.extend(sizes_of_named_dims(signature, &spec.shapes));
        if let Some(batch) = spec.batch {
            named_sizes.extend(batch_dim_names(signature).map(|name| (name, batch)));
        }
        named_sizes.extend(spec.dims.iter().map(|(name, &size)| (name.as_str(), size)));

        Ok(Self {
            signature,
            spec,
            file_shapes,
            tuned_shapes,
            named_sizes,
            formulas: Formulas::new(signature, &spec.settings.inputs.formulas)?,
            unsized_dims: Vec::new(),
            guessed_dims: Vec::new(),
            batch: None,
        })
    }

    /// Returns the shape of each input. A dimension that has no size is 1 in the result.
    fn resolve_inputs(&mut self) -> Result<Vec<Shape>> {
        let mut shapes = Vec::new();
        for input in &self.signature.inputs {
            shapes.push(self.resolve_input(input)?);
        }
        Ok(shapes)
    }

    fn resolve_input(&mut self, input: &'model Input) -> Result<Shape> {
        let Some(dims) = self.dims_of(input) else {
            self.unsized_dims.push(UnsizedDim { input, name: None });
            return Ok(Shape::default());
        };
        let mut sizes = Vec::new();
        for (axis, dim) in dims.iter().enumerate() {
            let size = match dim {
                Dim::Fixed(size) => *size,
                _ => self.resolve_open_dim(input, axis, dims.len())?,
            };
            sizes.push(size);
        }
        Ok(Shape(sizes))
    }

    /// Returns the dimensions of an input. If the model does not declare the input's rank, the rank
    /// is taken from a shape that the user gave, and every dimension is open.
    fn dims_of(&self, input: &Input) -> Option<Vec<Dim>> {
        if input.dims.is_some() {
            return input.dims.clone();
        }
        let sources = [&self.spec.shapes, self.file_shapes, &self.tuned_shapes];
        let shape = sources.into_iter().find_map(|shapes| shapes.get(&input.name))?;
        Some(vec![Dim::Open; shape.len()])
    }

    fn resolve_open_dim(
        &mut self,
        input: &'model Input,
        axis: usize,
        rank: usize,
    ) -> Result<usize> {
        let name = dim_name(input, axis);
        let size_in = |shapes: &ShapesByInput| {
            let shape = shapes.get(&input.name)?;
            (shape.len() == rank).then(|| shape[axis])
        };
        let from_dim = name.and_then(|name| self.spec.dims.get(name)).copied();
        let from_shape = size_in(&self.spec.shapes);
        if let (Some(name), Some(dim_size), Some(shape_size)) = (name, from_dim, from_shape)
            && dim_size != shape_size
        {
            bail!(
                "`{name}` of input `{}` is set to two sizes", input.name;
                "set the dimension or the shape, not both"
            );
        }
        let explicit_size = if axis == input.batch_axis {
            from_dim.or(self.spec.batch).or(from_shape)
        } else {
            from_dim.or(from_shape).or(size_in(self.file_shapes))
        };
        if let Some(name) = name
            && self.formulas.has(name)
        {
            return self.resolve_formula(input, name, explicit_size);
        }

        let from_other_input = name.and_then(|name| self.named_sizes.get(name)).copied();
        let size = explicit_size.or(from_other_input).or(size_in(&self.tuned_shapes));
        if size.is_none() {
            self.record_missing_size(input, axis);
        }
        let size = size.unwrap_or(1);
        let is_batch =
            axis == input.batch_axis && (from_dim.is_none() || from_dim == self.spec.batch);
        if is_batch && self.batch.is_none() {
            self.batch = Some(size);
        }
        Ok(size)
    }

    /// Returns the size of a dimension that has a formula. Fails if the user set another size.
    fn resolve_formula(
        &self,
        input: &Input,
        name: &str,
        explicit_size: Option<usize>,
    ) -> Result<usize> {
        let computed_size = self.formulas.size(name, &|name| self.size_in_formula(name))?;
        if let (Some(explicit_size), Some(computed_size)) = (explicit_size, computed_size)
            && explicit_size != computed_size
        {
            bail!(
                "`{name}` of input `{}` is set to {explicit_size}, but the dimensions in its \
                 formula make it {computed_size}", input.name;
                "leave out the size of `{name}`, so that the formula sets it"
            );
        }
        // If the formula uses a dimension that has no size, that other dimension is reported.
        Ok(explicit_size.or(computed_size).unwrap_or(1))
    }

    /// Returns the size of a dimension that a formula uses. The batch is 1 unless it is set.
    fn size_in_formula(&self, name: &str) -> Option<usize> {
        if let Some(&size) = self.named_sizes.get(name) {
            return Some(size);
        }
        let is_batch = batch_dim_names(self.signature).any(|batch| batch == name);
        is_batch.then_some(1)
    }

    fn record_missing_size(&mut self, input: &'model Input, axis: usize) {
        let name = dim_name(input, axis);
        if axis != input.batch_axis {
            self.unsized_dims.push(UnsizedDim { input, name });
            return;
        }
        let description = match name {
            Some(name) => format!("`{name}`"),
            None => format!("axis {axis} of `{}`", input.name),
        };
        if !self.guessed_dims.contains(&description) {
            self.guessed_dims.push(description);
        }
    }

    /// Warns of a guessed batch size, and of each given shape that the batch size has overridden.
    fn warnings(&self, run_shapes: &[Shape]) -> Vec<Warning> {
        let mut warnings = Vec::new();
        if !self.guessed_dims.is_empty() {
            let dims = self.guessed_dims.join(" and ");
            let text =
                format!("no batch is set, so {dims} is 1; set it with --batch or `batch = ...`");
            warnings.push(WarningCode::GuessedBatch.says(text));
        }
        for (input, used) in self.signature.inputs.iter().zip(run_shapes) {
            let Some(given) = self.spec.shapes.get(&input.name) else { continue };
            // A batch of 1 in a given shape stands for any batch size, so it needs no warning.
            if given != used && given.get(input.batch_axis) != Some(&1) {
                let text = format!(
                    "`{}` runs as {used}, not as {given}, since the batch size is set",
                    input.name
                );
                warnings.push(WarningCode::ReplacedShape.says(text));
            }
        }
        warnings
    }
}

/// Returns the shapes that the engine is tuned for. They are the opt shapes of a prebuilt engine's
/// first profile, or else the user's opt shapes, or else the user's max shapes.
fn tuned_shapes(signature: &Signature, spec: &Spec) -> ShapesByInput {
    if let Some(ranges) = signature.profiles.first() {
        return by_input_name(signature, ranges.iter().map(|range| range.opt.clone()));
    }
    let mut shapes = spec.settings.profile.max.clone();
    shapes.extend(spec.settings.profile.opt.clone());
    shapes
}

/// Returns the batch size of a model that has no open first dimension for the batch size to set.
/// Fails if the user asked for another batch size than the model has.
fn fixed_batch(signature: &Signature, spec: &Spec, run_shapes: &[Shape]) -> Result<Option<usize>> {
    let Some(batch) = spec.batch else { return Ok(common_batch_size(signature, run_shapes)) };
    let mut inputs = signature.inputs.iter().zip(run_shapes);
    match inputs.find_map(|(input, shape)| Some((input, *shape.get(input.batch_axis)?))) {
        Some((input, rows)) if rows != batch => bail!(
            "batch {batch} does not fit `{input}`, whose first dimension is fixed at {rows}";
            "use batch {rows}, or export the model with an open first dimension"
        ),
        None if batch != 1 => bail!(
            "batch {batch} is set, but no input has a first dimension";
            "leave out the batch size"
        ),
        _ => Ok(Some(batch)),
    }
}

/// Returns the batch size of the inputs that have two or more dimensions, if they all agree on it.
fn common_batch_size(signature: &Signature, shapes: &[Shape]) -> Option<usize> {
    let inputs = signature.inputs.iter().zip(shapes).filter(|(_, shape)| shape.len() > 1);
    let mut sizes = inputs.map(|(input, shape)| shape[input.batch_axis]);
    let first = sizes.next()?;
    let all_agree = sizes.all(|size| size == first);
    (all_agree && first > 0).then_some(first)
}

/// Fails if the user set a dimension that the model lacks, or a shape that does not fit its input.
fn check_settings(signature: &Signature, spec: &Spec) -> Result<()> {
    let known_dims = all_dim_names(signature);
    if let Some(name) = spec.dims.keys().find(|name| !known_dims.contains(&name.as_str())) {
        bail!("no input has a dimension `{name}`"; "the inputs are {}", quoted(&signature.inputs));
    }
    let profile = &spec.settings.profile;
    for shapes in [&spec.shapes, &profile.min, &profile.opt, &profile.max] {
        for (name, shape) in shapes {
            check_shape_fits(signature.input(name)?, shape)?;
        }
    }
    Ok(())
}

fn check_shape_fits(input: &Input, shape: &Shape) -> Result<()> {
    let Some(dims) = &input.dims else { return Ok(()) };
    let changes_fixed_size = dims
        .iter()
        .zip(shape.iter())
        .any(|(dim, size)| matches!(dim, Dim::Fixed(fixed) if fixed != size));
    if dims.len() != shape.len() || changes_fixed_size {
        bail!(
            "the shape {shape} does not fit `{input}`";
            "keep the input's rank and its fixed sizes"
        );
    }
    Ok(())
}
