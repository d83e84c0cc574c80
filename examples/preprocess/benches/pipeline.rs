//! Times a cudarc kernel that turns camera bytes into the model's input, together with the engine.

use std::sync::Arc;

use cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, LaunchConfig, PushKernelArg,
};
use cudarc::nvrtc::Ptx;
use trtbench_runtime::{Bench, Result, Run, trt_bench};

struct Camera {
    stream: Arc<CudaStream>,
    scale: CudaFunction,
    pixels: CudaSlice<u8>,
}

/// Runs once, untimed, and only where the benchmark is measured.
fn open_camera(run: &mut Run) -> Result<Camera> {
    let timed = run.stream()?.raw();
    let context = CudaContext::new(0)?;
    // SAFETY: all our work is on one stream, which is of this context and outlives the camera.
    let stream = unsafe {
        context.disable_event_tracking();
        context.wrap_borrowed_stream(timed.cast())
    };
    let scale =
        context.load_module(Ptx::from_src(include_str!("scale.ptx")))?.load_function("scale")?;
    let pixels = stream.clone_htod(&vec![128_u8; run.input("image")?.shape().iter().product()])?;
    Ok(Camera { stream, scale, pixels })
}

#[trt_bench(model = "../quickstart/models/digits.onnx", batch = 32)]
fn engine_alone() {}

#[trt_bench(model = "../quickstart/models/digits.onnx", batch = 32)]
fn scale_and_infer(b: &mut Bench) -> Result<()> {
    b.iter_with(open_camera, |run, camera| {
        let image = run.input("image")?.address();
        let count = camera.pixels.len() as u32;
        let mut launch = camera.stream.launch_builder(&camera.scale);
        launch.arg(&camera.pixels).arg(&image).arg(&count);
        // SAFETY: the arguments are the kernel's, and both buffers have `count` elements.
        unsafe { launch.launch(LaunchConfig::for_num_elems(count)) }?;
        run.infer()
    })
}

trtbench_runtime::main!();
