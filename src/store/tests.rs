//! The stored format, pinned, and seeded fuzzing of what reads it.

use std::fmt::Debug;

use minicbor::{Decode, Encode};

use super::address::Address;
use super::codec::{self, FORMAT};
use super::format1;
use crate::model::entry::Entry;
use crate::model::history::{self, Event};
use crate::model::name::Name;
use crate::model::period::{Period, Success};
use crate::model::revision::Ledger;
use crate::model::stamp::Stamp;
use crate::model::tests::for_seeds;
use crate::model::tests::samples::{Sample, mutate, mutate_text};

const SAMPLE: Sample = Sample { n: 7, text: "a" };

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn unhex(text: &str) -> Vec<u8> {
    (0..text.len()).step_by(2).map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap()).collect()
}

/// `pinned` must never change once it has been released. A later release may only add fields.
#[track_caller]
fn assert_pinned<T: Encode<()> + for<'a> Decode<'a, ()> + PartialEq + Debug>(pinned: &str, value: T) {
    let read = codec::decode::<T>(&unhex(&pinned.replace('\n', ""))).ok();
    assert!(read.as_ref() == Some(&value), "{read:?} was read, and this build writes {}", hex(&codec::encode(&value)));
    assert_eq!(codec::decode::<T>(&codec::encode(&value)).unwrap(), value);
}

#[test]
fn format_2_is_as_released() {
    assert_pinned(include_str!("../../tests/fixtures/format-2/entries.hex"), SAMPLE.entries());
    assert_pinned(include_str!("../../tests/fixtures/format-2/history.hex"), SAMPLE.events());
    let name = Name::unchecked("a");
    let mut ledger = Ledger::default().in_era(2);
    ledger.record(&name, 3, 1);
    assert_pinned("02a3000201030281821bd24ec4f1a98c6e5b03", ledger);
    let period = Period { called: Stamp(2), start: Stamp(1), end: Stamp(3), end_of_next: Stamp(5) };
    assert_pinned::<Vec<Success>>("0281a3001bd24ec4f1a98c6e5b01020203", vec![period.success(&name)]);
}

#[test]
fn a_field_that_a_later_release_adds_is_skipped() {
    for entry in SAMPLE.entries() {
        let mut bytes = codec::encode(&entry);
        // The byte after the version counts the fields of the map.
        bytes[1] += 1;
        bytes.extend(minicbor::to_vec(99).unwrap());
        bytes.extend(minicbor::to_vec(("later", [1, 2], Some(3))).unwrap());
        assert_eq!(codec::decode::<Entry>(&bytes).unwrap(), entry);
    }
}

#[test]
fn an_unknown_state_or_version_or_a_cut_record_is_refused() {
    let bytes = codec::encode(&SAMPLE.entries()[0]);
    let refusal = |bytes: &[u8]| codec::decode::<Entry>(bytes).unwrap_err().to_string();
    // Field 1, the state, is variant 0 with no fields.
    let later_state = unhex(&hex(&bytes).replacen("01820080", "01821780", 1));
    assert!(refusal(&later_state).contains("upgrade mutex"));
    assert!(refusal(&[&[FORMAT + 1], &bytes[1..]].concat()).contains("format version 3"));
    (0..bytes.len()).for_each(|length| _ = refusal(&bytes[..length]));
}

#[test]
fn any_bytes_are_refused_or_read_as_what_can_be_stored_again() {
    let mut read = 0;
    for_seeds(3000, |rng| {
        let sample = Sample { n: u64::MAX >> rng.u32(..64), text: "a" };
        let [entry, events] = [codec::encode(&rng.choice(sample.entries()).unwrap()), codec::encode(&sample.events())]
            .map(|bytes| mutate(rng, bytes, &["\0", "\u{1}", "\u{1b}"]));
        if let Ok(entry) = codec::decode::<Entry>(&entry) {
            assert_eq!(codec::decode::<Entry>(&codec::encode(&entry)).unwrap(), entry);
            read += 1;
        }
        if let Ok(events) = codec::decode::<Vec<Event>>(&events) {
            let summary = history::summary(events);
            assert_eq!(codec::decode::<Vec<Event>>(&codec::encode(&summary)).unwrap(), summary);
        }
    });
    assert!(read > 100, "only {read} were read");
}

#[test]
fn any_entry_of_format_1_is_refused_or_carried_over() {
    let released = unhex(
        "100000000000000001000000000000000701070007070701070701070707010701010107010e0707070161070101610161010161",
    );
    let holder = format1::decode::<format1::Entry>(&released).unwrap().into_holder().unwrap();
    assert_eq!(holder.grant().map(|grant| (grant.revision, grant.slot)), Some((7, 7)));
    for_seeds(5000, |rng| {
        let bytes = mutate(rng, released.clone(), &["\0", "\u{1}", "\u{10ffff}\u{10ffff}"]);
        if let Some(holder) = format1::decode::<format1::Entry>(&bytes).ok().and_then(format1::Entry::into_holder) {
            assert_eq!(codec::decode::<Entry>(&codec::encode(&holder)).unwrap(), holder);
        }
    });
}

#[test]
fn no_address_shows_its_password() {
    let originals = [
        "redis://u:SECRET@h:1/2?lease=5s",
        "redis+unix://:SECRET@/s",
        "redis+sentinel://:SECRET@a,b:2/main",
        "etcds://u:SECRET@a,[::1]:2?cacert=c&prefix=p",
        "postgres://u:SECRET@h:1,g/db?sslmode=require",
    ];
    let pieces = ["@", ":", "/", "?", "%", "&", "=", ",", "[", "]", "#", "?key=", ""];
    for_seeds(20_000, |rng| {
        let text = mutate_text(rng, &originals, &pieces);
        let shown = match Address::parse(&text) {
            // Without its scheme or its @, there is no telling that it is a password.
            Ok(address @ Address::Server(_)) if text.contains(":SECRET@") => address.to_string(),
            Ok(_) => return,
            Err(error) => format!("{error:#}"),
        };
        assert!(!shown.contains("SECRET"), "{text:?} gave {shown:?}");
    });
}
