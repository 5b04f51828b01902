//! State that 0.1.0 wrote, kept in tests/fixtures/0.1.0. The README there says what is in it.

use std::collections::BTreeMap;
use std::fs::{self, File};

use nix::fcntl::{FcntlArg, fcntl};
use serde::Deserialize;
use xxhash_rust::xxh64::xxh64;

use crate::harness::{Launch, Store, needs_program, needs_root, on_every_released_store, tests};

on_every_released_store!(holds_are_seen_and_honoured, a_detached_hold_is_unlocked_by_its_token, revisions_are_kept);
tests!(the_holds_of_an_earlier_boot_are_over);

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/0.1.0");

#[derive(Deserialize)]
struct Fixture {
    /// What ties the state to one boot, Redis start or etcd cluster.
    era: u64,
    running_token: String,
    detached_token: String,
    /// Of the name `released`.
    revision: u64,
    items: Vec<Item>,
    /// Stands in for the process of the running job.
    #[serde(skip)]
    open_files: Vec<File>,
}

/// A page of a file, a field of a Redis hash, or a key of etcd.
#[derive(Deserialize)]
struct Item {
    key: String,
    /// The page's number, the field's name, or the lease's id.
    part: String,
    #[serde(with = "hex")]
    value: Vec<u8>,
}

impl Fixture {
    fn read(kind: &str) -> Self {
        serde_json::from_slice(&fs::read(format!("{FIXTURES}/{kind}.json")).unwrap()).unwrap()
    }

    /// Puts the state into an empty store, as if 0.1.0 had just written it there.
    fn restored(store: &Store) -> Self {
        let Some((scheme, rest)) = store.address.split_once("://") else {
            let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
            let mut fixture = Self::read("local");
            fixture.write_files(store, xxh64(boot_id.as_bytes(), 0));
            fixture.attend_the_running_job(store);
            return fixture;
        };
        let (server, prefix) = (rest.split_once('?').unwrap().0, rest.split_once("prefix=").unwrap().1);
        let fixture = Self::read(scheme);
        match scheme {
            "redis" => fixture.write_to_redis(store, server, prefix),
            _ => fixture.write_to_etcd(store, server, prefix),
        }
        fixture
    }

    /// `bytes` with `era` in place of the one that they were captured in.
    fn moved_to(&self, era: u64, bytes: &[u8]) -> Vec<u8> {
        let [from, to] = [self.era, era].map(|era| hex::encode(postcard::to_stdvec(&era).unwrap()));
        hex::decode(hex::encode(bytes).replace(&from, &to)).unwrap()
    }

    fn write_files(&self, store: &Store, boot: u64) {
        let mut files = BTreeMap::<_, Vec<u8>>::new();
        for page in &self.items {
            // A page has 8 bytes of magic and version, a checksum, a length and the content.
            let content = self.moved_to(boot, &page.value[18..]);
            let (checksum, length) = (xxh64(&content, 0).to_le_bytes(), (content.len() as u16).to_le_bytes());
            let file = files.entry(&page.key).or_default();
            file.resize(page.part.parse::<usize>().unwrap() * 4096, 0);
            file.extend([&page.value[..8], &checksum, &length, &content].concat());
        }
        fs::create_dir(&store.address).unwrap();
        for (name, bytes) in files {
            fs::write(format!("{}/{name}", store.address), bytes).unwrap();
        }
    }

    /// A holder of 0.1.0 kept a FIFO open, and a read lock on one byte of the directory.
    fn attend_the_running_job(&mut self, store: &Store) {
        let hash = xxh64(b"running", 0);
        let fifo = format!("{}/mutex-{}-{hash:016x}.fifo", store.address, self.running_token);
        store.command("mkfifo").arg(&fifo).run().exits(0);
        let directory = File::open(&store.address).unwrap();
        let l_start = (hash >> 18 << 16).cast_signed() + 1;
        let byte = libc::flock { l_type: libc::F_RDLCK as i16, l_whence: 0, l_start, l_len: 1, l_pid: 0 };
        fcntl(&directory, FcntlArg::F_OFD_SETLK(&byte)).unwrap();
        self.open_files = vec![directory, File::options().read(true).write(true).open(fifo).unwrap()];
    }

    fn write_to_redis(&self, store: &Store, server: &str, prefix: &str) {
        let redis = |words: &str| store.words(&format!("redis-cli -u redis://{server} {words}"));
        let script = format!("--eval {FIXTURES}/restore.lua , {prefix}:{{locks}}:");
        let since = redis(&format!("{script} begin")).run().exits(0).line().parse().unwrap();
        for Item { key, part, value } in &self.items {
            let item = [key.clone(), hex::encode(part), hex::encode(self.moved_to(since, value))];
            redis(&script).args(item).run().exits(0).prints("1\n");
        }
    }

    fn write_to_etcd(&self, store: &Store, server: &str, prefix: &str) {
        needs_program("etcdctl");
        let etcdctl = |words: &str| store.sh(&format!("etcdctl --endpoints {server} -w json {words}")).run().exits(0);
        let cluster = etcdctl("get nothing").json()["header"]["cluster_id"].as_u64().unwrap();
        let mut leases = BTreeMap::from([("0", 0)]);
        for Item { key, part, value } in &self.items {
            let lease = leases.entry(part).or_insert_with(|| etcdctl("lease grant 600").json()["ID"].as_u64().unwrap());
            fs::write(store.path("value"), self.moved_to(cluster, value)).unwrap();
            etcdctl(&format!("put --lease {lease:x} {prefix}/{key} <value"));
        }
    }
}

fn holds_are_seen_and_honoured(store: &Store) {
    let fixture = Fixture::restored(store);
    let names = ["detached", "gpu", "readers", "resting", "running", "team/deploy"];
    store.mutex("status --names-only").run().exits(0).prints(&format!("{}\n", names.join("\n")));
    // The first call may convert what it finds, and the second must find it all again.
    for name in [names, names].concat() {
        store.assert_taken(name);
    }
    let [running, detached] = ["running", "detached"].map(|name| store.holders(name).remove(0));
    assert_eq!(running["token"], fixture.running_token);
    assert_eq!(running["program"], "sleep");
    assert_eq!(detached["token"], fixture.detached_token);
    assert_eq!(detached["note"], "release 1.2");
    store.assert_free("readers --shared");
    assert_eq!(store.hold("gpu --slots 2").slot, 2);
}

fn a_detached_hold_is_unlocked_by_its_token(store: &Store) {
    // The hold is root's.
    if store.is_local() {
        needs_root();
    }
    let fixture = Fixture::restored(store);
    store.mutex("unlock --token").arg(&fixture.detached_token).run().exits(0);
    store.assert_free("detached team/deploy");
    store.assert_taken("running");
}

fn revisions_are_kept(store: &Store) {
    let revision = Fixture::restored(store).revision;
    store.mutex("revision released").run().exits(0).prints(&format!("{revision}\n"));
    assert!(store.hold(&format!("released --if-revision {revision}")).revision > revision);
}

fn the_holds_of_an_earlier_boot_are_over() {
    let (store, fixture) = (Store::local(), Fixture::read("local"));
    fixture.write_files(&store, !fixture.era);
    store.assert_free("detached running resting");
    assert!(store.hold("released").revision > fixture.revision);
}
