//! Resolves the `matrix` of a variant or a case into its cells.

use std::collections::BTreeSet;

use serde_json::Value;

use super::raw::{Matrix, Table};
use super::resolver::Resolver;
use super::{MatrixCell, Row};
use crate::document::At;

pub const MAX_CELLS: usize = 1000;

/// Every combination of the axes' values. It stops at one row more than a matrix may have.
fn product(axes: &Table<Vec<Value>>) -> Vec<Row> {
    let mut rows = vec![Row::new()];
    for (key, values) in axes {
        let mut longer_rows = Vec::new();
        for row in &rows {
            let room = MAX_CELLS + 1 - longer_rows.len();
            for value in values.iter().take(room) {
                let mut longer = row.clone();
                longer.push((key.clone(), value.clone()));
                longer_rows.push(longer);
            }
        }
        rows = longer_rows;
    }
    rows
}

impl Resolver<'_> {
    pub fn cells(&mut self, base: &str, matrix: Option<&Matrix>, at: &At) -> Vec<MatrixCell> {
        let rows: Vec<Row> = match matrix {
            None => vec![Vec::new()],
            Some(Matrix::Rows(rows)) => rows.iter().map(|row| row.clone().into_iter().collect()).collect(),
            Some(Matrix::Product(axes)) => product(axes),
        };
        let cells: Vec<MatrixCell> = rows.into_iter().map(|row| MatrixCell { base: base.to_owned(), row }).collect();
        if cells.is_empty() || cells.len() > MAX_CELLS {
            self.problem(at, format!("a matrix needs from 1 to {MAX_CELLS} rows"));
            return vec![MatrixCell { base: base.to_owned(), row: Vec::new() }];
        }
        if cells.iter().map(MatrixCell::name).collect::<BTreeSet<_>>().len() < cells.len() {
            self.problem(at, "two rows of this matrix are the same; remove one");
        }
        cells
    }
}
