//! How a layer's rows are worked out: as a sum of terms, each a one-row convolution.
//!
//! A term mixes some input rows into one, convolves that with a mix of the kernel's rows, and adds a share of the result
//! to each output row. Plainly, every kernel row is a term for one output row. Winograd's minimal filtering gets four
//! output rows of a 3x3 kernel, or two of a 5x5, from six terms, which is 2 and 1.7 times less arithmetic.

use super::Shape;

pub struct Term {
    pub inputs: Vec<f32>,
    pub kernel_rows: Vec<f64>,
    pub outputs: Vec<f32>,
}

pub struct Scheme {
    pub terms: Vec<Term>,
    /// Output rows that are made together.
    pub rows: usize,
}

/// Both polynomials are evaluated at these points, and at infinity.
const POINTS: [f64; 5] = [0.0, 1.0, -1.0, 2.0, -2.0];

fn unit<T: From<u8>>(len: usize, at: usize) -> Vec<T> {
    (0..len).map(|index| u8::from(index == at).into()).collect()
}

/// The coefficients of the product of x - root over `roots`, lowest first.
fn polynomial(roots: impl Iterator<Item = f64>) -> Vec<f32> {
    let times = |product: [f64; 6], root: f64| {
        std::array::from_fn(|power| power.checked_sub(1).map_or(0.0, |lower| product[lower]) - root * product[power])
    };
    roots.fold([1.0, 0.0, 0.0, 0.0, 0.0, 0.0], times).map(|coefficient| coefficient as f32).into()
}

impl Scheme {
    pub(super) fn of(Shape { kernel, stride, .. }: Shape) -> Self {
        if stride > 1 {
            let term = |row| Term { inputs: unit(kernel, row), kernel_rows: unit(kernel, row), outputs: vec![1.0] };
            return Scheme { terms: (0..kernel).map(term).collect(), rows: 1 };
        }
        let rows = POINTS.len() + 2 - kernel;
        let finite = POINTS.into_iter().map(|point| {
            let others = || POINTS.into_iter().filter(move |&other| other != point);
            let scale: f64 = others().map(|other| point - other).product();
            Term {
                inputs: polynomial(others()),
                kernel_rows: (0..kernel).map(|row| point.powi(row as i32) / scale).collect(),
                outputs: (0..rows).map(|row| point.powi(row as i32) as f32).collect(),
            }
        });
        let infinite = Term {
            inputs: polynomial(POINTS.into_iter()),
            kernel_rows: unit(kernel, kernel - 1),
            outputs: unit(rows, rows - 1),
        };
        Scheme { terms: finite.chain([infinite]).collect(), rows }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_layers_terms_add_up_to_its_convolution() {
        let mut rng = fastrand::Rng::with_seed(1);
        for shape in super::super::ALEXNET {
            let scheme = Scheme::of(shape);
            let mut random = |len: usize| (0..len).map(|_| rng.f64()).collect::<Vec<_>>();
            let column = random(scheme.terms[0].inputs.len());
            let kernel = random(shape.kernel);
            let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
            for row in 0..scheme.rows {
                let share = |term: &Term| {
                    let mix: Vec<f64> = term.inputs.iter().map(|&factor| factor.into()).collect();
                    dot(&mix, &column) * dot(&term.kernel_rows, &kernel) * f64::from(term.outputs[row])
                };
                assert!((scheme.terms.iter().map(share).sum::<f64>() - dot(&column[row..], &kernel)).abs() < 1e-12);
            }
        }
    }
}
