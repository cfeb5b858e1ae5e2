//! Charts a ranking's figure against what it costs in VRAM or in quality.

use valctl_proto::metric::{self, Better};

use super::chart::{Chart, Line};
use crate::judge::ranking::best_first;
use crate::model::{RankRow, Ranking};
use crate::text::title;

const BLUE: usize = 0;
const GREY: usize = 7;
const RED: usize = 8;

struct Point {
    /// Its row in the ranking's table, from 1.
    place: usize,
    cost: f64,
    value: f64,
    is_out: bool,
}

/// Whether no variant that is still in is at least as good in both, and better in one.
fn is_a_best_trade_off(point: &Point, all: &[Point], of_cost: Better, of_value: Better) -> bool {
    let beats_it = |other: &Point| {
        let cost = best_first(of_cost, Some(other.cost), Some(point.cost));
        let value = best_first(of_value, Some(other.value), Some(point.value));
        !other.is_out && cost.is_le() && value.is_le() && (cost.is_lt() || value.is_lt())
    };
    !point.is_out && !all.iter().any(beats_it)
}

fn chart(ranking: &Ranking, cost: &str, cost_of: fn(&RankRow) -> Option<f64>) -> Option<Chart> {
    let point = |(place, row): (usize, &RankRow)| {
        Some(Point { place, cost: cost_of(row)?, value: row.value?, is_out: row.out.is_some() })
    };
    let mut points: Vec<Point> = (1..).zip(&ranking.rows).filter_map(point).collect();
    points.sort_by(|a, b| a.cost.total_cmp(&b.cost));
    let is_best = |point: &Point| {
        is_a_best_trade_off(point, &points, metric::named(cost).better, metric::named(&ranking.by).better)
    };
    let line = |name: &str, colour: usize, has: &dyn Fn(&Point) -> bool| {
        let own = || points.iter().filter(|point| has(point));
        Line {
            name: name.into(),
            colour,
            is_scattered: colour != BLUE,
            points: own().map(|point| [point.cost, point.value]).collect(),
            labels: own().map(|point| point.place.to_string()).collect(),
            ..Line::default()
        }
    };
    let mut lines = vec![
        line("best trade-offs", BLUE, &is_best),
        line("others", GREY, &|point| !point.is_out && !is_best(point)),
        Line { name: "out".into(), colour: RED, ..Line::default() },
    ];
    for point in points.iter().filter(|point| point.is_out) {
        lines[2].add([point.cost, point.value], String::new(), Some(point.place.to_string()));
    }
    lines.retain(|line| line.marks() > 0);
    (points.len() > 1).then(|| Chart {
        title: format!("{}, numbered by place in the ranking", title(&ranking.by)),
        x_label: title(cost),
        lines,
        dotted: true,
        ..Chart::default()
    })
}

pub fn charts(ranking: &Ranking) -> Vec<Chart> {
    let of_memory = chart(ranking, metric::VRAM_PEAK_MIB, |row| row.vram_peak_mib);
    let of_quality = ranking.quality.as_ref().and_then(|name| chart(ranking, name, |row| row.quality));
    of_memory.into_iter().chain(of_quality).collect()
}
