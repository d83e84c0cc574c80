//! Reads label files, and lines them up with the items of the input sets.

use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;

use super::coco::Object;
use super::items;
use crate::error::{Context, Result, bail, error};
use crate::files;
use crate::job::{Job, Prepared};
use crate::model::images::{Layout, Placement};
use crate::spec::Resize;
use crate::tensor_files::{Content, is_tensor_file, read};

fn reading<T>(path: &Path, read: impl FnOnce() -> Result<T>) -> Result<T> {
    read().context(format_args!("cannot use the labels `{}`", path.display()))
}

/// Puts labels in the order of the inputs: by file name where both have names, else as they stand.
fn lined_up<T>(labels: Vec<(Option<String>, T)>, prepared: &Prepared) -> Result<Vec<T>> {
    let files = &prepared.inputs.item_files;
    if files.is_empty() || labels.iter().any(|(name, _)| name.is_none()) {
        if labels.len() != items(prepared) {
            bail!("there are {} of them, and {} input items", labels.len(), items(prepared); "give one for each item");
        }
        return Ok(labels.into_iter().map(|(_, label)| label).collect());
    }
    // Without the extension, since `cat.jpg` labels the tensor `cat.npy` too.
    let stem = |path: &str| {
        let name = path.rsplit(['/', '\\']).next().unwrap_or_default();
        name.rsplit_once('.').map_or(name, |(stem, _)| stem).to_owned()
    };
    let twice = |name: &str| error!("the name `{name}` stands for two items"; "rename the files, or leave the names out and keep the files' order");
    let mut by_name = HashMap::new();
    for (name, label) in labels {
        let name = stem(&name.unwrap_or_default());
        if by_name.insert(name.clone(), Some(label)).is_some() {
            return Err(twice(&name));
        }
    }
    let take = |file: &String| match by_name.get_mut(&stem(file)) {
        Some(label) => label.take().ok_or_else(|| twice(file)),
        None => bail!("there is none for `{file}`"),
    };
    files.iter().map(take).collect()
}

/// Class numbers from a tensor file, or from text with one a line, alone or after a file name.
pub fn classes(path: &Path, prepared: &Prepared) -> Result<Vec<usize>> {
    reading(path, || {
        if !is_tensor_file(path) {
            return lined_up(parse_classes(&files::read_text(path, "the file")?)?, prepared);
        }
        let Content::One(_, tensor) = read(path)? else {
            bail!("it is not one typed tensor"; "save the labels as .npy")
        };
        let class = |value: f64| Some((None, class_number(value)?));
        lined_up(
            tensor
                .values()
                .map(class)
                .collect::<Option<_>>()
                .ok_or_else(|| error!("they are not all class numbers"))?,
            prepared,
        )
    })
}

fn class_number(value: f64) -> Option<usize> {
    (value >= 0.0 && value.fract() == 0.0).then_some(value as usize)
}

fn parse_classes(text: &str) -> Result<Vec<(Option<String>, usize)>> {
    const SEPARATORS: [char; 4] = [',', ';', '\t', ' '];
    let bare = |field: &str| field.trim_matches(SEPARATORS).trim_matches('"').to_owned();
    // Spreadsheets pad rows with empty cells.
    let rows = files::lines(text).map(|(number, line)| (number, line.trim_matches(SEPARATORS)));
    let mut labels = Vec::new();
    for (position, (number, line)) in rows.filter(|(_, line)| !line.is_empty()).enumerate() {
        let (name, class) = line.rsplit_once(SEPARATORS).unwrap_or(("", line));
        let name = name.trim_matches(SEPARATORS);
        let quoted = name.starts_with('"') && name.matches('"').count() == 2 && name.ends_with('"');
        if !quoted && name.contains(&SEPARATORS[..3]) {
            bail!("line {number} has more than two columns"; "keep the file's name and the class, as in `cat.jpg,7`");
        }
        // `numpy.savetxt` writes 7 as 7.0e+00.
        match bare(class).parse().ok().and_then(class_number) {
            Some(class) => labels.push(((!name.is_empty()).then(|| bare(name)), class)),
            // A table's heading.
            None if position == 0 && !class.contains(|c: char| c.is_ascii_digit()) => {}
            None => {
                bail!("line {number} does not end in a class number"; "write `7` or `cat.jpg,7`")
            }
        }
    }
    Ok(labels)
}

#[derive(Deserialize)]
struct Coco {
    images: Vec<Image>,
    annotations: Vec<Annotation>,
    categories: Vec<Category>,
}

#[derive(Deserialize)]
struct Image {
    id: i64,
    file_name: Option<String>,
    width: Option<usize>,
    height: Option<usize>,
}

#[derive(Deserialize)]
struct Annotation {
    image_id: i64,
    category_id: i64,
    bbox: [f64; 4],
    #[serde(default)]
    iscrowd: u8,
}

#[derive(Deserialize)]
struct Category {
    id: i64,
}

/// COCO-format boxes, moved to where their picture lies on the input. A model's class `k` is the
/// category with the `k`th smallest id.
pub fn boxes(path: &Path, job: &Job, prepared: &Prepared) -> Result<Vec<Vec<Object>>> {
    reading(path, || {
        let coco: Coco = serde_json::from_slice(files::read_text(path, "the file")?.as_bytes())
            .context("they are not in COCO's format")?;
        let mut categories: Vec<i64> = coco.categories.iter().map(|category| category.id).collect();
        categories.sort_unstable();
        let mut by_image = HashMap::<i64, Vec<Object>>::new();
        for Annotation { image_id, category_id, bbox, iscrowd } in coco.annotations {
            let class = categories
                .binary_search(&category_id)
                .map_err(|_| error!("the category {category_id} is not listed"))?;
            by_image.entry(image_id).or_default().push(Object {
                class,
                score: 1.0,
                area: bbox,
                crowd: iscrowd != 0,
            });
        }
        let input = prepared
            .inputs
            .shapes
            .run
            .iter()
            .find_map(|shape| Layout::of(shape))
            .map(|layout| layout.size);
        let resize = job
            .spec
            .settings
            .inputs
            .images
            .resize
            .or(prepared.inputs.has_pictures.then_some(Resize::Crop));
        let images = lined_up(
            coco.images.into_iter().map(|image| (image.file_name.clone(), image)).collect(),
            prepared,
        )?;
        let place = |image: Image| {
            let mut objects = by_image.remove(&image.id).unwrap_or_default();
            if let Some((picture, input)) =
                image.width.zip(image.height).zip(input).filter(|(picture, input)| picture != input)
            {
                let resize = resize.ok_or_else(|| error!("their images differ in size from the input"; "say how they were fitted, with --resize"))?;
                let Placement { size, offset } = Placement::new(picture, input, resize);
                let (x, y) = (size.0 as f64 / picture.0 as f64, size.1 as f64 / picture.1 as f64);
                for Object { area, .. } in &mut objects {
                    *area = [
                        area[0] * x + offset.0 as f64,
                        area[1] * y + offset.1 as f64,
                        area[2] * x,
                        area[3] * y,
                    ];
                }
            }
            Ok(objects)
        };
        images.into_iter().map(place).collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn class_lists_are_read_as_people_save_them() {
        let named = vec![(Some("my cat.jpg".to_owned()), 7), (Some("dog.jpg".to_owned()), 0)];
        for text in [
            "my cat.jpg 7\ndog.jpg 0",
            "file,label\r\n\"my cat.jpg\",\"7\"\r\n\r\ndog.jpg, 0 \r\n",
            "my cat.jpg;7\rdog.jpg\t0",
            "file,label,\n,,\nmy cat.jpg,7.0e+00,\ndog.jpg,0.0,",
        ] {
            assert_eq!(parse_classes(text), Ok(named.clone()), "{text}");
        }
        assert!(parse_classes("1\ncat\n").unwrap_err().message().contains("line 2"));
        assert!(["-1\n2\n", "1.5", "a.jpg,7,1"].iter().all(|text| parse_classes(text).is_err()));
    }
}
