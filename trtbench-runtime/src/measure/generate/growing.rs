//! The steps of a decoder as it was exported: each gives a longer KV cache, and the host chooses the token.

use trtbench_graph::decoding::step_inputs;
use trtbench_protocol::error::{Context, Result, bail};
use trtbench_protocol::job::Decoder;
use trtbench_protocol::tensor::{Tensor, TensorSet};

use super::sequence::{Sequence, Watch};
use crate::backend::Binding;
use crate::measure::instance::Instance;

/// Generates the tokens after the first. The instance has just run the prompt, which gave `tokens`.
pub fn continue_from(
    instance: &mut Instance,
    decoder: &Decoder,
    prompt: &TensorSet,
    mut tokens: Vec<i64>,
    watch: Watch,
    sequence: &mut Sequence,
) -> Result<()> {
    for count in 1..decoder.tokens {
        bind(instance, decoder, step_inputs(decoder, prompt, count, &tokens)?)?;
        instance
            .run()
            .infer()
            .context(format_args!("token {} failed", count + 1))
            .or_help("the model's context may be too short; lower --prompt or --tokens")?;
        instance.wait()?;
        // The first launch at a new shape does set-up work, so the step is timed when it runs again.
        if let Watch::Gpu(timer) = watch
            && !sequence.time_on_gpu(timer, || instance.run().infer())?
        {
            break;
        }
        tokens = sequence.choose(&instance.outputs()[decoder.logits], watch)?;
    }
    Ok(())
}

/// Gives the engine its last KV cache, and the `changed` inputs.
fn bind(instance: &mut Instance, decoder: &Decoder, changed: Vec<(usize, Tensor)>) -> Result<()> {
    let Some(engine) = instance.engine.as_deref_mut() else { bail!("the decoder has no engine") };
    let mut bindings: Vec<Binding> = engine.inputs().iter().map(|_| Binding::Same).collect();
    for &(input, output) in &decoder.cache {
        // A merged decoder gives an empty tensor for a part of its KV cache that does not change.
        if engine.outputs()[output].size_in_bytes() > 0 {
            bindings[input] = Binding::Output(output);
        }
    }
    for (input, tensor) in &changed {
        bindings[*input] = Binding::Empty(tensor.shape.clone());
    }
    engine.rebind(&bindings)?;
    for (input, tensor) in changed {
        engine.inputs()[input].write_bytes(&tensor.data)?;
    }
    Ok(())
}
