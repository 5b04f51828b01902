//! Markdown tables, printed a row at a time.

pub fn header(titles: &[&str]) {
    println!("| {} |", titles.join(" | "));
    println!("|---{}|", "|--:".repeat(titles.len() - 1));
}

pub fn row(label: &str, cells: &[String]) {
    println!("| {label} | {} |", cells.join(" | "));
}

pub fn time(seconds: f64) -> String {
    match seconds {
        ..0.01 => format!("{:.0} µs", seconds * 1e6),
        ..1.0 => format!("{:.1} ms", seconds * 1e3),
        _ => format!("{seconds:.2} s"),
    }
}

pub fn size(bytes: f64) -> String {
    format!("{:.0} KiB", bytes / 1024.0)
}

pub fn ratio(part: f64, whole: f64) -> String {
    format!("{:.2}", part / whole)
}

/// Prints a row with a figure under light load, the same under heavy load, and their ratio.
pub fn growth(label: &str, figures: &[f64], show: fn(f64) -> String) {
    let (light, heavy) = (figures[0], figures[1]);
    row(label, &[show(light), show(heavy), ratio(heavy, light)]);
}

/// One workload, in seconds for `mutex` and for a peer.
pub struct Comparison {
    pub workload: String,
    pub ours: f64,
    pub peer: &'static str,
    pub theirs: f64,
}

impl Comparison {
    pub fn header() {
        header(&["Workload", "`mutex`", "Peer", "Peer's time", "Share"]);
    }

    pub fn report(workload: &str, ours: f64, peer: &str, theirs: f64) {
        row(workload, &[time(ours), peer.to_owned(), time(theirs), ratio(ours, theirs)]);
    }

    pub fn share(&self) -> f64 {
        self.ours / self.theirs
    }
}
