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

    /// Prints the row as well.
    pub fn report(workload: &str, ours: f64, peer: &'static str, theirs: f64) -> Self {
        let share = ratio(ours, theirs);
        row(workload, &[time(ours), format!("`{peer}`"), time(theirs), share]);
        Self { workload: workload.to_owned(), ours, peer, theirs }
    }

    pub fn share(&self) -> f64 {
        self.ours / self.theirs
    }
}
