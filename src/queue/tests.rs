//! Seeded property tests: callers arrive, leave and die at random, and each
//! looks at the queue only when one of its blockers has ended.

use fastrand::Rng;

use super::*;

const NAMES: usize = 3;

struct Caller {
    id: usize,
    mode: Mode,
    names: Vec<usize>,
    /// One per name, once it holds.
    slots: Vec<u32>,
    /// Empty while it is awake.
    watching: Vec<usize>,
}

/// Callers in order of arrival.
#[derive(Default)]
struct World(Vec<Caller>);

fn any_mode(rng: &mut Rng) -> Mode {
    [Mode::Exclusive, Mode::Slots(rng.u16(2..6)), Mode::Shared, Mode::Shared][rng.usize(..4)]
}

/// The rule in the words of the manual, to check the code against.
fn may_go(mode: Mode, ahead: &[Mode]) -> bool {
    ahead.iter().chain([&mode]).all(|each| ahead.len() < each.limit())
}

impl World {
    fn ahead(&self, index: usize, name: usize) -> impl DoubleEndedIterator<Item = &Caller> {
        self.0[..index].iter().filter(move |caller| caller.names.contains(&name))
    }

    fn holders(&self, name: usize) -> impl Iterator<Item = (Mode, u32)> {
        self.0.iter().filter_map(move |caller| {
            let at = caller.names.iter().position(|&own| own == name)?;
            Some((caller.mode, *caller.slots.get(at)?))
        })
    }

    fn awake(&self) -> Vec<usize> {
        (0..self.0.len()).filter(|&index| self.0[index].slots.is_empty() && self.0[index].watching.is_empty()).collect()
    }

    fn look(&mut self, index: usize) {
        let Caller { mode, names, .. } = &self.0[index];
        match names.iter().find_map(|&name| blockers(*mode, self.ahead(index, name).rev(), |caller| caller.mode)) {
            Some(found) => self.0[index].watching = found.iter().map(|caller| caller.id).collect(),
            None => {
                self.0[index].slots =
                    names.iter().map(|&name| free_slot(self.holders(name).map(|held| held.1))).collect();
            }
        }
    }

    fn end(&mut self, index: usize) {
        let gone = self.0.remove(index).id;
        self.0.iter_mut().filter(|caller| caller.watching.contains(&gone)).for_each(|caller| caller.watching.clear());
    }

    fn check(&self) {
        for name in 0..NAMES {
            let holders: Vec<_> = self.holders(name).collect();
            assert!(holders.iter().all(|(mode, _)| holders.len() <= mode.limit()), "a limit is exceeded");
            assert!(
                holders.iter().all(|&(mode, slot)| (1..=mode.limit()).contains(&(slot as usize))),
                "a slot is out of range"
            );
            assert_eq!(
                holders.iter().map(|held| held.1).collect::<BTreeSet<_>>().len(),
                holders.len(),
                "a slot is shared"
            );
        }
        for (index, caller) in self.0.iter().enumerate() {
            let goes = caller
                .names
                .iter()
                .all(|&name| may_go(caller.mode, &self.ahead(index, name).map(|other| other.mode).collect::<Vec<_>>()));
            assert!(caller.slots.is_empty() || goes, "a waiter was passed");
            assert!(caller.watching.is_empty() || !goes, "a wake-up was missed");
        }
    }
}

#[test]
fn random_histories_are_safe_and_fair_and_serve_everyone() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let mut world = World::default();
        for id in 0..150 {
            match (rng.u8(..10), rng.choice(world.awake())) {
                (0..4, Some(index)) => world.look(index),
                (4..6, _) if !world.0.is_empty() => world.end(rng.usize(..world.0.len())),
                _ => {
                    let count = rng.usize(1..=NAMES);
                    let names = rng.choose_multiple(0..NAMES, count);
                    world.0.push(Caller { id, mode: any_mode(&mut rng), names, slots: vec![], watching: vec![] });
                }
            }
            world.check();
        }
        // From here on only holders end.
        while !world.0.is_empty() {
            match rng.choice(world.awake()) {
                Some(index) => world.look(index),
                None => world.end(world.0.iter().position(|caller| !caller.slots.is_empty()).expect("a deadlock")),
            }
            world.check();
        }
    }
}

#[test]
fn blockers_are_enough_and_no_more() {
    for seed in 0..2000 {
        let mut rng = Rng::with_seed(seed);
        let rare = rng.usize(1..400);
        let ahead: Vec<_> = (0..rng.usize(..600))
            .map(|_| match rng.usize(..rare) {
                0 if rng.bool() => Mode::Slots(rng.u16(2..=MAX_SLOTS)),
                0 => any_mode(&mut rng),
                _ => Mode::Shared,
            })
            .collect();
        let mode = any_mode(&mut rng);
        let Some(found) = blockers(mode, ahead.iter().copied().enumerate(), |entry| entry.1) else {
            assert!(may_go(mode, &ahead), "seed {seed}");
            continue;
        };
        let (places, modes): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        assert!(!may_go(mode, &modes) && may_go(mode, &modes[1..]), "seed {seed}");
        assert!(places.is_sorted() && !ahead[..places[places.len() - 1]].contains(&Mode::Exclusive), "seed {seed}");
    }
}

#[test]
fn being_stuck_passes_through_a_caller_with_two_names() {
    let one = Mode::Exclusive;
    let queues = [
        vec![('x', one), ('n', one)],
        vec![('r', one), ('x', one)],
        vec![('r', Mode::Slots(2)), ('s', Mode::Slots(2))],
    ];
    assert_eq!(stuck_behind(['r'].into(), &queues), ['r', 'x', 'n'].into());
}
