//! The stored format, pinned; and seeded fuzzing of every parser of ours.
//! `MUTEX_FUZZ_ROUNDS` makes it longer.

use std::os::unix::fs::FileExt;
use std::time::Duration;

use fastrand::Rng;

use super::address::{Address, Place};
use super::entry::{Care, Entry, Grant, Kind, Order, Stamp, Term, Token, Who};
use super::file::page::{self, Record};
use super::{Scope, open};
use crate::duration;
use crate::name::Name;
use crate::queue::Mode;
use crate::report::status::Status;

fn rounds() -> u64 {
    std::env::var("MUTEX_FUZZ_ROUNDS").map_or(20_000, |rounds| rounds.parse().unwrap())
}

/// Every field is set, each number to `n` and each text to `text`.
fn record(n: u64, text: &str) -> Record {
    let time = Duration::new(n, (n % 1_000_000_000) as u32);
    let term = Some(Term { ttl: time, ends: Stamp(n) });
    let process = postcard::from_bytes(&postcard::to_stdvec(&(n as i32, time, n)).unwrap()).unwrap();
    let entry = Entry {
        token: Token::from_u64_pair(1, n),
        mode: Mode::Slots(n as u16),
        kind: Kind::Run { grace: time },
        since: Stamp(n),
        grant: Some(Grant { revision: n, slot: n as u32, term, min_hold_ends: Some(Stamp(n)) }),
        order: Some(Order::Stop),
        stays_until: Some(Stamp(n)),
        process: Some(process),
        who: Who {
            program: text.into(),
            uid: n as u32,
            user: Some(text.into()),
            host: text.into(),
            note: Some(text.into()),
        },
        care: Care::Attended,
    };
    Record { name: Name::stored(text), boot: crate::sys::process::Here::get().unwrap().boot, entry }
}

fn mutate(rng: &mut Rng, mut bytes: Vec<u8>, pieces: &[&str]) -> Vec<u8> {
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..=bytes.len());
        let end = bytes.len().min(at + rng.usize(..3));
        let new = if rng.bool() { vec![rng.u8(..)] } else { rng.choice(pieces).unwrap().as_bytes().to_vec() };
        bytes.splice(at..end, new);
    }
    bytes
}

fn mutate_text(rng: &mut Rng, seeds: &[&str], pieces: &[&str]) -> String {
    let seed = rng.choice(seeds).unwrap().as_bytes().to_vec();
    String::from_utf8_lossy(&mutate(rng, seed, pieces)).into_owned()
}

/// If this fails, the format has changed: raise `FORMAT`, and migrate.
#[test]
fn format_1_is_as_released() {
    let file = tempfile::tempfile().unwrap();
    let mut ledger = super::ledger::Ledger::default().in_era(2);
    ledger.record(&Name::stored("a"), 3, 1);
    page::write(&file, 0, &(Record { boot: 9, ..record(7, "a") }, ledger)).unwrap();
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let released = "6d757465780a01fec0c34a5c7fc053654300016109100000000000000001000000000000000701070007070701\
                    070701070707010701010107010e07070701610701016101610101610203015b6e8ca9f1c44ed203";
    assert_eq!(hex, released);
}

#[test]
fn a_record_never_outgrows_its_room() {
    let largest = record(u64::MAX - u64::from(u32::MAX / 2), &"x".repeat(500));
    assert!(postcard::to_stdvec(&[&largest][..]).unwrap().len() + 8 <= largest.room());
}

#[test]
fn any_record_with_a_good_checksum_is_read_and_shown_safely() {
    let directory = tempfile::tempdir().unwrap();
    let address = Address::Directory(Place { path: directory.path().to_str().unwrap().into(), is_default: false });
    let name = Name::stored("a");
    let bucket =
        std::fs::File::create(directory.path().join(format!("mutex-{:02}.bucket", name.hash() >> 59))).unwrap();
    let (mut rng, mut shown) = (Rng::with_seed(1), 0);
    for _ in 0..rounds() / 10 {
        let seed = postcard::to_stdvec(&record(u64::MAX >> rng.u32(..24), "a")).unwrap();
        let bytes = mutate(&mut rng, seed, &["\0", "\u{1}", "\u{1b}"]);
        #[cfg(feature = "remote")]
        if let Ok(entry) = super::remote::decode::<Entry>(&bytes) {
            assert_eq!(super::remote::decode::<Entry>(&super::remote::encode(&entry).unwrap()).unwrap(), entry);
        }
        let Ok(mutant) = postcard::from_bytes::<Record>(&bytes) else { continue };
        page::write(&bucket, 2, &vec![mutant]).unwrap();
        page::write(&bucket, 0, &vec![2, rng.u16(..), 2]).unwrap();
        let mut store = open(&address, Token::nil()).unwrap();
        store.change(std::slice::from_ref(&name), Scope::Turn(Mode::Exclusive), |_, _| Ok(())).unwrap();
        let snapshot = store.list(usize::MAX).unwrap();
        shown += snapshot.locks.len();
        let status = Status {
            store: String::new(),
            locks: snapshot.locks.into_iter().map(|lock| (lock, false)).collect(),
            now: snapshot.now,
        };
        assert!(!(status.table() + &status.json().unwrap()).contains(|c: char| c.is_control() && c != '\n'));
    }
    assert!(shown > 0);
}

#[test]
fn any_duration_is_refused_or_in_range() {
    let mut rng = Rng::with_seed(2);
    let pieces = ["9999999999", ".", " ", "h", "ms", "M", "-", "e9", "y", "0", "ns", ""];
    for _ in 0..rounds() {
        let text = mutate_text(
            &mut rng,
            &["30", "0.5", "1h30m", "2 min", "1.5h", "forever", "18446744073709551615s 1000ms"],
            &pieces,
        );
        if let Ok(Some(read)) = duration::parse(&text) {
            assert!(read.as_secs() < 1 << 32, "{text:?}");
            assert!(duration::parse(&duration::show(read)).unwrap().unwrap() <= read, "{text:?}");
        }
    }
}

#[test]
fn no_address_shows_its_password() {
    let mut rng = Rng::with_seed(3);
    let seeds =
        ["redis://u:SECRET@h:1/2?lease=5s", "etcds://u:SECRET@a,[::1]:2?cacert=c&prefix=p", "redis+unix://:SECRET@/s"];
    for _ in 0..rounds() {
        let text = mutate_text(&mut rng, &seeds, &["@", ":", "/", "?", "%", "&", "=", ",", "[", "]", "#", "?key=", ""]);
        let shown = match Address::parse(&text) {
            // Without its scheme or its @, there is no telling that it is a password.
            Ok(address) if address.is_remote() && text.contains(":SECRET@") => address.to_string(),
            Ok(_) => continue,
            Err(error) => format!("{error:#}"),
        };
        assert!(!shown.contains("SECRET"), "{text:?} gave {shown:?}");
    }
}
