//! Decodes, resizes and normalises an image file, to make one item of a model's image input.

use std::path::Path;

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::job::Input;
use trtbench_protocol::spec::{ImageOptions, Resize};
use trtbench_protocol::tensor::{Shape, Tensor};

/// The value of the pixels around a letterboxed image. YOLO pads with this grey.
const PADDING: u8 = 114;

/// The size of an image input, and whether its layout is NCHW or NHWC.
#[derive(Clone, Copy)]
pub struct Layout {
    channels: usize,
    channels_first: bool,
    /// The width and the height, in pixels.
    pub size: (usize, usize),
}

impl Layout {
    /// Returns the layout of an input, or `None` unless it is NCHW or NHWC with 1 or 3 channels.
    pub fn of(shape: &[usize]) -> Option<Self> {
        match *shape {
            [_, channels @ (1 | 3), height @ (1..), width @ (1..)] => {
                Some(Self { channels, channels_first: true, size: (width, height) })
            }
            [_, height @ (1..), width @ (1..), channels @ (1 | 3)] => {
                Some(Self { channels, channels_first: false, size: (width, height) })
            }
            _ => None,
        }
    }

    /// Returns the x, the y and the channel of the element at a row-major `index` of one item.
    fn coordinates(self, index: usize) -> (usize, usize, usize) {
        let (width, height) = self.size;
        if self.channels_first {
            let pixel = index % (width * height);
            (pixel % width, pixel / width, index / (width * height))
        } else {
            let pixel = index / self.channels;
            (pixel % width, pixel / width, index % self.channels)
        }
    }
}

/// Where a resized image lies on the model's input. The image is always centred.
pub struct Placement {
    /// The width and the height of the resized image.
    pub size: (usize, usize),
    /// The x and the y of the image's top left corner. They are negative if the image is cropped.
    pub offset: (i64, i64),
}

impl Placement {
    /// Places an image on an input. Both sizes are a width and a height.
    pub fn new(image_size: (usize, usize), input_size: (usize, usize), resize: Resize) -> Self {
        let (image_width, image_height) = image_size;
        let (input_width, input_height) = input_size;
        let x_ratio = input_width as f64 / image_width as f64;
        let y_ratio = input_height as f64 / image_height as f64;
        let [x_scale, y_scale] = match resize {
            Resize::Stretch => [x_ratio, y_ratio],
            Resize::Letterbox => [x_ratio.min(y_ratio); 2],
            _ => [x_ratio.max(y_ratio); 2],
        };
        let width = ((image_width as f64 * x_scale).round() as usize).max(1);
        let height = ((image_height as f64 * y_scale).round() as usize).max(1);
        let left = (input_width as i64 - width as i64) / 2;
        let top = (input_height as i64 - height as i64) / 2;
        Self { size: (width, height), offset: (left, top) }
    }

    /// Returns the row-major index of the resized image's pixel that lies at a position of the
    /// input, or `None` if that position is padding.
    fn pixel_at(&self, x: usize, y: usize) -> Option<usize> {
        let (width, height) = self.size;
        let (left, top) = self.offset;
        let column = usize::try_from(x as i64 - left).ok()?;
        let row = usize::try_from(y as i64 - top).ok()?;
        (column < width && row < height).then(|| row * width + column)
    }
}

/// Loads an image as a batch of one item for `input`. A float input gets normalised values, and an
/// integer input gets the bytes as they are.
pub fn load(path: &Path, input: &Input, shape: &Shape, options: &ImageOptions) -> Result<Tensor> {
    let Some(layout) = Layout::of(shape) else {
        bail!(
            "`{}` is an image, but `{input}` is not an image input", path.display();
            "an image input is NCHW or NHWC, with 1 or 3 channels"
        );
    };
    let (placement, pixels) = decode(path, layout, options.resize.unwrap_or(Resize::Crop))?;
    let (mean, standard_deviation) = options.normalize.unwrap_or(([0.0; 3], [1.0; 3]));
    let value_at = |index: usize| {
        let (x, y, channel) = layout.coordinates(index);
        let byte = match placement.pixel_at(x, y) {
            Some(pixel) => pixels[pixel * layout.channels + channel],
            None => PADDING,
        };
        if !input.dtype.is_float() {
            return f64::from(byte);
        }
        let centred = f64::from(byte) / 255.0 - f64::from(mean[channel]);
        centred / f64::from(standard_deviation[channel])
    };
    let mut item_shape = shape.clone();
    item_shape.0[0] = 1;
    Tensor::from_values(input.dtype, item_shape, (0..).map(value_at))
}

/// Decodes and resizes an image. Returns its placement, and its pixels with interleaved channels.
#[cfg(feature = "images")]
fn decode(path: &Path, layout: Layout, resize: Resize) -> Result<(Placement, Vec<u8>)> {
    use image::imageops::FilterType;
    use trtbench_protocol::error::Context;
    use trtbench_protocol::files;
    use trtbench_protocol::tensor::DType;

    let file = std::io::BufReader::new(files::open(path, "the image")?);
    let reader = image::ImageReader::new(file).with_guessed_format()?;
    let image = reader
        .decode()
        .context(format_args!("cannot read the image `{}`", path.display()))
        .or_help("remove the file, or save it as PNG or JPEG")?;
    let image_size = (image.width() as usize, image.height() as usize);
    let placement = Placement::new(image_size, layout.size, resize);
    let (width, height) = placement.size;
    // Resizing works on four floats for each pixel. This call fails if they exceed the size limit.
    Shape(vec![width, height, 4]).bytes(DType::Float32)?;
    let resized = image.resize_exact(width as u32, height as u32, FilterType::Triangle);
    let pixels = if layout.channels == 1 {
        resized.into_luma8().into_raw()
    } else {
        resized.into_rgb8().into_raw()
    };
    Ok((placement, pixels))
}

#[cfg(not(feature = "images"))]
fn decode(path: &Path, _: Layout, _: Resize) -> Result<(Placement, Vec<u8>)> {
    bail!(
        "this binary cannot read the image `{}`", path.display();
        "run `cargo trtbench`, or turn on the feature `images` of trtbench-runtime"
    )
}
