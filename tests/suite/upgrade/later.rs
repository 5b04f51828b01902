//! Records of a local store as a later release, or an earlier boot, may have left them.

use std::fs;

use xxhash_rust::xxh64::xxh64;

use crate::harness::{Launch, Store, tests};

tests!(
    a_field_that_was_added_later_is_skipped,
    a_record_that_is_not_understood_refuses_its_own_name_alone,
    a_reboot_ends_a_detached_hold_but_no_pause,
);

const NAME: &str = "the-changed-name";

/// Changes the record of [`NAME`], and leaves its page whole. A record is the format's version and a CBOR map.
fn change_record(store: &Store, change: impl Fn(&mut Vec<u8>)) {
    const HEADER: usize = 18;
    const KEY: usize = 37;
    let mut changed = 0;
    for bucket in store.files(".bucket") {
        let mut file = fs::read(&bucket).unwrap();
        file.resize(file.len().next_multiple_of(4096), 0);
        // The first two pages are the index and the revisions.
        for page in file.chunks_mut(4096).skip(2) {
            let length = |bytes: &[u8]| usize::from(u16::from_le_bytes([bytes[0], bytes[1]]));
            let (mut items, mut content) = (&page[HEADER..][..length(&page[HEADER - 2..])], Vec::new());
            while let Some((key, rest)) = items.split_at_checked(KEY) {
                let (record, rest) = rest[2..].split_at(length(rest));
                let mut record = record.to_vec();
                if String::from_utf8_lossy(&record).contains(NAME) {
                    change(&mut record);
                    changed += 1;
                }
                content.extend([key, &(record.len() as u16).to_le_bytes(), &record].concat());
                items = rest;
            }
            let tail =
                [&xxh64(&content, 0).to_le_bytes()[..], &(content.len() as u16).to_le_bytes(), &content].concat();
            page[8..][..tail.len()].copy_from_slice(&tail);
        }
        fs::write(&bucket, file).unwrap();
    }
    assert!(changed > 0, "there is no record of {NAME}");
}

fn a_field_that_was_added_later_is_skipped() {
    let store = Store::local();
    let token = store.detach(NAME);
    change_record(&store, |record| {
        // One more pair in the map: 99, and the text "new".
        record[1] += 1;
        record.extend(b"\x18\x63\x63new");
    });
    store.assert_taken(NAME);
    assert_eq!(store.holders(NAME)[0]["token"], token);
    store.mutex("unlock --token").arg(token).run().exits(0);
    store.assert_free(NAME);
}

fn a_record_that_is_not_understood_refuses_its_own_name_alone() {
    let changes: [fn(&mut Vec<u8>); 2] = [|record| record[0] = 3, |record| record[1] = 0xf6];
    for change in changes {
        let store = Store::local();
        // Enough that some share a file with it.
        let names = |prefix| (0..64).map(|number| format!("{prefix}-{number} ")).collect::<String>();
        store.detach(NAME);
        let held = ["a", "b", "c"].map(|prefix| (names(prefix), store.detach(&names(prefix))));
        change_record(&store, change);

        for (names, token) in held {
            let status = store.status(&names);
            let locks = status["locks"].as_array().unwrap();
            assert!(locks.iter().all(|lock| lock["holders"][0]["token"] == token), "{status}");
            store.mutex(&format!("unlock {names} --token {token}")).run().exits(0);
            store.assert_free(&names);
        }
        for words in ["run NAME -E succeed -- echo ran", "lock NAME --shared", "status NAME", "unlock --force NAME"] {
            store.mutex(&words.replace("NAME", NAME)).run().exits(69).prints("").says("upgrade");
        }
    }
}

fn a_reboot_ends_a_detached_hold_but_no_pause() {
    let boot = xxh64(&fs::read("/proc/sys/kernel/random/boot_id").unwrap(), 0).to_be_bytes();
    let from_another_boot = |record: &mut Vec<u8>| {
        let at = record.windows(8).rposition(|bytes| bytes == boot).unwrap();
        record[at + 7] ^= 1;
    };
    for (words, status) in [("lock --detach --ttl 1h", 0), ("pause", 75)] {
        let store = Store::local();
        store.mutex(words).arg(NAME).run().exits(0);
        change_record(&store, from_another_boot);
        store.mutex(&format!("run {NAME} -- true")).run().exits(status);
    }
}
