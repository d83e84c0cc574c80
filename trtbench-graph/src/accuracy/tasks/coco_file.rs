//! Reads labelled boxes from a file in COCO's format, and moves them to where their picture lies
//! in the model's input.

use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;
use trtbench_protocol::error::{Context, Result, bail};
use trtbench_protocol::files;
use trtbench_protocol::job::{Job, Prepared};
use trtbench_protocol::spec::Resize;

use super::average_precision::Object;
use super::categories::{Categories, Category};
use super::labels::{in_input_order, label_file_context};
use crate::model::images::{Layout, Placement};

/// A width and a height, in pixels.
type Size = (usize, usize);

/// The ground truth of a detection task.
pub struct BoxLabels {
    /// The objects in each input item. An object's `class` is an index into `categories`.
    pub images: Vec<Vec<Object>>,
    pub categories: Categories,
}

/// An id, size or flag in a label file. Tools write the same value as `1`, `1.0`, `"1"` or `true`.
#[derive(Deserialize)]
#[serde(untagged)]
enum Scalar {
    Integer(i64),
    Float(f64),
    Bool(bool),
    Text(String),
}

impl Scalar {
    fn as_integer(&self) -> Option<i64> {
        match self {
            Self::Integer(integer) => Some(*integer),
            Self::Float(float) => exact_integer(*float),
            Self::Bool(flag) => Some(i64::from(*flag)),
            Self::Text(text) => parse_integer(text.trim()),
        }
    }

    fn as_positive_size(&self) -> Option<usize> {
        let size = usize::try_from(self.as_integer()?).ok()?;
        (size > 0).then_some(size)
    }

    fn is_true(&self) -> bool {
        match self.as_integer() {
            Some(integer) => integer != 0,
            None => self.key().eq_ignore_ascii_case("true"),
        }
    }

    /// Returns a text that is equal for all ways of writing one id.
    fn key(&self) -> String {
        if let Some(integer) = self.as_integer() {
            return integer.to_string();
        }
        match self {
            Self::Float(float) => float.to_string(),
            Self::Text(text) => text.clone(),
            Self::Integer(_) | Self::Bool(_) => String::new(),
        }
    }
}

fn exact_integer(float: f64) -> Option<i64> {
    (float.fract() == 0.0).then_some(float as i64)
}

/// Parses `7` or `7.0`. A float of 16 digits or more is refused, since it may have been rounded.
fn parse_integer(text: &str) -> Option<i64> {
    if let Ok(integer) = text.parse() {
        return Some(integer);
    }
    let float: f64 = text.parse().ok()?;
    if float.abs() < 1e15 { exact_integer(float) } else { None }
}

#[derive(Deserialize)]
struct CocoFile {
    images: Vec<Image>,
    annotations: Vec<Annotation>,
    categories: Vec<CategoryEntry>,
}

#[derive(Deserialize)]
struct Image {
    id: Scalar,
    file_name: Option<String>,
    width: Option<Scalar>,
    height: Option<Scalar>,
}

#[derive(Deserialize)]
struct Annotation {
    image_id: Scalar,
    category_id: Scalar,
    bbox: [f64; 4],
    iscrowd: Option<Scalar>,
}

#[derive(Deserialize)]
struct CategoryEntry {
    id: Scalar,
    name: Option<String>,
}

impl Image {
    fn size(&self) -> Option<Size> {
        let width = self.width.as_ref()?.as_positive_size()?;
        let height = self.height.as_ref()?.as_positive_size()?;
        Some((width, height))
    }
}

impl CocoFile {
    /// Groups the annotations by the key of their image's id.
    fn objects_by_image(&self) -> Result<HashMap<String, Vec<Object>>> {
        let mut by_image: HashMap<String, Vec<Object>> =
            self.images.iter().map(|image| (image.id.key(), Vec::new())).collect();
        let has_image = |annotation: &Annotation| by_image.contains_key(&annotation.image_id.key());
        if !self.annotations.is_empty() && !self.annotations.iter().any(has_image) {
            bail!(
                "no annotation is for a listed image";
                "check that each annotation's `image_id` is the `id` of an image"
            );
        }

        let category_indices: HashMap<String, usize> =
            self.categories.iter().map(|category| category.id.key()).zip(0..).collect();
        for annotation in &self.annotations {
            let category = annotation.category_id.key();
            let Some(&class) = category_indices.get(&category) else {
                bail!(
                    "an annotation has the category {category}, which is not listed";
                    "add that category to `categories`"
                );
            };
            let is_crowd = annotation.iscrowd.as_ref().is_some_and(Scalar::is_true);
            let object = Object { class, score: 1.0, bbox: annotation.bbox, is_crowd };
            by_image.entry(annotation.image_id.key()).or_default().push(object);
        }
        Ok(by_image)
    }
}

/// The size of the model's image input, if it has one.
pub fn input_size(prepared: &Prepared) -> Option<Size> {
    let image_input = prepared.inputs.shapes.run.iter().find_map(|shape| Layout::of(shape));
    image_input.map(|layout| layout.size)
}

/// Reads the labelled boxes for each input item.
pub fn read(path: &Path, job: &Job, prepared: &Prepared) -> Result<BoxLabels> {
    read_boxes(path, job, prepared).context(label_file_context(path))
}

fn read_boxes(path: &Path, job: &Job, prepared: &Prepared) -> Result<BoxLabels> {
    let text = files::read_text(path, "the file")?;
    let mut file: CocoFile =
        serde_json::from_str(&text).context("the file is not in COCO's format")?;
    file.categories.sort_by_key(|category| category.id.as_integer());
    let mut by_image = file.objects_by_image()?;

    let mut categories: Vec<Category> = (file.categories.into_iter())
        .map(|entry| Category { id: entry.id.as_integer(), name: entry.name, used: false })
        .collect();
    for object in by_image.values().flatten() {
        categories[object.class].used = true;
    }

    let inputs = &prepared.inputs;
    let input_size = input_size(prepared);
    let default_resize = inputs.has_pictures.then_some(Resize::Crop);
    let resize = job.spec.settings.inputs.images.resize.or(default_resize);

    let named_images = file.images.into_iter().map(|image| (image.file_name.clone(), image));
    let mut images = Vec::new();
    for image in in_input_order(named_images.collect(), prepared)? {
        let mut objects = by_image.remove(&image.id.key()).unwrap_or_default();
        if let Some(image_size) = image.size()
            && let Some(input_size) = input_size
            && image_size != input_size
        {
            move_to_input(&mut objects, image_size, input_size, resize)?;
        }
        images.push(objects);
    }
    Ok(BoxLabels { images, categories: Categories(categories) })
}

/// Scales and shifts an image's boxes in the way that the image was fitted to the model's input.
fn move_to_input(
    objects: &mut [Object],
    image_size: Size,
    input_size: Size,
    resize: Option<Resize>,
) -> Result<()> {
    let Some(resize) = resize else {
        bail!(
            "the labelled images differ in size from the model's input";
            "say with --resize how the images were fitted to the input"
        );
    };
    let Placement { size, offset } = Placement::new(image_size, input_size, resize);
    let scale = (size.0 as f64 / image_size.0 as f64, size.1 as f64 / image_size.1 as f64);
    let shift = (offset.0 as f64, offset.1 as f64);
    for object in objects {
        object.transform(scale, shift);
    }
    Ok(())
}
