//! The headline shares as a bar chart.

use crate::table::Comparison;

const WIDTH: f64 = 740.0;
const TOP: f64 = 48.0;
const ROW: f64 = 28.0;
/// Where the bars start, and the length of the longest.
const LEFT: f64 = 220.0;
const SPAN: f64 = 380.0;

/// Each bar is `mutex`'s time, drawn over a pale one for the peer's.
pub fn svg(rows: &[Comparison]) -> String {
    let unit = SPAN / rows.iter().map(Comparison::share).fold(1.0, f64::max);
    let height = TOP + ROW * rows.len() as f64 + 8.0;
    let bar = |(index, row): (usize, &Comparison)| {
        let Comparison { workload, peer, .. } = row;
        let (y, share) = (TOP + ROW * index as f64, row.share());
        let length = unit * share;
        format!(
            r##"  <g transform="translate({LEFT} {y})">
    <text x="-10" y="14" text-anchor="end">{workload}</text>
    <rect width="{unit:.0}" height="20" fill="#e1e5ea"/>
    <rect y="3" width="{length:.0}" height="14" fill="#2563b0"/>
    <text x="{after_ours:.0}" y="14" font-weight="bold">{share:.2}</text>
    <text x="{after_all}" y="14" fill="#59636e">{peer}</text>
  </g>
"##,
            after_ours = length + 6.0,
            after_all = SPAN + 52.0,
        )
    };
    let bars: String = rows.iter().enumerate().map(bar).collect();
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" fill="#1f2328">
  <rect width="100%" height="100%" fill="#fff"/>
  <text x="50%" y="28" text-anchor="middle" font-size="15">Time of mutex (blue) as a share of its peer's (grey). Shorter is faster.</text>
{bars}</svg>
"##
    )
}
