//! Reads the file that `scripts/lpips_weights.py` writes.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use rayon::prelude::*;
use safetensors::{Dtype, SafeTensors};

use super::scheme::Scheme;
use super::{ALEXNET, Shape};

/// Output channels whose weights lie side by side: one cache line, and the widest vector.
pub const PANEL: usize = 16;
/// The real file has 10 MB.
const MAX_BYTES: u64 = 64 << 20;

#[repr(align(64))]
pub struct Tap(pub [f32; PANEL]);

pub struct Layer {
    pub(super) shape: Shape,
    pub scheme: Scheme,
    /// Ordered by term, panel, column and input channel.
    pub panels: Vec<Tap>,
    pub bias: Vec<f32>,
    pub head: Vec<f32>,
}

pub struct Weights {
    pub(super) layers: Vec<Layer>,
}

fn tensor(file: &SafeTensors, name: &str, shape: &[usize]) -> Result<Vec<f32>, String> {
    let view = file.tensor(name).map_err(|_| format!("it has no tensor {name}"))?;
    if view.dtype() != Dtype::F32 || view.shape() != shape {
        return Err(format!("{name} is {:?} {:?}, not F32 {shape:?}", view.dtype(), view.shape()));
    }
    let values: Vec<f32> = view.data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
    if values.iter().all(|value| value.is_finite()) { Ok(values) } else { Err(format!("{name} is not all finite")) }
}

impl Layer {
    fn read(file: &SafeTensors, index: usize, shape: Shape) -> Result<Self, String> {
        let Shape { inputs, outputs, kernel, .. } = shape;
        let weights = tensor(file, &format!("conv{index}.weight"), &[outputs, inputs, kernel, kernel])?;
        let scheme = Scheme::of(shape);
        let run = kernel * inputs;
        let taps = outputs / PANEL * run;
        let tap = |at: usize| {
            let term = &scheme.terms[at / taps];
            let panel = at % taps / run;
            let column = at % run / inputs;
            let input = at % inputs;
            Tap(std::array::from_fn(|lane| {
                let top = ((panel * PANEL + lane) * inputs + input) * kernel * kernel + column;
                let rows = weights[top..].iter().step_by(kernel).zip(&term.kernel_rows);
                rows.map(|(&weight, factor)| f64::from(weight) * factor).sum::<f64>() as f32
            }))
        };
        Ok(Layer {
            shape,
            panels: (0..scheme.terms.len() * taps).into_par_iter().map(tap).collect(),
            scheme,
            bias: tensor(file, &format!("conv{index}.bias"), &[outputs])?,
            head: tensor(file, &format!("lin{index}.weight"), &[outputs])?,
        })
    }
}

impl Weights {
    pub fn open(path: &Path) -> Result<Self, String> {
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes));
        read.map_err(|error| error.to_string())?;
        Weights::parse(&bytes)
    }

    pub(super) fn parse(bytes: &[u8]) -> Result<Self, String> {
        let file = SafeTensors::deserialize(bytes).map_err(|error| format!("it is not a safetensors file: {error}"))?;
        let layers = ALEXNET.into_iter().enumerate().map(|(index, shape)| Layer::read(&file, index, shape));
        Ok(Weights { layers: layers.collect::<Result<_, _>>()? })
    }
}

#[cfg(test)]
pub mod tests {
    use safetensors::tensor::TensorView;

    use super::*;

    /// Random weights, after `change` has seen each tensor's name and values.
    pub fn file(change: impl Fn(&mut String, &mut Vec<f32>)) -> Vec<u8> {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut tensors = Vec::new();
        for (index, Shape { inputs, outputs, kernel, .. }) in ALEXNET.into_iter().enumerate() {
            for (mut name, mut shape, least) in [
                (format!("conv{index}.weight"), vec![outputs, inputs, kernel, kernel], -0.5),
                (format!("conv{index}.bias"), vec![outputs], -0.5),
                (format!("lin{index}.weight"), vec![outputs], 0.0),
            ] {
                let mut values: Vec<f32> = (0..shape.iter().product()).map(|_| least + rng.f32()).collect();
                change(&mut name, &mut values);
                shape[0] = values.len() / shape[1..].iter().product::<usize>();
                tensors.push((name, shape, values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>()));
            }
        }
        let views = tensors
            .iter()
            .map(|(name, shape, bytes)| (name, TensorView::new(Dtype::F32, shape.clone(), bytes).unwrap()));
        safetensors::serialize(views, None).unwrap()
    }

    #[test]
    fn a_damaged_file_is_refused_with_the_reason() {
        let reason = |damage: fn(&mut String, &mut Vec<f32>)| {
            Weights::parse(&file(|name, values| {
                if name == "lin2.weight" {
                    damage(name, values);
                }
            }))
            .err()
        };
        assert_eq!(reason(|_, _| {}), None);
        assert_eq!(reason(|name, _| name.push('s')).unwrap(), "it has no tensor lin2.weight");
        assert_eq!(reason(|_, values| values.truncate(8)).unwrap(), "lin2.weight is F32 [8], not F32 [384]");
        assert_eq!(reason(|_, values| values[5] = f32::NAN).unwrap(), "lin2.weight is not all finite");
        let cut = Weights::parse(&file(|_, _| {})[..100_000]).err().unwrap();
        assert!(cut.starts_with("it is not a safetensors file"), "{cut}");
    }
}
