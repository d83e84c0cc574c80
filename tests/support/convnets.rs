//! Seeded convolutional networks, of blocks that the rewrites change and of near misses.

use super::*;

pub struct ConvNet {
    net: Net,
    random: fastrand::Rng,
    /// The last picture's name, channels and size.
    last: String,
    channels: i64,
    size: [i64; 2],
}

/// Stride, taps, dilation, and the padding before and after.
type Axis = [i64; 5];
const POINT: Axis = [1, 1, 1, 0, 0];

impl ConvNet {
    /// Returns the flags that give its shape too. With `is_open`, the model leaves its size open.
    pub fn seeded(seed: u64, is_open: bool) -> (Net, String) {
        let mut random = fastrand::Rng::with_seed(seed);
        let size @ [height, width] = [random.i64(3..16), random.i64(3..16)];
        let dims = if is_open { "N,3,H,W".into() } else { format!("N,3,{height},{width}") };
        let net = Net { opset: [11, 14, 18][seed as usize % 3], ..Net::new() };
        let net = net.input("x", Float32, &dims);
        let mut this = Self { net, random, last: "x".into(), channels: 3, size };
        for _ in 0..10 {
            this.block();
        }
        (this.net.output(&this.last, Float32), format!("--shape x=2x3x{height}x{width}"))
    }

    fn block(&mut self) {
        match self.random.u8(..9) {
            0 | 1 => self.plain(),
            2 | 3 => self.branches(),
            4 => self.excitation(),
            5 => self.residual(),
            6 => self.pooling(),
            7 => self.norm(),
            _ => self.near_miss(),
        }
    }

    fn constant(&mut self, shape: &[i64], value: impl Fn(f32) -> f32) -> String {
        let name = format!("k{}", self.net.graph.initializer.len());
        let shape: Vec<usize> = shape.iter().map(|&size| size as usize).collect();
        let values = noise(shape.iter().product(), 1.0, self.random.u64(..));
        let values: Vec<f32> = values.into_iter().map(value).collect();
        self.net = self.net.clone().constant(&name, &shape, &values);
        name
    }

    fn add(&mut self, op: &str, inputs: &[&str], set: impl FnOnce(Node) -> Node) -> String {
        let name = format!("v{}", self.net.graph.node.len());
        self.net.graph.node.push(set(Node::new(op, inputs, &name)));
        name
    }

    fn op(&mut self, op: &str, inputs: &[&str]) -> String {
        self.add(op, inputs, |node| node)
    }

    /// `shape` is the filters, the channels and the groups.
    fn conv(&mut self, input: &str, shape: [i64; 3], [a, b]: [Axis; 2]) -> String {
        let [filters, channels, groups] = shape;
        let bound = (3.0 / (channels / groups) as f32).sqrt() / ((a[1] * b[1]) as f32).powf(0.3);
        let weights =
            self.constant(&[filters, channels / groups, a[1], b[1]], |weight| weight * bound);
        let bias = self.constant(&[filters], |weight| weight);
        let count = self.random.usize(2..=3);
        self.add("Conv", &[input, &weights, &bias][..count], |node| {
            (node.with_int("group", groups).with_ints("strides", &[a[0], b[0]]))
                .with_ints("dilations", &[a[2], b[2]])
                .with_ints("pads", &[a[3], b[3], a[4], b[4]])
        })
    }

    fn activation(&mut self, input: &str, kind: u8) -> String {
        match kind {
            0 => input.to_owned(),
            1 => self.op("Relu", &[input]),
            2 => self.op("Sigmoid", &[input]),
            _ => {
                let low = self.constant(&[], |_| -f32::from(kind));
                self.op("Clip", &[input, &low])
            }
        }
    }

    /// Any geometry that leaves an output.
    fn axis(&mut self, at: usize) -> Axis {
        let taps = self.random.i64(1..5);
        let dilation = self.random.i64(1..12);
        let padding = ((taps - 1) * dilation + 1 - self.size[at]).max(0) + self.random.i64(0..6);
        let before = self.random.i64(0..=padding);
        [self.random.i64(1..4), taps, dilation, before, padding - before]
    }

    fn step(&mut self, last: String, channels: i64, axes: [Axis; 2]) {
        (self.last, self.channels) = (last, channels);
        for (size, [stride, taps, dilation, before, after]) in self.size.iter_mut().zip(axes) {
            *size = (*size + before + after - (taps - 1) * dilation - 1) / stride + 1;
        }
    }

    fn plain(&mut self) {
        let divisors = (1..=self.channels).filter(|divisor| self.channels % divisor == 0);
        let groups = self.random.choice(divisors.chain([1; 3]).collect::<Vec<_>>()).unwrap();
        let filters = groups * self.random.i64(1..=(12 / groups).max(2));
        let axes = [self.axis(0), self.axis(1)];
        let made = self.conv(&self.last.clone(), [filters, self.channels, groups], axes);
        let kind = self.random.u8(..4);
        let made = self.activation(&made, kind);
        self.step(made, filters, axes);
    }

    fn branches(&mut self) {
        let stride = self.random.i64(1..3);
        let usual = self.random.u8(..4);
        let mut made = Vec::new();
        let mut channels = 0;
        for _ in 0..self.random.usize(2..5) {
            let axes = [(); 2].map(|()| {
                let taps = self.random.i64(1..5);
                let dilation = 1 + self.random.i64(0..9) / 8;
                let before = self.random.i64(0..=(taps - 1) * dilation);
                [stride, taps, dilation, before, (taps - 1) * dilation - before]
            });
            let filters = self.random.i64(1..7);
            let kind = usual + self.random.u8(..6) / 5;
            let conv = self.conv(&self.last.clone(), [filters, self.channels, 1], axes);
            made.push(self.activation(&conv, kind));
            channels += filters;
        }
        if self.random.u8(..5) == 0 {
            self.net = self.net.clone().output(&made[1], Float32);
        }
        let made: Vec<&str> = made.iter().map(String::as_str).collect();
        let joined = self.add("Concat", &made, |node| node.with_int("axis", 1));
        self.step(joined, channels, [[stride, 1, 1, 0, 0]; 2]);
    }

    fn excitation(&mut self) {
        let last = self.last.clone();
        let channels = self.channels;
        let few = self.random.i64(1..7);
        let pooled = match (self.random.bool(), self.net.opset) {
            (true, _) => self.op("GlobalAveragePool", &[&last]),
            (false, 18) => {
                let axes = format!("axes{}", self.net.graph.node.len());
                self.net = self.net.clone().constant(&axes, &[2], &[-1_i64, -2]);
                self.op("ReduceMean", &[&last, &axes])
            }
            _ => self.add("ReduceMean", &[&last], |node| node.with_ints("axes", &[2, 3])),
        };
        let squeezed = self.conv(&pooled, [few, channels, 1], [POINT; 2]);
        let squeezed = self.op("Relu", &[&squeezed]);
        let scale = self.conv(&squeezed, [channels, few, 1], [POINT; 2]);
        let scale = self.op("Sigmoid", &[&scale]);
        self.last = self.op("Mul", &[&scale, &last]);
    }

    fn residual(&mut self) {
        let last = self.last.clone();
        let channels = self.channels;
        let more = self.random.i64(2..20);
        let wide = self.conv(&last, [more, channels, 1], [POINT; 2]);
        let apart = self.conv(&wide, [more; 3], [[1, 3, 1, 1, 1]; 2]);
        let two = self.constant(&[], |_| 2.0);
        let halved = self.op("Div", &[&apart, &two]);
        let back = self.conv(&halved, [channels, more, 1], [POINT; 2]);
        self.last = self.op("Add", &[&last, &back]);
    }

    fn pooling(&mut self) {
        let pooled = self.add("MaxPool", &[&self.last.clone()], |node| {
            node.with_ints("kernel_shape", &[3; 2])
                .with_ints("strides", &[2; 2])
                .with_ints("pads", &[1; 4])
        });
        self.step(pooled, self.channels, [[2, 3, 1, 1, 1]; 2]);
    }

    fn norm(&mut self) {
        let [a, b, c, d] =
            [(); 4].map(|()| self.constant(&[self.channels], |weight| 1.0 + weight / 2.0));
        self.last = self.op("BatchNormalization", &[&self.last.clone(), &a, &b, &c, &d]);
    }

    /// Each would go wrong with added channels.
    fn near_miss(&mut self) {
        let last = self.last.clone();
        let channels = self.channels;
        let (op, other) = match self.random.u8(..5) {
            0 => ("Mul", self.conv(&last, [1, channels, 1], [POINT; 2])),
            1 => ("Add", self.constant(&[channels, 1, 1], |weight| weight)),
            2 => ("Sub", self.add("ReduceMean", &[&last], |node| node)),
            3 => ("Add", self.add("Softmax", &[&last], |node| node.with_int("axis", 1))),
            _ => {
                let one = self.constant(&[], |_| 1.0);
                let positive = self.op("Sigmoid", &[&last]);
                ("Div", self.op("Add", &[&positive, &one]))
            }
        };
        self.last = self.op(op, &[&last, &other]);
    }
}
