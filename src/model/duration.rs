//! Durations as people type and read them.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};

/// Far enough from the limits of every clock and server to need no more checks.
const LONGEST: Duration = Duration::from_secs(100 * 366 * 24 * 3600);

/// `None` is forever.
pub fn parse(text: &str) -> Result<Option<Duration>> {
    let typed = text.trim();
    ensure!(!typed.is_empty(), "the duration is empty; is a variable unset?");
    ensure!(!typed.starts_with('-'), "'{typed}' is negative; give 0, a duration such as 90s, or forever");
    if typed.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        bail!("'{typed}' is ambiguous: M could be minutes or months; write m for minutes");
    }
    let mut clean = typed.to_lowercase();
    if clean == "forever" {
        return Ok(None);
    }
    if clean.starts_with('.') {
        clean.insert(0, '0');
    }
    // humantime skips spaces inside a number, and would read "1 30s" as 130s.
    let words: Vec<_> = clean.split_whitespace().collect();
    let numeric = |c: char| c.is_ascii_digit() || c == '.';
    let split_number = words.windows(2).any(|pair| pair[0].ends_with(numeric) && pair[1].starts_with(numeric));
    let duration = match clean.parse() {
        _ if split_number => None,
        Ok(seconds) if clean.chars().all(numeric) => {
            Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
        }
        // humantime panics at the very top of its range.
        _ if clean.len() > 64
            || clean.split(|c| !numeric(c)).any(|number| number.parse().is_ok_and(|n: f64| n > 1e10)) =>
        {
            Some(Duration::MAX)
        }
        _ => humantime::parse_duration(&clean).ok(),
    };
    let duration = duration
        .ok_or_else(|| anyhow!("'{typed}' is not a duration; write it like 30, 0.5, 90s, 5m, 1h30m or forever"))?;
    ensure!(duration <= LONGEST, "'{typed}' is too long; give up to 100 years, or forever");
    Ok(Some(duration))
}

/// As exact as a person needs: "250ms", "42s", "3h 5m".
pub fn show(duration: Duration) -> String {
    let rounded = match duration.as_secs() {
        0 => Duration::from_millis(duration.subsec_millis().into()),
        seconds @ ..3600 => Duration::from_secs(seconds),
        seconds => Duration::from_secs(seconds - seconds % 60),
    };
    humantime::format_duration(rounded).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_people_type() {
        let cases = [
            ("30", 30.0),
            ("0.5", 0.5),
            (".5", 0.5),
            ("0", 0.0),
            ("90s", 90.0),
            ("5m", 300.0),
            ("1h30m", 5400.0),
            ("1h 30m", 5400.0),
            ("1.5h", 5400.0),
            ("2 min", 120.0),
            ("30S", 30.0),
            ("5MIN", 300.0),
            (" 250ms\r", 0.25),
        ];
        for (text, seconds) in cases {
            assert_eq!(parse(text).unwrap(), Some(Duration::from_secs_f64(seconds)), "{text}");
        }
        assert_eq!(parse("Forever").unwrap(), None);
    }

    #[test]
    fn refuses_the_rest_with_the_cause() {
        let cases = [
            ("5M", "ambiguous"),
            ("1H30M", "ambiguous"),
            ("", "unset"),
            ("-1", "negative"),
            ("1 30s", "not a duration"),
            ("1h30", "not a duration"),
            ("nan", "not a duration"),
            ("99999999999999999999999", "100 years"),
            ("18446744073709551615s 1000ms", "100 years"),
        ];
        for (text, cause) in cases {
            assert!(parse(text).unwrap_err().to_string().contains(cause), "{text}");
        }
    }
}
