//! Figures by their metric's name, and how many digits each is shown with.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use valctl_proto::metric::{self, Unit};

pub fn figure(metric: &str, value: f64) -> String {
    figure_in(metric::named(metric).unit, value)
}

/// An interval's two ends.
pub fn span(metric: &str, [low, high]: [f64; 2]) -> String {
    format!("{}{}{}", figure(metric, low), if low < 0.0 { " to " } else { "-" }, figure(metric, high))
}

pub fn figure_in(unit: Unit, value: f64) -> String {
    let can_be_whole = !matches!(unit, Unit::Seconds | Unit::PerSecond | Unit::Ratio);
    let decimals = match unit {
        Unit::Mib => 0,
        _ if can_be_whole && value.fract() == 0.0 => 0,
        Unit::Decibels => 2,
        Unit::Score => 4,
        _ if value == 0.0 || value.abs() >= 10.0 => 2,
        _ => (2 - value.abs().log10().floor() as i32).clamp(2, 6) as usize,
    };
    format!("{value:.decimals$}")
}

/// Named figures. A null says that a figure has no value, as PSNR has none for equal pictures.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Figures(BTreeMap<String, Option<f64>>);

impl Figures {
    pub fn get(&self, name: &str) -> Option<f64> {
        *self.0.get(name)?
    }

    /// Sets a figure, unless it was not measured or is not finite.
    pub fn set(&mut self, name: &str, value: Option<f64>) {
        if let Some(value) = value
            && value.is_finite()
        {
            self.0.insert(name.to_owned(), Some(value));
        }
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub fn set_null(&mut self, name: &str) {
        self.0.insert(name.to_owned(), None);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, f64)> {
        self.0.iter().filter_map(|(name, value)| Some((name.as_str(), (*value)?)))
    }

    pub fn merge(&mut self, other: &Figures) {
        self.0.extend(other.0.clone());
    }

    /// The figure as a table's cell, which is empty if it was not measured.
    pub fn shown(&self, name: &str) -> String {
        self.get(name).map(|value| figure(name, value)).unwrap_or_default()
    }
}

impl From<valctl_proto::Metrics> for Figures {
    fn from(metrics: valctl_proto::Metrics) -> Self {
        Figures(metrics.into_iter().map(|(name, value)| (name, Some(value))).collect())
    }
}

impl Serialize for Figures {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let number = |value: f64| {
            if value.fract() == 0.0 && value.abs() < 1e15 {
                serde_json::Value::from(value as i64)
            } else {
                value.into()
            }
        };
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value.map(number))))
    }
}
