//! Whatever is typed is refused or read rightly, and never panics.

use super::for_seeds;
use super::samples::mutate_text;
use crate::model::duration;
use crate::model::token::{Token, TokenPrefix};

#[test]
fn any_duration_is_refused_or_in_range() {
    let originals = ["30", "0.5", "1h30m", "2 min", "1.5h", "forever", "18446744073709551615s 1000ms"];
    let pieces = ["9999999999", ".", " ", "h", "ms", "M", "-", "e9", "y", "0", "ns", ""];
    for_seeds(20_000, |rng| {
        let text = mutate_text(rng, &originals, &pieces);
        if let Ok(Some(read)) = duration::parse(&text) {
            assert!(read.as_secs() < 1 << 32, "{text:?}");
            assert!(duration::parse(&duration::show(read)).unwrap().unwrap() <= read, "{text:?}");
        }
    });
}

#[test]
fn any_token_prefix_is_refused_or_could_match_a_token() {
    let originals = ["5d3c1c1e-7d0b-4a59-9a55-0c6f4c8f3a11", "5D3C1C1E", "5d3c1c1e-7d"];
    for_seeds(5000, |rng| {
        let text = mutate_text(rng, &originals, &["-", "0", "F", "é", "{", ""]);
        if let Ok(prefix) = TokenPrefix::parse(&text) {
            let mut completed = prefix.to_string();
            completed += &Token::NONE.to_string()[completed.len()..];
            assert!(prefix.matches(completed.parse().unwrap()), "{text:?}");
        }
    });
}
